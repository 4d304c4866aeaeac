"""Rows of a table, matched by column name and encoded as numbers."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anodetect.conformal.labels import spell, spell_all
from anodetect.console import log
from anodetect.data.source import Source
from anodetect.data.tables import cells
from anodetect.data.tables.files import LINE, require_width
from anodetect.data.tables.identifiers import named_as_id, why_not_categories, why_not_numbers
from anodetect.data.tables.related_rows import FEWEST_STRETCHES, copies, joined, memory, stretches
from anodetect.errors import AnodetectError, listed

MOST_CATEGORIES = 32
LARGEST = 1e30
SURVEYED = 5000
FEWEST_OBJECTS = 30


@dataclass(frozen=True)
class Column:
    """A number or time less its training median, or one indicator for each category and one for all others.

    The median is subtracted in double precision, or large values with small differences would be lost.
    """

    name: str
    type: str
    median: float = 0.0
    marks_empty: bool = False
    categories: list[str] = field(default_factory=list)

    @property
    def width(self) -> int:
        return len(self.categories) + 1 if self.type == "category" else 1 + self.marks_empty

    def nearest_cells(self, features: Tensor) -> Tensor:
        """The features of real cells, for rows of features that may lie between categories."""
        cells = features.clone()
        if self.type == "category":
            return cells.zero_().scatter_(1, features[:, :-1].argmax(1, keepdim=True), 1)
        if self.marks_empty:
            cells[:, 1] = features[:, 1] > 0.5
            cells[:, 0] *= 1 - cells[:, 1]
        return cells

    def decode(self, features: np.ndarray, other: np.ndarray) -> str:
        """The cell that these features stand for, with enough digits to tell it from the `other`."""
        if self.type == "category":
            return self.categories[features.argmax()] or "empty"
        if self.marks_empty and features[1]:
            return "empty"
        value, gap = self.median + float(features[0]), float(features[0] - other[0])
        if self.type == "time":
            return str(pd.to_datetime(round(value), unit="s", errors="coerce"))
        digits = 3 + int(np.log10(max(1, abs(value / gap)))) if gap else 4
        return f"{float(f'{value:.{digits}g}'):.15g}"


@dataclass(frozen=True)
class TableForm:
    columns: list[Column]
    header: list[str]
    """Every column of the training table, for input that has no names."""
    decimal: str = "."
    kind: str = "table"

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(column.width for column in self.columns),)

    @property
    def starts(self) -> np.ndarray:
        """Where each column's features begin, and where the last one's end."""
        return np.cumsum([0, *(column.width for column in self.columns)])

    @cached_property
    def _medians(self) -> np.ndarray:
        medians = np.zeros(self.shape)
        medians[self.starts[:-1]] = [column.median for column in self.columns]
        return medians

    def as_given(self, x: Tensor) -> Tensor:
        return x + x.new_tensor(self._medians)

    def from_given(self, x: Tensor) -> Tensor:
        return (x - x.new_tensor(self._medians)).float()


def column_name(name: Any) -> str:
    return " ".join(spell(name).split())


def _scalar(cell: Any) -> Any:
    """Lists and bytes count as text."""
    return cell if pd.api.types.is_scalar(cell) and not isinstance(cell, bytes) else repr(cell)


def _nameless(names: list[str]) -> bool:
    return names == [str(i) for i in range(len(names))]


class Table(Source):
    """`columns` are the features to use. Without them, all are used but the `reserved` ones and identifiers."""

    form: TableForm

    def __init__(self, name: str, frame: pd.DataFrame, columns: list[str] | None = None) -> None:
        super().__init__(name, np.arange(len(frame)))
        require_width(frame.shape[1])
        if frame.empty:
            raise AnodetectError(f"{name} has no rows or no columns.")
        if named := [name for name in frame.index.names if name not in (None, LINE, *frame.columns)]:
            frame = frame.reset_index(named)
        self.frame = frame.set_axis([column_name(str(name)) for name in frame.columns], axis=1)
        if len(twice := self.frame.columns[self.frame.columns.duplicated()]):
            raise AnodetectError(f"{name} has more than one column named {listed(set(twice))}. Rename or remove one.")
        mixed = [name for name, dtype in self.frame.dtypes.items() if dtype == np.object_]
        for column in mixed:
            self.frame[column] = self.frame[column].map(_scalar).astype(object)
        self.is_training = False
        self.chosen = None if columns is None else [self._known(name, "data.columns") for name in columns]
        self.reserved: set[str] = set()

    def _known(self, name: Any, key: str) -> str:
        if (name := column_name(name)) not in self.frame:
            raise AnodetectError(f"{self.name} has no column {name!r} for {key}; it has {listed(self.frame)}.")
        return name

    def _where(self, row: int) -> str:
        return f"line {self.frame.index[row]}" if self.frame.index.name == LINE else f"row {row}"

    def labels(self, name: Any, key: str, feature: bool = False) -> np.ndarray:
        """A column of labels, groups or strata. It stays a `feature` only if asked."""
        name = self._known(name, key)
        values = spell_all(self.frame[name])
        if len(empty := np.flatnonzero(values == "")):
            raise AnodetectError(f"{self.name}, {self._where(empty[0])}: {key} column {name!r} is empty. Fill it in.")
        if not feature:
            self.reserved.add(name)
        return values

    def _decimal_mark(self, names: list[str], otherwise: str | None = None) -> str:
        try:
            return cells.decimal_mark(self.frame[names], otherwise)
        except AnodetectError as error:
            raise AnodetectError(f"{self.name}: {error}") from None

    def learn_form(self, indices: np.ndarray) -> TableForm:
        self.is_training = True
        if clash := self.reserved.intersection(self.chosen or ()):
            raise AnodetectError(f"{listed(clash)} holds labels or groups, so it cannot be in data.columns.")
        names = self.chosen or [name for name in self.frame if name not in self.reserved]
        mark = self._decimal_mark(names)
        learned = {name: self._learn_column(name, indices, mark) for name in names}
        if left_out := [f"{name!r} ({why})" for name, why in learned.items() if isinstance(why, str)]:
            log.warning(f"Left out of the features: {', '.join(left_out)}. To choose them yourself, set data.columns.")
        form = TableForm([c for c in learned.values() if isinstance(c, Column)], list(self.frame), mark)
        if not form.columns:
            raise AnodetectError(f"{self.name} has no column to learn from. Name some with data.columns=[a,b].")
        require_width(form.shape[0])
        return form

    def digests(self, indices: np.ndarray) -> np.ndarray:
        return pd.util.hash_pandas_object(self.frame, index=False).to_numpy()[indices].view(np.int64)

    def _learn_column(self, name: str, indices: np.ndarray, mark: str) -> Column | str:
        """The column's encoding, or why it is left out."""
        column, free = self.frame[name].iloc[indices], self.chosen is None
        if (time := cells.is_time(column)) and free:
            return "a timestamp"
        values, wrong = cells.seconds(column) if time else cells.numbers(column, mark)
        present = np.isfinite(values)
        if not present.any() and not wrong.any() and free:
            return "empty"
        # A few words among many different numbers are slips, which `conform` reports. Among a few codes they are codes.
        if time or not wrong.any() or (wrong.sum() < present.sum() and len(np.unique(values[present])) > 10):
            if free and (why := why_not_numbers(name, np.where(present, values, np.nan), indices)):
                return why
            median = float(np.median(values[present])) if present.any() else 0.0
            return Column(name, "time" if time else "number", median, not present.all())
        spelled = cells.categories(column)
        if free and (why := why_not_categories(name, spelled)):
            return why
        common = pd.Series(spelled).value_counts().index[:MOST_CATEGORIES]
        return Column(name, "category", categories=sorted(common))

    def _match(self, form: TableForm) -> None:
        """Find the model's columns: by name, or by position if one side has no names."""
        wanted, have = [column.name for column in form.columns], list(self.frame)
        if _nameless(have) or _nameless(form.header):
            fitting = [names for names in (form.header, wanted) if len(names) == len(have)]
            if fitting and not (_nameless(form.header) and set(have) == set(form.header)):
                self.frame = self.frame.set_axis(fitting[0], axis=1)
            elif not fitting and (_nameless(have) or not set(wanted) <= set(have)):
                raise AnodetectError(
                    f"{self.name} has {len(have)} columns, but the model was fitted on {len(form.header)}. "
                    "Without names on both sides, they must be the same columns in the same order."
                )
        if missing := [name for name in wanted if name not in self.frame]:
            raise AnodetectError(
                f"{self.name} lacks the column {listed(missing)}; it has {listed(have)}. Add or rename it."
            )

    def conform(self, form: TableForm) -> None:
        self._match(form)
        self.form = form
        numeric = {name for name, dtype in self.frame.dtypes.items() if dtype.kind in cells.NUMERIC}
        spelled = [column.name for column in form.columns if column.type == "number" and column.name not in numeric]
        mark = self._decimal_mark(spelled, form.decimal) if spelled else form.decimal
        x, starts = np.zeros((len(self), form.shape[0]), np.float32), form.starts
        # Columns of clean numbers are encoded together: one at a time, they would take longer than scoring a row.
        plain = np.array([i for i, c in enumerate(form.columns) if c.type == "number" and c.name in numeric], dtype=int)
        values = self.frame[[form.columns[i].name for i in plain]].to_numpy(np.float64, na_value=np.nan)
        clean = (np.abs(values) <= LARGEST).all(0)
        x[:, starts[plain[clean]]] = values[:, clean] - [form.columns[i].median for i in plain[clean]]
        for i in sorted(set(range(len(form.columns))) - set(plain[clean].tolist())):
            self._encode(form.columns[i], mark, x[:, starts[i] : starts[i + 1]])
        self.x = torch.from_numpy(x)
        if not (self.is_training or clean.any()):
            self._refuse_blank_rows([column for column in form.columns if column.type != "category"])

    def _refuse_blank_rows(self, measured: list[Column]) -> None:
        """A row without any measurement would be filled in as the most typical of all."""
        if not all(column.marks_empty for column in measured):
            for row in np.flatnonzero(np.all([cells.is_empty(self.frame[c.name]) for c in measured], axis=0)).tolist():
                self.errors.setdefault(row, f"{self._where(row)}: all its numbers are empty; fill in or drop the row")

    def _encode(self, column: Column, mark: str, out: np.ndarray) -> None:
        raw = self.frame[column.name]
        if column.type == "category":
            place = pd.Index(column.categories).get_indexer(cells.categories(raw))
            out[np.arange(len(out)), place] = 1  # any other category has the place -1, which is the last
            return
        values, wrong = cells.seconds(raw) if column.type == "time" else cells.numbers(raw, mark)
        wrong = wrong | (np.abs(values) > LARGEST)
        expected = "a time such as 2024-01-31 14:00" if column.type == "time" else f"a number up to {LARGEST:g}"
        for row in np.flatnonzero(wrong).tolist():
            cause = (
                f"{str(raw.iloc[row])[:60]!r} in column {column.name!r} is not {expected}; correct or empty the cell"
            )
            self.errors.setdefault(row, f"{self._where(row)}: {cause}")
        empty = np.isnan(values)
        out[:, 0] = np.where(empty | wrong, 0, values - column.median)
        if column.marks_empty:
            out[:, 1] = empty
        elif count := (empty & ~wrong).sum():
            log.warning(f"Column {column.name!r}, never empty in training, has {count} empty cells: taken as typical.")

    def batch(self, indices: np.ndarray) -> Tensor:
        return self.x[indices]

    def infer_groups(self, indices: np.ndarray) -> np.ndarray | None:
        """Rows are related if they share an id, are copies, or lie in one stretch of a slow process."""
        names = [name for name in self.frame if name not in self.reserved]
        mark = self._decimal_mark(self.chosen or names)
        kinds = {name: self._learn_column(name, indices[:SURVEYED], mark) for name in self.chosen or names}
        links = [
            pd.factorize(self.frame[name].iloc[indices])[0]
            for name, kind in kinds.items()
            if isinstance(kind, str) and named_as_id(name)
        ]
        links = [ids for ids in links if FEWEST_OBJECTS <= ids.max() + 1 <= 0.9 * len(ids)]
        measured = [name for name, kind in kinds.items() if isinstance(kind, Column) and kind.type == "number"]
        if measured:
            x = np.stack([cells.numbers(self.frame[name].iloc[indices], mark)[0] for name in measured]).T
            if (found := copies(x)) is not None:
                links.append(found)
                x = x[np.unique(found, return_index=True)[1]]
            if (lag := memory(x)) is not None:
                self.in_time_order = True
                links.append(stretches(len(indices), lag))
                if lag * FEWEST_STRETCHES > len(x):
                    log.warning(
                        f"Rows stay alike for about {lag} rows, so these {len(x)} show only about {len(x) // lag} "
                        f"independent states, and the rate may be higher than stated. About {lag * FEWEST_STRETCHES} "
                        "rows would be enough."
                    )
        return joined(links, len(indices))

    def to(self, device: torch.device) -> None:
        self.x = self.x.to(device)
