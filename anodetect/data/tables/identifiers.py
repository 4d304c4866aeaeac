"""Columns that say which row this is. As features they would make every new row look new.

The order of the rows is never evidence by itself, since a table may be sorted by any measurement.
"""

import re
import warnings

import numpy as np
import pandas as pd

ID_WORDS = {"id", "uid", "uuid", "idx", "index", "row", "serial", "unnamed", "lot", "batch", "key", "seq", "sequence"}
TIME_WORDS = {
    "time",
    "timestamp",
    "ts",
    "t",
    "date",
    "datetime",
    "epoch",
    "unix",
    "utc",
    "created",
    "elapsed",
    "uptime",
}
TIME_WORDS |= {"day", "week", "month", "stamp", "when"}
TIME_UNITS = {"s", "sec", "seconds", "ms", "min", "minutes", "h", "hours"}
COUNTER_WORDS = {"cumulative", "cum", "odometer", "counter", "run"}
UNIX_TIMES = [(9e8 * unit, 2.5e9 * unit) for unit in (1, 1e3, 1e6, 1e9)]
TIMESTAMP, ID, FREE_TEXT = "a timestamp", "an id", "an id or free text"


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)] or [""]


def named_as_id(name: str) -> bool:
    """'part_id' and 'Serial No' are, but 'batch_size' and 'refractive_index' are not."""
    words = [word for word in _words(name) if word not in ("no", "nr", "num", "number")] or [""]
    return words[-1] in ("id", "uid", "uuid") or (len(words) == 1 and words[0] in ID_WORDS)


def is_part_of_a_date(name: str) -> bool:
    return set(_words(name)) <= TIME_WORDS - {"t"} | {"hour", "minute", "weekday", "weekend", "dow", "year", "of", "is"}


def is_monotone(values: np.ndarray) -> bool:
    steps = np.diff(values[~np.isnan(values)])
    return bool(steps.any() and ((steps >= 0).all() or (steps <= 0).all()))


def are_in_order(times: np.ndarray) -> bool:
    """Whether these dates or times, with the day or the month first, only rise or only fall."""
    for day_first in (False, True):
        with warnings.catch_warnings(action="ignore"):
            parsed = pd.to_datetime(pd.Series(times), errors="coerce", dayfirst=day_first, utc=True).dropna()
        if len(parsed) > 0.9 * len(times) and is_monotone(parsed.rank().to_numpy()):
            return True
    return False


def _are_spread_evenly(values: np.ndarray) -> bool:
    """As times are. A measurement has tails."""
    fifths = np.diff(np.quantile(values, np.linspace(0, 1, 6)))
    return bool(fifths.max() < 2 * fifths.min())


def is_timestamp(name: str, values: np.ndarray) -> bool:
    """Of a column of numbers."""
    if len(values := values[~np.isnan(values)]) < 3:
        return False
    words, lowest, highest = set(_words(name)), values.min(), values.max()
    if any(low < lowest and highest < high and highest - lowest < low / 4 for low, high in UNIX_TIMES):
        return bool(words & TIME_WORDS) or (is_monotone(values) and _are_spread_evenly(values))
    if words & TIME_WORDS and lowest > 19_000_000 and highest < 21_000_000 and not (values % 1).any():  # 20240131
        return True
    is_only_time = bool(words & TIME_WORDS) and words <= TIME_WORDS | TIME_UNITS
    return is_only_time and is_monotone(values) and _are_spread_evenly(values)


def why_not_numbers(name: str, values: np.ndarray, in_time_order: bool, is_log: bool) -> str | None:
    """Why a column of numbers is no measurement, if it is not."""
    if is_timestamp(name, values):
        return TIMESTAMP
    distinct = np.unique(values := values[~np.isnan(values)])
    if len(distinct) < 3:
        return None
    n, whole, gaps = len(values), not (distinct % 1).any(), np.diff(distinct)
    if whole and named_as_id(name) and (len(distinct) > min(20, n / 2) or is_monotone(values)):
        return ID
    if len(distinct) < 8:
        return None
    if is_log:  # where a sensor may well rise all the time, though not in equal whole steps
        steps = np.diff(values)
        return "a counter" if whole and (step := np.median(steps)) and (steps == step).mean() > 0.95 else None
    # Measurements on a scale this dense would repeat: about n^2 / (2 steps) pairs of them would be equal.
    step = 1 if whole else gaps.min()
    on_a_scale = whole or np.isclose(gaps, step, rtol=1e-3, atol=0).mean() > 0.4
    if (
        on_a_scale
        and n - len(distinct) <= n / 50
        and n**2 / (2 * np.ptp(distinct) / step) > 10 + 10 * (n - len(distinct))
    ):
        return ID if whole else "a counter"
    if is_monotone(values) and (in_time_order or COUNTER_WORDS.intersection(_words(name))):
        return "a counter: it only moves one way with time"
    return None


def why_not_categories(name: str, values: np.ndarray, in_time_order: bool) -> str | None:
    """Why a column of text holds no categories, if it does not."""
    values = values[values != ""]
    distinct = len(pd.unique(values))
    if distinct > max(5, len(values) / 2) or (named_as_id(name) and distinct > 20):
        return FREE_TEXT
    if distinct < 2 or not (in_time_order or named_as_id(name)):
        return None
    # Categories come back. Labels of batches are in use for one short run of rows each.
    rows = pd.Series(np.arange(len(values))).groupby(values)
    lifetime = (rows.transform("max") - rows.transform("min") + 1).mean() / len(values)
    return "a batch label" if lifetime < (0.6 if named_as_id(name) else 0.22) else None
