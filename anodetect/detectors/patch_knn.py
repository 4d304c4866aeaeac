"""Nearest neighbours of image patches."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from anodetect.config.schema import Count, Positive, Schema, Several
from anodetect.data.source import Samples
from anodetect.detectors.base import Detector
from anodetect.detectors.gaussian import principal_axes
from anodetect.detectors.hull import hull_distance
from anodetect.detectors.neighbours import Bank

WHITENING = 0.125
"""Principal axes are divided by this power of their variance. Full whitening would be 0.5."""


def patches_of(z: Tensor) -> Tensor:
    return z.permute(0, 2, 3, 1).flatten(0, 2)


class Patches(nn.Module):
    points: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.bank = Bank()
        self.register_buffer("points", torch.zeros(0))


class PatchKNNConfig(Schema):
    most: Several
    most_images: Count
    components: Count
    search_components: Count
    k: Count
    ridge: Positive
    blur: Positive


class PatchKNN(Detector):
    """Compares each patch of pretrained features with a memory bank of normal patches, as PatchCore does.

    The bank is a uniform sample of `most` patches from `most_images` images, in place of PatchCore's slow
    coreset. It is reduced to `components` principal axes, and neighbours are sought along the first
    `search_components`. A patch scores its distance to the affine hull of its k neighbours. The image's score is the
    maximum of the blurred heat map, so a region exceeds the calibrated threshold exactly when the image is flagged.

    Under cross-calibration all axes stay, unscaled: learned ones would treat their own photos otherwise than new ones.
    """

    config: PatchKNNConfig
    mean: Tensor
    axes: Tensor
    points: Tensor
    owners: Tensor
    """The index of the image that each point is from."""
    is_steady = True

    def build(self) -> None:
        self.bank = Bank()
        self.accepted: Any = nn.ModuleList()
        """The `Patches` of each update."""
        for name in ("mean", "axes", "points", "owners"):
            self.register_buffer(name, torch.zeros(0))

    def fit(self, samples: Samples) -> None:
        self.features.fit(samples)
        samples = samples.at_most(self.config.most_images)
        z, (height, width) = self.features.extract(samples), self.shape[1:]
        total, rng = len(z) * height * width, np.random.default_rng(torch.initial_seed())
        chosen = np.sort(rng.choice(total, min(total, self.config.most), replace=False))
        images, rows, columns = np.unravel_index(chosen, (len(z), height, width))
        patches = z[images, :, rows, columns]

        mean, variances, axes = principal_axes(patches)
        variances, axes = variances.flip(0), axes.flip(1)
        if not samples.calibrate_too:
            variances, axes = variances[: self.config.components], axes[:, : self.config.components]
            axes = axes / (variances + 0.01 * variances.mean() + 1e-12) ** WHITENING
        self.mean, self.axes = mean.float(), axes.float()
        points = (patches - self.mean) @ self.axes
        kept = self.bank.fit(points[:, : self.config.search_components])
        self.points, self.owners = points[kept], torch.from_numpy(samples.indices[images]).to(z.device)[kept]

    def _queries(self, z: Tensor) -> Tensor:
        return (patches_of(z) - self.mean) @ self.axes

    def _neighbours(self, queries: Tensor, bank: Bank) -> Tensor:
        return bank.search(queries[:, : self.config.search_components], self.config.k)[1]

    def _distances(self, queries: Tensor, bank: Bank) -> Tensor:
        distances = hull_distance(queries, self.points, self._neighbours(queries, bank), self.config.ridge)
        for patches in self.accepted:
            neighbours = self._neighbours(queries, patches.bank)
            distances = distances.minimum(hull_distance(queries, patches.points, neighbours, self.config.ridge))
            distances = distances.minimum((queries - patches.points[neighbours[:, 0]]).norm(dim=1))
        return distances

    def _heat(self, z: Tensor, bank: Bank) -> Tensor:
        """Of one image at a time: rounding that varied with the batch could change a patch's neighbours."""
        distances = self._distances(self._queries(z), bank)
        steps = torch.arange(self.shape[1]).to(z)
        blur = (-((steps[:, None] - steps) ** 2) / (2 * self.config.blur**2)).softmax(1)
        return blur @ distances.view(self.shape[1:]) @ blur.T

    def assess(self, z: Tensor) -> dict[str, Tensor]:
        return _with_scores([self._heat(image, self.bank) for image in z.split(1)])

    def score(self, z: Tensor) -> Tensor:
        return self.assess(z)["score"]

    def explain(self, z: Tensor) -> Tensor:
        return self.assess(z)["heat"]

    def scored_left_out(self, samples: Samples) -> dict[str, Tensor]:
        """Against the patches of all other groups, on the same principal axes."""
        groups, heat = samples.indices if samples.groups is None else samples.groups, []
        images = (image for batch in self.features.batches(samples, "Calibrating") for image in batch.split(1))
        for group, image in zip(groups, images, strict=True):
            is_own = torch.isin(self.owners, torch.from_numpy(samples.indices[groups == group]).to(image.device))
            heat.append(self._heat(image, self.bank.without(is_own.nonzero()[:, 0])))
        return _with_scores(heat)

    scored_own = scored_left_out

    def accept(self, samples: Samples, usual: float) -> None:
        """Their patches beyond a `usual` distance, or the `most` furthest, make a bank that only lowers distances."""
        points, distances = self.points[:0], self.points.new_zeros(0)
        for z in self.features.batches(samples):
            points = torch.cat([points, queries := self._queries(z)])
            distances = torch.cat([distances, self._distances(queries, self.bank)])
            distances, kept = distances.topk(min(max(1, int((distances > usual).sum())), self.config.most))
            points = points[kept]
        self.accepted.append(patches := Patches())
        patches.points = points[patches.bank.fit(points[:, : self.config.search_components])]


def _with_scores(heat: list[Tensor]) -> dict[str, Tensor]:
    return {"score": (maps := torch.stack(heat)).amax((1, 2)), "heat": maps}
