"""From cells to features, as a model's form says. Nothing is guessed here, and no cell affects another row."""

from collections.abc import Iterator

import numpy as np

from anodetect.console import log
from anodetect.data.tables import cells
from anodetect.data.tables.form import Column, TableForm
from anodetect.data.tables.grid import Cells, Grid
from anodetect.errors import listed

LARGEST = 1e30
CELLS_AT_ONCE = 100_000
SAME = 1e-6
"""A value this close to a constant, by share, is that constant in single precision."""


def _alike(grid: Grid, form: TableForm) -> Iterator[list[int]]:
    """The columns of numbers and times, in batches that are read in the same way."""
    batches: dict[object, list[int]] = {}
    for i, column in enumerate(form.columns):
        if column.type != "category":
            way = i if column.type == "time" else (form.decimal_marks(column, grid.separator), column.unit)
            batches.setdefault(way, []).append(i)
    size = max(1, CELLS_AT_ONCE // grid.length)
    for batch in batches.values():
        yield from (batch[start : start + size] for start in range(0, len(batch), size))


def _read(grid: Grid, form: TableForm, columns: list[Column]) -> cells.Numbers:
    given, first = [grid.columns[column.name] for column in columns], columns[0]
    if first.type == "time":
        return cells.seconds(given[0], form.empty_words)
    return cells.numbers(given, form.decimal_marks(first, grid.separator), first.unit, form.empty_words)


def _is_code(values: np.ndarray, column: Column) -> np.ndarray:
    """Also where 9999.9 has been through single precision."""
    return np.asarray(np.isclose(values[:, None], column.missing, rtol=1e-7, atol=0).any(1))


def _faults(column: Column, given: Cells, found: cells.Numbers, i: int) -> Iterator[tuple[int, str]]:
    """The rows whose cell is not read, each with the cause."""
    values = found.values[i]
    expected = f"a number{f' in {column.unit}' if column.unit else ''}"
    expected = "a time such as 2024-01-31 14:00" if column.type == "time" else expected
    causes = {f"is not {expected}; correct or empty the cell": found.wrong[i]}
    causes[f"is beyond {LARGEST:g}; correct or empty the cell"] = np.abs(values) > LARGEST
    if column.extent and not column.grouped:
        low, high = column.extent
        fits_as_fraction = (values / 1000 >= 2 * low - high) & (values / 1000 <= 2 * high - low)
        either = found.doubtful[i] & fits_as_fraction & ((values < low) | (values > high))
        causes[f"may have decimals or thousands; write it as in training, with {column.mark!r} before decimals"] = (
            either
        )
    for cause, rows in causes.items():
        for row, cell in zip(np.flatnonzero(rows).tolist(), given[np.flatnonzero(rows)].spelled(), strict=True):
            yield row, f"{cell[:60]!r} in column {column.name!r} {cause}"


def encode(grid: Grid, form: TableForm, is_new: bool, keeps_empty: bool = False) -> tuple[np.ndarray, dict[int, str]]:
    """The features of all rows, and why a row has none. The grid has the form's columns.

    An empty cell becomes the median, or with `keeps_empty` NaN.
    """
    x, starts = np.zeros((grid.length, form.starts[-1]), np.float32), form.starts
    errors = {row: f"{grid.where(row)} {fault}" for row, fault in grid.faults.items()}
    has_number, filled_in = np.zeros(grid.length, dtype=bool), []
    for batch in _alike(grid, form):
        columns = [form.columns[i] for i in batch]
        values = (found := _read(grid, form, columns)).values
        for i in np.flatnonzero((found.wrong | found.doubtful | (np.abs(values) > LARGEST)).any(1)).tolist():
            for row, cause in _faults(columns[i], grid.columns[columns[i].name], found, i):
                errors.setdefault(row, f"{grid.where(row)}: {cause}")
        for column, own in zip(columns, values, strict=True):
            if column.missing:
                own[_is_code(own, column)] = np.nan
            if column.is_constant:
                own[np.abs(own - column.median) <= SAME * min(abs(column.median), 1e5)] = column.median
        empty = np.isnan(values)
        has_number |= ~empty.all(0)
        medians, scales = np.transpose([(column.median, column.scale) for column in columns])[:, :, None]
        x[:, starts[batch]] = (
            np.where(empty & (not keeps_empty), 0, (values - medians) / scales).clip(-LARGEST, LARGEST).T
        )
        for i in np.flatnonzero((empty & ~found.wrong).any(1)).tolist():
            if columns[i].marks_empty:
                x[:, starts[batch[i]] + 1] = empty[i]
            elif any(row not in errors for row in np.flatnonzero(empty[i]).tolist()):
                filled_in.append(columns[i].name)
    for i, column in enumerate(form.columns):
        if column.type == "category":
            categories = cells.categories(grid.columns[column.name].spelled(), form.empty_words)
            x[:, starts[i] : starts[i + 1]] = column.codes[column.places.get_indexer(categories)]  # -1 is all others
    if filled_in and not keeps_empty:
        log.warning(f"Empty cells in {listed(filled_in)}, where training had none, are taken as typical.")
    if is_new and not all(column.marks_empty for column in form.columns if column.type != "category"):
        for row in np.flatnonzero(~has_number).tolist():  # it would be filled in as the most typical row of all
            errors.setdefault(row, f"{grid.where(row)}: all its numbers are empty; fill in or drop the row")
    return x, errors


def empty_cells(grid: Grid, form: TableForm) -> np.ndarray:
    """Which cells of the form's columns of numbers hold no value, as (columns, rows)."""
    empty = np.zeros((len(form.columns), grid.length), dtype=bool)
    for batch in _alike(grid, form):
        columns = [form.columns[i] for i in batch]
        for i, column, values in zip(batch, columns, _read(grid, form, columns).values, strict=True):
            empty[i] = np.isnan(values) | _is_code(values, column)
    return empty
