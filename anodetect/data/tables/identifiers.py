"""Columns that say which row this is. As features they would make every new row look new."""

import re

import numpy as np
import pandas as pd

ID_WORDS = {"id", "uid", "uuid", "idx", "index", "row", "serial", "unnamed", "lot", "batch", "key", "seq", "sequence"}
TIME_WORDS = {"time", "timestamp", "ts", "t", "date", "datetime", "epoch", "unix", "utc", "created", "elapsed"}
TIME_WORDS |= {"day", "week", "month", "year", "uptime"}
UNIX_TIMES = [(9e8 * unit, 2.5e9 * unit) for unit in (1, 1e3, 1e6, 1e9)]


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)] or [""]


def named_as_id(name: str) -> bool:
    """'part_id' and 'Serial No' are, but 'batch_size' and 'refractive_index' are not."""
    words = [word for word in _words(name) if word not in ("no", "nr", "num", "number")] or [""]
    return words[-1] in ("id", "uid", "uuid") or (len(words) == 1 and words[0] in ID_WORDS)


def _keeps_growing(values: np.ndarray) -> bool:
    """Whether every fifth of the rows goes beyond all before it, by steps of about one size.

    A measurement that the table is sorted by does not: it has a tail, where the last step is much the largest.
    """
    fifths = np.array_split(values, 5)
    records = np.maximum.accumulate([fifth.max() for fifth in fifths])
    beyond = min((fifth > record).mean() for fifth, record in zip(fifths[1:], records, strict=False))
    return bool(beyond > 0.25 and np.diff(records).max() < 2 * np.diff(records).min())


def why_not_numbers(name: str, values: np.ndarray, rows: np.ndarray) -> str | None:
    """Why a numeric column is no measurement, if it is not. `rows` are the rising row numbers of `values`."""
    values, rows = values[~np.isnan(values)], rows[~np.isnan(values)]
    if len(values) < 3 or (span := np.ptp(values)) == 0:
        return None
    distinct, steps = len(pd.unique(values)), np.diff(values)
    whole, ordered = bool((values == values.round()).all()), bool((steps >= 0).all() or (steps <= 0).all())
    timely = bool(TIME_WORDS.intersection(_words(name)))
    if whole and named_as_id(name) and (distinct > min(20, len(values) / 2) or ordered):
        return "an id"
    if any(low < values.min() and values.max() < high and span < low / 4 for low, high in UNIX_TIMES) and (
        ordered or timely or (whole and not {"bytes", "hz"}.intersection(_words(name)))
    ):
        return "a timestamp"
    if timely and (ordered or (whole and values.min() > 19_000_000 and values.max() < 21_000_000)):
        return "a timestamp"
    if len(values) >= 25 and (_keeps_growing(values) or _keeps_growing(values[::-1])) and distinct > 3:
        return "a counter"
    if distinct < 8:
        return None
    # A counter may restart or be glued together from several files, so most steps suffice.
    per_row = steps / np.diff(rows)
    typical = np.median(per_row)
    if (typical and np.isclose(per_row, typical, rtol=1e-3, atol=0).mean() > 0.9) or (whole and ordered):
        return "a counter"
    # Whole measurements this dense would repeat: about n^2 / (2 span) pairs would be equal.
    if whole and distinct == len(values) and len(values) ** 2 / (2 * span) > 10:
        return "an id"
    return None


def why_not_categories(name: str, values: np.ndarray) -> str | None:
    """Why a column of text holds no categories, if it does not."""
    values = values[values != ""]
    distinct = len(pd.unique(values))
    if distinct > max(5, len(values) / 2) or (named_as_id(name) and distinct > 20):
        return "an id or free text"
    # Categories come back. Labels of batches are in use for one short run of rows each.
    rows = pd.Series(np.arange(len(values))).groupby(values)
    lifetime = (rows.transform("max") - rows.transform("min") + 1).mean() / max(1, len(values))
    if lifetime < (0.6 if named_as_id(name) else 0.22) and distinct > 1:
        return "a batch label"
    return None
