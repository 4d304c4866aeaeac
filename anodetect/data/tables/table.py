"""The rows of a table as a source of samples."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anodetect.console import log
from anodetect.data.source import ROW, Source
from anodetect.data.tables import cells, identifiers, related_rows
from anodetect.data.tables.encoding import encode
from anodetect.data.tables.form import TableForm, are_positions
from anodetect.data.tables.grid import Cells, Grid, require_width
from anodetect.data.tables.survey import Choices, Survey
from anodetect.errors import AnodetectError, choices, listed

SURVEYED = 5000
MOST_PRINTED = 40


class Table(Source):
    """Its `ids` count the rows from 0."""

    form: TableForm
    kind = "table"

    def __init__(self, name: str, grid: Grid, chosen: Choices | None = None) -> None:
        super().__init__(name, np.arange(grid.length))
        if not grid.length or not grid.columns:
            raise AnodetectError(f"{name} has no rows or no columns.")
        self.grid, self.choices, self.is_training = grid, chosen or Choices(), False
        columns = [name for name in self.choices.exclude or [] if not str(name).startswith(ROW)]
        self.reserved = {self.known(name, "data.exclude"): "data.exclude" for name in columns}
        """The columns that are no features, each with the key that says so."""
        self.id = None if self.choices.id is None else self.known(self.choices.id, "data.id")
        self.reserved |= {} if self.id is None else {self.id: "data.id"}

    def known(self, name: Any, key: str) -> str:
        if (found := self.grid.find(name)) is None:
            raise AnodetectError(
                f"{self.name} has no column {str(name)!r} for {key}. {choices(name, self.grid.columns)}"
            )
        return found

    def labels(self, name: Any, key: str, feature: bool = False) -> np.ndarray:
        """A column of labels, groups or strata. It stays a `feature` only if asked."""
        values = self.grid.columns[name := self.known(name, key)].spelled()
        for row in np.flatnonzero(values == "").tolist():
            if row not in self.errors:
                raise AnodetectError(
                    f"{self.name}, {self.grid.where(row)}: {key} column {name!r} is empty. Fill it in."
                )
        if not feature:
            self.reserved[name] = key
        return values

    def entries_for(self, indices: np.ndarray) -> list[Any]:
        return [f"{ROW}{index}" for index in indices]

    def exclude(self, names: Iterable[Any]) -> None:
        super().exclude(name for name in names if str(name).startswith(ROW))

    def blank_rows(self) -> np.ndarray:
        rows = np.arange(len(self))
        for column in self.grid.columns.values():
            if len(rows):
                own = column[rows]
                rows = rows[np.isnan(own.numbers.astype(float)) if own.text is None else own.spelled() == ""]  # type: ignore[union-attr]
        return rows

    def names_of(self, indices: np.ndarray) -> dict[str, np.ndarray]:
        """With `data.id`, that column is the `id`, and `row` counts. An id column that training found is the `name`."""
        names = {"id": self.ids[indices]}
        if self.form.id is not None and (column := self.grid.find(self.form.id)) is not None:
            own = self.grid.columns[column][indices].spelled()
            names = {"id": own, "row": names["id"]} if self.form.id_is_given else names | {"name": own}
        return names | ({} if self.grid.lines is None else {"line": self.grid.lines[indices]})

    # Training.

    def features(self) -> dict[str, Cells]:
        """The columns that may be features."""
        names = [name for name in self.grid.columns if name not in self.reserved]
        if self.choices.columns is not None:
            names = [self.known(name, "data.columns") for name in self.choices.columns]
        for name in self.reserved.keys() & set(names):
            raise AnodetectError(f"{name!r} is in {self.reserved[name]}, so it cannot be in data.columns.")
        return {name: self.grid.columns[name] for name in names}

    def survey(self, indices: np.ndarray, is_log: bool | None = None) -> Survey:
        given = {name: column[indices] for name, column in self.features().items()}
        try:
            return Survey(given, self.grid.separator, self.choices, self.kind == "log" if is_log is None else is_log)
        except AnodetectError as error:
            raise AnodetectError(f"{self.name}: {error}") from None

    def _own_id(self, survey: Survey) -> str | None:
        """Of the columns that are left out as ids, one that tells the rows apart; by preference one named so."""
        names = [name for name, why in survey.left_out.items() if why in (identifiers.ID, identifiers.FREE_TEXT)]
        names.sort(key=lambda name: (name.startswith("Unnamed"), not identifiers.named_as_id(name)))
        for name in names:
            some = survey.given[name][np.arange(min(SURVEYED, len(survey.given[name])))].spelled()
            if len(set(some)) > 0.9 * len(some) and max(map(len, some)) <= 40:
                return name
        return None

    def loses_by_crossing(self, indices: np.ndarray) -> bool:
        survey = self.survey(indices)
        return bool(survey.categories) and any(column.has_profiles for column in survey.columns())

    def learn_form(self, indices: np.ndarray, to_cross: bool = False) -> TableForm:
        self.is_training, survey, header = True, self.survey(indices), list(self.grid.columns)
        unused = {name: self.reserved.get(name, "not in data.columns") for name in header if name not in survey.given}
        form = TableForm(
            survey.columns(),
            header,
            left_out=unused | survey.left_out,
            separator=self.grid.separator,
            has_units=self.grid.has_units,
            empty_words=self.choices.empty_words,
            id=self.id or self._own_id(survey),
            id_is_given=self.id is not None,
        )
        form = form.without_profiles() if to_cross else form
        form = self._completed(form, indices) if form.columns else form
        log.info(_as_text(form.uses()))
        if not form.columns:
            raise AnodetectError(f"{self.name} has no column to learn from. Name some with data.columns=[a,b].")
        if self.choices.missing is None and survey.coded:
            codes = sorted({code for name in survey.coded for code in survey.codes[name]})
            log.warning(
                f"In {listed(survey.coded)}, {' and '.join(f'{code:.10g}' for code in codes)} stood far from all other "
                "values, and will mean no value. To decide yourself, list the codes in data.missing."
            )
        return form

    def _completed(self, form: TableForm, indices: np.ndarray) -> TableForm:
        require_width(form.shape[0])
        return form

    def digests(self, indices: np.ndarray) -> np.ndarray:
        digests = np.zeros(len(indices), np.uint64)
        for column in self.grid.columns.values():
            found = cells.numbers([own := column[indices]], ".,")
            hashes, words = pd.util.hash_array(found.values[0]), np.flatnonzero(found.wrong[0])
            if len(words):
                hashes[words] = pd.util.hash_array(own[words].spelled())
            digests = digests * np.uint64(1_000_003) ^ hashes
        return digests.view(np.int64)

    def infer_groups(self, indices: np.ndarray) -> np.ndarray | None:
        """Rows are related if they share an id, are copies, or lie in one stretch of a slow process."""
        survey = self.survey(indices[:: 1 + len(indices) // SURVEYED])
        named = [name for name in survey.left_out if identifiers.named_as_id(name)] + [self.id] * (self.id is not None)
        ids = [self.grid.columns[str(name)][indices].spelled() for name in named]
        links = related_rows.by_ids([pd.factorize(pd.Series(own).mask(own == ""))[0] for own in ids])
        if survey.numbers:
            x = np.empty((len(survey.numbers), len(indices)))
            for values, name in zip(x, survey.numbers, strict=True):
                spelling = survey.spelling[name]
                values[:] = cells.numbers([self.grid.columns[name][indices]], spelling.mark, spelling.unit).values[0]
                values[np.isin(values, survey.codes[name])] = np.nan
            if (copies := related_rows.copies(x := x.T)) is not None:
                links.append(copies)
                x = x[np.unique(copies, return_index=True)[1]]
            lag = None if self.choices.time == ["none"] else related_rows.memory(x, survey.in_time_order)
            if lag is not None:
                self.in_time_order = True
                links.append(related_rows.stretches(len(indices), lag))
                related_rows.warn_if_short(len(x), lag)
        return related_rows.joined(links, len(indices))

    # Scoring.

    def _matched(self, form: TableForm) -> Grid:
        """With the model's names for its columns: found by name, or by position if one side has no names."""
        wanted, have = [column.name for column in form.columns], list(self.grid.columns)
        if (are_positions(have) or not form.has_names) and set(have) != set(form.header):
            for names in (form.header, wanted):
                if len(names) == len(have):
                    return replace(self.grid, columns=dict(zip(names, self.grid.columns.values(), strict=True)))
            if are_positions(have) or not set(wanted) <= set(have):
                raise AnodetectError(
                    f"{self.name} has {len(have)} columns, but the model was fitted on {len(form.header)}. "
                    "Without names on both sides, they must be the same columns in the same order."
                )
        found = {name: self.grid.find(name) for name in wanted if name not in self.grid.columns}
        if missing := [name for name, own in found.items() if own is None or own in form.header]:
            raise AnodetectError(
                f"{self.name} lacks the column {listed(missing)}; it has {listed(have)}. Add or rename it."
            )
        renamed = {own: name for name, own in found.items()}
        return replace(self.grid, columns={renamed.get(name, name): own for name, own in self.grid.columns.items()})

    def conform(self, form: TableForm) -> None:
        self.form, self.grid = form, self._matched(form)
        x, errors = encode(self.grid, form, is_new=not self.is_training)
        self.x, self.errors = torch.from_numpy(x), dict(sorted(errors.items()))

    def batch(self, indices: np.ndarray) -> Tensor:
        return self.x[indices]

    def cells_of(self, indices: np.ndarray) -> Tensor:
        """The rows' own values, encoded."""
        return self.batch(indices).cpu()

    def to(self, device: torch.device) -> None:
        self.x = self.x.to(device)


def _as_text(uses: pd.DataFrame) -> str:
    """Of a wide table, only the columns that there is something to say about."""
    shown = (
        uses if len(uses) <= MOST_PRINTED else uses[uses["note"] != ""].sort_values("use", kind="stable")[:MOST_PRINTED]
    )
    rows = [tuple(uses.columns), *shown.itertuples(index=False)] if len(shown) else []
    width = min(40, max((len(name) for name, _, _ in rows), default=0))
    lines = [f"  {name:<{width}}  {use:<8}  {note}".rstrip() for name, use, note in rows]
    rest = uses["use"].drop(shown.index).value_counts()
    lines += [f"  {count} {'more ' * bool(rows)}of the kind: {use}" for use, count in rest.items()]
    advice = " To change that, set data.columns or data.exclude."
    return "\n".join([f"{(uses['use'] != 'left out').sum()} of {len(uses)} columns are used.{advice}", *lines])
