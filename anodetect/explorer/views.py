"""The explorer's tabs."""

from dataclasses import dataclass

import numpy as np
import streamlit as st

from anodetect.conformal.sizes import smallest_alpha
from anodetect.explorer.uploads import try_upload
from anodetect.explorer.widgets import plot, show
from anodetect.report import figures
from anodetect.report.embedding import tsne
from anodetect.report.gallery import galleries
from anodetect.report.results import Block
from anodetect.report.run import Run
from anodetect.report.tables import auroc_table, guarantee_table, rejection_table

CARDS = 6


@dataclass(frozen=True)
class Chosen:
    block: Block
    """The chosen models in the chosen setting."""
    case: Block
    """Those of them for the chosen class or table."""
    runs: list[Run]
    """Those of them with the chosen seed."""
    methods: list[str]
    alpha: float

    def at_alpha(self, block: Block) -> Block:
        return Block([run.at(self.alpha) for run in block.runs])


def _cautions(run: Run, alpha: float) -> list[str]:
    guarantee, n, found = run.guarantee_at(alpha), run.fewest_calibrated, []
    if n < guarantee.samples_needed:
        least = smallest_alpha(n, guarantee.confidence)
        found.append(f"{run.method} calibrated on {n}, too few ever to flag at {guarantee}. Choose {least:g} or more.")
    if run.guarantee.fdr or run.guarantee.confidence != guarantee.confidence:
        found.append(f"{run.method} was run with {run.guarantee}, but is shown at {guarantee}.")
    return found


def alarms(chosen: Chosen) -> None:
    for caution in (caution for run in chosen.runs for caution in _cautions(run, chosen.alpha)):
        show("problems", caution, [])
    show("table", rejection_table(chosen.at_alpha(chosen.case), chosen.runs[0].case))
    for run in chosen.at_alpha(Block(chosen.runs)).runs:
        with st.container(border=True):
            show("alarms", run, galleries(run, CARDS if len(chosen.runs) > 1 else 3 * CARDS))


def accuracy(chosen: Chosen) -> None:
    show("table", auroc_table(chosen.at_alpha(chosen.block)))
    plot(figure := figures.roc_figure(chosen.case, chosen.methods), "roc")
    if figure is None:
        st.info("AUROC needs test samples that are known to be normal, and others known to be anomalies.")


def guarantee(chosen: Chosen) -> None:
    show("table", guarantee_table(chosen.at_alpha(chosen.block)))
    with st.container(horizontal=True):
        for figure in (drawn := figures.guarantee_figures(chosen.case, chosen.methods)):
            plot(figure, figure.title)
    if not drawn:
        st.info("The false anomaly rate can be observed only on test samples that are known to be normal.")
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
    figure = figures.latent_figure(run)
    plot(figure or figures.latent_figure(run, _projection(run.samples["embeddings"], run.samples.get("centre"))), "map")


TABS = {
    "Alarms": alarms,
    "AUROC": accuracy,
    "Guarantee": guarantee,
    "Latent space": latent,
    "Try a sample": lambda chosen: try_upload(chosen.runs, chosen.alpha),
}
