"""Sources of samples, and the DataModule that splits them."""
