"""The tables of a block of runs. Methods go down, each with its published row below it."""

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


class Cell(NamedTuple):
    mean: float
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
    published_in: str = ""


@dataclass(frozen=True)
class Table:
    name: tuple[str, ...]
    """The parts of its files' name."""
    title: str
    columns: list[Column]
    rows: list[Row]
    notes: list[str]
    rows_are: str = "method"


def _cell(values: Iterable[float | None]) -> Cell | None:
    known = [value for value in values if value is not None]
    return Cell(fmean(known), stdev(known) if len(known) > 1 else None) if known else None


def _overall(runs: list[Run], metric: str) -> Cell | None:
    """The mean over cases. Its spread is over the seeds that have them all."""
    runs = [run for run in runs if run.metrics[metric] is not None]
    cases, seeds = (grouped(runs, key).values() for key in (lambda run: run.case, lambda run: run.seed))
    whole = _cell(fmean(run.metrics[metric] for run in own) for own in seeds if len(own) >= len(cases))
    means = [fmean(run.metrics[metric] for run in own) for own in cases]
    return Cell(fmean(means), whole.spread if whole else None) if runs else None


def _comparable(run: Run) -> bool:
    """Whether the run was tested on what the papers tested on."""
    is_cifar = set(run.metrics["rejection_rate"] or ()) == set(CIFAR_CLASSES)
    return not run.data.get("development") and (run.data.get("source") != "classes" or is_cifar)


def _about_seeds(runs: list[Run]) -> list[str]:
    counts = sorted({len(own) for own in grouped(runs, lambda run: (run.method, run.case)).values()})
    span = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
    return [f"Mean ± standard deviation of {span} seeds."] if counts[-1] > 1 else []


def _level(runs: list[Run]) -> str:
    levels = {str(run.guarantee) for run in runs}
    return f"at {levels.pop()}" if len(levels) == 1 else "at each run's own level"


def auroc_table(block: Block) -> Table | None:
    """Classes or tables across, and then the means of the AUROC and of both rates."""
    if all(run.metrics[key] is None for run in block.runs for key in ("false_anomaly_rate", "detection_rate")):
        return None
    cases, rows = [case for case in block.cases if case], []
    paper = "paper" if block.source == "mnist" else "poster"
    for method, runs in block.methods.items():
        own = grouped(runs, lambda run: run.case)
        cells = [_cell(run.metrics["auroc"] for run in own.get(case, [])) for case in cases]
        means = [_overall(runs, metric) for metric in ("auroc", "false_anomaly_rate", "detection_rate")]
        rows.append(Row(method, cells + means))
        theirs = published(block.source, block.setting, runs[0].model) if _comparable(runs[0]) else {}
        if theirs := {case: value for case, value in theirs.items() if case in own}:
            cells = [_cell([theirs.get(case)]) for case in cases]
            rows.append(Row(method, [*cells, Cell(fmean(theirs.values())), None, None], paper))
    notes = [*_about_seeds(block.runs), f"Rates are {_level(block.runs)}."]
    if any(len({run.case for run in runs}) < len(cases) for runs in block.methods.values()):
        notes.append("Blank cells have no finished run, so the means are not over the same cases.")
    if any(row.published_in == "poster" for row in rows):
        notes.append("The poster trains on all normal data; these runs hold some out to calibrate.")
        if block.source == "goldstein":
            notes.append("These runs also scale the columns, each as its model.scaling says.")
        if block.source == "classes":
            notes.append("The poster's figures are for CIFAR-10's original, lossless images.")
    columns = [Column(title, SCORE) for title in [*cases, "mean" if cases else "AUROC"]]
    columns += [Column("false anomalies", RATE), Column("detected", RATE)]
    return Table(("auroc", *block.name), f"AUROC on {block.title}", columns, rows, notes)


def _is_normal(runs: list[Run]) -> Callable[[str], bool]:
    if (run := runs[0]).setting:
        return lambda name: (name == run.case) == (run.setting == "one_vs_all")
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
    for method, own in Block(runs).methods.items():
        rows.append(Row(method, [_cell(run.metrics["rejection_rate"].get(name) for run in own) for name in classes]))
        as_published = block.source == "mnist" and _comparable(own[0]) and own[0].guarantee == Guarantee(0.05)
        if as_published and (theirs := published_rejections(block.setting, case, own[0].model)):
            rows.append(Row(method, [_cell([theirs.get(name)]) for name in classes], "paper"))
    notes = _about_seeds(runs) + [f"The first {MOST_CLASSES} of {len(found)} classes."] * (len(found) > MOST_CLASSES)
    where = f"{block.data}, {block.title_of(case)}" if case else block.data
    columns = [Column(name or "unlabelled", RATE, is_normal(name)) for name in classes]
    title = f"Rejection rate by class on {where}, {_level(runs)}"
    return Table(("rejection", *block.name, case), title, columns, rows, notes)


def guarantee_table(block: Block) -> Table | None:
    """How many runs' false anomaly rates lie outside the range that chance allows."""
    rows = []
    for method, runs in block.methods.items():
        if runs := [run for run in runs if against_chance(run)]:
            places, observed = (
                [against_chance(run) for run in runs],
                [run.metrics["false_anomaly_rate"] for run in runs],
            )
            counts = [len(runs), *(places.count(place) for place in ("below", "within", "above"))]
            rows.append(
                Row(method, [_overall(runs, "false_anomaly_rate"), *map(Cell, [min(observed), max(observed), *counts])])
            )
    columns = [Column(title, RATE) for title in ("mean", "lowest", "highest")]
    columns += [Column(title, COUNT) for title in ("runs", "below range", "within", "above range")]
    notes = [*_about_seeds(block.runs), "Chance puts up to 1 run in 20 on each side of its range."]
    if block.source == "mnist" and _comparable(block.runs[0]):
        notes.append("MNIST's test set has other writers than its training set, which puts more runs outside.")
    title = f"False anomaly rate on {block.title}, {_level(block.runs)}"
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
    return Table(("strata",), f"By stratum, at {run.guarantee}", columns, rows, [], rows_are="stratum")
