"""Numbers and times, as tables spell them."""

import re
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from anodetect.conformal.labels import spell_all
from anodetect.errors import AnodetectError

EMPTY = {"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat", "-", "--", "?", "\u2013", "\u2014", "\\n"}
NUMERIC = "biuf"
DECORATION = "[\\s\u00a0\u202f'\u2019$€£¥%]"
TIME = re.compile(
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})\b|\d\d?:\d\d|(19|20)\d\d-(W?\d\d|Q\d)$"
    r"|(\d\d?[ -])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?[ -]\d\d",
    re.IGNORECASE,
)


def _pattern(point: str, thousands: str) -> str:
    return rf"[+-]?(([1-9]\d{{0,2}}(\{thousands}\d{{3}})+|\d+)(\{point}\d*)?|\{point}\d+)([eE][+-]?\d+)?"


WITH = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def _bare(cells: pd.Series) -> pd.Series:
    return cells.astype("str").str.replace(DECORATION, "", regex=True).str.replace("\u2212", "-")


def categories(cells: pd.Series) -> np.ndarray:
    """Text without the differences that typing makes: case, spacing, a final full stop, and forms of one letter."""
    codes, distinct = pd.factorize(spell_all(cells))
    folded = [" ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".") for text in distinct]
    return np.array(["" if text in EMPTY else text for text in folded], dtype=object)[codes]


def is_numeric(cells: pd.Series) -> bool:
    return cells.dtype.kind in NUMERIC


def is_empty(cells: pd.Series) -> np.ndarray:
    if is_numeric(cells):
        return cells.isna().to_numpy()
    return (cells.isna() | cells.astype("str").str.strip().str.lower().isin(EMPTY)).to_numpy()


def is_time(cells: pd.Series) -> bool:
    if cells.dtype.kind in "Mm" or is_numeric(cells):
        return cells.dtype.kind == "M"
    head = cells.head(200)
    found = [bool(TIME.match(str(cell).strip())) for cell in head[~is_empty(head)]]
    return sum(found) > len(found) / 2


def decimal_mark(frame: pd.DataFrame, otherwise: str | None = None) -> str:
    """The table's decimal mark, from the cells that can be read in one way only. 1,234 alone is ambiguous."""
    votes, ambiguous = {".": 0, ",": 0}, None
    for name, cells in frame.iloc[:: 1 + len(frame) // 500].items():
        if not is_numeric(cells):
            text = _bare(cells[cells.map(lambda cell: isinstance(cell, str)).astype(bool)])
            point, comma = text.str.fullmatch(WITH["."]), text.str.fullmatch(WITH[","])
            if (point | comma).sum() > len(text) / 2:
                votes["."] += int((point & ~comma).sum())
                votes[","] += int((comma & ~point).sum())
                # 1.036 beside 991 may be a thousand too, in a file from a country that separates with semicolons.
                doubtful = frame.attrs.get("separator") == ";" and text.str.isdecimal().any()
                if (both := point & comma & text.str.contains("[.,]" if doubtful else ",")).any():
                    ambiguous = name, text[both].iloc[0]
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    if ambiguous and "," in ambiguous[1] and frame.attrs.get("separator") == ";":
        return ","
    if ambiguous and otherwise is None:
        raise AnodetectError(
            f"in column {ambiguous[0]!r}, the mark in {ambiguous[1]!r} may mark decimals or thousands. "
            "Save the table as xlsx, or with commas between cells, decimal points and no thousands separators."
        )
    return otherwise or "."


def numbers(cells: pd.Series, mark: str) -> tuple[np.ndarray, np.ndarray]:
    """The cells as floats, with NaN for empty ones, and a mask of those that hold something else."""
    if cells.dtype.kind == "m":
        cells = cells.dt.total_seconds()
    if cells.dtype == object:  # a sheet's column, which may mix true numbers with text
        text = cells.map(lambda cell: isinstance(cell, str)).to_numpy(bool)
        values = pd.to_numeric(cells.mask(text), errors="coerce").to_numpy(np.float64, na_value=np.nan, copy=True)
        values[text] = _parsed(cells[text].astype("str"), mark)
    else:
        values = (
            cells.to_numpy(np.float64, na_value=np.nan) if is_numeric(cells) else _parsed(cells.astype("str"), mark)
        )
    wrong = np.isinf(values)
    if len(missing := np.flatnonzero(np.isnan(values))):
        wrong[missing] = ~is_empty(cells.iloc[missing])
    return values, wrong


def _parsed(text: pd.Series, mark: str) -> np.ndarray:
    if mark == ".":
        try:
            return pc.cast(pa.array(text), pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            pass
    scale = np.where(text.str.contains("%"), 100, 1)
    text = _bare(text).str.lower().replace({"true": "1", "false": "0"})
    text = text.where(text.str.fullmatch(WITH[mark])).str.replace("," if mark == "." else ".", "").str.replace(",", ".")
    return pc.cast(pa.array(text), pa.float64()).to_numpy(zero_copy_only=False) / scale


def seconds(cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Like `numbers`, for times. Only ISO 8601 is read: 01/02/2024 is ambiguous."""
    times = pd.to_datetime(cells, errors="coerce", format="ISO8601", utc=True)
    values = (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
    return values, np.isnan(values) & ~is_empty(cells)
