"""The page. Streamlit runs this file again after every click, with the folder as its argument.

The user's text goes only where it stays text: into templates, figures and the options of selections. Streamlit reads
labels and messages as Markdown.
"""

import sys
from pathlib import Path

import streamlit as st

from anodetect.explorer import views
from anodetect.explorer.widgets import reporting_errors, show
from anodetect.report.markup import templates
from anodetect.runs.folder import RunFolder, folders_with_results, holds_results
from anodetect.runs.results import Block, Results, grouped, read_results
from anodetect.runs.run import Run

ALPHAS = [0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.04, 0.05, 0.06, 0.08, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5]
MODELS_AT_FIRST = 8
AS_RUN = "as run"
HOW_TO_START = """One of these makes some, and prints the folder that they are in:

    make demo
    anodetect-train -m data=mnist_sample model=vae,knn digit=3 out=outputs/first

"""
WHAT_NEXT = "Press **Look for new runs** when one has finished, or start the explorer on another folder."
STYLE = """.block-container { padding: 2.5rem 2rem; }
.stMultiSelect [data-tag], .stMultiSelect [data-tag] span { height: auto; white-space: normal; line-height: 1.3; }"""


@st.cache_resource(max_entries=10_000, show_spinner=False)
def _run(root: Path, path: Path, written: int) -> Run:
    """Keeps what the run has read. It is kept for each `root`, since its method is named beside the others there."""
    return Run.read(RunFolder(path))


def _results(root: Path) -> Results:
    return read_results(root, lambda run: _run(root, run.path, (run.path / "metrics.json").stat().st_mtime_ns))


def _choose_folder(root: Path) -> Results:
    """A folder such as outputs/ holds several sweeps and runs. Single training runs can also be seen together."""
    results = _results(root)
    if holds_results(RunFolder(root)) or not (folders := folders_with_results(root)):
        return results
    names = [str(folder.relative_to(root)) for folder in folders] + ["(all single runs)"] * (len(results.runs) > 1)
    chosen = root / str(st.sidebar.selectbox("Folder", names, key="folder"))
    return _results(chosen) if chosen in folders else results


def _choose_runs(results: Results) -> tuple[Block, Block]:
    """The chosen models' runs in the chosen setting, and those of them for the chosen case."""
    blocks = {block.title: block for block in results.blocks}
    block = blocks[st.sidebar.selectbox("Setting", blocks, key="setting") if len(blocks) > 1 else next(iter(blocks))]
    case, methods = next(iter(block.cases)), list(block.methods)
    if len(block.cases) > 1:
        name = "Digit" if case.isdecimal() else "Class" if block.setting else "Data"
        case = str(st.sidebar.selectbox(name, block.cases, key="case"))
    if len(results.methods) > 1:
        key = f"models of {results.root}"
        methods = st.sidebar.multiselect("Models", results.methods, results.methods[:MODELS_AT_FIRST], key=key)
        st.sidebar.caption(f"{len(methods)} of {len(results.methods)} are chosen.")
    runs = [run for run in block.runs if run.method in methods]
    return Block(runs), Block([run for run in runs if run.case == case])


def _choose_alpha(results: Results) -> float | None:
    """Runs that no single alpha describes start on their own decisions."""
    own = {run.metrics["alpha"] for run in results.runs}
    first = next(iter(own)) if len(own) == 1 else None
    options = [AS_RUN] * (first is None) + [str(alpha) for alpha in sorted({*ALPHAS, *own} - {None})]
    key = f"alpha of {results.root}"
    chosen = st.sidebar.select_slider("False anomaly rate (alpha)", options, str(first or AS_RUN), key=key)
    return None if chosen == AS_RUN else float(chosen)


def _page(root: Path) -> None:
    results = _choose_folder(root)
    show("title", results.root.name)
    show("progress", results)
    if not results.runs:
        st.markdown("No run has finished here yet. " + ("" if results.missing else HOW_TO_START) + WHAT_NEXT)
        return
    block, case = _choose_runs(results)
    alpha = _choose_alpha(results)
    show("notices", [run.damage for run in case.runs if run.damage])
    if not (case := Block([run for run in case.runs if not run.damage])).runs:
        st.info("None of the chosen models has a finished run here. Choose others on the left.")
        return
    seeds = grouped(case.runs, lambda run: run.seed)
    seed = st.sidebar.selectbox("Seed of the samples", sorted(seeds)) if len(seeds) > 1 else next(iter(seeds))
    tabs = dict(zip(views.TABS, st.tabs([*views.TABS], key="tab", on_change="rerun"), strict=True))
    # Streamlit forgets a widget that is not drawn, so this one is drawn while its tab is closed too.
    file = tabs[views.UPLOAD_TAB].file_uploader("Drop in an image, or a table of rows. It stays on this computer.")
    for name, tab in tabs.items():
        if tab.open:
            with tab, reporting_errors():
                views.TABS[name](views.Chosen(block, case, seeds[seed], results.methods, alpha, file))


def main() -> None:
    st.set_page_config("anodetect", layout="wide")
    st.html(f"<style>{templates.get_template('style.css').render()}{STYLE}</style>")
    with reporting_errors():
        _page(Path(sys.argv[1]))
    st.sidebar.button("Look for new runs")


if __name__ == "__main__":
    main()
