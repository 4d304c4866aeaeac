"""Deep robust one-class classification."""

import torch
import torch.nn.functional as F
from torch import Tensor

from anodetect.detectors import networks
from anodetect.detectors.base import Schedule, Trained
from anodetect.features import Features


def lengths(h: Tensor) -> Tensor:
    return torch.linalg.vector_norm(h, dim=tuple(range(1, h.ndim)), keepdim=True).clamp(min=1e-12)


def onto_annulus(h: Tensor, radius: float, gamma: float) -> Tensor:
    """The nearest displacements whose length is between `radius` and `gamma * radius`."""
    length = lengths(h)
    return h * (length.clamp(radius, gamma * radius) / length)


class DROCC(Trained):
    """A classifier of normal samples against the most convincing points on an annulus around each (Goyal et al. 2020).

    The score is its logit, since a sigmoid would saturate into ties. For images, the ascent starts from smoothed
    noise and is clipped to valid pixels before each projection. Otherwise the classifier tells the negatives by
    their grain. It takes a few long steps in place of the paper's many short ones.
    """

    mean: Tensor
    spread: Tensor
    blur_rows: Tensor
    blur_columns: Tensor
    differentiable = True

    def __init__(
        self,
        features: Features,
        schedule: Schedule,
        scaling: str,
        score: str,
        channels: list[int],
        hidden: list[int],
        radius: float,
        gamma: float,
        adversarial_weight: float,
        ascent_steps: int,
        ascent_rate: float,
        smoothing: int,
    ) -> None:
        super().__init__(features, scaling, schedule)
        self.radius, self.gamma, self.adversarial_weight = radius * self.width**0.5, gamma, adversarial_weight
        self.ascent_steps, self.ascent_rate = ascent_steps, ascent_rate
        self.network = networks.encoder(self.shape, channels, hidden, 1)
        for name, side in zip(("blur_rows", "blur_columns"), self.shape[1:], strict=False):
            apart = (torch.arange(side)[:, None] - torch.arange(side)).abs()
            self.register_buffer(name, (apart <= smoothing).float(), persistent=False)
        self.register_buffer("mean", torch.zeros(self.shape))
        self.register_buffer("spread", torch.ones(()))

    def before_training(self, z: Tensor) -> Tensor:
        variance, self.mean = torch.var_mean(z, 0)
        self.spread = variance.mean().sqrt().clamp(min=1e-12)
        return z

    def standard(self, z: Tensor) -> Tensor:
        return (z - self.mean) / self.spread

    def adversaries(self, x: Tensor) -> Tensor:
        """For each standardised sample, the point of its annulus that the classifier finds most normal."""
        pixels, h = x.ndim == 4, torch.randn_like(x)
        if pixels:
            h = self.blur_rows @ h @ self.blur_columns
            least, most = -self.mean / self.spread - x, (1 - self.mean) / self.spread - x
        h = h * (self.radius / lengths(h))
        for _ in range(self.ascent_steps):
            (slope,) = torch.autograd.grad(self.network(x + h.requires_grad_()).sum(), h)
            h = h.detach() - self.ascent_rate * self.radius / lengths(slope) * slope
            h = onto_annulus(h.clamp(least, most) if pixels else h, self.radius, self.gamma)
        return x + h

    def loss(self, z: Tensor) -> Tensor:
        x = self.standard(z)
        normal, adversarial = self.network(torch.cat([x, self.adversaries(x)])).chunk(2)
        return F.softplus(normal).mean() + self.adversarial_weight * F.softplus(-adversarial).mean()

    def score(self, z: Tensor) -> Tensor:
        return self.network(self.standard(z))[:, 0]
