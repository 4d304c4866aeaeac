"""Decide once, from the training rows, what each column of a table is."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from anodetect.conformal.labels import spell
from anodetect.data.tables import cells, identifiers
from anodetect.data.tables.categories import category_column, has_many, with_profiles
from anodetect.data.tables.form import USUAL_SHARES, Column
from anodetect.data.tables.grid import Cells
from anodetect.data.tables.missing import codes_in
from anodetect.data.tables.spelling import Spelling, spellings

SAMPLED = 1000
FEW_NUMBERS, RARE_WORDS = 10, 0.05


@dataclass(frozen=True)
class Choices:
    """What the user has said about a table. These are the keys of `data=table` of the same names."""

    columns: list[Any] | None = None
    exclude: list[Any] | None = None
    missing: list[Any] | None = None
    sheet: Any = None
    id: Any = None
    time: list[Any] | None = None

    @classmethod
    def of(cls, keys: dict[str, Any]) -> "Choices":
        """One value will do for a list."""
        lists = {key: keys.get(key) for key in ("columns", "exclude", "missing", "time")}
        lists = {key: list(np.ravel(np.array(own, dtype=object))) for key, own in lists.items() if own is not None}
        return cls(**lists, sheet=keys.get("sheet"), id=keys.get("id"))

    @cached_property
    def _missing_numbers(self) -> np.ndarray:
        return cells.numbers([Cells.of_objects(self.missing or [])]).values[0]

    @property
    def missing_codes(self) -> list[float] | None:
        return None if self.missing is None else self._missing_numbers[~np.isnan(self._missing_numbers)].tolist()

    @property
    def empty_words(self) -> list[str]:
        return [spell(word).lower() for word in self.missing or []]


def _decimals(values: np.ndarray) -> int:
    """As many as the values have, or as tell a thousandth of their spread."""
    some, spread = values[:: 1 + len(values) // SAMPLED], np.ptp(values)
    enough = max(0, int(np.ceil(3 - np.log10(spread)))) if spread else 12
    return next((n for n in range(enough) if np.allclose(some.round(n), some, rtol=1e-7, atol=0)), enough)


def _holds_numbers(found: cells.Numbers) -> bool:
    """A few words among numbers are slips, which stop training at their line. Many among a few numbers are grades."""
    words, values = found.wrong.sum(), found.values[~np.isnan(found.values)]
    return words <= RARE_WORDS * len(values) or (words < len(values) and len(np.unique(values)) > FEW_NUMBERS)


@dataclass
class Survey:
    """Of the training rows' cells in the columns that may be features."""

    given: dict[str, Cells]
    separator: str
    choices: Choices
    is_log: bool = False
    left_out: dict[str, str] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.spelling = spellings(self.given, self.separator)
        self.times: dict[str, np.ndarray] = {}
        self.numbers: dict[str, np.ndarray] = {}
        self.categories: dict[str, np.ndarray] = {}
        for name, column in self.given.items():
            self._read(name, column)
        self.codes = self._codes()
        self.coded = {name: np.isin(self.numbers[name], codes) for name, codes in self.codes.items() if codes}
        for name, is_coded in self.coded.items():
            self.numbers[name][is_coded] = np.nan
        if self.choices.columns is None:
            self._leave_out_identifiers()

    def _read(self, name: str, column: Cells) -> None:
        words, spelling, is_chosen = self.choices.empty_words, self.spelling[name], self.choices.columns is not None
        if cells.is_time(column):
            if is_chosen:
                self.times[name] = cells.seconds(column, words).values[0]
            else:
                self.left_out[name] = identifiers.TIMESTAMP
            return
        found = cells.numbers([column], spelling.mark, spelling.unit, words)
        names_objects = is_chosen and identifiers.named_as_id(name) and len(np.unique(found.values)) < len(column) / 2
        if _holds_numbers(found) and not names_objects and not column.are_categories:
            self.numbers[name] = found.values[0]
        else:
            self.categories[name] = cells.categories(column.spelled(), words)

    def _codes(self) -> dict[str, list[float]]:
        if (given := self.choices.missing_codes) is not None:
            return dict.fromkeys(self.numbers, given)
        return codes_in(self.numbers)

    @cached_property
    def in_time_order(self) -> bool:
        """Whether a timestamp shows that the rows come as they happened."""
        if self.is_log:
            return True
        for column in self.given.values():
            if cells.is_time(column):
                some = np.arange(0, len(column), 1 + len(column) // SAMPLED)
                if identifiers.are_in_order(column[some].spelled()):
                    return True
        stamps = (values for name, values in self.numbers.items() if identifiers.is_timestamp(name, values))
        return any(map(identifiers.is_monotone, stamps))

    def _leave_out_identifiers(self) -> None:
        for name, values in self.numbers.items():
            if np.isnan(values).all():
                self.left_out[name] = "empty"
            elif why := identifiers.why_not_numbers(name, values, self.in_time_order, self.is_log):
                self.left_out[name] = why
        for name, values in self.categories.items():
            if why := identifiers.why_not_categories(name, values, self.in_time_order):
                self.left_out[name] = why
        for name in self.left_out:
            self.numbers.pop(name, None)
            self.categories.pop(name, None)

    def _note(self, name: str, values: np.ndarray, spelling: Spelling) -> str:
        is_coded = self.coded.get(name, np.zeros(len(values), dtype=bool))
        codes = " and ".join(f"{code:.10g}" for code in self.codes.get(name, []))
        present, empty = values[~np.isnan(values)], (np.isnan(values) & ~is_coded).sum()
        is_sorted = not self.is_log and identifiers.is_monotone(present) and len(np.unique(present)) > FEW_NUMBERS
        notes = {
            f"in {spelling.unit}": spelling.unit,
            "in percent": spelling.percent,
            "decimal comma": spelling.mark == "," and (present % 1).any(),
            f"{codes} means no value ({is_coded.sum()} rows)": is_coded.any(),
            f"{empty} empty": empty,
            "constant": len(present) and not np.ptp(present),
            "sorted: if it is a counter, list it in data.exclude": is_sorted,
        }
        return "; ".join(note for note, applies in notes.items() if applies)

    def _number_column(self, name: str, kind: str, values: np.ndarray) -> Column:
        spelling, is_empty = self.spelling[name], np.isnan(values)
        present = np.zeros(1) if is_empty.all() else values[~is_empty]
        lowest, highest, *usual = np.quantile(present, [0, 1, *USUAL_SHARES]).tolist()
        return Column(
            name,
            kind,
            median=usual[0],
            marks_empty=bool(is_empty.any()),
            **vars(spelling),
            missing=self.codes.get(name, []),
            decimals=0 if kind == "time" else _decimals(present),
            extent=[lowest, highest],
            usual=usual,
            note=self._note(name, values, spelling),
        )

    def columns(self) -> list[Column]:
        found = {name: self._number_column(name, "number", values) for name, values in self.numbers.items()}
        found |= {name: self._number_column(name, "time", values) for name, values in self.times.items()}
        found |= {name: category_column(name, own, self.given[name].spelled()) for name, own in self.categories.items()}
        if many := [name for name, own in self.categories.items() if has_many(found[name], len(own))]:
            others = list(self.numbers.items())
            for name in self.categories.keys() - set(many):
                others += [(name, (self.categories[name] == value).astype(float)) for value in found[name].categories]
            others.sort(key=lambda other: other[0])
            found |= {name: with_profiles(found[name], self.categories[name], others) for name in many}
        return [found[name] for name in self.given if name in found]
