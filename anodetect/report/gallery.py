"""The samples worth looking at: the most anomalous, the false alarms and the misses."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from anodetect.runs.pictures import data_url, heat_map, picture, reconstruction
from anodetect.runs.run import Run
from anodetect.runs.selection import FEWEST_ON_TOP, evenly, ranking

FAINT = 0.3
MOST_SUSPECTS = 64


@dataclass
class Reasons:
    options: dict[str, list[list[str]]] = field(default_factory=dict)
    """The alternative changes with which a table row passes: each column's name, its value, and the new one."""
    remarks: list[list[str]] = field(default_factory=list)
    """Other cells worth knowing of, in the same form."""


@dataclass(frozen=True)
class Card:
    title: str
    p_value: float
    flagged: bool
    label: str = ""
    stratum: str = ""
    pictures: dict[str, str] = field(default_factory=dict)
    """Data URLs, by what they show."""
    reasons: Reasons | None = None
    """For a table row that was examined."""


@dataclass(frozen=True)
class Gallery:
    title: str
    total: int | None
    cards: list[Card]


def pictures_of(pixels: np.ndarray, explanation: np.ndarray | None, flagged: bool) -> dict[str, str]:
    """Every heat map has a hottest spot, so that of a sample that passed is drawn faintly."""
    images = {"sample": picture(pixels)}
    if explanation is not None and explanation.ndim == 3:
        images["reconstruction"] = reconstruction(pixels, explanation)
    elif explanation is not None and explanation.ndim == 2:
        images["heat map"] = heat_map(pixels, explanation, 1 if flagged else FAINT)
    return {name: data_url(image) for name, image in images.items()}


def _kept_pictures(samples: dict[str, np.ndarray], row: int, flagged: bool) -> dict[str, str]:
    if "thumbnails" not in samples or row not in samples["thumbnail_rows"]:
        return {}
    place = samples["thumbnail_rows"].tolist().index(row)
    explanation = samples["explanations"][place] if "explanations" in samples else None
    return pictures_of(samples["thumbnails"][place], explanation, flagged)


def reasons_by_id(unusual: pd.DataFrame) -> dict[str, Reasons]:
    """With long decimals cut short."""
    found: dict[str, Reasons] = {}
    lines = unusual[["id", "column", "value", "expected", "option"]].astype("string").fillna("")
    for id_, name, value, expected, option in lines.to_numpy().tolist():
        own, value = found.setdefault(id_, Reasons()), re.sub(r"^(-?\d*[.,]0*\d{5})\d{4,}", r"\1", value)
        if name:
            (own.options.setdefault(option, []) if option else own.remarks).append([name, value, expected])
    return found


def titles(rows: pd.DataFrame) -> list[str]:
    """A table row goes by its own name and its line, as far as it has those."""
    names = rows["name" if "name" in rows else "id"].astype(str).tolist()
    if "line" not in rows:
        return names
    if "name" not in rows:
        return [f"line {line}" for line in rows["line"]]
    return [f"{name} (line {line})" for name, line in zip(names, rows["line"], strict=True)]


def galleries(run: Run, most: int) -> list[Gallery]:
    """Up to `most` samples each, from those that the run kept pictures or reasons of, if there are any such."""
    if not len(scores := run.scores):
        return []
    p, flagged, labels = (scores[name].to_numpy() for name in ("p_value", "flagged", "is_anomaly"))
    reasons = {} if run.unusual is None else reasons_by_id(run.unusual)
    kept, order = scores.index.isin(run.samples.get("thumbnail_rows", [])), ranking(scores)
    if reasons:
        kept = kept | scores["id"].isin(list(reasons)).to_numpy()

    def cards(rows: np.ndarray) -> list[Card]:
        own = scores.iloc[rows]
        labels, strata = (own.get(name, [""] * len(own)) for name in ("class", "stratum"))
        return [
            Card(
                title, p[i], flagged[i], label, stratum, _kept_pictures(run.samples, row, flagged[i]), reasons.get(id_)
            )
            for i, row, id_, title, label, stratum in zip(
                rows, own.index, own["id"], titles(own), labels, strata, strict=True
            )
        ]

    def some_of(title: str, rows: np.ndarray) -> Gallery:
        return Gallery(title, len(rows), cards(evenly(rows[kept[rows]], most) if kept[rows].any() else rows[:most]))

    title, top = "Most anomalous", order[:most]
    if (unbroken := kept[top].cumprod().sum()) >= min(len(top), FEWEST_ON_TOP):
        top = top[:unbroken]
    elif kept.any():
        title, top = "Most anomalous of those kept", order[kept[order]][:most]
    found = [Gallery(title, None, cards(top))]
    if (labels == 0).any():
        found.append(some_of("False alarms", order[(flagged & (labels == 0))[order]]))
    if (labels == 1).any():
        found.append(some_of("Misses", order[(~flagged & (labels == 1))[order]][::-1]))
    if len(others := order[(flagged & np.isnan(labels))[order] & ~np.isin(order, top)]):
        found.append(some_of("Other flagged samples", others))
    return found


def flagged_ids(run: Run, most: int) -> list[str]:
    """Most anomalous first."""
    return titles(run.scores.iloc[ranking(run.scores)[: min(most, run.metrics["n_flagged"])]])


def suspect_cards(run: Run) -> list[dict[str, Any]]:
    """Each with its `title`, and its `pictures` or the `column`, `value` and `expected` value that stand out."""
    if run.suspects is None:
        return []
    rows, samples = run.suspects[:MOST_SUSPECTS], run.samples
    cards: list[Any] = rows.assign(title=titles(rows)).to_dict("records")
    for i, (card, pixels) in enumerate(zip(cards, samples.get("suspect_thumbnails", []), strict=False)):
        heat = samples["suspect_explanations"][i] if "suspect_explanations" in samples else None
        card["pictures"] = pictures_of(pixels, heat, flagged=True)
    return cards
