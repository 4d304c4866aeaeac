"""What training decided about a table's columns. It is stored with the model, and scoring only applies it."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from torch import Tensor

USUAL_SHARES = (0.5, 0.3, 0.7, 0.1, 0.9)


@dataclass(frozen=True)
class Column:
    """How one column is read and becomes features.

    A number or time becomes its distance from the training median, taken in double precision, or large values with
    small differences would be lost. A category becomes an indicator for each value, or its `profiles`, and one more
    indicator for all values that training saw once or never.
    """

    name: str
    type: str
    median: float = 0.0
    marks_empty: bool = False
    """Whether a second feature tells that the cell is empty."""
    categories: list[str] = field(default_factory=list)
    spellings: list[str] = field(default_factory=list)
    """Of the categories, as the training table has them."""
    profiles: list[list[float]] = field(default_factory=list)
    """For each of many categories, its usual value in the columns that it says something about."""
    mark: str = "."
    unit: str = ""
    grouped: bool = False
    """Whether thousands were separated."""
    percent: bool = False
    missing: list[float] = field(default_factory=list)
    """The codes for no value."""
    decimals: int | None = None
    extent: list[float] = field(default_factory=list)
    """The lowest and the highest training value."""
    usual: list[float] = field(default_factory=list)
    """The quantiles at `USUAL_SHARES`."""
    note: str = ""

    @property
    def width(self) -> int:
        if self.type != "category":
            return 1 + self.marks_empty
        return len(self.profiles[0] if self.profiles else self.categories) + 1

    @property
    def has_profiles(self) -> bool:
        return bool(self.profiles and self.profiles[0])

    @property
    def is_constant(self) -> bool:
        return bool(self.extent) and self.extent[0] == self.extent[1]

    @property
    def scale(self) -> float:
        """A constant column has no spread to measure a change by, so a small one is measured by its own size."""
        return min(1.0, abs(self.median) or 1.0) if self.is_constant else 1.0

    @cached_property
    def codes(self) -> np.ndarray:
        """The features of each category, and then those of all others."""
        if not self.profiles:
            return np.eye(self.width, dtype=np.float32)
        codes = np.zeros((len(self.categories) + 1, self.width), np.float32)
        codes[:-1, :-1], codes[-1, -1] = self.profiles, 1
        return codes

    @cached_property
    def places(self) -> pd.Index:
        return pd.Index(self.categories, dtype=object)

    def _nearest_categories(self, features: np.ndarray) -> np.ndarray:
        known = self.codes[:-1].astype(np.float64)
        return (np.square(known).sum(1) - 2 * features @ known.T).argmin(1)

    def _values(self, features: np.ndarray) -> np.ndarray:
        """Within the training values, and with no more digits than those."""
        values = np.clip(self.median + self.scale * features[:, 0].astype(np.float64), *self.extent or (None, np.inf))
        if self.decimals is None:
            return np.array([float(f"{value:.7g}") for value in values])
        return values if self.is_constant else values.round(self.decimals)

    def nearest_cells(self, features: np.ndarray) -> np.ndarray:
        """The features of cells that a table can hold, for rows of features that may lie between those."""
        if self.type == "category":
            return self.codes[self._nearest_categories(features)]
        is_empty = features[:, 1:] > 0.5
        centred = np.where(is_empty.any(1), 0, (self._values(features) - self.median) / self.scale)
        return np.column_stack([centred, is_empty]).astype(np.float32)

    def usual_cells(self) -> np.ndarray:
        """The features of as many cells as `USUAL_SHARES`, the most typical first."""
        if self.type == "category":
            return self.codes[np.arange(len(USUAL_SHARES)) % len(self.categories)]
        features = np.zeros((len(USUAL_SHARES), self.width), np.float32)
        features[:, 0] = np.subtract(self.usual or self.median, self.median) / self.scale
        return features

    def decode(self, features: np.ndarray) -> str:
        """The cell that these features stand for."""
        if self.type == "category":
            place = self._nearest_categories(features[None])[0]
            return (self.spellings or self.categories)[place] or "empty"
        if self.marks_empty and features[1]:
            return "empty"
        value = float(self._values(features[None])[0])
        if self.type == "time":
            return str(pd.to_datetime(round(value), unit="s", errors="coerce"))
        digits = f"{value * (100 if self.percent else 1) + 0:.14g}".replace(".", self.mark)  # + 0 turns -0 into 0
        return f"{digits}%" if self.percent else f"{digits} {self.unit}".strip()


@dataclass(frozen=True)
class TableForm:
    columns: list[Column]
    header: list[str]
    """Every column of the training table, for input that has no names."""
    kind: str = "table"
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each other column is no feature."""
    separator: str = ""
    has_units: bool = False
    empty_words: list[str] = field(default_factory=list)
    """The user's own words for no value."""
    id: str | None = None
    """The column that names the rows."""
    id_is_given: bool = False

    @property
    def has_names(self) -> bool:
        return not are_positions(self.header)

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each column's features begin, and where the last one's end."""
        return np.cumsum([0, *(column.width for column in self.columns)])

    @property
    def shape(self) -> tuple[int, ...]:
        return (int(self.starts[-1]),)

    @cached_property
    def medians_and_scales(self) -> np.ndarray:
        both = np.stack([np.zeros(self.starts[-1]), np.ones(self.starts[-1])])
        both[:, self.starts[:-1]] = np.transpose([(column.median, column.scale) for column in self.columns])
        return both

    def as_given(self, x: Tensor) -> Tensor:
        medians, scales = x.new_tensor(self.medians_and_scales)
        return x * scales + medians

    def from_given(self, x: Tensor) -> Tensor:
        medians, scales = x.new_tensor(self.medians_and_scales)
        return ((x - medians) / scales).float()

    def without_profiles(self) -> "TableForm":
        """For cross-calibration: a category's profile holds each of its rows' own values."""
        note = "many values, of which only a new one counts"
        columns = [
            replace(c, profiles=[[] for _ in c.categories], note=note) if c.has_profiles else c for c in self.columns
        ]
        return replace(self, columns=columns)

    def as_if_new(self, x: Tensor) -> Tensor:
        """The training rows, each as a form that had not learned from it would encode it.

        That form would fill in a column's only empty cell, and count a category that has two rows among all others.
        """
        x = x.clone()
        for column, start, end in zip(self.columns, self.starts[:-1], self.starts[1:], strict=True):
            if column.marks_empty and x[:, start + 1].sum() == 1:
                x[:, start + 1] = 0
            elif column.type == "category" and not column.profiles:
                is_pair = x[:, start : end - 1].sum(0) == 2
                x[:, end - 1] += x[:, start : end - 1][:, is_pair].sum(1)
                x[:, start : end - 1] *= ~is_pair
        return x

    def decimal_marks(self, column: Column, separator: str) -> str:
        """Those that make 1.234 or 1,234 a fraction. A file with another separator may be from another country."""
        if separator in (self.separator, ""):
            return column.mark
        natural = {";": ",", ",": "."}.get(separator, "")
        return natural if column.decimals == 0 else "".join(sorted({column.mark, natural}))

    def uses(self) -> pd.DataFrame:
        """What is made of each column of the training table."""
        used = {column.name: (column.type, column.note) for column in self.columns}
        used |= {name: ("left out", why) for name, why in self.left_out.items()}
        return pd.DataFrame([(name, *used[name]) for name in self.header], columns=["column", "use", "note"])


def are_positions(names: list[str]) -> bool:
    return all(name == str(i) for i, name in enumerate(names))
