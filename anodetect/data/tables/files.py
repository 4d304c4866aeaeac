"""Table files as grids of cells, each row with its line of the file."""

import csv
import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from anodetect.console import log
from anodetect.data.tables.form import TableForm
from anodetect.data.tables.grid import Cells, Grid, require_width
from anodetect.data.tables.layout import NUMBER, footer_of, layout_of, row_with_names
from anodetect.errors import AnodetectError, choices, listed, one_line

HEAD, HEAD_CHARACTERS = 100, 30_000
CELLS_AT_ONCE = 200_000
TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat")
SHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (*TEXT_SUFFIXES, *SHEET_SUFFIXES, ".parquet", ".pq", ".npy")
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
Records = Iterator[tuple[int, list[Any]]]
"""The rows that are not empty, each after its line."""


def read_table(path: Path, sheet: Any = None, form: TableForm | None = None) -> Grid | np.ndarray:
    """To train on, or to score with a model of this `form`. A .npy file gives its array, which may hold images."""
    suffix = path.suffix.lower()
    try:
        if path.is_dir() or suffix not in SUFFIXES:
            raise AnodetectError(f"not a table file ({', '.join(SUFFIXES)}). For images, use data=folder.")
        if sheet is not None and suffix not in SHEET_SUFFIXES:
            raise AnodetectError("it has no sheets. Leave data.sheet out.")
        if suffix == ".npy":
            return np.load(path, allow_pickle=False)
        if suffix in (".parquet", ".pq"):
            require_width(len(pyarrow.parquet.read_schema(path)))
            return Grid.of(pd.read_parquet(path))
        grid = _read_sheet(path, sheet, form) if suffix in SHEET_SUFFIXES else _read_text(path, form)
        return _to_train_on(grid) if form is None else _to_score(grid)
    except AnodetectError as error:
        raise AnodetectError(f"{path}: {error}") from None
    except UnicodeError:
        raise AnodetectError(f"{path} is in no encoding that is read. Save it as 'CSV UTF-8' or as xlsx.") from None
    except Exception as error:  # each format's library has its own
        raise AnodetectError(f"{path} cannot be read as {suffix} ({one_line(error)}). Save it again.") from None


def _to_train_on(grid: Grid) -> Grid:
    if footer := footer_of(grid, is_to_score=False):
        first = min(footer)
        rest = ", nor is any below it" * (first + 1 < grid.length)
        log.warning(f"{grid.where(first).capitalize()} is not learned from{rest}: {footer[first]}.")
        grid = grid.take(np.arange(first))
    for row, fault in grid.faults.items():
        raise AnodetectError(f"{grid.where(row)} {fault}.")
    return grid


def _to_score(grid: Grid) -> Grid:
    """No row is dropped: one that is no sample gets an error."""
    footer = {row: f"is no sample: {what}; remove it" for row, what in footer_of(grid, is_to_score=True).items()}
    return replace(grid, faults=grid.faults | footer)


def _as_text(row: list[Any]) -> list[str]:
    return [str(cell).strip() for cell in row]


def _grid(records: Records, form: TableForm | None, separator: str, columns_of: Callable[..., list[Cells]]) -> Grid:
    head = list(islice(records, HEAD))
    layout = layout_of([_as_text(row) for _, row in head], form)
    require_width(width := len(layout.names))
    if layout.has_units:
        log.info(f"Line {head[layout.start - 1][0]} is a row of units.")
    if not any(layout.names):
        log.info("The table's first row is data, so its columns are known by position.")
    lines: list[int] = []
    faults = {}

    def rows() -> Iterator[list[Any]]:
        for line, row in chain(head[layout.start :], records):
            if len(row) != width:
                if separator and (len(row) < width or "".join(row[width:]).strip()):
                    faults[len(lines)] = (
                        f"has {len(row)} cells separated by {separator!r}, but the table has {width} columns; complete "
                        "the row, and quote any cell that contains the separator"
                    )
                row = [*row, *[""] * width][:width]
            lines.append(line)
            yield row

    columns = columns_of(rows(), width)
    kept = [
        i for i, name in enumerate(layout.names) if name or columns[i][np.arange(len(lines))[:1000]].spelled().any()
    ]
    names = [layout.names[i] or (f"Unnamed: {i}" if any(layout.names) else place) for place, i in enumerate(kept)]
    facts = {"lines": np.array(lines, dtype=int), "faults": faults, "separator": separator}
    return Grid.named(names, [columns[i] for i in kept], len(lines), has_units=layout.has_units, **facts)


# Text files.


def _separator(head: str) -> str:
    """Spaces separate only numbers, since names and times have spaces in them."""
    import clevercsv

    dialect = clevercsv.Detector().detect(head, delimiters=[";", "\t", "|", ","], method="consistency")
    name, *values = head.strip().splitlines() or [""]
    if "," not in name and "," in head and all(re.fullmatch(r"-?\d+(,\d+)?", value.strip()) for value in values):
        raise AnodetectError("one name stands above values with commas. Save them with decimal points.")
    if dialect is not None and dialect.delimiter:
        return str(dialect.delimiter)
    words = head.strip().rpartition("\n")[2].split()
    return " " if sum(bool(NUMBER.fullmatch(word)) for word in words) > 1 else ","


def _text_records(lines: Iterator[str], separator: str) -> Records:
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), 1
    advice = 'Close or remove it; a quote inside a quoted cell is written "".'
    try:
        for row in reader:
            if reader.line_num > line and _swallowed_a_row(row, separator):
                raise AnodetectError(f"a quote on line {line} makes one cell of the next rows. {advice}")
            if any(row) and "".join(row).strip(" \t\x1a"):
                yield line, row
            line = reader.line_num + 1
    except csv.Error:
        raise AnodetectError(f"a quote on line {line} is not closed at the end of its cell. {advice}") from None


def _swallowed_a_row(row: list[str], separator: str) -> bool:
    """A cell may have several lines. But one with a number for every other column is a row between two stray quotes."""
    inner = (line.split(separator) for cell in row for line in cell.splitlines()[1:])
    return any(len(cells) == len(row) > 1 and any(map(NUMBER.fullmatch, cells)) for cells in inner)


def _text_columns(rows: Iterator[list[str]], width: int) -> list[Cells]:
    """A block of rows at a time goes into Arrow's memory, which is a tenth of Python's."""
    parts: list[list[pa.Array]] = [[] for _ in range(width)]
    while flat := list(chain.from_iterable(islice(rows, max(256, CELLS_AT_ONCE // width)))):
        length, block = len(flat) // width, pa.array(flat, pa.string())
        block = pc.if_else(pc.equal(block, ""), None, block).take(np.arange(len(flat)).reshape(-1, width).T.ravel())
        for i, part in enumerate(parts):
            part.append(block.slice(i * length, length))
    return [Cells(text=pa.chunked_array(part, pa.string())) for part in parts]


def _read_text(path: Path, form: TableForm | None) -> Grid:
    import charset_normalizer

    if (match := charset_normalizer.from_path(path, cp_isolation=ENCODINGS, threshold=1.0).best()) is None:
        raise UnicodeError
    encoding = "utf_8_sig" if match.encoding == "utf_8" else match.encoding
    del match  # which holds the whole file
    with path.open(encoding=encoding) as file:
        if "\0" in (head := "".join(file.readlines(HEAD_CHARACTERS)[:HEAD])):
            raise UnicodeError
        file.seek(0)
        separator = _separator(head)
        return _grid(_text_records(file, separator), form, separator, _text_columns)


# Spreadsheets.


def _sheet_records(rows: list[list[Any]]) -> Records:
    return ((line, row) for line, row in enumerate(rows, 1) if any(cell != "" for cell in row))


def _sheet_columns(rows: Iterator[list[Any]], width: int) -> list[Cells]:
    return [Cells.of_objects(column) for column in list(zip(*rows, strict=True)) or [()] * width]


def _holds_table(head: list[list[Any]], form: TableForm | None) -> bool:
    """A sheet of notes has at most one row of several cells, or not the model's columns."""
    if form is not None and form.has_names:
        return row_with_names([_as_text(row) for row in head], form) is not None
    return sum(sum(cell != "" for cell in row) > 1 for row in head) > 1


def _only_sheet(book: Any, form: TableForm | None) -> str:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    shown = [
        s.name
        for s in book.sheets_metadata
        if (s.visible, s.typ) == (SheetVisibleEnum.Visible, SheetTypeEnum.WorkSheet)
    ]
    if len(shown) > 1:
        heads = {name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(nrows=HEAD) for name in shown}
        shown = [name for name in shown if _holds_table(heads[name], form)] or [name for name in shown if heads[name]]
    if len(shown) > 1:
        raise AnodetectError(f"the sheets {listed(shown)} could each be the table. Name one with data.sheet.")
    if not shown:
        raise AnodetectError("it holds no table.")
    return str(shown[0])


def _error_cells(path: Path, sheet: str) -> Iterator[tuple[int, int, str]]:
    """Such as #DIV/0!, which calamine gives as empty. openpyxl is far slower, so it reads only files with any."""
    if path.suffix.lower() not in (".xlsx", ".xlsm"):
        return
    with zipfile.ZipFile(path) as archive:
        if not any(b' t="e"' in archive.read(name) for name in archive.namelist() if "worksheets/" in name):
            return
    import openpyxl

    with path.open("rb") as file:
        for row in openpyxl.load_workbook(file, read_only=True, data_only=True)[sheet].iter_rows():
            yield from ((cell.row - 1, cell.column - 1, cell.value) for cell in row if cell.data_type == "e")


def _read_sheet(path: Path, sheet: Any, form: TableForm | None) -> Grid:
    from python_calamine import CalamineWorkbook

    with path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    if (sheet := _only_sheet(book, form) if sheet is None else str(sheet)) not in book.sheet_names:
        raise AnodetectError(f"it has no sheet {sheet!r} for data.sheet. {choices(sheet, book.sheet_names)}")
    require_width((cells := book.get_sheet_by_name(sheet, load_merged_cells=False)).width)
    rows = cells.to_python(skip_empty_area=False)
    for row, column, error in _error_cells(path, sheet):
        rows[row][column] = error
    return _grid(_sheet_records(rows), form, "", _sheet_columns)
