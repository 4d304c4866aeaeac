"""report.html, and its tables as CSV and LaTeX."""

import base64
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from markupsafe import Markup

from anodetect.errors import AnodetectError
from anodetect.files import safe_name, write_csv, write_text
from anodetect.report import charts, figures
from anodetect.report.calibration_size import Study
from anodetect.report.charts import Figure
from anodetect.report.comparison import comparison_tables
from anodetect.report.formats import as_frame, as_latex
from anodetect.report.gallery import Gallery, flagged_ids, galleries, suspect_cards
from anodetect.report.logs import SENSORS_AT_FIRST, LogView
from anodetect.report.markup import templates
from anodetect.report.scores import scores_figure
from anodetect.report.tables import Table, auroc_table, guarantee_table, rejection_table, strata_table
from anodetect.runs.folder import UPKEEP
from anodetect.runs.results import Block, Results
from anodetect.runs.run import Run

MARK = '<meta name="generator" content="anodetect">'
MOST_RUNS, MOST_MAPS = 200, 4
"""Runs with curves and samples, and latent spaces at the top of a section."""
CARDS_IN_SWEEP, CARDS_ALONE, MOST_LISTED = 8, 24, 2000
CLOSE_UPS = 8


@dataclass(eq=False)
class View:
    """What the page shows of one run."""

    run: Run
    galleries: list[Gallery]
    figures: list[Figure | None]
    latent: Figure | None
    plane: str | None
    tables: list[Table]
    of_study: list[Figure]
    flagged: list[str]
    suspects: list[dict[str, Any]]
    events: list[dict[str, Any]]
    over_time: list[Figure]
    close_ups: list[Figure]


def _of_log(run: Run, alone: bool) -> tuple[list[dict[str, Any]], list[Figure], list[Figure]]:
    """A sweep's page has less of each run."""
    if not run.is_of_log:
        return [], [], []
    view = LogView(run.log_rows, run.timeline)
    sensors, machines = run.timeline.sensors[: SENSORS_AT_FIRST if alone else 2], list(view.machines)
    overviews = [view.overview(machine, sensors) for machine in machines[: None if alone else 1]]
    close_ups = [view.close_up(title) for title in list(view.close_ups)[: CLOSE_UPS * alone]]
    return view.listed[: None if alone else CARDS_IN_SWEEP], overviews, close_ups


def _view(run: Run, alone: bool) -> View:
    drawn: list[Figure | None] = (
        [scores_figure(run), *figures.run_figures(run).values()] if alone else [figures.histogram_figure(run)]
    )
    study = Study.of(run)
    if damage := run.damage:
        raise AnodetectError(damage)
    plane = run.path / "figure.png"
    url = f"data:image/png;base64,{base64.b64encode(plane.read_bytes()).decode()}" if plane.is_file() else None
    view = View(
        run,
        [] if run.is_of_log else galleries(run, CARDS_ALONE if alone else CARDS_IN_SWEEP),
        drawn,
        figures.latent_figure(run),
        url,
        [table for table in (strata_table(run), study and study.table) if table],
        study.figures if study else [],
        flagged_ids(run, MOST_LISTED) if alone and not run.is_of_log else [],
        suspect_cards(run)[: None if alone else CARDS_IN_SWEEP],
        *_of_log(run, alone),
    )
    _ = run.columns  # so that a damaged file is named, like the others
    del run.samples  # the thumbnails of photos take megabytes a run
    return view


class Section:
    """What the page shows of one block."""

    def __init__(self, block: Block, views: dict[Run, View], results: Results) -> None:
        self.block, self.views = block, {run: views[run] for run in block.runs if run in views}
        self.auroc = auroc_table(block)
        self.rejections = {case: rejection_table(block, case) for case in block.cases}
        self.guarantee, self.roc, self.contamination, self.rates, self.comparisons = None, None, None, [], []
        mapped = [view for view in self.views.values() if view.latent]
        on_top = (
            [] if results.is_single else [view for view in mapped if view.run.seed == mapped[0].run.seed][:MOST_MAPS]
        )
        self.maps = [view.latent for view in on_top]
        for view in mapped:
            view.figures += [] if view in on_top else [view.latent]
        if not results.is_single:
            self.guarantee, self.comparisons = guarantee_table(block), comparison_tables(block)
            self.contamination = figures.contamination_figure(block)
            self.roc = figures.roc_figure(Block(list(self.views)), results.methods)
            self.rates = figures.guarantee_figures(Block(list(self.views)), results.methods)

    @property
    def tables(self) -> list[Table]:
        return [table for table in (self.auroc, *self.comparisons, self.guarantee, *self.rejections.values()) if table]


def _subject(run: Run) -> str:
    if run.is_evaluation:
        own = "Its own development split" if run.is_development else "Its own test split"
        return f'{Path(run.config["input"] or own).name}, scored by the model "{run.model}".'
    block = Block([run])
    if action := next((key for key in UPKEEP if key in run.config), None):
        return f'The model "{Path(run.config[action]).name}", {action}d with {block.data}.'
    return (
        f"{run.model} on {block.data}{f', {block.title_of(run.case)}' if run.case else block.split}, seed {run.seed}."
    )


def _require_ours(page: Path) -> None:
    if page.exists():
        with page.open("rb") as file:
            if MARK.encode() not in file.read(500):
                raise AnodetectError(
                    f"{page} is not anodetect's, so it was left alone. Move it, or use anodetect-report --out."
                )


def write_report(results: Results, out: Path) -> tuple[Path, list[str]]:
    """Returns the page, and what is wrong with any run that it could not show in full."""
    _require_ours(page := out / "report.html")
    views, damaged = {}, []
    for run in sorted(results.runs, key=lambda run: run.seed)[:MOST_RUNS]:
        try:
            views[run] = _view(run, results.is_single)
        except AnodetectError as error:
            if results.is_single:
                raise
            damaged.append(str(error))
    sections = [Section(block, views, results) for block in results.blocks]
    plotly = files("plotly") / "package_data" / "plotly.min.js"
    text = templates.get_template("report.html").render(
        name=results.root.resolve().name,
        subject=_subject(results.runs[0]),
        results=results,
        sections=sections,
        damaged=damaged,
        left_out=max(0, len(results.runs) - MOST_RUNS),
        mark=Markup(MARK),
        config=charts.CONFIG,
        plotly=any(view.run.metrics["n_test"] or any(view.figures) for view in views.values())
        and Markup(plotly.read_text("utf-8")),
    )
    tables = [table for section in sections for table in section.tables]
    for table in tables + [table for view in views.values() for table in view.tables if results.is_single]:
        name = "-".join(safe_name(part) for part in table.name if part)
        write_csv(out / "report-tables" / f"{name}.csv", as_frame(table))
        write_text(out / "report-tables" / f"{name}.tex", as_latex(table))
    write_text(page, text.lstrip())
    return page, damaged
