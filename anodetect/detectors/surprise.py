"""The default for sensor logs."""

import torch
import torch.nn.functional as F
from torch import Tensor

from anodetect.config.schema import NotNegative, Schema
from anodetect.data.logs.process import VIEWS
from anodetect.detectors.base import Detector, Train

UNUSUAL = 0.99
LEAST_SPREAD = 0.3
ORDINARY_JUMP, SHARPNESS = 0.7, 4


class SurpriseConfig(Schema):
    lasting_weight: NotNegative


class Surprise(Detector):
    """How large a row's jumps, recent levels and activities are, against those of the training log.

    Each of the three is measured in all sensors together and in the furthest one, from 0 at its training median to 1
    at its 99% point. The score is the jump, where that is more than ordinary, plus `lasting_weight` times the larger of
    the other two. Both parts are drawn in, so that a new jump still stands out during a lasting fault, and the alarms
    go to the starts of many episodes and not to every row of one.
    """

    config: SurpriseConfig
    usual: Tensor
    spread: Tensor

    def build(self) -> None:
        self.register_buffer("usual", torch.zeros(len(VIEWS), 2))
        self.register_buffer("spread", torch.ones(len(VIEWS), 2))

    def _sizes(self, z: Tensor) -> Tensor:
        views = z.unflatten(1, (len(VIEWS), -1))
        return torch.stack([views.norm(dim=2), torch.maximum(views.amax(2), -views.amin(2))], 2)

    def learn(self, z: Tensor, train: Train) -> None:
        sizes = self._sizes(z)
        self.usual, unusual = (sizes.kthvalue(1 + int(share * (len(z) - 1)), 0).values for share in (0.5, UNUSUAL))
        self.spread = (unusual - self.usual).clamp(min=LEAST_SPREAD)

    def score(self, z: Tensor) -> Tensor:
        jump, level, activity = ((self._sizes(z) - self.usual) / self.spread).double().mean(2).unbind(1)
        lasting = torch.logaddexp(2 * level, 2 * activity) / 2
        return F.softplus(jump - ORDINARY_JUMP, SHARPNESS).asinh() + self.config.lasting_weight * lasting.asinh()
