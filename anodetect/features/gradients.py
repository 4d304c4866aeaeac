"""Histograms of gradient directions: features for small images that need no download."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from anodetect.config.schema import NotNegative, Several, Side
from anodetect.data.images.pixels import reshape
from anodetect.data.source import Samples
from anodetect.features.base import Features

CHUNK = 128
MOST_FOR_PCA = 4000
TYPICAL_SPREAD = 0.45
TONE_FLOORS = (1e-3, 1e-3, 0.02, 0.05, 0.05)
"""Smaller deviations of the tone's parts are not magnified. The centre's is under a pixel."""


def alignment(x: Tensor) -> tuple[Tensor, Tensor]:
    """The grid that centres and deskews grey images and halves their differences in size, and their centres."""
    grey = x[:, 0].double()
    place = (torch.arange(x.shape[-1]).to(grey) + 0.5) * (2 / x.shape[-1]) - 1
    background = torch.cat([grey[:, 0], grey[:, -1], grey[:, :, 0], grey[:, :, -1]], 1).median(1).values
    mass = (grey - background[:, None, None]).abs_() + 1e-4  # the floor leaves a blank image in place
    mass /= mass.sum((1, 2), keepdim=True)
    columns, rows = mass.sum(1), mass.sum(2)
    mean_x, mean_y = columns @ place, rows @ place
    variance_x, variance_y = columns @ place**2 - mean_x**2 + 1e-3, rows @ place**2 - mean_y**2 + 1e-3
    covariance = mass @ place @ place - mean_x * mean_y
    shear = covariance / variance_y
    scale_x, scale_y = ((v.sqrt() / TYPICAL_SPREAD).sqrt() for v in (variance_x - shear * covariance, variance_y))
    across = (scale_x[:, None] * place + mean_x[:, None])[:, None] + ((shear * scale_y)[:, None] * place)[:, :, None]
    down = (scale_y[:, None] * place + mean_y[:, None])[:, :, None].expand_as(across)
    return torch.stack([across.float(), down.float()], -1), torch.stack([mean_x, mean_y], 1).float()


def sampled(x: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(x, grid, padding_mode="border", align_corners=False)


class Gradients(Features):
    """Square-rooted, unit-length histograms in overlapping cells, reduced by PCA, and the tone that they discard.

    The tone is the image's mean, deviation, roughness and centre. Without it, noise would look normal: its flat
    histograms lie amid all others. Each part has up to `tone` times the variance of the histograms.
    """

    pool: Tensor
    mean: Tensor
    axes: Tensor
    locates = True

    def __init__(
        self,
        shape: tuple[int, ...],
        size: Side,
        directions: Several,
        cells: Several,
        components: Several,
        align: bool,
        tone: NotNegative,
    ) -> None:
        super().__init__()
        self.size, self.directions, self.align, self.tone = size, directions, align, tone
        self.shape = (min(components, directions * cells**2) + len(TONE_FLOORS),)
        apart = ((torch.arange(size)[:, None] + 0.5) * cells / size - torch.arange(cells) - 0.5) / 0.4
        pool = torch.exp(-(apart**2) / 2) * (apart.abs() < 5)  # the tails would be denormal, which is slow
        self.register_buffer("pool", pool / pool.sum(0).clamp(min=1e-12))
        self.register_buffer("mean", torch.zeros(0))
        self.register_buffer("axes", torch.zeros(0))

    def _describe(self, x: Tensor) -> Tensor:
        x = reshape(x, (1, self.size, self.size))
        mean, deviation, grain = x.mean((1, 2, 3)), x.std((1, 2, 3)), x.diff(dim=2).diff(dim=3).abs().mean((1, 2, 3))
        tone = torch.stack([mean, deviation, grain / (deviation + 0.01)], 1)
        grid, centres = alignment(x)
        padded = F.pad(sampled(x, grid) if self.align else x, (1, 1, 1, 1), mode="replicate")
        dx, dy = padded[..., 2:] - padded[..., :-2], padded[..., 2:, :] - padded[..., :-2, :]
        dx = (dx[..., 2:, :] + 2 * dx[..., 1:-1, :] + dx[..., :-2, :]) / 8
        dy = (dy[..., 2:] + 2 * dy[..., 1:-1] + dy[..., :-2]) / 8
        strength = (torch.hypot(dx, dy) - 1e-4).clamp(min=0)  # the square root would magnify rounding error
        direction = torch.atan2(dy, dx) * (self.directions / (2 * math.pi)) + self.directions
        below, share = direction.long(), direction.frac()
        votes = x.new_zeros(len(x), self.directions, self.size, self.size)
        votes.scatter_(1, below % self.directions, strength * (1 - share))
        votes.scatter_(1, (below + 1) % self.directions, strength * share)
        histograms = ((votes @ self.pool).mT @ self.pool).flatten(1).sqrt()
        return torch.cat([F.normalize(histograms), tone, centres], 1)

    def _smoothest(self, count: int) -> Tensor:
        """The slowest waves over cells and directions: axes that need no data, and serve few images as well as PCA."""
        cells, directions = torch.arange(self.pool.shape[1]), torch.arange(self.directions)
        over_cells = torch.cos(math.pi * (cells[:, None] + 0.5) * cells / len(cells))
        angles = 2 * math.pi * directions[:, None] * directions / len(directions)
        waves = torch.kron(angles.cos() + angles.sin(), torch.kron(over_cells, over_cells))
        turns = torch.minimum(directions, len(directions) - directions)
        roughness = 2 * turns[:, None, None] ** 2 + cells[:, None] ** 2 + cells**2
        return F.normalize(waves[:, roughness.flatten().argsort(stable=True)[:count]], dim=0)

    def learn(self, train: Samples) -> None:
        """Samples that calibrate too get no PCA: it would keep more of them than of new ones."""
        x = torch.cat([reshape(x, (1, self.size, self.size)) for x in train.at_most(MOST_FOR_PCA).batches("Features")])
        if not train.calibrate_too:
            # A PCA of normal images alone would drop the very directions in which anomalies differ, so it sees them in
            # all eight turns and mirrorings.
            parts = x[torch.randperm(len(x))].repeat(min(8, MOST_FOR_PCA // len(x)), 1, 1, 1).chunk(8)
            x = torch.cat([(part.flip(3) if i > 3 else part).rot90(i, (2, 3)) for i, part in enumerate(parts)])
        described = torch.cat([self._describe(chunk) for chunk in x.split(CHUNK)])
        self.mean, components = described.mean(0), self.shape[0] - len(TONE_FLOORS)
        histograms, tone = (described - self.mean).tensor_split([-len(TONE_FLOORS)], 1)
        if train.calibrate_too:
            axes = self._smoothest(components).to(x.device)
        else:
            axes = torch.svd_lowrank(histograms, min(components + 32, *histograms.shape), niter=3)[2]
            axes = F.pad(axes, (0, components))[:, :components]
        spread = (
            (self.tone * (histograms if train.calibrate_too else histograms @ axes).square().sum() / len(x))
            .sqrt()
            .clamp(min=1e-3)
        )
        self.axes = torch.block_diag(axes, torch.diag(spread / tone.std(0).maximum(x.new_tensor(TONE_FLOORS))))

    def locate(self, x: Tensor, residual: Tensor) -> Tensor:
        x, cells = reshape(x, (1, self.size, self.size)), self.pool.shape[1]
        histograms = (residual @ self.axes.T)[:, : -len(TONE_FLOORS)].view(-1, self.directions, cells, cells)
        heat = self.pool @ histograms.square().sum(1).mT @ self.pool.T
        if not self.align:
            return heat
        # The gradient of the sampling carries each aligned pixel's heat back to where it came from.
        both = torch.stack([heat, torch.ones_like(heat)], 1)
        with torch.enable_grad():
            origin = torch.zeros_like(both, requires_grad=True)
            (carried,) = torch.autograd.grad(sampled(origin, alignment(x)[0]), origin, both)
        return carried[:, 0] / carried[:, 1].clamp(min=1e-6)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([(self._describe(chunk) - self.mean) @ self.axes for chunk in x.split(CHUNK)])
