"""The Streamlit app. It draws with report/, and needs a model only for uploads."""
