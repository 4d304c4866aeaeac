"""A log's events, and its sensors over time with those marked."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from anodetect.conformal.events import Events
from anodetect.report import charts
from anodetect.report.charts import Figure, Trace
from anodetect.runs.timeline import Stretch, Timeline

MOST_LISTED, SENSORS_AT_FIRST = 30, 8
PANEL, WIDTH = 84, 1100
MARKED = {"fillcolor": charts.ANOMALY, "opacity": 0.25, "line": {"color": charts.ANOMALY, "width": 2}}


def _axis_values(times: np.ndarray) -> list[Any]:
    """Plotly would move dates that come as numbers to the browser's time zone."""
    if times.dtype.kind != "M":
        return times.tolist()
    return np.datetime_as_string(times, "s" if (times == times.astype("datetime64[s]")).all() else "ms").tolist()


def _curve(x: list[Any], y: np.ndarray, **style: Any) -> Trace:
    rounded = [None if np.isnan(value) else float(f"{value:.7g}") for value in y.tolist()]
    line = {"color": charts.NORMAL, "width": 1}
    return charts.line([], [], line=line, hoverinfo="x+y", connectgaps=True) | {"x": x, "y": rounded} | style


@dataclass(frozen=True)
class LogView:
    """`rows` are all of scores.csv."""

    rows: pd.DataFrame
    timeline: Timeline

    @cached_property
    def events(self) -> Events:
        return Events.of(self.rows, self.timeline.course)

    @cached_property
    def _listed(self) -> np.ndarray:
        return self.events.ranking[:MOST_LISTED]

    @property
    def listed(self) -> list[dict[str, Any]]:
        """The rows of events.csv that matter most."""
        return self.events.table.loc[self._listed].to_dict("records")  # type: ignore[return-value]

    @cached_property
    def _spans(self) -> np.ndarray:
        """The first and the last place of each event."""
        episodes = self.events.episodes
        return self.timeline.course.place[np.column_stack([episodes.firsts, episodes.lasts])]

    @cached_property
    def _in_order(self) -> np.ndarray:
        return self.timeline.course.in_order(self.rows["score"].notna().to_numpy())

    def _highest(self, stretch: Stretch, column: str) -> np.ndarray:
        """In each bin."""
        bounds = np.searchsorted(self.timeline.course.place[self._in_order], stretch.bounds)
        values = self.rows[column].iloc[self._in_order[bounds[0] : bounds[-1]]].to_numpy(float)
        return np.maximum.reduceat(values, bounds[:-1] - bounds[0])

    def _score_panel(self, stretch: Stretch, x: list[Any]) -> tuple[list[Trace], list[tuple[int, int]]]:
        score, flagged, shifted = (self._highest(stretch, name) for name in ("score", "flagged", "shifted"))
        at = np.flatnonzero(flagged)
        dots = _curve([x[i] for i in at], score[at], mode="markers", marker={"color": charts.ANOMALY, "size": 5})
        edges = np.flatnonzero(np.diff(shifted, prepend=0, append=0))
        return [_curve(x, score, line={"color": charts.INK, "width": 1}), dots], list(edges.reshape(-1, 2))

    def _sensor_panel(self, stretch: Stretch, x: list[Any], name: str) -> tuple[list[Trace], list[tuple[int, int]]]:
        low, high = (side[:, self.timeline.sensors.index(name)] for side in (stretch.low, stretch.high))
        band = (
            []
            if np.array_equal(low, high, equal_nan=True)
            else [_curve(x, low, fill="tonexty", fillcolor=charts.NORMAL)]
        )
        spans = [self._spans[number] for number in self._listed if name in self.events.sensors[number]]
        inside = [span for span in spans if span[1] >= stretch.bounds[0] and span[0] < stretch.bounds[-1]]
        return [_curve(x, high), *band], [np.searchsorted(stretch.bounds[1:-1], span, "right") for span in inside]

    def figure(self, title: str, stretch: Stretch, sensors: list[str], caption: str = "") -> Figure:
        """A panel for the score and one for each sensor, over one axis of time."""
        x, data, marks, names = _axis_values(stretch.times), [], [], []
        panels = [("score", *self._score_panel(stretch, x))]
        panels += [(name, *self._sensor_panel(stretch, x, name)) for name in sensors]
        layout: dict[str, Any] = {"xaxis": charts.AXIS | {"anchor": f"y{len(panels)}" if sensors else "y"}}
        for i, (name, traces, spans) in enumerate(panels):
            n, top = str(i + 1) if i else "", 1 - i / len(panels)
            data += [trace | {"yaxis": f"y{n}"} for trace in traces]
            domain = [max(0, top - 1 / len(panels)), top - 0.25 / len(panels)]
            layout[f"yaxis{n}"] = charts.AXIS | {"domain": domain, "fixedrange": True, "nticks": 3}
            at = {"xref": "paper", "yref": f"y{n} domain", "x": 0, "y": 1, "xanchor": "left", "yanchor": "bottom"}
            names.append(at | {"text": charts.label(name, 80, 1), "showarrow": False})
            box = MARKED | {"type": "rect", "layer": "below", "xref": "x", "yref": f"y{n} domain", "y0": 0, "y1": 1}
            marks += [box | {"x0": x[first], "x1": x[min(last, len(x) - 1)]} for first, last in spans]
        layout |= {"annotations": names, "shapes": marks, "height": PANEL * len(panels) + 60, "showlegend": False}
        margin = {"l": 70, "r": 40, "t": 8, "b": 50}
        return Figure(title, caption, {"data": data, "layout": charts.LAYOUT | layout | {"margin": margin}}, WIDTH)

    @property
    def machines(self) -> dict[str, Stretch]:
        """Those with the worst events first."""
        names = self.timeline.course.machines
        return {names[stretch.machine]: stretch for stretch in self.timeline.stretches if stretch.event < 0}

    def overview(self, machine: str, sensors: list[str]) -> Figure:
        caption = (
            "Dots on the score are flagged rows, and shading there is shifted rows. A sensor is shaded in those listed "
            "events that it is blamed for. A band spans the lowest and the highest of several rows."
        )
        return self.figure(f"Over time{f': {machine}' if machine else ''}", self.machines[machine], sensors, caption)

    @cached_property
    def close_ups(self) -> dict[str, tuple[Stretch, list[str]]]:
        """By title, for the listed events that one was kept of."""
        found = {}
        for number, event in zip(self._listed, self.listed, strict=True):
            first, last = self._spans[number]
            if stretch := next((own for own in self.timeline.stretches if first <= own.event <= last), None):
                title = ", ".join(str(event[key]) for key in ("start", "machine", "reasons") if key in event)
                found[title] = stretch, [name for name in self.events.sensors[number] if name in self.timeline.sensors]
        return found

    def close_up(self, title: str) -> Figure:
        return self.figure(title, *self.close_ups[title])
