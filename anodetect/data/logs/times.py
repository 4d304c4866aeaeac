"""A log's times: read as training decided, and put in order."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from anodetect.data.logs.learning import clock_leaps, usual_steps
from anodetect.data.tables import cells
from anodetect.data.tables.grid import Cells, Grid
from anodetect.data.tables.identifiers import UNIX_TIMES

CLOCK_ONLY = r"^\d\d?[:.]\d\d([:.]\d\d([.,]\d+)?)?( ?[AaPp][Mm])?$"
ZONE = r":\d\d(?:[.,]\d+)? ?(?P<zone>Z|UTC|[+-][01]\d(?::?[0-5]\d)?)$"
SPELLINGS = (
    (r"^(\d\d?[-/.]\d\d?[-/.])(\d\d)( |$)", r"\1<century>\2\3"),
    ("<century>", "20"),
    (r"^(\d\d?:\d\d)", r"1970-01-01 \1"),
    (r" (\d\d?)\.(\d\d)\.(\d\d)$", r" \1:\2:\3"),
    (r"(:\d\d),(\d+)$", r"\1.\2"),
)
"""Rewrite what pandas cannot tell the format of."""
MOST_TRIED = 60
IN_ORDER = 0.9


def _seconds(times: pd.DatetimeIndex) -> np.ndarray:
    return np.where(times.isna(), np.nan, times.as_unit("us").asi8 / 1e6)


def _formats(text: np.ndarray, day_first: bool) -> set[str]:
    """From a few cells of each look."""
    looks = pc.replace_substring_regex(pa.array(text, pa.string()), r"\d+", "0").to_numpy(zero_copy_only=False)
    formats = set()
    for cell in pd.Series(text).groupby(looks).head(3)[:MOST_TRIED]:
        with warnings.catch_warnings(action="ignore"):
            guess = guess_datetime_format(cell, dayfirst=day_first and not cell[:4].isdecimal()) or ""
        is_doubtful = guess.startswith(("%d", "%m")) and "%d" in guess and "%m" in guess
        if guess and (not is_doubtful or guess.startswith("%d") == day_first):
            formats.add(guess)
    return formats


def _parsed(text: pa.ChunkedArray, day_first: bool) -> np.ndarray:
    def read(some: np.ndarray, format_: str) -> np.ndarray:
        return _seconds(pd.to_datetime(some, format=format_, errors="coerce", utc=True))

    is_iso = cells.matches(text, r"^\d{4}")
    seconds = np.where(is_iso, read(text.to_numpy(), "ISO8601"), np.nan) if is_iso.any() else np.full(len(text), np.nan)
    if len(others := np.flatnonzero(np.isnan(seconds) & cells.matches(text, r"\d"))):
        rest = text.take(others)
        for pattern, replacement in SPELLINGS:
            rest = pc.replace_substring_regex(rest, pattern, replacement)
        for format_ in sorted(_formats(rest := rest.to_numpy(), day_first)):
            left = np.isnan(seconds[others])
            seconds[others[left]] = read(rest[left], format_)
    return seconds


def _text(column: Cells) -> pa.ChunkedArray:
    if column.text is None or column.numbers is not None:
        return pa.chunked_array([pa.array(column.spelled(), pa.string())])
    return pc.utf8_trim_whitespace(column.text.fill_null(""))


@dataclass(frozen=True)
class Clock:
    """How the time of a row is read."""

    columns: list[str]
    """One, or a date and a time of day. With none, the rows are taken as they come."""
    day_first: list[bool] = field(default_factory=list)
    """Of dates such as 01/02/2024: the ways that suit the training log. Times that are numbers have none."""
    is_date: bool = False
    offset: float | None = None
    """From UTC, in seconds, if the training log names its zone."""
    start: float = 0.0
    """The first time of the training log."""
    mark: str = "."

    @classmethod
    def of(cls, grid: Grid, columns: list[str]) -> "Clock":
        if not columns:
            return cls([])
        first = grid.columns[columns[0]]
        some = first[np.arange(min(len(first), 200))]
        mark = "," if some.text is not None and cells.matches(some.text, r"^\d+,\d+$").any() else "."
        values = cells.numbers([some], mark).values[0]
        are_numbers = len(columns) == 1 and len(values := values[~np.isnan(values)]) > len(some) / 2
        if are_numbers and not 19_000_000 < np.median(values) < 21_000_000:  # 20240131 is a date
            return cls(columns, is_date=any(low < np.median(values) < high for low, high in UNIX_TIMES), mark=mark)
        has_points = cells.matches(_text(some), r"^\d\d?\.\d\d?\.\d").any()  # whoever writes them puts the day first
        clock = cls(columns, [True] if has_points else [False, True], is_date=True)
        day_first, seconds = clock._best(grid)
        offset, start = (pd.Series(own).dropna().head(1).tolist() for own in (clock._offsets(grid), seconds))
        return replace(clock, day_first=day_first, offset=offset[0] if offset else None, start=start[0] if start else 0)

    def _offsets(self, grid: Grid) -> np.ndarray:
        """From UTC, in seconds, and NaN where a time names no zone."""
        text = self.text(grid)
        if not cells.matches(text, ZONE).any():
            return np.full(len(text), np.nan)
        zones = pd.Series(pc.struct_field(pc.extract_regex(text, ZONE), "zone").to_pandas(), dtype="category")
        noon = {zone: pd.Timestamp(f"2000-01-01 12:00{zone.replace('UTC', 'Z')}") for zone in zones.cat.categories}
        return zones.map({zone: time.utcoffset().total_seconds() for zone, time in noon.items()}).to_numpy(float)

    def local(self, grid: Grid, seconds: np.ndarray) -> np.ndarray:
        """The times as they are written. Those of another zone than the training log's are taken in that one."""
        if not self.day_first:
            return seconds
        offsets = self._offsets(grid)
        if self.offset is not None:
            offsets = np.where(np.abs(offsets - self.offset) > 3600, self.offset, offsets)
        return seconds + np.nan_to_num(offsets)

    def text(self, grid: Grid) -> pa.ChunkedArray:
        parts = [_text(grid.columns[name]) for name in self.columns]
        if len(parts) == 1:
            return parts[0]
        date = pc.replace_substring_regex(parts[0], " 00:00:00$", "")  # as a spreadsheet gives it
        return pc.if_else(pc.equal(parts[1], ""), "", pc.binary_join_element_wise(date, parts[1], " "))

    def _best(self, grid: Grid) -> tuple[list[bool], np.ndarray]:
        """The ways that read the most cells, and then leave the fewest and shortest leaps; and the times.

        Of two such ways, the times are by the one that is nearer to the training log.
        """
        text = self.text(grid)
        if len(self.day_first) == 1 or not cells.matches(text, r"^\d\d?[-/.]\d\d?[-/.]").any():
            return self.day_first, _parsed(text, self.day_first[0])
        found = {way: _parsed(text, way) for way in self.day_first}
        faults = {way: (np.isnan(own).sum(), np.nansum(np.abs(np.diff(own)))) for way, own in found.items()}
        best = [way for way in found if faults[way] == min(faults.values())]
        return best, min((found[way] for way in best), key=lambda own: np.nansum(np.abs(own - self.start)))

    def read(self, grid: Grid) -> np.ndarray:
        """In seconds, and NaN where a row has no time."""
        if self.day_first:
            return self._best(grid)[1]
        values = cells.numbers([grid.columns[self.columns[0]]], self.mark).values[0]
        for low, high in UNIX_TIMES[1:] if self.is_date else ():  # in parts of a second
            values[(values > low) & (values < high)] /= low / UNIX_TIMES[0][0]
        return values

    def shown(self, seconds: np.ndarray) -> Any:
        """As results give them: dates, in UTC if the log names its zone, or else the log's own numbers."""
        if not self.is_date:
            return seconds
        times = pd.DatetimeIndex((seconds * 1e6).round().astype("datetime64[us]"))
        return (times.tz_localize("UTC") if self.offset is not None else times).array


def _order_of_one(seconds: np.ndarray, step: float) -> tuple[np.ndarray, bool]:
    """Also whether the rows came nearly in order, or nearly in reverse."""
    rows, steps = np.arange(len(seconds)), np.diff(seconds)
    telling = steps[clock_leaps(steps, step, 3) == 0]
    if (telling < 0).sum() > (telling > 0).sum():
        rows, steps = rows[::-1], -steps[::-1]
    back = clock_leaps(steps, step)
    is_in_order = bool(((steps < 0) & (back == 0)).sum() <= (1 - IN_ORDER) * len(steps))
    if is_in_order:
        seconds = seconds[rows] + np.append(0, back.cumsum())
        return rows[seconds.argsort(kind="stable")], True
    return seconds.argsort(kind="stable"), False


def in_time_order(seconds: np.ndarray, machine: np.ndarray, step: float | None = None) -> tuple[np.ndarray, bool]:
    """The rows machine after machine, each in time order; and whether the file had most of them so, or in reverse.

    Rows with the same time, and the hour that a clock change repeats, stay as they follow each other in the file.
    """
    by_machine = machine.argsort(kind="stable")
    parts = np.split(by_machine, np.flatnonzero(np.diff(machine[by_machine])) + 1)
    if step is None:
        step = usual_steps(np.concatenate([np.abs(np.diff(seconds[rows])) for rows in parts]))[0]
    found = [(rows, *_order_of_one(seconds[rows], step)) for rows in parts]
    in_order = sum(len(rows) for rows, _, is_in_order in found if is_in_order)
    return np.concatenate([rows[order] for rows, order, _ in found]), in_order >= len(seconds) / 2
