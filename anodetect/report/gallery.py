"""The samples worth looking at: the most anomalous, the false alarms and the misses."""

import re
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from anodetect.runs.pictures import data_url, heat_map, picture, reconstruction
from anodetect.runs.run import Run
from anodetect.runs.selection import FEWEST_ON_TOP, evenly, ranking

FAINT = 0.3


@dataclass(frozen=True)
class Card:
    id: str
    p_value: float
    flagged: bool
    label: str = ""
    stratum: str = ""
    pictures: dict[str, str] = field(default_factory=dict)
    """Data URLs, by what they show."""
    columns: list[list[str]] | None = None
    """For a table row that was examined: each unusual column's name, its value, and a more normal one."""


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


def columns_by_id(unusual: pd.DataFrame) -> dict[str, list[list[str]]]:
    """With long decimals cut short."""
    columns: dict[str, list[list[str]]] = {}
    for id_, name, value, expected in unusual.to_numpy().tolist():
        value = re.sub(r"^(-?\d*[.,]0*\d{5})\d{4,}", r"\1", value)
        columns.setdefault(str(id_), []).extend([[name, value, expected]] if name else [])
    return columns


def galleries(run: Run, most: int) -> list[Gallery]:
    """Up to `most` samples each, from those that the run kept pictures or columns of, if there are any such."""
    if not len(scores := run.scores):
        return []
    p, flagged, labels = (scores[name].to_numpy() for name in ("p_value", "flagged", "is_anomaly"))
    columns = {} if run.unusual is None else columns_by_id(run.unusual)
    kept, order = scores.index.isin(run.samples.get("thumbnail_rows", [])), ranking(scores)
    if columns:
        kept = kept | scores["id"].isin(list(columns)).to_numpy()

    def cards(rows: np.ndarray) -> list[Card]:
        texts = (
            scores[name].array[rows] if name in scores else [""] * len(rows) for name in ("id", "class", "stratum")
        )
        return [
            Card(id_, p[i], flagged[i], label, stratum, _kept_pictures(run.samples, row, flagged[i]), columns.get(id_))
            for i, row, id_, label, stratum in zip(rows, scores.index[rows], *texts, strict=True)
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
    return run.scores["id"].iloc[ranking(run.scores)[: min(most, run.metrics["n_flagged"])]].tolist()
