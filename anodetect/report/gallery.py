"""The samples worth looking at: the most anomalous, the false alarms and the misses."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from anodetect.report.pictures import data_url, heat_map, picture, reconstruction
from anodetect.report.run import Run

FEWEST_ON_TOP = 12
"""A run keeps at least so many of the very highest scores."""


@dataclass(frozen=True)
class Card:
    id: str
    label: str
    p_value: float
    flagged: bool
    pictures: dict[str, str]
    """Data URLs, by what they show."""
    columns: list[list[str]] | None
    """For a table row: each unusual column's name, its value, and a more normal one."""


@dataclass(frozen=True)
class Gallery:
    title: str
    total: int | None
    cards: list[Card]


def evenly(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int)]


def pictures_of(pixels: np.ndarray, explanation: np.ndarray | None, hot: float = -np.inf) -> dict[str, str]:
    images = {"sample": picture(pixels)}
    if explanation is not None and explanation.ndim == 3:
        images["reconstruction"] = reconstruction(pixels, explanation)
    elif explanation is not None and explanation.ndim == 2:
        images["heat map"] = heat_map(pixels, explanation, hot)
    return {name: data_url(image) for name, image in images.items()}


def _kept_pictures(samples: dict[str, np.ndarray], row: int) -> dict[str, str]:
    if "thumbnails" not in samples:
        return {}
    place = samples["thumbnail_rows"].tolist().index(row)
    if (explanations := samples.get("explanations")) is None:
        return pictures_of(samples["thumbnails"][place], None)
    # On its own scale, the heat map of the most normal image would glow too.
    hot = np.median(explanations.reshape(len(explanations), -1).max(1))
    return pictures_of(samples["thumbnails"][place], explanations[place], float(hot))


def columns_by_id(unusual: pd.DataFrame) -> dict[str, list[list[str]]]:
    columns: dict[str, list[list[str]]] = {}
    for id_, *column in unusual.to_numpy().tolist():
        columns.setdefault(str(id_), []).append(column)
    return columns


def galleries(run: Run, most: int) -> list[Gallery]:
    """Up to `most` samples each, from those that the run kept pictures or columns of, if there are any such."""
    if not len(scores := run.scores):
        return []
    score, p, flagged, labels = (scores[name].to_numpy() for name in ("score", "p_value", "flagged", "is_anomaly"))
    columns = {} if run.unusual is None else columns_by_id(run.unusual)
    kept = scores.index.isin(run.samples.get("thumbnail_rows", []))
    kept = kept | scores["id"].isin(list(columns)).to_numpy() if columns else kept
    order = np.lexsort((-score, p))

    def gallery(title: str, total: int | None, rows: np.ndarray) -> Gallery:
        cards = []
        for i, id_, label in zip(rows, *(scores[name].array[rows] for name in ("id", "class")), strict=True):
            pictures = _kept_pictures(run.samples, scores.index[i]) if kept[i] else {}
            own = columns.get(id_, []) if kept[i] and run.unusual is not None else None
            cards.append(Card(id_, label, p[i], flagged[i], pictures, own))
        return Gallery(title, total, cards)

    def sample_of(title: str, rows: np.ndarray) -> Gallery:
        return gallery(title, len(rows), evenly(rows[kept[rows]], most) if kept[rows].any() else rows[:most])

    top = order[:most]
    if (unbroken := kept[top].cumprod().sum()) >= min(len(top), FEWEST_ON_TOP) or not unbroken:
        found = [gallery("Most anomalous", None, top := top[: unbroken or most])]
    else:
        found = [gallery("Most anomalous of those kept", None, top := order[kept[order]][:most])]
    if (labels == 0).any():
        found.append(sample_of("False alarms", order[(flagged & (labels == 0))[order]]))
    if (labels == 1).any():
        found.append(sample_of("Misses", order[(~flagged & (labels == 1))[order]][::-1]))
    if len(others := order[(flagged & np.isnan(labels))[order] & ~np.isin(order, top)]):
        found.append(sample_of("Other flagged samples", others))
    return found
