"""Deep robust one-class classification."""

from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from anodetect.config.schema import NotNegative, Positive, Score, Whole, Widths
from anodetect.detectors import networks
from anodetect.detectors.base import Trained, TrainedConfig


def lengths(h: Tensor) -> Tensor:
    return torch.linalg.vector_norm(h, dim=tuple(range(1, h.ndim)), keepdim=True).clamp(min=1e-12)


def onto_annulus(h: Tensor, radius: float, gamma: float) -> Tensor:
    """The nearest displacements whose length is between `radius` and `gamma * radius`."""
    length = lengths(h)
    return h * (length.clamp(radius, gamma * radius) / length)


class DROCCConfig(TrainedConfig):
    score: Score
    channels: Widths
    hidden: Widths
    radius: Positive
    gamma: Annotated[float, Field(ge=1)]
    adversarial_weight: NotNegative
    ascent_steps: Whole
    ascent_rate: Positive
    smoothing: Whole

    def idle(self, is_table: bool) -> dict[str, str]:
        return dict.fromkeys(("channels", "smoothing"), "it is for images") if is_table else {}


class DROCC(Trained):
    """A classifier of normal samples against the most convincing points on an annulus around each (Goyal et al. 2020).

    The score is its logit, since a sigmoid would saturate into ties. It has no other score.

    Departures from Goyal et al., and from the code of Vilhes (2024):
    - The classifier is an MLP, where they have a LeNet for images. `channels` adds convolutions.
    - There is no warm-up on normal samples alone: the negatives count from the first step.
    - The ascent takes 3 long normalised steps in place of 50 short ones, and projects after each.
    - For images it starts from smoothed noise, and is clipped to valid pixels before each projection. Otherwise the
      classifier tells the negatives by their grain.
    - Samples are centred on the mean one, and `radius` is relative to their spread.
    - It takes up to 800 steps of AdamW, with one cycle of a higher learning rate.
    """

    config: DROCCConfig
    mean: Tensor
    spread: Tensor
    blur_rows: Tensor
    blur_columns: Tensor
    differentiable = True
    score_kind = "plain"

    def build(self) -> None:
        self.radius = self.config.radius * self.width**0.5
        self.network = networks.encoder(self.shape, self.config.channels, self.config.hidden, 1)
        for name, side in zip(("blur_rows", "blur_columns"), self.shape[1:], strict=False):
            apart = (torch.arange(side)[:, None] - torch.arange(side)).abs()
            self.register_buffer(name, (apart <= self.config.smoothing).float(), persistent=False)
        self.register_buffer("mean", torch.zeros(self.shape))
        self.register_buffer("spread", torch.ones(()))

    def before_training(self, z: Tensor) -> None:
        variance, self.mean = torch.var_mean(z, 0)
        self.spread = variance.mean().sqrt().clamp(min=1e-12)

    def standard(self, z: Tensor) -> Tensor:
        return (z - self.mean) / self.spread

    def adversaries(self, x: Tensor) -> Tensor:
        """For each standardised sample, the point of its annulus that the classifier finds most normal."""
        pixels, h = x.ndim == 4, torch.randn_like(x)
        if pixels:
            h = self.blur_rows @ h @ self.blur_columns
            least, most = -self.mean / self.spread - x, (1 - self.mean) / self.spread - x
        h = h * (self.radius / lengths(h))
        for _ in range(self.config.ascent_steps):
            (slope,) = torch.autograd.grad(self.network(x + h.requires_grad_()).sum(), h)
            h = h.detach() - self.config.ascent_rate * self.radius / lengths(slope) * slope
            h = onto_annulus(h.clamp(least, most) if pixels else h, self.radius, self.config.gamma)
        return x + h

    def loss(self, z: Tensor) -> dict[str, Tensor]:
        x = self.standard(z)
        normal, adversarial = self.network(torch.cat([x, self.adversaries(x)])).chunk(2)
        weight = self.config.adversarial_weight
        return {"normal": F.softplus(normal).mean(), "adversarial": weight * F.softplus(-adversarial).mean()}

    def score(self, z: Tensor) -> Tensor:
        return self.network(self.standard(z))[:, 0]
