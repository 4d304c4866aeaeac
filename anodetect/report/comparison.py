"""Is one method better than another? Intervals of a block's means, and of their differences on the same samples."""

import hashlib
from dataclasses import dataclass, replace
from itertools import combinations
from statistics import fmean

import numpy as np
import pandas as pd

from anodetect.conformal import intervals
from anodetect.conformal.intervals import LEVEL, Estimate, Uncertain
from anodetect.report.tables import RATE, SCORE, Cell, Column, Row, Table, label_of, level_of, row_of
from anodetect.runs.results import Block, grouped
from anodetect.runs.run import Run

MOST_COMPARED = 12
METRICS = {"AUROC": SCORE, "detected": RATE}

Trial = tuple[int, str, bytes]
"""A run's seed, its case, and a hash of its test samples. Runs that agree in these can be paired."""


@dataclass(frozen=True)
class Contender:
    """One method under one score."""

    run: Run
    """Any of its runs."""
    estimates: dict[str, dict[Trial, Estimate]]
    """For each of `METRICS`."""


class _Units:
    """Numbers the test samples of a block. A sample that several runs test on counts once, whatever digit or seed."""

    def __init__(self, runs: list[Run]) -> None:
        self.numbers: dict[Run, np.ndarray] = {}
        self.size = 0
        for own in grouped(runs, lambda run: "" if run.setting else run.case).values():
            known = pd.Index([])
            for run in own:
                known = known.append(pd.Index(run.units[known.get_indexer(run.units) < 0].unique()))
                self.numbers[run] = self.size + known.get_indexer(run.units)
            self.size += len(known)


def _estimates(run: Run, numbers: np.ndarray, size: int) -> dict[str, Estimate]:
    rows, labels = run.scores, run.scores["is_anomaly"].to_numpy(float)
    auroc = intervals.auroc(rows["score"].to_numpy(), labels, numbers, size)
    detected = intervals.detection(rows["flagged"].to_numpy(), labels, numbers, size)
    assert auroc is not None and detected is not None
    cut = rows["p_value"][rows["flagged"]].max() if run.guarantee.fdr else run.guarantee.cut(run.fewest_calibrated)
    error = intervals.threshold_error(rows["p_value"].to_numpy()[labels == 1], cut, run.fewest_calibrated)
    return {"AUROC": auroc, "detected": replace(detected, threshold_error=error)}


def _contender(runs: list[Run], units: _Units) -> Contender:
    estimates: dict[str, dict[Trial, Estimate]] = {metric: {} for metric in METRICS}
    for run in runs:
        labels, numbers = run.scores["is_anomaly"].to_numpy(float), units.numbers[run]
        tested = hashlib.sha256(f"{run.content}".encode() + numbers.tobytes() + labels.tobytes()).digest()
        for metric, estimate in _estimates(run, numbers, units.size).items():
            estimates[metric][run.seed, run.case, tested] = estimate
    return Contender(runs[0], estimates)


def _mean(trials: dict[Trial, Estimate]) -> Uncertain:
    """Over cases, and then over the seeds that have the most cases."""
    by_seed: dict[int, list[Estimate]] = {}
    for (seed, _, _), estimate in trials.items():
        by_seed.setdefault(seed, []).append(estimate)
    most = max(map(len, by_seed.values()))
    return Uncertain.over([intervals.mean(cases) for cases in by_seed.values() if len(cases) == most])


def _what_varies(best: list[list[Run]]) -> str:
    if all(len({run.seed for run in runs}) > 1 for runs in best):
        return "They allow for other test samples and other seeds."
    return "They allow for other test and calibration samples. To allow for another training, they need several seeds."


def _interval_rows(contenders: list[Contender]) -> list[Row]:
    rows = []
    for contender in contenders:
        means = map(_mean, contender.estimates.values())
        rows.append(row_of(contender.run, [Cell(value) for mean in means for value in (mean.value, *mean.interval())]))
    return rows


def _differences(first: Contender, second: Contender) -> list[Uncertain]:
    """For each metric; or none, if the two share no trial or raise their alarms at different rates."""
    shared = [trial for trial in first.estimates["AUROC"] if trial in second.estimates["AUROC"]]
    if not shared or first.run.guarantee != second.run.guarantee:
        return []
    return [
        _mean({trial: first.estimates[metric][trial] - second.estimates[metric][trial] for trial in shared})
        for metric in METRICS
    ]


def _pair_rows(contenders: list[Contender]) -> list[Row]:
    pairs = {
        f"{label_of(first.run)} vs {label_of(second.run)}": found
        for first, second in combinations(contenders, 2)
        if (found := _differences(first, second))
    }
    rows = [Row(name, []) for name in pairs]
    for of_metric in zip(*pairs.values(), strict=True):
        adjusted = intervals.holm([difference.p_value() for difference in of_metric])
        for row, difference, p in zip(rows, of_metric, adjusted, strict=True):
            verdict = "unclear" if p > 1 - LEVEL else "better" if difference.value > 0 else "worse"
            row.cells.extend(map(Cell, (difference.value, *difference.difference_interval(), float(p), verdict)))
    return rows


def comparison_tables(block: Block) -> list[Table]:
    """Of the methods with the highest mean AUROC: the interval of each, and each pair's difference."""
    usable = ([run for run in runs if run.metrics["auroc"] is not None] for runs in block.variants)
    ranked = sorted(filter(None, usable), key=lambda runs: -fmean(run.metrics["auroc"] for run in runs))
    best = list(filter(None, ([run for run in runs if not run.damage] for runs in ranked[:MOST_COMPARED])))
    if not (runs := [run for own in best for run in own]):
        return []
    units = _Units(runs)
    contenders = [_contender(own, units) for own in best]
    notes = [f"Intervals are at {LEVEL:.0%}.", _what_varies(best), f"Detection is {level_of(runs)}."]
    notes += [f"These are the best {MOST_COMPARED} of {len(ranked)}."] * (len(ranked) > MOST_COMPARED)

    columns = [
        Column(title, style) for name, style in METRICS.items() for title in (name, f"{name} from", f"{name} to")
    ]
    tables = [Table(("intervals", *block.name), f"Means on {block.title}", columns, _interval_rows(contenders), notes)]
    if rows := _pair_rows(contenders):
        columns = []
        for name, style in METRICS.items():
            columns += [Column(title, f"+{style}") for title in (f"{name} gain", f"{name} from", f"{name} to")]
            columns += [Column(f"{name} p", ".2g"), Column(f"{name}: the first is", "s")]
        pairing = (
            "Each pair is compared on the runs that share a seed and their test samples. The p-values are adjusted "
            f"for the {len(rows)} pairs (Holm), and decide the verdict; the intervals are not adjusted."
            if len(rows) > 1
            else "The two are compared on the runs that share a seed and their test samples."
        )
        title = f"Paired differences on {block.title}"
        tables.append(Table(("pairs", *block.name), title, columns, rows, [pairing, *notes], rows_are="pair"))
    return tables
