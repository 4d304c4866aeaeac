"""The scores themselves, beside the threshold: whether a gap lies between normal samples and known defects."""

import math
from itertools import cycle
from typing import Any

import numpy as np

from anodetect.report import charts
from anodetect.report.charts import Figure, Trace, named, panels
from anodetect.runs.run import Run
from anodetect.runs.selection import evenly

MOST_DOTS, AT_EACH_END = 400, 30
WIDE = 20
"""Scores that span more than this factor get a logarithmic axis."""


def _dots(place: int, scores: np.ndarray, colour: str) -> Trace:
    """A row of them. Both ends are complete, since those make the gap."""
    order = np.arange(len(scores := np.sort(scores)))
    shown = scores[np.unique(np.r_[order[:AT_EACH_END], evenly(order, MOST_DOTS), order[-AT_EACH_END:]])]
    heights = place + np.random.default_rng(0).uniform(-0.25, 0.25, len(shown))
    marker = {"color": colour, "size": 6, "opacity": 0.7}
    return charts.line([], heights, mode="markers", marker=marker, hoverinfo="x") | {"x": shown.tolist()}


def scores_figure(run: Run) -> Figure | None:
    if "calibration_scores" not in run.samples:
        return None
    scores, labels = run.scores["score"].to_numpy(), run.scores["is_anomaly"].to_numpy()
    kinds = [
        ("calibration", run.samples["calibration_scores"], charts.INK),
        ("normal", scores[labels == 0], charts.NORMAL),
        ("anomalies", scores[labels == 1], charts.ANOMALY),
        ("unlabelled", scores[np.isnan(labels)], charts.UNLABELLED),
    ]
    kinds = [kind for kind in kinds if len(kind[1])]
    traces, (bottom, top) = (
        [_dots(i, own, colour) for i, (_, own, colour) in enumerate(kinds)],
        (-0.6, len(kinds) - 0.4),
    )
    if gap := run.metrics["gap"]:
        outline = charts.line([], [bottom, bottom, top, top], **charts.SHADED, **named("gap"))
        traces.insert(0, outline | {"x": gap + gap[::-1]})
    cuts = [
        (f"calibrated threshold {name}".strip(), cut, charts.DOTTED | {"color": colour})
        for (name, cut), colour in zip(run.metrics["calibrated_thresholds"].items(), cycle(charts.COLOURS))
    ]
    cuts += [("your threshold", run.guarantee.threshold, {"color": charts.INK})] * (run.guarantee.threshold is not None)
    traces += [
        charts.line([], [bottom, top], line=style, **named(name)) | {"x": [cut] * 2} for name, cut, style in cuts
    ]
    everything = np.concatenate([own for _, own, _ in kinds])
    x: dict[str, Any] = {"title": "score"}
    if 0 < WIDE * everything.min() < everything.max():
        powers = range(math.floor(math.log10(everything.min())), math.ceil(math.log10(everything.max())) + 1)
        x |= {"type": "log", "tickvals": [digit * 10.0**power for power in powers for digit in (1, 3)]}
    y = {
        "title": "",
        "tickvals": list(range(len(kinds))),
        "ticktext": [name for name, _, _ in kinds],
        "range": [top, bottom],
    }
    caption = "A dot for each sample, or for some of many. Scores to the right of the thresholds are flagged."
    figure = panels("Scores", caption, [("", traces)], x, y)
    return Figure(figure.title, figure.caption, figure.spec, 800)
