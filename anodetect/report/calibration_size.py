"""What `calibration.sizes` asks for: how one trained model's false anomaly rate narrows as more samples calibrate."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from anodetect.conformal.calibration import one_per_group
from anodetect.conformal.scatter import DRAWS, BetaLaw, observed_rates
from anodetect.report import charts
from anodetect.report.charts import Figure, Trace, line, named, numbers, panels
from anodetect.report.tables import Cell, Column, Row, Table
from anodetect.runs.results import Block
from anodetect.runs.run import Run

ENDS = [0.05, 0.95]
POOL_OVER_SIZE = 4
"""Beside a larger set, the rest would be so small that it adds much scatter of its own."""
BINS, MOST_HISTOGRAMS = 30, 4


@dataclass(frozen=True)
class Study:
    run: Run
    rates: dict[BetaLaw, np.ndarray]
    """For each size, its law and the rate that each drawn calibration set gives the other held-out samples."""
    test_rates: list[float] | None
    """For each size, the mean rate of the normal test samples, if there are any."""
    notes: list[str]

    @classmethod
    def of(cls, run: Run) -> "Study | None":
        if not (sizes := sorted(set(run.config.get("calibration", {}).get("sizes") or []))):
            return None
        if run.guarantee.fdr or "stratum" in run.calibration:
            return None
        pool, normal = run.calibration["score"].to_numpy(), run.scores["score"][run.scores["is_anomaly"] == 0]
        if "group" in run.calibration:
            pool = pool[one_per_group(pd.factorize(run.calibration["group"])[0], run.seed)]
        fewest, most, rng = run.guarantee.samples_needed, len(pool) // POOL_OVER_SIZE, np.random.default_rng(run.seed)
        laws = [BetaLaw.of(run.guarantee, n) for n in sizes if fewest <= n <= most]
        notes = [
            f"For each size, the {len(pool)} held-out samples are split {DRAWS} times into a calibration set and the "
            "rest, whose rate is observed. From and to are the 5% and 95% points."
        ]
        if len(normal):
            notes.append(f"The test set's {len(normal)} normal samples stay the same, so their luck never evens out.")
        if left_out := [str(n) for n in sizes if not fewest <= n <= most]:
            notes.append(f"Left out: {', '.join(left_out)}. A size must be at least {fewest}, and at most {most} here.")
        drawn = {law: observed_rates(pool, normal.to_numpy(), law.n, law.rank, rng) for law in laws}
        of_test = [float(rates.mean()) for _, rates in drawn.values()] if len(normal) else None
        return cls(run, {law: rates for law, (rates, _) in drawn.items()}, of_test, notes)

    @property
    def table(self) -> Table:
        rows = []
        for law, rates in self.rates.items():
            values = (rates.mean(), *np.quantile(rates, ENDS), law.mean, *law.quantiles(ENDS))
            rows.append(Row(str(law.n), [Cell(float(value)) for value in values]))
        columns = [Column(f"{side} {part}", ".2%") for side in ("observed", "Beta") for part in ("mean", "from", "to")]
        if self.test_rates:
            columns.append(Column("test set mean", ".2%"))
            for row, rate in zip(rows, self.test_rates, strict=True):
                row.cells.append(Cell(rate))
        title = f"False anomaly rate by calibration size, at {self.run.guarantee}{Block([self.run]).split}"
        return Table(("calibration_size",), title, columns, rows, self.notes, rows_are="size")

    @property
    def figures(self) -> list[Figure]:
        return [self._narrowing(), self._histograms()] if self.rates else []

    def _narrowing(self) -> Figure:
        sizes = [law.n for law in self.rates]
        low, high = np.array([law.quantiles(ENDS) for law in self.rates]).T
        means = np.array([rates.mean() for rates in self.rates.values()])
        lowest, highest = np.array([np.quantile(rates, ENDS) for rates in self.rates.values()]).T
        bars = {"array": numbers(highest - means), "arrayminus": numbers(means - lowest), "color": charts.NORMAL}
        traces = [
            line(sizes + sizes[::-1], np.append(low, high[::-1]), **charts.SHADED, **named("Beta law")),
            line(sizes, [self.run.guarantee.alpha] * len(sizes), line=charts.DOTTED, **named("alpha")),
            line(sizes, means, mode="markers", marker={"color": charts.NORMAL}, error_y=bars, **named("observed")),
        ]
        if self.test_rates:
            traces.append(line(sizes, self.test_rates, line={"color": charts.INK}, **named("test set, mean")))
        x = {"title": "calibration samples", "type": "log", "tickvals": sizes}
        y = {"title": "false anomaly rate", "tickformat": ".0%", "rangemode": "tozero"}
        caption = (
            "The dots are means. The bars hold 9 in 10 calibration sets, and the band is what the law says of them."
        )
        panel = [(Block([self.run]).title_of(self.run.case), traces)]
        return panels("The rate narrows as the calibration set grows", caption, panel, x, y, height=380)

    def _histograms(self) -> Figure:
        laws, found = list(self.rates), []
        for place in np.unique(np.linspace(0, len(laws) - 1, MOST_HISTOGRAMS).round().astype(int)):
            law, rates = laws[place], self.rates[laws[place]]
            edges = np.histogram_bin_edges(np.append(rates, law.quantiles([0.001, 0.999])), BINS)
            middles, shares = (edges[1:] + edges[:-1]) / 2, np.histogram(rates, edges)[0] / len(rates)
            bars: Trace = {
                "type": "bar",
                "x": middles.tolist(),
                "y": numbers(shares),
                "marker": {"color": charts.NORMAL},
            }
            expected = line(middles, np.diff(law.below(edges)), line={"color": charts.INK}, **named("Beta law"))
            found.append((f"{law.n} samples", [bars | named("observed"), expected]))
        x, y = (
            {"title": "false anomaly rate", "tickformat": ".0%", "nticks": 4},
            {"title": "share", "tickformat": ".0%"},
        )
        title = f"The rates of single calibration sets{Block([self.run]).split}"
        return panels(title, "Each panel has its own scale.", found, x, y)
