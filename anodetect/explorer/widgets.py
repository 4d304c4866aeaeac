"""Put the report's parts on a Streamlit page."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd
import streamlit as st

from anodetect.conformal.sizes import Guarantee, smallest_alpha
from anodetect.errors import AnodetectError
from anodetect.files import as_csv
from anodetect.report.charts import CONFIG, Figure
from anodetect.report.markup import part
from anodetect.runs.run import Run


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


def offer_csv(scores: pd.DataFrame, run: Run) -> None:
    def text() -> str:
        return as_csv(scores.astype({"flagged": int})) or ""

    st.download_button(
        "Download all decisions", text, "scores.csv", "text/csv", f"csv of {run.path}", on_click="ignore"
    )


def too_few(method: str, n: int, guarantee: Guarantee) -> str | None:
    if n >= guarantee.samples_needed:
        return None
    least = smallest_alpha(n, guarantee.confidence)
    return f"{method} calibrated on {n}, too few ever to flag at {guarantee}. Choose {least:g} or more."


@contextmanager
def reporting_errors() -> Iterator[None]:
    try:
        yield
    except (AnodetectError, OSError) as error:
        show("problems", str(error), [])
