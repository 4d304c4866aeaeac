"""All that is said of some samples. Every entry point gets its decisions here."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from anodetect.conformal.calibration import Calibration
from anodetect.conformal.events import Course, Events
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
    heat_map: np.ndarray | None = None
    """A grid over each photo, whose maximum is its score."""
    mask: np.ndarray | None = None
    """Where the heat map is high enough to be flagged."""
    reasons: np.ndarray | None = None
    """For a flagged row, the cells that make it unusual, in words. In a log, for a shifted row too."""
    time: Any = None
    course: Course | None = None

    def __len__(self) -> int:
        return len(self.score)

    @property
    def is_scored(self) -> np.ndarray:
        return ~np.isnan(self.score)

    def to_frame(self) -> pd.DataFrame:
        """All but the heat maps and masks."""
        columns = {name: getattr(self, name) for name in COLUMNS} | {"machine": self.course and self.group}
        return pd.DataFrame({name: values for name, values in columns.items() if values is not None})

    @cached_property
    def events(self) -> pd.DataFrame | None:
        """For a log, each episode among these rows: its `start`, `end` and the `sensors` at fault."""
        return None if self.course is None else Events.of(self.to_frame(), self.course).table.reset_index(drop=True)


def of_rows(labels: np.ndarray | None, rows: Any) -> np.ndarray | None:
    return None if labels is None else labels[rows]


def predicted(
    calibration: Calibration,
    guarantee: Guarantee,
    scores: np.ndarray,
    strata: np.ndarray | None,
    errors: Sequence[str | None] | np.ndarray,
    ids: np.ndarray,
    heat: np.ndarray | None = None,
) -> Prediction:
    """A sample without a score takes no part."""
    p, flagged, scored = np.full(len(scores), np.nan), np.zeros(len(scores), dtype=bool), ~np.isnan(scores)
    mask, cut = None if heat is None else np.zeros(heat.shape, dtype=bool), np.zeros(len(scores))
    if scored.any():
        decision = calibration.decide(scores[scored], guarantee, of_rows(strata, scored))
        p[scored], flagged[scored], cut[scored] = decision.p_values, decision.flagged, decision.cut
    if heat is not None and mask is not None:
        heat = np.where(scored[:, None, None], heat, np.nan)
        for i in np.flatnonzero(flagged):
            stratum = None if strata is None else strata[i]
            mask[i] = calibration.alarming(heat[i].astype(np.float64), guarantee, cut[i], stratum)
    return Prediction(scores, p, flagged, np.asarray(errors, dtype=object), ids, strata, heat_map=heat, mask=mask)
