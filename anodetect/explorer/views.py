"""The explorer's tabs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import streamlit as st

from anodetect.explorer.logs import show_log
from anodetect.explorer.uploads import try_upload
from anodetect.explorer.widgets import offer_csv, plot, reporting_errors, show, too_few
from anodetect.report import figures
from anodetect.report.comparison import comparison_tables
from anodetect.report.gallery import galleries
from anodetect.report.logs import LogView
from anodetect.report.tables import auroc_table, guarantee_table, rejection_table, strata_table
from anodetect.runs.embedding import tsne
from anodetect.runs.results import Block
from anodetect.runs.run import Run

CARDS = 6
DOWNLOADED = ["id", "class", "score", "p_value", "flagged", "shifted", "time", "machine", "name", "line"]
UPLOAD_TAB = "Try a sample"


@dataclass(frozen=True)
class Chosen:
    block: Block
    """The chosen models in the chosen setting."""
    case: Block
    """Those of them for the chosen class or table."""
    runs: list[Run]
    """Those of them with the chosen seed."""
    methods: list[str]
    alpha: float | None
    """None leaves each run with its own decisions."""
    file: Any
    """What the user has dropped in."""

    def at_alpha(self, runs: list[Run]) -> Block:
        return Block([run if self.alpha is None else run.at(self.alpha) for run in runs if not run.damage])


def _cautions(run: Run, alpha: float | None) -> Iterator[str | None]:
    if alpha is not None and run.metrics["n_test"]:
        yield too_few(run.method, run.fewest_calibrated, guarantee := run.guarantee_at(alpha))
        if run.guarantee.fdr or run.guarantee.confidence != guarantee.confidence or " alpha=" in run.method:
            yield f"{run.method} was run with {run.guarantee}, but is shown at {guarantee}."


def alarms(chosen: Chosen) -> None:
    show("notices", [caution for run in chosen.runs for caution in _cautions(run, chosen.alpha) if caution])
    case, first = chosen.at_alpha(chosen.case.runs), chosen.runs[0]
    show("table", rejection_table(case, first.case))
    for run in (run for run in case.runs if run.seed == first.seed):
        with st.container(border=True), reporting_errors():
            cards = [] if run.is_of_log else galleries(run, CARDS if len(chosen.runs) > 1 else 3 * CARDS)
            show("alarms", run, strata_table(run), cards)
            if run.is_of_log:
                show_log(LogView(run.log_rows, run.timeline), str(run.path))
            if len(run.scores):
                offer_csv(run.scores.filter(DOWNLOADED), run)


def accuracy(chosen: Chosen) -> None:
    show("table", auroc_table(block := chosen.at_alpha(chosen.block.runs)))
    plot(figures.contamination_figure(block), "contamination")
    plot(figure := figures.roc_figure(chosen.case, chosen.methods), "roc")
    if figure is None:
        st.info("AUROC needs test samples that are known to be normal, and others known to be anomalies.")
    for table in comparison_tables(block):
        show("table", table)


def guarantee(chosen: Chosen) -> None:
    show("table", guarantee_table(chosen.at_alpha(chosen.block.runs)))
    with st.container(horizontal=True):
        for figure in (drawn := figures.guarantee_figures(chosen.at_alpha(chosen.case.runs), chosen.methods)):
            plot(figure, figure.title)
    if not drawn:
        st.info("A curve over alpha needs test samples that are known to be normal, and that are no rows of a log.")
    plot(figures.histogram_figure(_one_of(chosen.runs, "P-values of")), "histograms")


def _one_of(runs: list[Run], label: str) -> Run:
    by_method = {run.method: run for run in runs}
    return by_method[str(st.selectbox(label, by_method, key=label, width=400))] if len(runs) > 1 else runs[0]


@st.cache_data(max_entries=200, show_spinner="Running t-SNE")
def _projection(embeddings: np.ndarray, centre: np.ndarray | None) -> np.ndarray | None:
    return tsne(embeddings, centre)


def latent(chosen: Chosen) -> None:
    if not (runs := [run for run in chosen.runs if "embeddings" in run.samples]):
        st.info("These runs have no embeddings. Training runs of vae, cvae, deep_svdd, the GANs and nl_invs do.")
        return
    run = _one_of(runs, "Embeddings of")
    embeddings, centre = run.samples["embeddings"], run.samples.get("centre")
    if figure := figures.latent_figure(run) or figures.latent_figure(run, _projection(embeddings, centre)):
        figure.spec["layout"]["height"] = 620
        plot(replace(figure, width=850), "map")
    else:
        st.info("These embeddings are too few, or have too few dimensions, for a map.")


def upload(chosen: Chosen) -> None:
    if chosen.file is not None:
        try_upload(chosen.file, chosen.runs, chosen.alpha)


TABS = {
    "Alarms": alarms,
    "AUROC": accuracy,
    "Guarantee": guarantee,
    "Latent space": latent,
    UPLOAD_TAB: upload,
}
