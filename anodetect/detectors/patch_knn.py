"""Nearest neighbours of image patches."""

import numpy as np
import torch
from torch import Tensor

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
    """

    config: PatchKNNConfig
    mean: Tensor
    axes: Tensor
    points: Tensor
    owners: Tensor
    """The index of the image that each point is from."""
    added_points: Tensor
    is_steady = True

    def build(self) -> None:
        self.bank, self.added_bank = Bank(), Bank()
        for name in ("mean", "axes", "points", "owners", "added_points"):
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
        variances, axes = variances.flip(0)[: self.config.components], axes.flip(1)[:, : self.config.components]
        self.mean, self.axes = mean.float(), (axes / (variances + 0.01 * variances.mean() + 1e-12) ** WHITENING).float()
        points = (patches - self.mean) @ self.axes
        kept = self.bank.fit(points[:, : self.config.search_components])
        self.points, self.owners = points[kept], torch.from_numpy(samples.indices[images]).to(z.device)[kept]

    def _queries(self, z: Tensor) -> Tensor:
        return (patches_of(z) - self.mean) @ self.axes

    def _distances(self, queries: Tensor, bank: Bank, points: Tensor) -> Tensor:
        _, neighbours = bank.search(queries[:, : self.config.search_components], self.config.k)
        return hull_distance(queries, points, neighbours, self.config.ridge)

    def _heat(self, z: Tensor, bank: Bank) -> Tensor:
        """Of one image at a time: rounding that varied with the batch could change a patch's neighbours."""
        distances = self._distances(queries := self._queries(z), bank, self.points)
        if len(self.added_points):
            distances = distances.minimum(self._distances(queries, self.added_bank, self.added_points))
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

    def accept(self, samples: Samples) -> None:
        """Their patches go into a second bank, which can only lower a distance. Of too many, the most unusual stay."""
        points, novelty = self.added_points, self.points.new_zeros(0)
        if len(points):
            novelty = self._distances(points, self.bank, self.points)
        for z in self.features.batches(samples):
            points = torch.cat([points, queries := self._queries(z)])
            novelty = torch.cat([novelty, self._distances(queries, self.bank, self.points)])
            novelty, kept = novelty.topk(min(len(points), self.config.most))
            points = points[kept]
        self.added_points = points[self.added_bank.fit(points[:, : self.config.search_components])]


def _with_scores(heat: list[Tensor]) -> dict[str, Tensor]:
    return {"score": (maps := torch.stack(heat)).amax((1, 2)), "heat": maps}
