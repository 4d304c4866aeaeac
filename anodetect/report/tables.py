"""The tables of a block of runs. A paper's method has three rows: as in the paper, as published, and improved."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from statistics import fmean, stdev
from typing import NamedTuple

from anodetect.conformal.rates import rates
from anodetect.conformal.sizes import Guarantee, chance_range
from anodetect.report.published import CIFAR_CLASSES, published, published_rejections
from anodetect.report.summary import against_chance
from anodetect.runs.results import Block, grouped, in_order
from anodetect.runs.run import Run

SCORE, RATE, COUNT = ".3f", ".1%", ".0f"
MOST_CLASSES = 100
SCORE_KINDS = {"plain": "paper's method", "improved": "our improved score"}


class Cell(NamedTuple):
    mean: float | str
    spread: float | None = None
    """The standard deviation over seeds, if there are several."""


class Column(NamedTuple):
    title: str
    format: str
    normal: bool = False
    """Whether it is about normal samples, whose rate the guarantee bounds."""


class Row(NamedTuple):
    name: str
    cells: list[Cell | None]
    source: str = "anodetect"
    """Or `plain` for our runs under the paper's own score where we have another; or `paper` or `poster`."""
    label: str = ""
    """What is shown, if not the name."""

    @property
    def is_published(self) -> bool:
        return self.source in ("paper", "poster")


@dataclass(frozen=True)
class Table:
    name: tuple[str, ...]
    """The parts of its files' name."""
    title: str
    columns: list[Column]
    rows: list[Row]
    notes: list[str]
    rows_are: str = "method"


def label_of(run: Run) -> str:
    return f"{run.method}, {SCORE_KINDS[run.score_kind]}" if run.score_kind else run.method


def row_of(run: Run, cells: list[Cell | None]) -> Row:
    """The row of this run's method and score."""
    return Row(run.method, cells, "anodetect" if run.scores_file == "scores.csv" else "plain", label_of(run))


def _rows_of(
    runs: list[Run], cells_of: Callable[[list[Run]], list[Cell | None]], theirs: list[Cell | None], paper: str
) -> list[Row]:
    """Of one method. The published row goes below that of the paper's method, and above our improved score."""
    rows = [row_of(own[0], cells_of(own)) for own in Block(runs).variants]
    if any(theirs):
        place = len(rows) - (runs[0].score_kind == "improved")
        rows.insert(place, Row(runs[0].method, theirs, paper, f"{runs[0].method}, published"))
    return rows


def about_scores(runs: list[Run]) -> list[str]:
    if not any(run.score_kind for run in runs):
        return []
    note = "A paper's method is trained here, with the departures that its docstring lists, and scored as in its paper."
    return [note + " Our improved score is of the same training." * any(run.plain for run in runs)]


def _cell(values: Iterable[float | None]) -> Cell | None:
    known = [value for value in values if value is not None]
    return Cell(fmean(known), stdev(known) if len(known) > 1 else None) if known else None


def overall(runs: list[Run], metric: str) -> Cell | None:
    """The mean over cases. Its spread is over the seeds that have them all."""
    runs = [run for run in runs if run.metrics[metric] is not None]
    cases, seeds = (grouped(runs, key).values() for key in (lambda run: run.case, lambda run: run.seed))
    whole = _cell(fmean(run.metrics[metric] for run in own) for own in seeds if len(own) >= len(cases))
    means = [fmean(run.metrics[metric] for run in own) for own in cases]
    return Cell(fmean(means), whole.spread if whole else None) if runs else None


def _comparable(run: Run) -> bool:
    """Whether the run was tested on what the papers tested on."""
    is_cifar = set(run.metrics["rejection_rate"] or ()) == set(CIFAR_CLASSES)
    is_as_given = not run.is_development and not run.data.get("contamination")
    return is_as_given and (run.data.get("source") != "classes" or is_cifar)


def about_seeds(runs: list[Run]) -> list[str]:
    counts = sorted({len(own) for own in grouped(runs, lambda run: (run.method, run.case)).values()})
    span = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
    return [f"Mean ± standard deviation of {span} seeds."] if counts[-1] > 1 else []


def level_of(runs: list[Run]) -> str:
    levels = {str(run.guarantee) for run in runs}
    return f"at {levels.pop()}" if len(levels) == 1 else "at each run's own level"


def auroc_table(block: Block) -> Table | None:
    """Classes or tables across, and then the means of the AUROC and of both rates."""
    if all(run.metrics[key] is None for run in block.runs for key in ("false_anomaly_rate", "detection_rate")):
        return None
    cases, rows = [case for case in block.cases if case], []
    means = {"auroc": Column("mean" if cases else "AUROC", SCORE)}
    if all(run.metrics.get("rest_auroc") is not None for run in block.runs):
        means["rest_auroc"] = Column("rest", SCORE)
    means |= {"false_anomaly_rate": Column("false anomalies", RATE), "detection_rate": Column("detected", RATE)}
    if all(run.metrics.get("n_labelled_events") for run in block.runs):
        means |= {"events_found": Column("events found", RATE), "events_found_at_random": Column("at random", RATE)}

    def cells_of(runs: list[Run]) -> list[Cell | None]:
        own = grouped(runs, lambda run: run.case)
        cells = [_cell(run.metrics["auroc"] for run in own.get(case, [])) for case in cases]
        return cells + [overall(runs, metric) for metric in means]

    for runs in block.methods.values():
        known = published(block.source, block.setting, runs[0].model) if _comparable(runs[0]) else {}
        theirs = {run.case: known.get(run.case) for run in runs}
        mean = None if None in theirs.values() else _cell(theirs.values())
        cells = [*(_cell([theirs.get(case)]) for case in cases), mean, *[None] * (len(means) - 1)]
        rows += _rows_of(runs, cells_of, cells, "paper" if block.source == "mnist" else "poster")
    notes = [*about_seeds(block.runs), f"Rates are {level_of(block.runs)}.", *about_scores(block.runs)]
    if "rest_auroc" in means:
        notes.append("The rest is the AUROC without the third of the test set that data.development=true tunes on.")
    if any(len({run.case for run in runs}) < len(cases) for runs in block.methods.values()):
        notes.append("Blank cells have no finished run, so the means are not over the same cases.")
    if any(row.source == "poster" for row in rows):
        notes.append("The poster trains on all normal data; these runs hold some out to calibrate.")
        if block.source == "goldstein":
            notes.append("These runs also scale the columns, each as its model.scaling says.")
        if block.source == "classes":
            notes.append("The poster's figures are for CIFAR-10's original, lossless images.")
    columns = [*(Column(case, SCORE) for case in cases), *means.values()]
    return Table(("auroc", *block.name), f"AUROC on {block.title}", columns, rows, notes)


def _is_normal(runs: list[Run]) -> Callable[[str], bool]:
    if (run := runs[0]).setting:
        return lambda name: (name in run.chosen_classes) == (run.setting == "one_vs_all")
    scores = next((run.scores for run in runs if not run.damage), None)
    normal = set() if scores is None else set(scores["class"][scores["is_anomaly"] == 0].unique())
    return lambda name: name in normal


def rejection_table(block: Block, case: str) -> Table | None:
    """The share of each class that is flagged."""
    if not (runs := [run for run in block.cases[case] if run.metrics["rejection_rate"]]):
        return None
    is_normal, rows = _is_normal(runs), []
    found = in_order(name for run in runs for name in run.metrics["rejection_rate"])
    classes = in_order(sorted(found, key=lambda name: not is_normal(name))[:MOST_CLASSES])

    def cells_of(own: list[Run]) -> list[Cell | None]:
        return [_cell(run.metrics["rejection_rate"].get(name) for run in own) for name in classes]

    for own in Block(runs).methods.values():
        as_published = block.source == "mnist" and _comparable(own[0]) and own[0].guarantee == Guarantee(0.05)
        theirs = published_rejections(block.setting, case, own[0].model) if as_published else {}
        rows += _rows_of(own, cells_of, [_cell([theirs.get(name)]) for name in classes], "paper")
    notes = about_seeds(runs) + [f"The first {MOST_CLASSES} of {len(found)} classes."] * (len(found) > MOST_CLASSES)
    where = f"{block.data}, {block.title_of(case)}" if case else block.data + block.split
    columns = [Column(name or "unlabelled", RATE, is_normal(name)) for name in classes]
    title = f"Rejection rate by class on {where}, {level_of(runs)}"
    return Table(("rejection", *block.name, case), title, columns, rows, notes)


def guarantee_table(block: Block) -> Table | None:
    """How many runs' false anomaly rates lie outside the range that chance allows."""
    rows = []
    for runs in block.variants:
        if runs := [run for run in runs if against_chance(run)]:
            places, observed = (
                [against_chance(run) for run in runs],
                [run.metrics["false_anomaly_rate"] for run in runs],
            )
            counts = [len(runs), *(places.count(place) for place in ("below", "within", "above"))]
            rows.append(
                row_of(
                    runs[0], [overall(runs, "false_anomaly_rate"), *map(Cell, [min(observed), max(observed), *counts])]
                )
            )
    columns = [Column(title, RATE) for title in ("mean", "lowest", "highest")]
    columns += [Column(title, COUNT) for title in ("runs", "below range", "within", "above range")]
    notes = [*about_seeds(block.runs), "Chance puts up to 1 run in 20 on each side of its range."]
    if block.source == "mnist" and _comparable(block.runs[0]):
        notes.append("MNIST's test set has other writers than its training set, which puts more runs outside.")
    title = f"False anomaly rate on {block.title}, {level_of(block.runs)}"
    return Table(("guarantee", *block.name), title, columns, rows, notes) if rows else None


def strata_table(run: Run) -> Table | None:
    """The guarantee holds within each stratum, so each has its own range."""
    if not run.metrics["n_test"] or "stratum" not in run.scores:
        return None
    rows = []
    for name, own in islice(run.scores.groupby("stratum"), MOST_CLASSES):
        rate = rates(own["flagged"].to_numpy(), own["is_anomaly"].to_numpy())["false_anomaly_rate"]
        sizes = run.sizes[str(name)]
        has_range = rate is not None and not run.guarantee.fdr
        allowed = chance_range(run.guarantee, [sizes]) if has_range else [None] * 2
        values = [sizes[0], len(own), own["flagged"].sum(), rate]
        rows.append(Row(str(name), [_cell([value]) for value in (*values, *allowed)]))
    columns = [Column(title, COUNT) for title in ("calibrated on", "scored", "flagged")]
    columns += [Column(title, RATE) for title in ("false anomalies", "chance allows from", "to")]
    return Table(
        ("strata",), f"By stratum, at {run.guarantee}{Block([run]).split}", columns, rows, [], rows_are="stratum"
    )
