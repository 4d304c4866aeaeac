"""Local outlier factor."""

import torch
from torch import Tensor

from anodetect.config.schema import Count, Scaling, Schema, Several
from anodetect.detectors.base import Detector, Train
from anodetect.detectors.neighbours import Bank
from anodetect.errors import AnodetectError


class LOFConfig(Schema):
    k: Count
    most: Several
    scaling: Scaling


class LOF(Detector):
    """How much denser a sample's k neighbours lie than the sample itself (Breunig et al. 2000).

    Equal training samples count once, since their density would be infinite.
    """

    config: LOFConfig
    radius: Tensor
    density: Tensor

    def build(self) -> None:
        self.bank = Bank()
        self.register_buffer("radius", torch.zeros(0))
        self.register_buffer("density", torch.zeros(0))

    def learn(self, z: Tensor, train: Train) -> None:
        kept = self.bank.fit(z)
        if len(kept) < 2:
            raise AnodetectError("All training samples are equal, so they have no density. Use model=knn.")
        distances, neighbours = (found[:, 1:] for found in self.bank.search(z[kept], self.config.k + 1))
        self.radius = distances[:, -1].clone()
        self.density = 1 / self._reach(distances, neighbours)

    def _reach(self, distances: Tensor, neighbours: Tensor) -> Tensor:
        return torch.maximum(distances, self.radius[neighbours]).mean(1) + 1e-10

    def explain(self, z: Tensor) -> Tensor:
        return self.bank.offset(z, self.config.k)

    def score(self, z: Tensor) -> Tensor:
        distances, neighbours = self.bank.search(z, self.config.k)
        return self.density[neighbours].mean(1) * self._reach(distances, neighbours)
