"""What is said of a log's rows beyond their scores, at once or as they come."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from anodetect.conformal.calibration import require_one_each
from anodetect.conformal.following import Raised, followed
from anodetect.conformal.labels import as_labels
from anodetect.conformal.monitor import Monitor
from anodetect.conformal.prediction import Prediction
from anodetect.conformal.sizes import Guarantee
from anodetect.data.logs.log import Log
from anodetect.data.logs.past import Memory

if TYPE_CHECKING:
    from anodetect.model.calibrated import Model


def over_time(
    model: "Model", log: Log, rows: np.ndarray, alone: Prediction, guarantee: Guarantee, raised: Raised
) -> Prediction:
    """`alone` has each row's decision by the calibrated threshold."""
    course, shifted = log.course.take(rows), log.shifted[rows] & alone.is_scored
    flagged = followed(model.calibration, guarantee, alone.score, alone.stratum, alone.flagged, course, raised)
    return replace(
        alone,
        flagged=flagged,
        shifted=shifted,
        reasons=course.reasons(flagged | shifted),
        time=log.times_of(rows),
        group=log.machines[rows] if any(course.machines) else None,
        course=course,
    )


class LogMonitor(Monitor):
    """Keeps each machine's recent past and threshold, so that a log gives the same results in any pieces."""

    def reset(self) -> None:
        self.memory: Memory = {}
        self.raised: Raised = {}
        self.seen = 0
        self.shifted_at: dict[str, int] = {}

    def _state(self) -> dict[str, Any]:
        memory = {machine: {name: own.tolist() for name, own in kept.items()} for machine, kept in self.memory.items()}
        return {"log": {"memory": memory, "raised": self.raised, "seen": self.seen, "shifted_at": self.shifted_at}}

    def _resume(self, stored: dict[str, Any]) -> None:
        memory, self.raised, self.seen, self.shifted_at = map(stored["log"].__getitem__, self._state()["log"])
        self.memory = {machine: {name: np.array(own) for name, own in kept.items()} for machine, kept in memory.items()}

    @property
    def drifted_at(self) -> int | None:
        """The number of the row, from 0, since which a machine has been shifted. None once all are back."""
        return min(self.shifted_at.values(), default=None)

    def step(self, x: Any, *, groups: Any = None, strata: Any = None) -> Prediction:
        """As `predict`, for the next rows. `groups` are their machines, if `fit` was given those as values."""
        model = self.model
        log = model.stratified(x, strata)
        if groups is not None:
            require_one_each("groups", machines := as_labels(groups, "groups"), len(log))
            log.machines = machines
        model.calibration.require_usable(model.guarantee, log.strata, len(log))  # before the memory takes the rows in
        log.memory, samples = self.memory, model.samples(log)
        prediction = model.judge(samples, model.scorer.attempt(samples), model.guarantee, self.raised)
        for machine, rows in prediction.course.by_machine(prediction.is_scored):
            if len(calm := np.flatnonzero(~prediction.shifted[rows])):
                self.shifted_at.pop(machine, None)
            if len(lasting := rows[calm.max(initial=-1) + 1 :]):
                self.shifted_at.setdefault(machine, self.seen + int(lasting[0]))
        self.seen += len(prediction)
        return prediction
