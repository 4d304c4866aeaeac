"""Nearest neighbours of image patches."""

import numpy as np
import torch
from torch import Tensor

from anodetect.config.schema import Count, Positive, Schema, Several
from anodetect.data.source import Samples
from anodetect.detectors.base import Detector
from anodetect.detectors.gaussian import principal_axes
from anodetect.detectors.neighbours import Bank
from anodetect.detectors.patches import Patches, with_scores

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


class PatchKNN(Patches, Detector):
    """Compares each patch of pretrained features with a memory bank of normal patches, as PatchCore does.

    The bank is a uniform sample of `most` patches from `most_images` images, in place of PatchCore's slow
    coreset. It is reduced to `components` principal axes, and neighbours are sought along the first
    `search_components`. A patch scores its distance to the affine hull of its k neighbours. The image's score is the
    maximum of the blurred heat map, so a region exceeds the calibrated threshold exactly when the image is flagged.

    Under cross-calibration all axes stay, unscaled: learned ones would treat their own photos otherwise than new ones.
    """

    config: PatchKNNConfig
    is_steady = accepts_patches = True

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
        self.remember(self.on_axes(patches), torch.from_numpy(samples.indices[images]))

    def _heat(self, z: Tensor, bank: Bank) -> Tensor:
        queries = self.on_axes(patches_of(z))
        distances = self.lowered(self.distances(queries, bank), queries)
        steps = torch.arange(self.shape[1]).to(z)
        blur = (-((steps[:, None] - steps) ** 2) / (2 * self.config.blur**2)).softmax(1)
        return blur @ distances.view(self.shape[1:]) @ blur.T

    def assess(self, z: Tensor) -> dict[str, Tensor]:
        return with_scores([self._heat(image, self.bank) for image in z.split(1)])

    def score(self, z: Tensor) -> Tensor:
        return self.assess(z)["score"]

    def explain(self, z: Tensor) -> Tensor:
        return self.assess(z)["heat"]

    def scored_left_out(self, samples: Samples) -> dict[str, Tensor]:
        """Against the patches of all other groups, on the same principal axes."""
        groups, heat = samples.indices if samples.groups is None else samples.groups, []
        images = (image for batch in self.features.batches(samples, "Calibrating") for image in batch.split(1))
        for group, image in zip(groups, images, strict=True):
            heat.append(self._heat(image, self.bank_without(torch.from_numpy(samples.indices[groups == group]))))
        return with_scores(heat)

    scored_own = scored_left_out

    def accept(self, samples: Samples, usual: float) -> None:
        self.accept_patches(map(patches_of, self.features.batches(samples)), usual)
