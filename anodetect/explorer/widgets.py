"""Put the report's parts on a Streamlit page."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import streamlit as st

from anodetect.errors import AnodetectError
from anodetect.report.charts import CONFIG, Figure
from anodetect.report.markup import part


def show(name: str, *arguments: Any) -> None:
    """One of the macros of parts.html, unless there is nothing to show."""
    if arguments[0] is not None:
        st.html(part(name, *arguments))


def plot(figure: Figure | None, key: str) -> None:
    if figure:
        with st.container(width=figure.width, gap=None):
            show("heading", figure.title)
            st.plotly_chart(figure.spec, height=figure.spec["layout"]["height"], theme=None, key=key, config=CONFIG)
            show("note", figure.caption)


@contextmanager
def reporting_errors() -> Iterator[None]:
    try:
        yield
    except (AnodetectError, OSError) as error:
        show("problems", str(error), [])
