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

    The bank is a uniform sample of `most` patches from `most_images` images, kept while streaming, in place of
    PatchCore's slow coreset. It is reduced to `components` principal axes, and neighbours are sought along the first
    `search_components`. A patch scores its distance to the affine hull of its k neighbours. The image's score is the
    maximum of the blurred heat map, so a region exceeds the calibrated threshold exactly when the image is flagged.
    """

    config: PatchKNNConfig
    mean: Tensor
    axes: Tensor
    points: Tensor

    def build(self) -> None:
        self.bank = Bank()
        for name in ("mean", "axes", "points"):
            self.register_buffer(name, torch.zeros(0))

    def fit(self, samples: Samples) -> None:
        self.features.fit(samples)
        samples = samples.at_most(self.config.most_images)
        total = len(samples) * self.shape[1] * self.shape[2]
        rng = np.random.default_rng(torch.initial_seed())
        chosen = torch.from_numpy(rng.choice(total, min(total, self.config.most), replace=False))
        kept, seen = [], 0
        for x in samples.batches("Features"):
            patches = patches_of(self.features(x))
            kept.append(patches[chosen[(seen <= chosen) & (chosen < seen + len(patches))] - seen])
            seen += len(patches)
        self.learn(torch.cat(kept), samples)

    def learn(self, z: Tensor, train: Samples) -> None:
        mean, variances, axes = principal_axes(z)
        variances, axes = variances.flip(0)[: self.config.components], axes.flip(1)[:, : self.config.components]
        self.mean, self.axes = mean.float(), (axes / (variances + 0.01 * variances.mean() + 1e-12) ** WHITENING).float()
        points = (z - self.mean) @ self.axes
        self.points = points[self.bank.fit(points[:, : self.config.search_components])]

    def _heat(self, z: Tensor) -> Tensor:
        """Of one image at a time: rounding that varied with the batch could change a patch's neighbours."""
        queries = (patches_of(z) - self.mean) @ self.axes
        _, neighbours = self.bank.search(queries[:, : self.config.search_components], self.config.k)
        steps = torch.arange(self.shape[1]).to(z)
        blur = (-((steps[:, None] - steps) ** 2) / (2 * self.config.blur**2)).softmax(1)
        return blur @ hull_distance(queries, self.points, neighbours, self.config.ridge).view(self.shape[1:]) @ blur.T

    def assess(self, z: Tensor) -> dict[str, Tensor]:
        heat = torch.stack([self._heat(image) for image in z.split(1)])
        return {"score": heat.amax((1, 2)), "heat": heat}

    def score(self, z: Tensor) -> Tensor:
        return self.assess(z)["score"]

    def explain(self, z: Tensor) -> Tensor:
        return self.assess(z)["heat"]
