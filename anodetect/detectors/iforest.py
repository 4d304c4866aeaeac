"""Isolation forest."""

from torch import Tensor

from anodetect.config.schema import Count, Scaling, Schema, Several
from anodetect.detectors.base import Detector, Train
from anodetect.detectors.forest import Forest


class IsolationForestConfig(Schema):
    trees: Count
    tree_samples: Several
    scaling: Scaling


class IsolationForest(Detector, Forest):
    """Samples that random splits isolate quickly are anomalies (Liu et al. 2008)."""

    config: IsolationForestConfig
    is_steady = True

    def learn(self, z: Tensor, train: Train) -> None:
        self.grow(z, self.config.trees, self.config.tree_samples)

    def score(self, z: Tensor) -> Tensor:
        return self.isolation(z, self.config.tree_samples)
