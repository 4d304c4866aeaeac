"""Several detectors as one."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from anodetect.config.resolve import Choice
from anodetect.config.schema import Fraction, Schema, Several
from anodetect.data.source import Samples
from anodetect.data.splits import hold_out
from anodetect.detectors.base import Detector
from anodetect.detectors.factory import build
from anodetect.detectors.registry import registered

PRIOR_ROWS = 10


class EnsembleConfig(Schema):
    members: list[Choice]
    share: Fraction
    most_held_out: Several


class Ensemble(Detector):
    """A weighted geometric mean of its members' scores.

    Members learn from the training split less a `share` of it. On that share, the logarithm of each member's score
    is standardised, so that each has the same say. The calibration split plays no part, so the guarantee stands.
    Figures show the explanations of the first member that has any.
    """

    config: EnsembleConfig
    zero: Tensor
    unit: Tensor
    mean: Tensor
    weight: Tensor

    def build(self) -> None:
        self.members: Any = nn.ModuleList(
            build(member, self.form, self.shared_features) for member in self.spec["members"]
        )
        for name in ("zero", "unit", "mean", "weight"):
            self.register_buffer(name, torch.zeros(len(self.members), dtype=torch.float64))

    def fit(self, samples: Samples) -> None:
        rng = np.random.default_rng(torch.initial_seed())
        share = min(max(self.config.share, 3 / len(samples)), 0.5)
        held = hold_out(len(samples), samples.groups, share, self.config.most_held_out, rng)
        rest = samples[~held]
        for member in self.members:
            member.trainer, member.is_member = self._trainer, True
            member.fit(rest)
            self.to(samples.device)
        scores = torch.cat([self._member_scores(x) for x in samples[held].batches("Weighting")])
        self.zero = scores.amin(0).clamp(max=0)
        typical = (scores - self.zero).mean(0)
        self.unit = 0.1 * torch.where(typical > 0, typical, 1)
        variance, self.mean = torch.var_mean(self._logarithms(scores), 0, correction=0)
        # Few rows say little about a member's spread, so it is drawn towards that of all members.
        variance = (len(scores) * variance + PRIOR_ROWS * variance.mean()) / (len(scores) + PRIOR_ROWS)
        self.weight = (inverse := variance.clamp(min=1e-4).rsqrt()) / inverse.sum()
        for member in self.members if samples.calibrate_too and self.is_steady else ():
            member.fit(samples)

    @property
    def is_steady(self) -> bool:  # type: ignore[override]
        names = (member if isinstance(member, str) else member.get("name") for member in self.config.members)
        return all(name in registered() and registered()[name].load().is_steady is True for name in names)

    def refitted(self, samples: Samples) -> "Ensemble":
        """With the same weights, so that its scores are on the same scale."""
        twin = self.twin()
        twin.members = nn.ModuleList(member.refitted(samples) for member in self.members)
        return twin

    def _member_scores(self, x: Tensor) -> Tensor:
        z = {features: features(x) for features in {member.features for member in self.members}}
        return torch.stack([member.score(member.scaler(z[member.features])).double() for member in self.members], 1)

    def _logarithms(self, scores: Tensor) -> Tensor:
        """Like the logarithm, but defined at zero and below."""
        return ((scores - self.zero) / self.unit).asinh()

    def score(self, z: Tensor) -> Tensor:
        return ((self._logarithms(self._member_scores(z)) - self.mean) @ self.weight).exp()
