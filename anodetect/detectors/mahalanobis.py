"""The affine invariants."""

from torch import Tensor

from anodetect.config.schema import NotNegative, Scaling, Schema
from anodetect.detectors.base import Detector, Train
from anodetect.detectors.gaussian import Gaussian


class MahalanobisConfig(Schema):
    shrinkage: NotNegative
    scaling: Scaling


class Mahalanobis(Detector):
    """The squared Mahalanobis distance: equation 2 of Doorenbos et al. with every principal axis as an invariant.

    `shrinkage` times the mean variance is added to each variance. A singular covariance is safe even without it.
    """

    config: MahalanobisConfig
    is_steady = True

    def build(self) -> None:
        self.gaussian = Gaussian(self.config.shrinkage)

    def learn(self, z: Tensor, train: Train) -> None:
        self.gaussian.fit(z)

    def explain(self, z: Tensor) -> Tensor:
        """Each feature less what the others predict for it."""
        mean, whiten = self.gaussian.mean, self.gaussian.whiten
        return ((z.flatten(1) - mean) @ whiten @ whiten.T / whiten.square().sum(1)).float().view_as(z)

    def score(self, z: Tensor) -> Tensor:
        return self.gaussian(z)
