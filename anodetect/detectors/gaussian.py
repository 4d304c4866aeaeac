"""The Mahalanobis distance, which several detectors use."""

import torch
from torch import Tensor, nn

from anodetect.errors import AnodetectError

MOST_FEATURES = 4096


def principal_axes(z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the variances in rising order, and their axes as columns, in double precision."""
    if z.shape[1] > MOST_FEATURES:
        raise AnodetectError(
            f"{z.shape[1]:,} features are over this model's limit of {MOST_FEATURES:,}. Use other features, a smaller "
            "features.size, or model=knn."
        )
    mean = z.mean(0, dtype=torch.float64)
    covariance = z.new_zeros(z.shape[1], z.shape[1], dtype=torch.float64)
    for chunk in z.split(4096):
        centred = chunk - mean
        covariance.addmm_(centred.T, centred)
    shift = 1e-6 * covariance.diagonal().mean()  # without it, LAPACK can fail on many constant columns
    covariance.diagonal().add_(shift)
    variances, axes = torch.linalg.eigh(covariance / len(z))
    return mean, (variances - shift / len(z)).clamp(min=0), axes


def linear_errors(z: Tensor) -> tuple[Tensor, Tensor]:
    """`(z - mean) @ weights` is the error in predicting each column from the others, in deviations of that error."""
    mean, variances, axes = principal_axes(z)
    precision = axes / (variances + 0.01 * variances.mean() + 1e-12) @ axes.T
    return mean.float(), (precision / precision.diag().sqrt()).float()


class Gaussian(nn.Module):
    """The squared Mahalanobis distance. `shrinkage` times the mean variance is added to every variance."""

    mean: Tensor
    whiten: Tensor

    def __init__(self, shrinkage: float) -> None:
        super().__init__()
        self.shrinkage = shrinkage
        self.register_buffer("mean", torch.zeros(0, dtype=torch.float64))
        self.register_buffer("whiten", torch.zeros(0, dtype=torch.float64))

    def fit(self, z: Tensor, floor: float = 1e-20) -> None:
        self.mean, variances, axes = principal_axes(z.flatten(1))
        floor = max(floor, 1e-12 * float(variances.max()))  # smaller variances are rounding error of single precision
        self.whiten = axes * (variances + self.shrinkage * variances.mean()).clamp(min=floor).rsqrt()

    def forward(self, z: Tensor) -> Tensor:
        return ((z.flatten(1) - self.mean) @ self.whiten).square().sum(1)
