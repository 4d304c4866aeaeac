"""A table's cells as they were given, before anything is made of them."""

import datetime
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from anodetect.conformal.labels import spell, spell_all
from anodetect.errors import AnodetectError, listed

MOST_COLUMNS = 4096


def require_width(width: int) -> None:
    if width > MOST_COLUMNS:
        raise AnodetectError(f"{width:,} columns are over the limit of {MOST_COLUMNS:,}; keep only those that matter.")


def column_name(name: Any) -> str:
    return " ".join(spell(str(name)).split())


def folded(name: str) -> str:
    """What stays of a name when someone else types it."""
    return "".join(name.casefold().replace("_", " ").split())


@dataclass(frozen=True)
class Cells:
    """One column. Most hold only true numbers or only text, and then the other is None. A sheet's may hold both."""

    numbers: np.ndarray | None = None
    """NaN where a cell has none."""
    text: pa.ChunkedArray | None = None
    """Null where a cell has none."""
    are_categories: bool = False
    """Whether their type says so."""

    @classmethod
    def of(cls, series: pd.Series) -> "Cells":
        kind = series.dtype.kind
        if isinstance(series.dtype, pd.CategoricalDtype):
            return replace(cls.of(pd.Series(spell_all(series), dtype="string").replace("", None)), are_categories=True)
        if kind == "m":
            return cls.of(series.dt.total_seconds())
        if kind in "biuf":
            is_plain = isinstance(series.dtype, np.dtype)
            return cls(series.to_numpy() if is_plain else series.to_numpy(np.float64, na_value=np.nan))
        if kind == "M" or isinstance(series.dtype, pd.StringDtype):
            return cls(text=pa.chunked_array(pa.table({"": series.astype("string")})[0]).cast(pa.string()))
        return cls.of_objects(series.tolist())

    @classmethod
    def of_objects(cls, objects: list[Any] | tuple[Any, ...]) -> "Cells":
        numbers, text = np.full(len(objects), np.nan), np.full(len(objects), None)
        for row, cell in enumerate(objects):
            if isinstance(cell, bool | np.bool_):
                text[row] = str(cell)
            elif isinstance(cell, float | Real):
                numbers[row] = cell
            elif isinstance(cell, datetime.timedelta):
                numbers[row] = cell.total_seconds()
            elif pd.isna(cell) is not True:
                text[row] = str(cell) or None
        if not text.any():
            return cls(numbers)
        return cls(None if np.isnan(numbers).all() else numbers, pa.chunked_array([pa.array(text, pa.string())]))

    def __len__(self) -> int:
        return len(self.numbers if self.text is None else self.text)  # type: ignore[arg-type]

    def __getitem__(self, rows: np.ndarray) -> "Cells":
        numbers = None if self.numbers is None else self.numbers[rows]
        return Cells(numbers, None if self.text is None else self.text.take(rows), self.are_categories)

    def spelled(self) -> np.ndarray:
        """Each cell as text, which is empty for an empty one."""
        if self.text is None:
            return spell_all(self.numbers)
        text = spell_all(self.text.to_pandas())
        return text if self.numbers is None else np.where(text == "", spell_all(self.numbers), text)


@dataclass(frozen=True)
class Grid:
    columns: dict[str, Cells]
    length: int
    lines: np.ndarray | None = None
    """Where each row starts in its file."""
    faults: dict[int, str] = field(default_factory=dict)
    """Why a row's cells cannot be told apart."""
    separator: str = ""
    has_units: bool = False
    """Whether a row of units stood below the names."""

    @classmethod
    def named(cls, names: list[Any], columns: list[Cells], length: int, **facts: Any) -> "Grid":
        by_name = dict(zip(own := list(map(column_name, names)), columns, strict=True))
        if len(by_name) < len(own):
            twice = pd.Index(own)[pd.Index(own).duplicated()].unique()
            raise AnodetectError(f"it has more than one column named {listed(twice)}. Rename or remove one.")
        return cls(by_name, length, **facts)

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Grid":
        """An index that has a name counts as a column."""
        require_width(frame.shape[1])
        if named := [name for name in frame.index.names if name is not None and name not in frame.columns]:
            frame = frame.reset_index(named)
        return cls.named(list(frame.columns), [Cells.of(series) for _, series in frame.items()], len(frame))

    def take(self, rows: np.ndarray) -> "Grid":
        faults = {new: self.faults[old] for new, old in enumerate(rows.tolist()) if old in self.faults}
        columns = {name: cells[rows] for name, cells in self.columns.items()}
        lines = None if self.lines is None else self.lines[rows]
        return replace(self, columns=columns, length=len(rows), lines=lines, faults=faults)

    def where(self, row: int) -> str:
        return f"row {row}" if self.lines is None else f"line {self.lines[row]}"

    def find(self, name: Any) -> str | None:
        """The column of this name, or else the only one that differs from it in case or spacing alone."""
        if (name := column_name(name)) in self.columns:
            return name
        alike = self._by_folded_name.get(folded(name), [])
        return alike[0] if len(alike) == 1 else None

    @cached_property
    def _by_folded_name(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.columns:
            names.setdefault(folded(name), []).append(name)
        return names
