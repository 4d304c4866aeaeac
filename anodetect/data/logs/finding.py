"""Whether a table is a sensor log: it has a time column, and its rows depend on those before them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from anodetect.data.logs.log import Log
from anodetect.data.logs.times import CLOCK_ONLY, Clock, in_time_order
from anodetect.data.tables import cells, identifiers
from anodetect.data.tables.table import Table
from anodetect.errors import AnodetectError

DEPENDENT = 0.3
"""The rank correlation of a column with its next row, from which on the rows depend on each other."""
FEWEST_PAIRS, SHORTEST_LOG = 50, 30
MOST_VALUES, MOST_ROWS, MOST_CANDIDATES = 500_000, 20_000, 10
READABLE = 0.9


def _time_columns(table: Table, rows: np.ndarray) -> Iterator[list[str]]:
    """Those that may be the time, the likeliest first. `rows` are some of one machine."""
    free = {
        name: own[rows] for name, own in table.grid.columns.items() if table.reserved.get(name, "data.id") == "data.id"
    }
    texts = {name: own for name, own in free.items() if cells.is_time(own)}
    distinct = {name: len(set(own.spelled())) for name, own in texts.items()}
    clocks = [name for name, own in texts.items() if cells.matches(own.text, CLOCK_ONLY).mean() > READABLE]
    dates = sorted(texts.keys() - set(clocks), key=lambda name: (-distinct[name], list(free).index(name)))
    yield from ([date, clock] for date in dates[:1] for clock in clocks[:1] if distinct[clock] > 1)
    yield from ([name] for name in dates + clocks)
    numbers = [name for name in free if name not in texts]
    if numbers:
        values = cells.numbers([free[name] for name in numbers], ".,").values
        yield from ([name] for name, own in zip(numbers, values, strict=True) if identifiers.is_timestamp(name, own))


def _is_code(values: np.ndarray) -> bool:
    """Such as the number of a shift or a recipe, which stays for many rows."""
    return not np.nan_to_num(values % 1).any() and len(np.unique(values)) <= 20 and (np.diff(values) != 0).mean() < 0.05


class _Rows:
    """Some consecutive rows of a table, for which it can be asked how much they depend on each other."""

    def __init__(self, table: Table, rows: np.ndarray, seconds: np.ndarray, time: list[str]) -> None:
        survey = table.survey(rows, is_log=True)
        columns = {name: own for name, own in survey.given.items() if name not in time}
        numbers = {n: own for n, own in survey.numbers.items() if n in columns and not identifiers.is_part_of_a_date(n)}
        numbers = {
            name: own for name, own in numbers.items() if not _is_code(own[seconds[rows].argsort(kind="stable")])
        }
        self.seconds, self.ranks = seconds[rows], pd.DataFrame(numbers, index=range(len(rows))).rank()
        named = [name for name in table.grid.columns if identifiers.named_as_id(name) or name == table.id]
        ids = (pd.factorize(table.grid.columns[name][rows].spelled())[0] for name in named)
        self.objects = [own for own in ids if np.median(np.bincount(own)) < SHORTEST_LOG]
        """A few rows of one object are alike too, but the next object is not."""
        self.labels = {
            name: pd.factorize(columns[name].spelled())[0]
            for name in columns
            if name not in survey.numbers or not np.nan_to_num(survey.numbers[name] % 1).any()
        }

    def dependence(self, machine: np.ndarray) -> float:
        """That of the most dependent column. One that only rises may just count the rows."""
        order = in_time_order(self.seconds, machine)[0]
        is_pair = (np.diff(machine[order]) == 0) & (np.diff(self.seconds[order]) != 0)
        for ids in self.objects:
            is_pair &= np.diff(ids[order]) != 0
        if is_pair.sum() < FEWEST_PAIRS or not self.ranks.shape[1]:
            return 0.0
        x = (self.ranks - self.ranks.groupby(machine).transform("mean")).fillna(0).to_numpy()[order]
        before, after = x[:-1][is_pair], x[1:][is_pair]
        goes_both_ways = (after > before).any(0) & (after < before).any(0)
        correlation = 2 * (before * after).sum(0) / (np.square(before).sum(0) + np.square(after).sum(0) + 1e-9)
        strongest = float((correlation * goes_both_ways).max())
        return strongest if strongest > 5 / np.sqrt(is_pair.sum()) else 0.0

    def machine_column(self) -> str | None:
        """One whose values take turns in time, and which tells rows of one time apart or makes neighbours alike."""
        order, n = self.seconds.argsort(kind="stable"), len(self.seconds)
        to_beat, repeats = self.dependence(np.zeros(n, int)) + 0.1, pd.Series(self.seconds).duplicated().mean() > 0.3
        candidates = [
            (name, own)
            for name, own in self.labels.items()
            if own.max() < n / SHORTEST_LOG and (np.diff(own[order]) != 0).mean() > 0.5
        ]
        for name, own in sorted(candidates, key=lambda candidate: candidate[1].max())[:MOST_CANDIDATES]:
            tells_apart = repeats and pd.DataFrame({"time": self.seconds, "machine": own}).duplicated().mean() < 0.01
            if self.dependence(own) > (DEPENDENT if tells_apart else max(DEPENDENT, to_beat)):
                return name
        return None


def _is_regular(seconds: np.ndarray) -> bool:
    """A file in no order needs this to be a log. Otherwise the date may be one more fact about each row."""
    steps = np.diff(np.unique(seconds))
    return len(steps) > FEWEST_PAIRS and np.isclose(steps, np.median(steps), rtol=0.1).mean() > 0.8


def _as_log(table: Table, time: list[str], normal: np.ndarray, machine_column: Any, is_told: bool) -> Log | None:
    clock = Clock.of(table.grid, time)
    seconds = clock.read(table.grid) if time else np.arange(len(table), dtype=float)
    if len(timed := normal[~np.isnan(seconds[normal])]) < READABLE * len(normal):
        if not is_told:
            return None
        row = normal[np.isnan(seconds[normal])][0]
        raise AnodetectError(
            f"{table.name}, {table.grid.where(row)}: {clock.text(table.grid)[row].as_py()[:60]!r} is no time. For "
            "data.time, name a column of dates such as 2024-01-31 14:00:05, or of numbers."
        )
    machines = table.groups
    machine = np.zeros(len(table), int) if machines is None else pd.factorize(machines)[0]
    most = min(MOST_ROWS, max(2000, MOST_VALUES // len(table.grid.columns)))
    first = timed[np.lexsort((seconds[timed], machine[timed]))[:most]]
    rows = _Rows(table, first := np.sort(first), seconds, time)
    if machines is None and machine_column is None and (found := rows.machine_column()) is not None:
        machine_column, machine = found, pd.factorize(table.grid.columns[found].spelled())[0]
    if not is_told:
        is_long = np.median(np.bincount(machine[timed])[machine[timed]]) >= SHORTEST_LOG
        if not is_long or rows.dependence(machine[first]) < DEPENDENT:
            return None
        if not in_time_order(seconds[timed], machine[timed])[1] and not _is_regular(seconds[first]):
            return None
    return Log(table, clock, None if machine_column == "none" else machine_column, seconds)


def log_or_table(table: Table, group: Any) -> Table:
    """As `data.time` says, or else as the normal rows suggest. `group` is `data.group`, which then names machines."""
    told, normal = table.choices.time, np.flatnonzero(table.is_anomaly == 0)
    if told == ["none"] or not len(normal) or (told is None and group == "none"):
        return table
    if group == "none":
        table.groups = None
    if told is not None:
        is_by_row = told == ["row"] and table.grid.find("row") is None
        time = [] if is_by_row else [table.known(name, "data.time") for name in told]
        return _as_log(table, time, normal, group, is_told=True) or table
    own = normal if table.groups is None else normal[table.groups[normal] == table.groups[normal[0]]]
    for time in _time_columns(table, own[:: 1 + len(own) // 1000]) if len(normal) > FEWEST_PAIRS else ():
        if (found := _as_log(table, time, normal, group, is_told=False)) is not None:
            return found
    return table
