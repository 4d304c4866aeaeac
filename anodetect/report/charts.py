"""The look of all figures. They are plain Plotly specifications, so a browser does the drawing and a sweep does not."""

import html
import textwrap
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np

# Paul Tol's "muted" colours and a grey. Dashes and symbols repeat what the colours say.
COLOURS = "#332288 #CC6677 #117733 #88CCEE #882255 #999933 #44AA99 #AA4499 #DDCC77 #777777".split()  # noqa: SIM905
DASHES = ["solid", "dash", "dot", "dashdot", "longdash"]
SYMBOLS = ["circle", "square", "diamond", "triangle-up", "triangle-down"]
NORMAL, ANOMALY, UNLABELLED = "#0072B2", "#D55E00", "#777777"
INK, GRID, BAND = "#222222", "#E6E6E6", "#D6D6D6"
SHADED: dict[str, Any] = {"fill": "toself", "fillcolor": BAND, "line": {"width": 0}}
DOTTED = {"color": INK, "width": 1, "dash": "dot"}
AXIS = {"gridcolor": GRID, "linecolor": INK, "showline": True, "zeroline": False, "automargin": True, "tickangle": 0}
LAYOUT = {
    "template": {},
    "font": {"family": "system-ui, sans-serif", "size": 12, "color": INK},
    "paper_bgcolor": "white",
    "plot_bgcolor": "white",
}
MOST_ACROSS = 4
CONFIG = {
    "responsive": True,
    "displaylogo": False,
    "modeBarButtons": [["toImage", "resetScale2d"]],
    "toImageButtonOptions": {"format": "svg"},
}

Trace = dict[str, Any]


@dataclass(frozen=True)
class Figure:
    title: str
    caption: str
    spec: dict[str, Any]
    width: int
    """In pixels, at most."""


def label(text: str, width: int = 24, lines: int = 2) -> str:
    """The user's text, which Plotly would read as markup, wrapped to fit."""
    wrapped = textwrap.wrap(text, width, max_lines=lines, placeholder="…")
    return "<br>".join(html.escape(line, quote=False) for line in wrapped)


def numbers(values: Any) -> list[Any]:
    return np.asarray(values, dtype=float).round(4).tolist()


def line(x: Any, y: Any, /, **style: Any) -> Trace:
    return {"type": "scatter", "mode": "lines", "x": numbers(x), "y": numbers(y), "hoverinfo": "skip"} | style


def named(name: str) -> Trace:
    """Traces of one name share an entry in the legend."""
    return {"name": label(name, lines=5), "legendgroup": name}


def panels(
    title: str,
    caption: str,
    traces: list[tuple[str, list[Trace]]],
    x: dict[str, Any],
    y: dict[str, Any],
    height: int = 190,
) -> Figure:
    """A grid with a titled panel for each list of traces. `x` and `y` are the settings of all their axes."""
    rows = ceil(len(traces) / MOST_ACROSS)
    across, height = ceil(len(traces) / rows), max(height, 300) if len(traces) <= 2 else height
    data, titles, axes, in_legend = [], [], {}, set()
    for i, (name, own) in enumerate(traces):
        n = str(i + 1) if i else ""
        for trace in own:
            is_new = "legendgroup" in trace and trace["legendgroup"] not in in_legend
            in_legend.add(trace.get("legendgroup"))
            data.append(trace | {"xaxis": f"x{n}", "yaxis": f"y{n}", "showlegend": is_new})
        for letter, axis, is_outer in (("x", x, i + across >= len(traces)), ("y", y, i % across == 0)):
            text = {"text": axis["title"] if is_outer else "", "standoff": 6, "font": {"size": 12}}
            axes[f"{letter}axis{n}"] = AXIS | axis | {"title": text}
        place = {"xref": f"x{n} domain", "yref": f"y{n} domain", "x": 0.5, "y": 1, "yanchor": "bottom"}
        titles.append(place | {"text": label(name, 22 if across > 2 else 40), "showarrow": False})
    in_legend.discard(None)
    layout = {
        "grid": {"rows": rows, "columns": across, "pattern": "independent", "xgap": 0.24, "ygap": 88 / (height + 60)},
        "annotations": titles,
        "height": max(
            rows * (height + 60) + 10, 80 + sum(8 + 16 * len(label(str(n), lines=5).split("<br>")) for n in in_legend)
        ),
        "margin": {"l": 60, "r": 24, "t": 40, "b": 50},
        "showlegend": bool(in_legend),
        "legend": {"tracegroupgap": 2, "itemsizing": "constant" if data[0].get("mode") == "markers" else "trace"},
    }
    return Figure(
        title,
        caption,
        {"data": data, "layout": LAYOUT | axes | layout},
        across * (height + 50) + 70 + 150 * bool(in_legend),
    )
