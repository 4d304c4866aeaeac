"""Where the table lies in a file: below titles, names and units, and above totals and notes."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from anodetect.data.tables import cells
from anodetect.data.tables.form import TableForm
from anodetect.data.tables.grid import Cells, Grid, folded
from anodetect.errors import AnodetectError

Rows = list[list[str]]
NUMBER = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?")
_SYMBOL = (
    r"([pnuµμmcdhkMGT]?([mgslLtAVWJNKTΩ]|Pa|Hz|Wh|VA|Ah|Nm|bar|mol|[Oo]hm|B|bit|rad|lx|S|Sv|pcs|eV)"
    r"|[°º]?[CF]|°|deg ?[CF]?"
    r"|%|‰|pp[mbt]|rpm|RPM|[Uu]|min|h|hrs?|d|days?|years?|sec|psi|atm|dB[Am]?|lbs?|ft|in|mph|gal|lux|mmHg|pH|RH|rH|counts?"
    r"|units?|n|1|EUR|USD|[$€£¥])(\^?-?[123²³])?"
)
UNIT = re.compile(rf"[\[(].*[\])]|{_SYMBOL}([ /*·]?{_SYMBOL}){{0,3}}")
TOTAL = re.compile(r"((grand |sub-?)?totals?|sum|summe|gesamt\w*|somme)\W*", re.IGNORECASE)
STATISTIC = re.compile(r"(total|mean|average|avg|min|max).*", re.IGNORECASE)
FOOTER, MOST_CHECKED = 8, 12


@dataclass(frozen=True)
class Layout:
    names: list[str]
    """Empty for a column that has none."""
    start: int
    """The first row of data."""
    has_units: bool = False


def _filled(row: list[str]) -> list[str]:
    return [cell for cell in row if cell]


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell))


def _first_row(head: Rows) -> int:
    """Titles and notes above a table fill few cells. A single row with a cell too many does not set the width."""
    counts = [len(_filled(row)) for row in head]
    often = Counter(counts)
    usual = [n for n, row in zip(counts, head, strict=True) if often[n] > 1 or not any(map(_is_number, row))]
    widest = max(usual if max(usual, default=0) > 1 else counts)
    for i, (count, row) in enumerate(zip(counts, head, strict=True)):
        # A column of row names has no name itself: its cell in the header is empty, or in R's files missing.
        has_data_below = i + 1 < len(head) and any(map(_is_number, head[i + 1]))
        lacks_one_name = count == widest - 1 > 0 and (not row[0] or (count > 1 and has_data_below))
        if count >= widest or count > max(2, widest // 2) or lacks_one_name:
            return i
    return 0


def _below_preamble(head: Rows, first: int) -> int:
    """A comment, or a line such as "Device:,TH-20", may be as wide as the table. Then a row of names follows."""
    if head[first][0].startswith("# ") or any(cell.endswith(":") for cell in head[first]):
        for i, row in enumerate(head[first + 1 : first + 30], first + 1):
            is_names = len(row) == len(head[-1]) and all(row) and not any(map(_is_number, row))
            if (
                is_names
                and not row[0].startswith("# ")
                and not row[0].endswith(":")
                and _above_numbers(row, head[i + 1 :])
            ):
                return first if _is_units(row, head[i + 1 :], dashes_do=True) else i
    return first


def _counts_up(row: list[str]) -> bool:
    """As 0, 1, 2 do, or years, or the wavelengths of a spectrum."""
    values = pd.to_numeric(pd.Series(_filled(row), dtype=str).str.replace(",", "."), errors="coerce").dropna()
    steps = np.diff(values)
    are_years = values.between(1900, 2100).all() and (steps == 1).all()
    even = len(values) > 1 and np.ptp(steps) < 1e-9 and (values.iloc[0] == 0 or len(values) > 3 or are_years)
    return (even or len(values) > 9) and bool((steps > 0).all() or (steps < 0).all())


def _above_numbers(row: list[str], below: Rows) -> list[str]:
    """The row's cells in the columns that hold mostly numbers further down."""
    columns = ([other[i] for other in below[:10] if i < len(other) and other[i]] for i in range(len(row)))
    return [cell for cell, own in zip(row, columns, strict=True) if sum(map(_is_number, own)) > len(own) / 2]


def _is_header(row: list[str], below: Rows) -> bool:
    """Whether a row names the columns: it has no numbers, words above many numbers, or numbers that count up."""
    if not any(map(_is_number, row)):
        is_one_fault_code = len(_filled(row)) > 1 and len(set(_filled(row))) == 1 and not _filled(row)[0].islower()
        return not (is_one_fault_code and _above_numbers(row, below))
    words = [cell for cell in _above_numbers(row, below) if not _is_number(cell) and cell.lower() not in cells.EMPTY]
    return len(words) > len(row) / 3 or (_counts_up(row) and not any(map(_counts_up, below[:10])))


def _is_units(row: list[str], below: Rows, dashes_do: bool) -> bool:
    """Only what is plainly a row of units. Other words are a faulty reading, which must not vanish."""
    if any(map(_is_number, row)) or not (above := _filled(_above_numbers(row, below))):
        return False
    if set(_filled(row)) == {"-"}:
        return dashes_do or len(above) < len(row)  # a row without readings would still have its id or date
    words = [cell for cell in above if cell.lower() not in cells.EMPTY]
    return sum(bool(UNIT.fullmatch(cell)) for cell in words) >= max(1, len(words) / 2)


def _has_row_names(names: list[str], below: Rows, form: TableForm | None) -> bool:
    """R leaves the first column out of the header."""
    if not below or any(len(row) != len(names) + 1 for row in below) or not any(row[-1] for row in below):
        return False
    firsts = [row[0] for row in below]
    if len(set(firsts)) < len(firsts) or any(_is_number(cell) and not cell.isdecimal() for cell in firsts):
        return False
    is_known = form is not None and form.header[0] == "Unnamed: 0"
    counts = [int(cell) for cell in firsts if cell.isdecimal()]
    return is_known or (len(below) >= 5 and counts == sorted(counts))


def row_with_names(head: Rows, form: TableForm | None) -> int | None:
    """The first that names all of a model's columns."""
    if form is None or not form.has_names:
        return None
    wanted = {folded(column.name) for column in form.columns}
    return next((i for i, row in enumerate(head) if wanted <= set(map(folded, row))), None)


def layout_of(head: Rows, form: TableForm | None) -> Layout:
    """Of the first rows that are not empty. A model's `form` knows which names to look for."""
    if not head:
        raise AnodetectError("it holds no table.")
    known = row_with_names(head, form)
    first = _below_preamble(head, _first_row(head)) if known is None else known
    if known is None and not _is_header(head[first], head[first + 1 :]):
        width = Counter(map(len, head[first:])).most_common(1)[0][0]
        while first and all(map(_is_number, _filled(head[first - 1]))):  # data with empty cells, and no title
            first -= 1
        return Layout([""] * width, first)
    names, below = head[first], head[first + 1 :]
    has_units = len(below) > 1 and _is_units(below[0], below[1:], dashes_do=form is None or form.has_units)
    below = below[has_units:]
    if _has_row_names(names, below, form):
        names = ["", *names]
    while not names[-1] and sum(bool(_filled(row[len(names) - 1 : len(names)])) for row in below) <= len(below) / 2:
        names = names[:-1]
    return Layout(names, first + 1 + has_units, has_units)


def _columns_summed_up(grid: Grid, row: int, statistics: list[Callable[[np.ndarray], float]]) -> bool:
    """Whether two columns, or the only one, hold one of these statistics of the rows above."""
    found = 0
    for column in list(grid.columns.values())[:MOST_CHECKED]:
        readings = (cells.numbers([column], decimal).values[0] for decimal in ".,")
        above_and_own = [(values[:row][~np.isnan(values[:row])], values[row]) for values in readings]
        found += any(
            len(np.unique(above[:1000])) > 2 and np.isclose(statistic(above), own, rtol=2e-3)
            for above, own in above_and_own
            for statistic in statistics
        )
        if found == min(2, len(grid.columns)):
            return True
    return False


def _is_huge(tail: Rows, place: int) -> bool:
    """Whether a row has two numbers, or its only one, far above those before it. It spares most rows the full check."""
    values = np.abs(cells.numbers([Cells.of_objects(row) for row in tail[: place + 1]], ".,").values)
    largest = np.nan_to_num(values[:-1]).max(0)
    return bool(((values[-1] > 5 * largest) & (largest > 0)).sum() >= min(2, values.shape[1]))


def footer_of(grid: Grid, is_to_score: bool) -> dict[int, str]:
    """Those of the last rows that are totals or notes, each with what it is.

    A row to score needs a label that says so. Without one, it may be an anomaly.
    """
    rows = np.arange(max(0, grid.length - FOOTER - 30), grid.length)
    tail = np.array([column[rows].spelled() for column in list(grid.columns.values())[:MOST_CHECKED]]).T.tolist()
    often = Counter(cell for row in tail for cell in row)
    has_several_columns = bool(tail) and np.median([len(_filled(row)) for row in tail]) > 1
    found = {}
    for place in range(max(1, len(tail) - FOOTER), len(tail)):
        row, filled = int(rows[place]), _filled(tail[place])
        label = filled[0] if filled and often[filled[0]] == 1 and has_several_columns else ""
        is_statistic = STATISTIC.fullmatch(label) and _columns_summed_up(grid, row, [np.sum, np.mean, np.min, np.max])
        is_last = all(len(_filled(later)) <= 1 for later in tail[place:])
        if TOTAL.fullmatch(label) or is_statistic:
            found[row] = f"{label!r} sums up other rows"
        elif is_last and re.search(r"[^\W\d]{2}", label):
            found[row] = f"{label[:40]!r} is a note"
        elif not is_to_score and _is_huge(tail, place) and _columns_summed_up(grid, row, [np.sum]):
            found[row] = "it sums up the rows above"
    return found
