"""A model at work on a stream."""

import hashlib
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from anodetect.conformal.calibration import require_one_each
from anodetect.conformal.drift import Drift
from anodetect.conformal.labels import as_labels
from anodetect.conformal.prediction import Prediction
from anodetect.errors import AnodetectError
from anodetect.files import read_json, write_json

FORMAT = "anodetect monitor"


class Monitor:
    """Predicts as its model does, and watches whether the scores still look like the calibration scores."""

    def __init__(self, model: Any, path: str | os.PathLike[str] | None = None) -> None:
        self.model = model
        self.reset()
        if path is not None:
            with read_json(Path(path).expanduser(), FORMAT) as stored:
                if stored["calibration"] != self._calibration_digest:
                    raise AnodetectError(f"{path} is the monitor of another model. Start a new one: model.monitor().")
                self._resume(stored)

    def _state(self) -> dict[str, Any]:
        return {"drift": asdict(self.drift)}

    def _resume(self, stored: dict[str, Any]) -> None:
        self.drift = Drift(**stored["drift"])

    @property
    def _calibration_digest(self) -> str:
        return hashlib.sha256(self.model.calibration.scores.tobytes()).hexdigest()[:16]

    @property
    def drifted(self) -> bool:
        return self.drifted_at is not None

    @property
    def drifted_at(self) -> int | None:
        """The number of the sample, from 0, at which the drift was found. It stays until `reset`."""
        return self.drift.found_at

    def step(self, x: Any, *, groups: Any = None, strata: Any = None) -> Prediction:
        """As `predict`, for the next samples. Of those that share a value in `groups`, the first counts for drift."""
        prediction = self.model.predict(x, strata=strata)
        require_one_each("groups", groups := as_labels(groups, "groups"), len(prediction))
        self.drift.add(self.model.calibration, prediction, self._objects(x, prediction) if groups is None else groups)
        return prediction

    def _objects(self, x: Any, prediction: Prediction) -> np.ndarray | None:
        """As the input names them. Or else, if the model's own data had groups, those that can be inferred.

        An inferred group goes by the score of its first sample, by which a copy in a later step is known too.
        """
        calibration = self.model.calibration
        if prediction.group is not None or sum(calibration.sizes.values()) >= len(calibration.scores):
            return prediction.group
        names = np.char.mod("%.6g", prediction.score)
        if len(names) < 2 or (inferred := self.model.groups_of(x)) is None:
            return names
        _, first, group = np.unique(inferred, return_index=True, return_inverse=True)
        return names[first[group]]

    def reset(self) -> None:
        self.drift = Drift()

    def save(self, path: str | os.PathLike[str]) -> None:
        """`model.monitor(path)` goes on from here."""
        content = {"calibration": self._calibration_digest} | self._state()
        write_json(Path(path).expanduser(), FORMAT, content)
