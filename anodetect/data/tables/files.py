"""Table files as DataFrames whose index is the line of the file."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from anodetect.console import log
from anodetect.data.tables.cells import EMPTY
from anodetect.errors import AnodetectError, listed, one_line

MOST_COLUMNS = 4096
LINE = "line of the file"
HEAD = 100
TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat")
SHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (*TEXT_SUFFIXES, *SHEET_SUFFIXES, ".parquet", ".pq", ".npy")
NUMBER = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?")


def require_width(width: int) -> None:
    if width > MOST_COLUMNS:
        raise AnodetectError(f"{width:,} columns are over the limit of {MOST_COLUMNS:,}; keep only those that matter.")


def read_table(path: Path) -> pd.DataFrame | np.ndarray:
    """A .npy file gives its array, which may hold images."""
    suffix = path.suffix.lower()
    try:
        if path.is_dir() or suffix not in SUFFIXES:
            raise AnodetectError(f"not a table file ({', '.join(SUFFIXES)}). For images, use data=folder.")
        if suffix == ".npy":
            return np.load(path, allow_pickle=False)
        if suffix in (".parquet", ".pq"):
            require_width(len(pyarrow.parquet.read_schema(path)))
            return pd.read_parquet(path)
        return _read_sheet(path) if suffix in SHEET_SUFFIXES else _read_text(path)
    except AnodetectError as error:
        raise AnodetectError(f"{path}: {error}") from None
    except Exception as error:  # each format's library has its own
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise AnodetectError(f"{path} is not in the UTF-8 encoding. Save it as 'CSV UTF-8' or as xlsx.") from None
        raise AnodetectError(f"{path} cannot be read as {suffix} ({one_line(error)}). Save it again.") from None


def _filled(row: Sequence[Any]) -> list[str]:
    return [str(cell).strip() for cell in row if not pd.isna(cell) and str(cell).strip()]


def _first_row(head: Sequence[Sequence[Any]]) -> int:
    """Where the table starts. Titles and notes above it fill few cells."""
    counts = [len(_filled(row)) for row in head]
    if not any(counts):
        raise AnodetectError("it holds no table.")
    widest = max(counts)
    # An index column has no name, so a header may be one cell short.
    return next(
        i
        for i, (count, row) in enumerate(zip(counts, head, strict=True))
        if count == widest or count > max(2, widest // 2) or (count == widest - 1 and count and not _filled(row[:1]))
    )


def _is_header(row: Sequence[Any], below: Sequence[Sequence[Any]]) -> bool:
    """Whether a row names the columns: it has words where numbers follow, no numbers, or numbers that count up."""
    numeric = [bool(NUMBER.fullmatch(str(cell).strip())) for cell in row]
    if not any(numeric):
        return True
    for cell, is_number, *cells in zip(row, numeric, *below, strict=False):
        if _filled([cell]) and not is_number and cells and all(NUMBER.fullmatch(c) for c in _filled(cells) or [""]):
            return True

    def counts_up(cells: Sequence[Any]) -> bool:
        """As 0, 1, 2 do, or the wavelengths of a spectrum."""
        values = pd.to_numeric(pd.Series(_filled(cells), dtype=str).str.replace(",", "."), errors="coerce").dropna()
        steps = np.diff(values)
        even = len(values) > 1 and np.ptp(steps) < 1e-9 and (values.iloc[0] == 0 or len(values) > 3)
        return (even or len(values) > 9) and bool((steps > 0).all() or (steps < 0).all())

    return counts_up(row) and not any(map(counts_up, below[:10]))


def _is_units(row: Sequence[Any], below: Sequence[Sequence[Any]]) -> bool:
    """Whether the row under the header has a word or a dash, such as kg, above every column of numbers.

    A row of nothing but longer words is more likely a faulty reading, which must not vanish.
    """
    above_numbers = [
        "".join(_filled([cell]))
        for cell, *cells in zip(row, *below, strict=True)
        if all(NUMBER.fullmatch(text) for text in _filled(cells) or [""])
    ]
    words = [text for text in above_numbers if text == "-" or not (text.lower() in EMPTY or NUMBER.fullmatch(text))]
    return len(words) == len(above_numbers) > 1 and not all(re.fullmatch(r"#.*|[A-Za-z ]{3,}", word) for word in words)


def _named(cells: pd.DataFrame) -> pd.DataFrame:
    """Take the names from the first row, unless it is data. Drop empty rows and nameless empty columns."""
    first, *below = cells.head(HEAD).to_numpy().tolist()
    has_units = len(below) > 1 and _is_units(below[0], below[1:])
    if has_units or _is_header(first, [row for row in below if _filled(row)]):
        names, cells = ["".join(_filled([cell])) for cell in first], cells.iloc[1 + has_units :]
        if has_units:
            log.warning(f"Line {cells.index[0] - 1} is taken for a row of units, and skipped.")
    else:
        log.info("The table's first row is data, so its columns are known by position.")
        names = [""] * len(first)
    cells = cells.dropna(how="all")
    kept = [i for i, name in enumerate(names) if name or cells.iloc[:, i].notna().any()]
    header = any(names)
    names = [names[i] or (f"Unnamed: {i}" if header else str(position)) for position, i in enumerate(kept)]
    return cells.iloc[:, kept].set_axis(names, axis=1).rename_axis(LINE)


def _read_sheet(path: Path) -> pd.DataFrame:
    sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, engine="calamine", na_filter=False)
    sheets = {name: cells.mask(cells == "") for name, cells in sheets.items()}
    tables = [name for name, cells in sheets.items() if len(cells) >= max(map(len, sheets.values())) / 10]
    if len(tables) > 1:
        raise AnodetectError(f"the sheets {listed(tables)} could each be the table. Save one in a file of its own.")
    cells = sheets[tables[0]]
    require_width(cells.shape[1])
    cells.index += 1
    return _named(cells.iloc[_first_row(cells.head(HEAD).to_numpy().tolist()) :])


def _read_text(path: Path) -> pd.DataFrame:
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = list(islice(file, HEAD))
    if any("\0" in line for line in lines):
        raise UnicodeError

    def regularity(separator: str) -> int:
        widths = Counter(len(row) for row in csv.reader(lines, delimiter=separator) if len(row) > 1)
        return max(widths.values(), default=0)

    separator = max(";\t|,", key=regularity)  # the comma comes last, as it may be a decimal comma
    head = list(csv.reader(lines, delimiter=separator))
    start = _first_row(head)
    width = len(head[start])
    require_width(width)
    if start and width == 2 and separator == "," and all(NUMBER.fullmatch(line.strip()) for line in lines[start:]):
        raise AnodetectError("one name stands above values with commas. Save them with decimal points.")
    ragged: list[Any] = []

    def skip(row: Any) -> str:
        ragged.append(row)
        return "error" if row.text.strip(f" {separator}\x1a") else "skip"

    names = [str(i) for i in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(skip_rows=start, column_names=names, use_threads=False, block_size=2**24),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=skip
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=["", " "], strings_can_be_null=True
            ),
        )
    except pa.ArrowInvalid:
        if not ragged or not ragged[-1].text.strip(f" {separator}\x1a"):
            raise
        row = ragged[-1]
        raise AnodetectError(
            f"line {row.number} has {row.actual_columns} cells separated by {separator!r}, but line {start + 1} has "
            f"{width}. Remove titles, notes and totals, and quote cells that contain the separator."
        ) from None
    cells = table.to_pandas()
    cells.index = np.setdiff1d(np.arange(len(cells) + len(ragged)) + start + 1, [row.number for row in ragged])
    frame = _named(cells)
    frame.attrs["separator"] = separator
    return frame
