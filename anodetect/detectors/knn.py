"""k nearest neighbours."""

from torch import Tensor

from anodetect.config.schema import Count, Scaling, Schema, Several
from anodetect.detectors.base import Detector, Train
from anodetect.detectors.neighbours import Bank


class KNNConfig(Schema):
    k: Count
    most: Several
    scaling: Scaling


class KNN(Detector):
    """The mean distance to the k nearest training samples (Angiulli and Pizzuti 2002).

    Beyond `most` samples, the memory bank is a seeded random subset.
    """

    config: KNNConfig
    is_steady = True

    def build(self) -> None:
        self.bank = Bank()

    def learn(self, z: Tensor, train: Train) -> None:
        self.bank.fit(z, copies=self.config.k, skips_self=True)

    def explain(self, z: Tensor) -> Tensor:
        return self.bank.offset(z, self.config.k)

    def score(self, z: Tensor) -> Tensor:
        return self.bank.search(z, self.config.k)[0].mean(1)
