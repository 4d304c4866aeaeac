"""Numbers, categories and times, as tables spell them. No cell's value depends on another cell."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from anodetect.data.tables.grid import Cells

EMPTY = {"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat", "-", "--", "?", "\u2013", "\u2014", "\\n"}
TIME = re.compile(
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})\b|\d\d?:\d\d|(19|20)\d\d-(W?\d\d|Q\d)$"
    r"|(\d\d?[ -])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?[ -]\d\d",
    re.IGNORECASE,
)
SPACE = " \t\u00a0\u202f"
PLAIN = r"^-?\d+(\.\d+)?$"


def _with_decimal(point: str, thousands: str) -> str:
    whole = rf"([1-9]\d{{0,2}}(\{thousands}\d\d)*(\{thousands}\d{{3}})+|\d+)"
    return rf"^[+-]?({whole}(\{point}\d*)?|\{point}\d+)(e[+-]?\d+)?$"


WITH_DECIMAL = {".": _with_decimal(".", ","), ",": _with_decimal(",", ".")}


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))


def bare(text: pa.Array, unit: str = "") -> pa.Array:
    """Without the unit, currency signs and spaces between thousands, and with a plain minus sign."""
    text = pc.utf8_trim(text, SPACE)
    if unit:
        literally = "".join(f"\\x{{{ord(letter):x}}}" for letter in unit)
        text = pc.replace_substring_regex(text, f"^{literally}|{literally}$", "")
    between_thousands = (rf"(\d)[{SPACE}'\x{{2019}}](\d{{3}})\b", r"\1\2")
    for pattern, replacement in (
        (f"[{SPACE}]*[$€£¥%][{SPACE}]*|^[{SPACE}]+|[{SPACE}]+$", ""),
        (r"^[<>≤≥]=? ?", ""),  # a limit of detection
        between_thousands,
        between_thousands,  # matches cannot overlap, so each pass finds every second one
        (r"^[\x{2212}\x{2013}](.+)$", r"-\1"),
        (r"^\((.+)\)$", r"-\1"),
        (r"^([\d.,]+)-$", r"-\1"),
        ("^(?i)true$", "1"),
        ("^(?i)false$", "0"),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    return pc.utf8_lower(text)


@dataclass(frozen=True)
class Numbers:
    values: np.ndarray
    """NaN where a cell is empty or wrong."""
    wrong: np.ndarray
    """The cells that hold something else than a number."""
    doubtful: np.ndarray
    """The cells such as 1,234 whose mark was taken to separate thousands."""


def _floats(text: pa.Array, where: np.ndarray | None = None) -> np.ndarray:
    text = text if where is None else pc.if_else(where, text, None)
    return np.array(pc.cast(text, pa.float64()).to_numpy(zero_copy_only=False))


def _decorated(text: pa.Array, decimal: str, unit: str, empty: set[str]) -> Numbers:
    """A cell that can be read in one way only is read in that way. `decimal` settles the others."""
    plain = bare(text, unit)
    fits = {mark: matches(plain, pattern) for mark, pattern in WITH_DECIMAL.items()}
    either = {mark: fits["."] & fits[","] & matches(plain, f"[{mark}]") for mark in fits}
    thousands = {mark: np.zeros_like(rows) if mark in decimal else rows for mark, rows in either.items()}
    with_comma = (fits[","] & ~fits["."]) | (either[","] & ~thousands[","]) | thousands["."]
    as_point = pc.replace_substring(plain, ",", "")
    as_comma = pc.replace_substring(pc.replace_substring(plain, ".", ""), ",", ".")
    values = _floats(pc.if_else(with_comma, as_comma, as_point), fits["."] | fits[","])
    values /= np.where(matches(text, "%"), 100, 1)
    is_empty = np.asarray(pc.is_in(pc.utf8_lower(pc.utf8_trim(text, SPACE)), pa.array(sorted(empty))))
    return Numbers(values, np.isnan(values) & ~is_empty, thousands["."] | thousands[","])


def _parsed(text: pa.ChunkedArray, decimal: str, unit: str, empty: set[str]) -> Numbers:
    """Plain cells are cast, which is a hundred times as fast as taking decorated ones apart."""
    plain = text if "." in decimal else pc.replace_substring(text, ".", "?")
    plain = pc.replace_substring(plain, ",", ".") if "," in decimal else plain
    wrong, doubtful = np.zeros((2, len(text)), dtype=bool)
    try:
        return Numbers(_floats(plain), wrong, doubtful)
    except pa.ArrowInvalid:
        values = _floats(plain, is_plain := matches(plain, PLAIN))
    odd = np.flatnonzero(~is_plain & np.asarray(text.is_valid()))
    found = _decorated(text.take(odd), decimal, unit, empty)
    values[odd], wrong[odd], doubtful[odd] = found.values, found.wrong, found.doubtful
    return Numbers(values, wrong, doubtful)


def numbers(columns: Sequence[Cells], decimal: str = ".", unit: str = "", words: Sequence[str] = ()) -> Numbers:
    """Of several columns at once, as (columns, rows). `decimal` has the marks that 1.234 or 1,234 has decimals with.

    `words` are further ways to say that a cell is empty.
    """
    values = np.full((len(columns), len(columns[0])), np.nan)
    wrong, doubtful = np.zeros((2, *values.shape), dtype=bool)
    if chunks := [chunk for cells in columns if cells.text is not None for chunk in cells.text.chunks]:
        found = _parsed(pa.chunked_array(chunks), decimal, unit, EMPTY.union(words))
        has_text = [cells.text is not None for cells in columns]
        for whole, part in ((values, found.values), (wrong, found.wrong), (doubtful, found.doubtful)):
            whole[has_text] = part.reshape(sum(has_text), values.shape[1])
    for row, cells in zip(values, columns, strict=True):
        if cells.numbers is not None:
            np.copyto(row, cells.numbers, where=np.isnan(row))
    infinite = np.isinf(values)
    values[infinite] = np.nan
    return Numbers(values, wrong | infinite, doubtful)


def category(text: str) -> str:
    """Text without the differences that typing makes: case, spacing, a final full stop, and forms of one letter."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def categories(spelled: np.ndarray, words: Sequence[str] = ()) -> np.ndarray:
    """All ways to say that a cell is empty become the empty text."""
    codes, distinct = pd.factorize(spelled)
    empty = EMPTY.union(words)
    return np.array(["" if text in empty else text for text in map(category, distinct)], dtype=object)[codes]


def is_time(cells: Cells) -> bool:
    head = [] if cells.text is None else cells.text.drop_null()[:200].to_pylist()
    found = [bool(TIME.match(text.strip())) for text in head if text.strip().lower() not in EMPTY]
    return sum(found) > len(found) / 2


def seconds(cells: Cells, words: Sequence[str] = ()) -> Numbers:
    """Like `numbers`, for one column of times. Only ISO 8601 is read: 01/02/2024 is ambiguous."""
    times = pd.to_datetime(pd.Series(spelled := cells.spelled()), errors="coerce", format="ISO8601", utc=True)
    values = (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
    wrong = np.isnan(values) & (categories(spelled, words) != "")
    return Numbers(values[None].copy(), wrong[None], np.zeros_like(wrong[None]))
