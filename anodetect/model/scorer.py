"""The one path from raw input to scores."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor, nn

from anodetect.data.source import Samples
from anodetect.detectors.base import Detector
from anodetect.detectors.strata import NearestClass
from anodetect.devices import exactly
from anodetect.features import build_features
from anodetect.model.accepted import Accepted


class Scorer(LightningModule):
    """Gives a batch's scores, heat maps and predicted strata. `classes` holds the `features` and `names` of those.

    A `committee` is the detector's fits for cross-calibration, where one fit says too little of the next. The score is
    then the median of all of them.
    """

    examples: Tensor
    """Some training samples, encoded, beside which those of an update are set."""

    def __init__(self, detector: Detector, classes: dict[str, Any] | None, committee: Iterable[Detector] = ()) -> None:
        super().__init__()
        self.detector: Any = detector
        self.classes, self.form, self.classifier = classes, detector.form, None
        self.committee: Any = nn.ModuleList(committee)
        self.accepted: Any = nn.ModuleList()
        self.register_buffer("examples", torch.zeros(0))
        if classes:
            self.classifier = NearestClass(
                build_features(classes["features"], self.form.shape, detector.shared_features)
            )

    @property
    def updates(self) -> Any:
        """A module for each. A photo's patches are accepted by the detector itself."""
        return self.detector.accepted if self.detector.accepts_patches else self.accepted

    def make_room_for(self, updates: int) -> None:
        for _ in range(updates):
            self.detector.make_room() if self.detector.accepts_patches else self.accepted.append(Accepted())

    @property
    def remembering(self) -> Detector:
        """The detector or member in whose features samples are accepted: by preference, one with a memory bank."""
        parts = [part for part in self.detector.modules() if isinstance(part, Detector) and "members" not in part.spec]
        return next((part for part in parts if hasattr(part, "bank")), parts[0])

    def forward(self, x: Tensor, with_plain: bool = False) -> dict[str, Tensor]:
        with exactly(x.device):
            outputs = self.detector.scored(x, with_plain)
            if self.committee:
                votes = [outputs, *(member.scored(x, with_plain) for member in self.committee)]
                names = outputs.keys() & {"score", "plain"}
                outputs = {
                    name: torch.stack([vote[name].double() for vote in votes]).quantile(0.5, 0) for name in names
                }
            z = self.remembering.encode(x) if self.accepted else None
            for update in self.accepted:
                outputs["score"] = update(z, outputs["score"].double())
            outputs |= {} if self.classifier is None else {"class": self.classifier(x)}
        return {name: value.cpu() for name, value in outputs.items()}

    def attempt(self, samples: Samples) -> "Assessment":
        """A sample that cannot be read or scored is noted among its source's errors."""
        return self.gather(samples, map(self, samples.batches("Scoring", strict=False)))

    def assess(self, samples: Samples, description: str = "Scoring", with_plain: bool = False) -> "Assessment":
        assessment = self.gather(samples, (self(x, with_plain) for x in samples.batches(description)))
        samples.source.require_readable(samples.indices)
        return assessment

    def assessment(self, samples: Samples, batches: Iterable[dict[str, Tensor]]) -> "Assessment":
        """The outputs of all batches, joined."""
        source, parts = samples.source, list(batches) or [{"score": torch.zeros(0)}]
        outputs = {name: torch.cat([part[name] for part in parts]).numpy() for name in parts[0]}
        strata = None if source.strata is None else source.strata[samples.indices]
        if self.classes and "class" in outputs:
            strata = np.array(self.classes["names"], dtype=object)[outputs["class"]]
        plain = outputs["plain"].astype(np.float64) if "plain" in outputs else None
        return Assessment(outputs["score"].astype(np.float64), strata, outputs.get("heat"), plain)

    def gather(self, samples: Samples, batches: Iterable[dict[str, Tensor]]) -> "Assessment":
        """Like `assessment`. A sample without a finite score is noted among its source's errors."""
        source, assessment = samples.source, self.assessment(samples, batches)
        for index in samples.indices[~np.isfinite(assessment.scores)].tolist():
            cause = "its score is not finite; check it for extreme values, or train again with a lower model.lr"
            source.errors.setdefault(index, f"sample {source.ids[index]}: {cause}")
        assessment.scores[np.isin(samples.indices, list(source.errors))] = np.nan
        return assessment


@dataclass(frozen=True)
class Assessment:
    scores: np.ndarray
    """NaN where a sample has none."""
    strata: np.ndarray | None
    heat: np.ndarray | None
    plain: np.ndarray | None = None
    """The paper's own scores, if they were asked for and are others."""
