"""How a training table spells its numbers: the decimal mark, and any unit. One odd cell decides nothing."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from anodetect.data.tables import cells
from anodetect.data.tables.grid import Cells
from anodetect.errors import AnodetectError

SAMPLED = 500
WITH_UNIT = re.compile(r"[-+\u2212]?[\d.,']*\d\s?([^\d\s.,%$€£¥:+-][^\s,]{0,9})|([A-Z]{3}) [-+]?[\d.,']*\d")
"""20.1 kg, or EUR 20.10."""


@dataclass(frozen=True)
class Spelling:
    mark: str = "."
    """Before the decimals."""
    unit: str = ""
    grouped: bool = False
    """Whether the other mark separates thousands."""
    percent: bool = False


@dataclass(frozen=True)
class _Evidence:
    unit: str
    mark: str | None
    """The one that enough cells cannot be read without."""
    either: str | None
    """A cell such as 1,234, if there are any."""
    has_hundreds: bool
    """Whether there are whole numbers from 100 to 999, which suggests that the others are thousands."""
    percent: bool
    text: pa.Array


def _unit(text: pa.Array) -> str:
    """The one that most cells carry. Where they carry several, as the seats 12A and 12B do, there is none."""
    if cells.matches(text, r"^[\d\s.,+-]*([eE][+-]?\d+)?\s*$").mean() > 0.5:
        return ""
    found = (WITH_UNIT.fullmatch(cell.strip()) for cell in text.to_pylist())
    units = Counter(match[1] or match[2] for match in found if match).most_common(1)
    return units[0][0] if units and units[0][1] > max(len(text) / 2, 0.9 * cells.matches(text, r"\d").sum() - 1) else ""


def _evidence(column: Cells) -> _Evidence | None:
    """None for a column that does not hold numbers as text."""
    if column.text is None or not len(text := column.text.drop_null()):
        return None
    text = text.take(np.arange(0, len(text), 1 + len(text) // SAMPLED)).combine_chunks()
    if not len(text := text.filter(cells.matches(text, r"\d"))):
        return None
    percent = bool(cells.matches(text, "%").mean() > 0.5)
    text = cells.bare(text, unit := _unit(text))
    point, comma = (cells.matches(text, cells.WITH_DECIMAL[mark]) for mark in ".,")
    if (point | comma).mean() <= 0.5:
        return None
    votes = {".": (point & ~comma).sum(), ",": (comma & ~point).sum()}
    mark, has_mark = max(votes, key=votes.__getitem__), cells.matches(text, "[.,]")
    either = Counter(cell[-4] for cell in text.filter(point & comma & has_mark).to_pylist()).most_common(1)
    example = text.filter(point & comma & cells.matches(text, f"[{either[0][0]}]"))[0].as_py() if either else None
    is_sure, has_hundreds = votes[mark] >= max(2, len(text) / 20), bool(cells.matches(text, r"^-?\d{3}$").any())
    return _Evidence(unit, mark if is_sure else None, example, has_hundreds, percent, text)


def _mark_without_evidence(name: str, own: _Evidence, others: set[str], separator: str) -> str:
    if len(others) == 1:
        return next(iter(others))
    if own.either is None:
        return "," if separator == ";" and not others else "."
    mark = own.either[-4]
    # Only commas between the cells rule out a country that writes 1.036 beside 991, and 1,036 for a fraction.
    if separator in (",", ""):
        if mark == "." or own.has_hundreds:
            return "."
    elif not own.has_hundreds and (mark == "." or separator == ";"):
        return mark
    raise AnodetectError(
        f"in column {name!r}, the mark in {own.either!r} may mark decimals or thousands. Save the table as xlsx, or "
        "with commas between cells, decimal points and no thousands separators."
    )


def spellings(columns: dict[str, Cells], separator: str) -> dict[str, Spelling]:
    """A column whose own cells do not tell its decimal mark follows the other columns."""
    evidence = {name: own for name, column in columns.items() if (own := _evidence(column))}
    marks = {own.mark for own in evidence.values() if own.mark}
    found = dict.fromkeys(columns, Spelling())
    for name, own in evidence.items():
        mark = own.mark or _mark_without_evidence(name, own, marks, separator)
        is_grouped = cells.matches(own.text, r"\d,\d{3}" if mark == "." else r"\d\.\d{3}").any()
        found[name] = Spelling(mark, own.unit, bool(is_grouped), own.percent)
    return found
