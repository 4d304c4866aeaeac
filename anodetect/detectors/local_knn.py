"""Nearest-neighbour distance, relative to the local spacing."""

import torch
from torch import Tensor

from anodetect.detectors.base import Detector, Train
from anodetect.detectors.neighbours import Bank
from anodetect.features import Features


class LocalKNN(Detector):
    """The mean distance to k neighbours, over the spacing of the training samples around the nearest `region` ones.

    A simplified local outlier factor. A sample's spacing is its mean distance to 2 * `region` neighbours, plus a
    tenth of the overall mean, so that repeated rows do not make their surroundings infinitely strict.
    """

    spacing: Tensor

    def __init__(self, features: Features, scaling: str, most: int, k: int, region: int) -> None:
        super().__init__(features, scaling, most)
        self.k, self.region, self.bank = k, region, Bank()
        self.register_buffer("spacing", torch.zeros(0))

    def learn(self, z: Tensor, train: Train) -> None:
        kept = self.bank.fit(z, copies=self.k)
        spacing = self.bank.search(z[kept], 2 * self.region + 1)[0][:, 1:].mean(1)
        self.spacing = spacing + 0.1 * spacing.mean() + 1e-12

    def explain(self, z: Tensor) -> Tensor:
        return self.bank.offset(z, self.k)

    def score(self, z: Tensor) -> Tensor:
        distances, neighbours = self.bank.search(z, max(self.k, self.region))
        return distances[:, : self.k].mean(1) / self.spacing[neighbours[:, : self.region]].mean(1)
