"""All that is said of some samples. Every entry point gets its decisions here."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from anodetect.conformal.calibration import Calibration
from anodetect.conformal.events import Course, Events
from anodetect.conformal.marks import Frame, Marks, boxes_of
from anodetect.conformal.sizes import Guarantee

COLUMNS = ("id", "score", "p_value", "flagged", "error", "shifted", "stratum", "time", "reasons")


@dataclass(frozen=True)
class Prediction:
    """Arrays with one entry for each sample, in input order. What a model cannot give is None."""

    score: np.ndarray
    """NaN for a sample with an error, like its p-value. Such a sample is not flagged."""
    p_value: np.ndarray
    flagged: np.ndarray
    error: np.ndarray
    """Why the sample could not be scored, or None."""
    id: np.ndarray
    stratum: np.ndarray | None = None
    group: np.ndarray | None = None
    """The object or machine of each sample, if the input names it as the training data did."""
    shifted: np.ndarray | None = None
    """For a log, whether the process is away from how it was in training."""
    marks: Marks | None = None
    reasons: np.ndarray | None = None
    """For a flagged row, the cells that make it unusual, in words. In a log, for a shifted row too."""
    time: Any = None
    course: Course | None = None

    def __len__(self) -> int:
        return len(self.score)

    @property
    def is_scored(self) -> np.ndarray:
        return ~np.isnan(self.score)

    @cached_property
    def heat_map(self) -> Any:
        """For each photo, (height, width) in its own pixels. Its maximum is the score."""
        return self.marks and self.marks.of_all(self.marks.heat_map)

    @cached_property
    def mask(self) -> Any:
        """Where the heat map is high enough to be flagged."""
        return self.marks and self.marks.of_all(self.marks.mask)

    @cached_property
    def boxes(self) -> Any:
        """For each photo, a row of left, top, right and bottom for each region of its mask."""
        return self.marks and [boxes_of(self.marks.mask(i)) for i in range(len(self))]

    def to_frame(self) -> pd.DataFrame:
        """All but the heat maps, masks and boxes."""
        columns = {name: getattr(self, name) for name in COLUMNS} | {"machine": self.course and self.group}
        return pd.DataFrame({name: values for name, values in columns.items() if values is not None})

    @cached_property
    def events(self) -> pd.DataFrame | None:
        """For a log, each episode among these rows: its `start`, `end` and the `sensors` at fault."""
        return None if self.course is None else Events.of(self.to_frame(), self.course).table.reset_index(drop=True)


def of_rows(labels: np.ndarray | None, rows: Any) -> Any:
    return None if labels is None else labels[rows]


def predicted(
    calibration: Calibration,
    guarantee: Guarantee,
    scores: np.ndarray,
    strata: np.ndarray | None,
    errors: Sequence[str | None] | np.ndarray,
    ids: np.ndarray,
    heat: np.ndarray | None = None,
    frames: list[Frame] | None = None,
) -> Prediction:
    """A sample without a score takes no part."""
    p, flagged, scored = np.full(len(scores), np.nan), np.zeros(len(scores), dtype=bool), ~np.isnan(scores)
    cut, marks = np.zeros(len(scores)), None
    if scored.any():
        decision = calibration.decide(scores[scored], guarantee, of_rows(strata, scored))
        p[scored], flagged[scored], cut[scored] = decision.p_values, decision.flagged, decision.cut
    if heat is not None and frames is not None:
        levels = np.full(len(scores), np.inf)
        for i in np.flatnonzero(flagged):
            levels[i] = min(scores[i], calibration.lowest_alarming(guarantee, cut[i], of_rows(strata, i)))
        marks = Marks(np.where(scored[:, None, None], heat, np.nan), levels, frames)
    return Prediction(scores, p, flagged, np.asarray(errors, dtype=object), ids, strata, marks=marks)
