"""k nearest neighbours."""

from torch import Tensor

from anodetect.detectors.base import Detector, Train
from anodetect.detectors.neighbours import Bank
from anodetect.features import Features


class KNN(Detector):
    """The mean distance to the k nearest training samples (Angiulli and Pizzuti 2002).

    Beyond `most` samples, the memory bank is a seeded random subset.
    """

    def __init__(self, features: Features, scaling: str, most: int, k: int) -> None:
        super().__init__(features, scaling, most)
        self.k, self.bank = k, Bank()

    def learn(self, z: Tensor, train: Train) -> None:
        self.bank.fit(z, copies=self.k)

    def explain(self, z: Tensor) -> Tensor:
        return self.bank.offset(z, self.k)

    def score(self, z: Tensor) -> Tensor:
        return self.bank.search(z, self.k)[0].mean(1)
