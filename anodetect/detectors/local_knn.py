"""Nearest-neighbour distance, relative to the local spacing."""

import torch
from torch import Tensor

from anodetect.config.schema import Count, Scaling, Schema, Several
from anodetect.detectors.base import Detector, Train
from anodetect.detectors.neighbours import Bank


def spacing_of(bank: Bank, points: Tensor, k: int) -> Tensor:
    """The mean distance of each of the bank's points to k others, plus a tenth of the overall mean.

    That tenth keeps repeated rows from making their surroundings infinitely strict.
    """
    spacing = bank.search(points, k)[0].mean(1)
    return spacing + 0.1 * spacing.mean() + 1e-12


class LocalKNNConfig(Schema):
    k: Count
    region: Count
    most: Several
    scaling: Scaling


class LocalKNN(Detector):
    """The mean distance to k neighbours, over the spacing of the training samples around the nearest `region` ones.

    A simplified local outlier factor. A sample's spacing is that to 2 * `region` neighbours.
    """

    config: LocalKNNConfig
    spacing: Tensor

    def build(self) -> None:
        self.bank = Bank()
        self.register_buffer("spacing", torch.zeros(0))

    def learn(self, z: Tensor, train: Train) -> None:
        kept = self.bank.fit(z, copies=self.config.k, skips_self=True)
        self.spacing = spacing_of(self.bank, z[kept], 2 * self.config.region)

    def explain(self, z: Tensor) -> Tensor:
        return self.bank.offset(z, self.config.k)

    def score(self, z: Tensor) -> Tensor:
        k, region = self.config.k, self.config.region
        distances, neighbours = self.bank.search(z, max(k, region))
        return distances[:, :k].mean(1) / self.spacing[neighbours[:, :region]].mean(1)
