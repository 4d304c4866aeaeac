"""Why a table row is flagged: the fewest cells that, with other values, let the same model pass it."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anodetect.conformal.prediction import Prediction
from anodetect.conformal.sizes import Guarantee
from anodetect.data.source import Samples
from anodetect.data.tables.encoding import empty_cells
from anodetect.data.tables.form import TableForm
from anodetect.data.tables.table import Table
from anodetect.detectors.base import in_chunks
from anodetect.model.explaining import having

if TYPE_CHECKING:
    from anodetect.model.calibrated import Model

HEADER = ["row", "column", "value", "expected", "option", "p_value_after"]
NEARLY_FLAGGED = 0.2
"""A row that passed is examined as if this were alpha."""
MOST_CHANGED, MOST_OPTIONS, SHORTLIST = 3, 3, 6
REFINEMENTS = 4
NEARLY_AS_GOOD = 0.75
"""An alternative raises the logarithm of the p-value by at least this share of what the best change does."""
MOST_TRIALS, MOST_VALUES = 20_000, 2**24


@dataclass(frozen=True)
class Trial:
    """A row with some of its columns changed."""

    row: int
    columns: tuple[int, ...]
    features: np.ndarray
    score: float = np.inf
    p_value: float = 0.0


class _Search:
    """Changes one column of each row, then a second beside the best one, and so on, until the row passes."""

    def __init__(self, model: "Model", rows: Samples, guarantee: Guarantee) -> None:
        table = rows.source
        assert isinstance(table, Table)
        self.model, self.rows, self.guarantee, self.form = model, rows, guarantee, table.form
        self.explainer = having("explain", model.scorer.detector)
        self.x = table.batch(rows.indices).cpu().numpy()
        self.usual = np.hstack([column.usual_cells() for column in self.form.columns])
        self.column_of_feature = np.repeat(np.arange(len(self.form.columns)), np.diff(self.form.starts))
        self.stratum = table.grid.find(model.keys["stratum"]) if table.strata is not None else None

    def _on_device(self, x: np.ndarray) -> Tensor:
        return torch.from_numpy(x).to(self.rows.device)

    def _judged(self, trials: list[Trial], x: np.ndarray) -> list[Trial]:
        batches = [self.model.scorer(batch) for batch in self._on_device(x).split(self.rows.batch_size)]
        assessment = self.model.scorer.assessment(self.rows[np.array([trial.row for trial in trials])], batches)
        scores = np.where(np.isfinite(assessment.scores), assessment.scores, np.finfo(np.float32).max)
        p = self.model.calibration.deciding_p_values(scores, self.guarantee, assessment.strata)
        return [replace(t, features=own, score=s, p_value=q) for t, own, s, q in zip(trials, x, scores, p, strict=True)]

    def _shortlists(self) -> list[list[int]]:
        """For each row, the columns furthest from what the detector expects, and from the typical row."""
        columns = np.array([i for i, column in enumerate(self.form.columns) if column.name != self.stratum], dtype=int)
        if self.explainer is None or len(columns) <= SHORTLIST:
            return [columns.tolist()] * len(self.x)
        z = self.explainer.encode(self._on_device(self.x))
        tops = []
        for gap, count in ((self.explainer.explain(z), SHORTLIST - 2), (z, 2)):
            assert gap is not None
            by_column = np.add.reduceat(gap.square().cpu().numpy(), self.form.starts[:-1], axis=1)[:, columns]
            tops.append(columns[by_column.argsort(1)[:, -count:]])
        return [sorted(set(own)) for own in np.hstack(tops).tolist()]

    def _as_expected(self, x: np.ndarray, changed: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Move the changed features to where the detector expects them, given the others."""
        if self.explainer is None:
            return x
        z, share = self.explainer.encode(self._on_device(x)), self._on_device(changed * step.astype(np.float32))
        for _ in range(REFINEMENTS):
            z = z - share * in_chunks(self.explainer.explain, z, self.rows.batch_size)  # type: ignore[arg-type]
        return np.where(changed, np.nan_to_num(self.explainer.scaler.inverse(z).cpu().numpy()), x)

    def _tried(self, trials: list[Trial], start: np.ndarray | None) -> list[Trial]:
        """With each trial's last column set to that of `start`, or left as it is, and then as the detector expects."""
        x, changed = (
            np.stack([trial.features for trial in trials]),
            np.zeros((len(trials), len(self.form.columns)), bool),
        )
        for own, trial in zip(changed, trials, strict=True):
            own[list(trial.columns)] = True
        if start is not None:
            x = np.where(np.array([[trial.columns[-1]] for trial in trials]) == self.column_of_feature, start, x)
        # Columns that move together would overshoot, since each makes up for the others' errors.
        x = self._as_expected(x, changed[:, self.column_of_feature], 1 / changed.sum(1, keepdims=True))
        for i in np.flatnonzero(changed.any(0)):
            cells = changed[:, i], slice(*self.form.starts[i : i + 2])
            x[cells] = self.form.columns[i].nearest_cells(x[cells])
        return self._judged(trials, x)

    def _best_values(self, trials: list[Trial], bars: np.ndarray) -> list[Trial]:
        """Trying many values would let any column pass by luck, so a detector that expects one gets few tries."""
        if self.explainer is None:
            tries = zip(*(self._tried(trials, start) for start in self.usual), strict=True)
            return [min(own, key=lambda trial: trial.score) for own in tries]
        best = self._tried(trials, self.usual[0])
        passed = {trial.row for trial in best if trial.p_value > bars[trial.row]}
        if again := [i for i, trial in enumerate(trials) if trial.row not in passed]:
            for i, other in zip(again, self._tried([trials[i] for i in again], None), strict=True):
                best[i] = min(best[i], other, key=lambda trial: trial.score)
        return best

    def options(self) -> list[list[Trial]]:
        """For each row, the alternative changes that make it pass, the best first."""
        given = self._judged([Trial(row, (), own) for row, own in enumerate(self.x)], self.x)
        p, level = np.array([trial.p_value for trial in given]), self.guarantee.fdr or self.guarantee.alpha
        bars, shortlists = np.where(p <= level, level, np.maximum(p, NEARLY_FLAGGED)), self._shortlists()
        options: list[list[Trial]] = [[] for _ in given]
        unsolved = given
        for _ in range(MOST_CHANGED):
            trials = [
                replace(trial, columns=(*trial.columns, column))
                for trial in unsolved
                for column in shortlists[trial.row]
                if column not in trial.columns
            ]
            by_row: dict[int, list[Trial]] = {}
            for trial in sorted(self._best_values(trials, bars) if trials else [], key=lambda trial: trial.score):
                by_row.setdefault(trial.row, []).append(trial)
            for row, own in by_row.items():
                nearly = p[row] * (own[0].p_value / p[row]) ** NEARLY_AS_GOOD
                options[row] = [trial for trial in own if trial.p_value > bars[row] and trial.p_value >= nearly]
            unsolved = [own[0] for row, own in by_row.items() if not options[row]]
        return [own[:MOST_OPTIONS] for own in options]


def _rows_within_limits(model: "Model", form: TableForm) -> int:
    has_explainer = having("explain", model.scorer.detector) is not None
    trials = SHORTLIST if has_explainer else len(form.columns)
    return max(1, min(MOST_TRIALS, MOST_VALUES // form.shape[0]) // trials)


@torch.no_grad()
def reasons(model: "Model", rows: Samples, guarantee: Guarantee) -> pd.DataFrame:
    """A line for each changed cell, for as many rows as the limits allow. The cells of one `option` change together.

    Other empty cells get a line without an option. A row with nothing to name has one line with an empty `column`.
    """
    table = rows.source
    assert isinstance(table, Table)
    form, lines = table.form, []
    if not len(rows := rows[: _rows_within_limits(model, form)]):
        return pd.DataFrame([], columns=HEADER)
    grid = table.grid.take(rows.indices)
    is_empty, spelled = empty_cells(grid, form), {}

    def value(row: int, i: int) -> str:
        if i not in spelled:
            spelled[i] = grid.columns[form.columns[i].name].spelled()
        text = spelled[i][row]
        return f"empty ({text})" if is_empty[i, row] and text else text or "empty"

    for row, options in enumerate(_Search(model, rows, guarantee).options()):
        own: list[list[object]] = []
        for number, trial in enumerate(options, 1):
            for i in trial.columns:
                expected = form.columns[i].decode(trial.features[form.starts[i] : form.starts[i + 1]])
                own.append([form.columns[i].name, value(row, i), expected, number, trial.p_value])
        named = {i for trial in options for i in trial.columns}
        others = [i for i in np.flatnonzero(is_empty[:, row]).tolist() if i not in named]
        own += [[form.columns[i].name, value(row, i), "", None, None] for i in others[:MOST_CHANGED]]
        lines += [[rows.indices[row], *line] for line in own or [["", "", "", None, None]]]
    return pd.DataFrame(lines, columns=HEADER).astype({"option": "Int8", "p_value_after": float})


def reasons_in_words(model: "Model", rows: Samples, prediction: Prediction, guarantee: Guarantee) -> np.ndarray:
    """For each flagged row, as far as the limits allow and the highest scores first. The others get None."""
    words, flagged = np.full(len(rows), None), np.flatnonzero(prediction.flagged)
    if not len(flagged):
        return words
    options: dict[int, dict[int, list[str]]] = {}
    found = reasons(model, rows[flagged[np.argsort(-prediction.score[flagged])]], guarantee)
    for row, column, value, expected, option in found.fillna({"option": 0})[HEADER[:5]].to_numpy().tolist():
        text = f"{column} is {value}" + (f" (passes with {expected})" if option else "")
        options.setdefault(row, {}).setdefault(option, []).append(text if column else "the row as a whole")
    for place, own in zip(pd.Index(rows.indices).get_indexer(list(options)), options.values(), strict=True):
        remarks = own.pop(0, [])
        words[place] = "; ".join(filter(None, [", or ".join(map(" and ".join, own.values())), *remarks]))
    return words
