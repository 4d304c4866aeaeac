"""The figures of runs. Each function gives None where the runs lack what it shows."""

import re
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from anodetect.conformal.rates import roc
from anodetect.conformal.sizes import Guarantee, chance_range
from anodetect.report import charts
from anodetect.report.charts import COLOURS, DASHES, SYMBOLS, Figure, Trace, line, named, numbers, panels
from anodetect.report.tables import label_of, overall
from anodetect.runs.results import Block, grouped, in_order
from anodetect.runs.run import Run

ALPHAS = [step / 400 for step in range(1, 40)] + [step / 40 for step in range(4, 40)] + [0.999]
CLOSE_UP = 0.1
POOLED = "#BBBBBB"
PERCENT = {"range": [-0.02, 1.02], "tickformat": ".0%", "dtick": 0.5}
DIAGONAL = line([0, 1], [0, 1], line={"color": "#888888", "width": 1})
ROLES = {0: "normal", 1: "anomaly", -1: "unlabelled"}
MOST_CLASSES, MOST_PANELS, ROC_POINTS = 20, 40, 40


def _numbered_curve(i: int, name: str, x: Any, y: Any) -> Trace:
    style = {"color": COLOURS[i % len(COLOURS)], "dash": DASHES[(i + i // len(COLOURS)) % len(DASHES)], "width": 1.8}
    return line(x, y, line=style, hoverinfo="all", hovertemplate="%{y:.1%} at %{x:.1%}", **named(name))


def _curve(run: Run, methods: list[str], x: Any, y: Any) -> Trace:
    """A method looks the same in every figure."""
    return _numbered_curve(methods.index(run.method), label_of(run), x, y)


def _cases(block: Block, metric: str) -> list[tuple[str, list[Run]]]:
    cases = Block([run for run in block.runs if run.metrics[metric] is not None]).cases
    return [(block.title_of(case), runs) for case, runs in cases.items()][:MOST_PANELS]


@lru_cache(maxsize=256)
def _chance_band(confidence: float | None, sizes: tuple[tuple[int, ...], ...]) -> np.ndarray:
    return np.array([chance_range(Guarantee(alpha, confidence), sizes) for alpha in ALPHAS]).T


def guarantee_figures(block: Block, methods: list[str]) -> list[Figure]:
    """Over all alpha, and close up at the small ones, where the band would be too thin to see."""
    independent = Block([run for run in block.runs if not run.is_of_log])  # on a log, the bound needs no chance
    found, differ, cases = [], False, _cases(independent, "false_anomaly_rate")
    for title, runs in cases:
        traces = [DIAGONAL, *(_curve(run, methods, ALPHAS, run.false_anomaly_rates(ALPHAS)) for run in runs)]
        if kinds := {(run.guarantee.confidence, tuple(map(tuple, run.sizes.values()))) for run in runs}:
            bands, differ = np.array([_chance_band(*kind) for kind in kinds]), differ or len(kinds) > 1
            outline = np.append(bands[:, 0].min(0), bands[:, 1].max(0)[::-1])
            traces.insert(0, line(ALPHAS + ALPHAS[::-1], outline, **charts.SHADED, **named("chance allows")))
        for alpha in {run.guarantee.alpha for run in runs if not run.guarantee.fdr}:
            traces.append(line([alpha] * 2, [0, 1], line=charts.DOTTED))
        found.append((title, traces))
    if not found:
        return []
    caption = (
        "A line for each run. At any one alpha, 9 runs in 10 lie within the grey band. A line that stays above it "
        "means more false alarms than promised. The upright line is the alpha in use."
    )
    caption += " Where the runs of a panel differ in size, its band spans all of theirs." * differ
    x, y = {"title": "chosen rate (alpha)"}, {"title": "observed rate"}
    near = [trace for _, traces in found for trace in traces if "name" in trace]
    top = max(0.12, *(rate for t in near for alpha, rate in zip(t["x"], t["y"], strict=True) if alpha == CLOSE_UP))
    close = {"range": [0, CLOSE_UP], "dtick": CLOSE_UP / 2}, {"range": [-0.002, 1.05 * top], "dtick": None, "nticks": 5}
    title = "Observed against chosen false anomaly rate"
    return [
        panels(f"{title}, up to {CLOSE_UP:.0%}", caption, found, PERCENT | x | close[0], PERCENT | y | close[1]),
        panels(f"{title}, over all alpha", "", found, PERCENT | x, PERCENT | y),
    ]


def roc_figure(block: Block, methods: list[str]) -> Figure | None:
    def curve(run: Run) -> Trace:
        scores, labels = (run.scores[name].to_numpy() for name in ("score", "is_anomaly"))
        return _curve(run, methods, *roc(scores[labels == 0], scores[labels == 1], ROC_POINTS))

    found = [(title, [DIAGONAL, *map(curve, runs)]) for title, runs in _cases(block, "auroc")]
    x, y = (PERCENT | {"title": title} for title in ("false anomaly rate", "detection rate"))
    caption = "A line for each run, over all thresholds. The diagonal is guessing."
    return panels("ROC curves", caption, found, x, y) if found else None


def contamination_figure(block: Block) -> Figure | None:
    def share_of(run: Run) -> float:
        return run.data["contamination"]

    def family_of(run: Run) -> str:
        return re.sub(r" data\.contamination=[\d.e-]+", "", label_of(run))

    runs = [run for runs in block.variants for run in runs if run.metrics["auroc"] is not None]
    runs = [run for run in runs if run.data.get("contamination") is not None]
    if len(shares := sorted({share_of(run) for run in runs})) < 2:
        return None
    found = []
    for metric in ("detection_rate", "false_anomaly_rate"):
        traces = []
        for i, (name, own) in enumerate(grouped(runs, family_of).items()):
            by_share = sorted(grouped(own, share_of).items())
            means = [cell and cell.mean for cell in (overall(same, metric) for _, same in by_share)]
            traces.append(_numbered_curve(i, name, [share for share, _ in by_share], means) | {"mode": "lines+markers"})
        found.append((metric.replace("_", " "), traces))
    for alpha in {run.guarantee.alpha for run in runs if not run.guarantee.fdr}:
        found[1][1].append(line([shares[0], shares[-1]], [alpha] * 2, line=charts.DOTTED, **named("alpha")))
    if ranges := [run.metrics["false_anomaly_range"] for run in runs if run.metrics["false_anomaly_range"]]:
        (low, high), ends = np.mean(ranges, 0), [shares[0], shares[-1]]
        band = line(ends + ends[::-1], [low, low, high, high], **charts.SHADED, **named("chance, for one run"))
        found[1][1].insert(0, band)
    x = {"title": "anomalies in the training split", "tickformat": ".0%"}
    y = {"title": "mean over cases and seeds", "tickformat": ".0%", "rangemode": "tozero"}
    caption = "The calibration split stays clean, so contamination costs detections and not the guarantee."
    return panels(f"Rates against contamination{block.split}", caption, found, x, y)


def _classes(rows: pd.DataFrame, most: int) -> list[tuple[str, int, np.ndarray]]:
    """Each class's title, label and rows. Beyond `most`, the smallest are pooled by label."""
    index, names = pd.factorize(rows["class"], sort=True)
    labels = rows["is_anomaly"].fillna(-1).to_numpy(int)
    largest = np.sort(np.argsort(-np.bincount(index), kind="stable")[:most])
    by_name = {names[i]: index == i for i in largest}
    classes = [(name, by_name[name]) for name in in_order(by_name)]
    classes += [("others", ~np.isin(index, largest) & (labels == label)) for label in ROLES]
    labelled = [(name, int(labels[members][0]), members) for name, members in classes if members.any()]
    return [(f"{ROLES[label]}: {name}" if name else ROLES[label], label, members) for name, label, members in labelled]


def histogram_figure(run: Run) -> Figure | None:
    if not len(run.scores):
        return None
    bins = 20 if run.fewest_calibrated >= 100 else 10 if run.fewest_calibrated >= 40 else 5
    places = np.ceil(run.scores["p_value"].to_numpy() * bins - 1e-9).astype(int).clip(1, bins) - 1
    even, found = line([0, 1], [1 / bins] * 2, line=charts.DOTTED), []
    for name, label, members in _classes(run.scores, MOST_CLASSES):
        bars = {"type": "bar", "x": numbers((np.arange(bins) + 0.5) / bins), "width": 0.9 / bins, "hoverinfo": "y"}
        colour = {0: charts.NORMAL, 1: charts.ANOMALY}.get(label, charts.UNLABELLED)
        shares = np.bincount(places[members], minlength=bins) / members.sum()
        found.append((name, [bars | {"y": numbers(shares), "marker": {"color": colour}}, even]))
    caption = (
        "Normal samples, taken together, spread evenly along the dotted line, and anomalies pile up on the left. "
        "Each panel has its own scale."
    )
    x = {"title": "p-value", "range": [0, 1], "dtick": 0.5}
    y = {"title": "share", "tickformat": ".0%", "rangemode": "tozero", "nticks": 4}
    return panels(f"P-values by class{Block([run]).split}", caption, found, x, y, height=130)


def latent_figure(run: Run, projection: np.ndarray | None = None) -> Figure | None:
    """The embeddings, if they have two dimensions or a `projection`, whose last row is any centre's."""
    samples = run.samples
    projection = samples.get("projection") if projection is None else projection
    if projection is None and np.shape(samples.get("embeddings", []))[1:] != (2,):
        return None
    points, rows = samples["embeddings"] if projection is None else projection, samples["embedding_rows"]
    centre = samples.get("centre") if projection is None else points[-1] if len(points) > len(rows) else None
    traces: list[Trace] = []
    for i, (name, label, members) in enumerate(_classes(run.scores.loc[rows], len(COLOURS))):
        marker: dict[str, Any] = {
            "color": COLOURS[i] if i < len(COLOURS) else POOLED,
            "size": 5,
            "line": {"width": 1.4 * (label == 1)},
        }
        marker["symbol"] = SYMBOLS[i % len(SYMBOLS)] + "-open" * (label == 1)
        style = {"mode": "markers", "marker": marker, "hoverinfo": "name", "zorder": int(members.mean() < 0.2)}
        traces.append(line(*points[: len(rows)][members].T, **style, **named(name)))
    caption = "Test samples. Anomalies have open markers."
    if centre is not None:
        star = {"symbol": "star", "size": 20, "color": "black", "line": {"color": "white", "width": 1.5}}
        traces.append(line(*centre[:, None], mode="markers", marker=star, zorder=2, **named("centre")))
    if projection is not None:
        caption += " t-SNE keeps neighbours together, but not distances."
    axis = "latent" if projection is None else "t-SNE"
    title = f"{'Latent space' if projection is None else 't-SNE of the embeddings'} of {run.method}"
    panel = [(Block([run]).title_of(run.case), traces)]
    return panels(title, caption, panel, {"title": f"{axis} 1"}, {"title": f"{axis} 2"})


def run_figures(run: Run) -> dict[str, Figure]:
    """Those that one run's scores give."""
    block, methods = Block([run]), [run.method]
    figures: dict[str, Figure | None] = dict(
        zip(("guarantee_close_up", "guarantee"), guarantee_figures(block, methods), strict=False)
    )
    figures |= {"roc": roc_figure(block, methods), "p_values": histogram_figure(run)}
    return {name: figure for name, figure in figures.items() if figure}
