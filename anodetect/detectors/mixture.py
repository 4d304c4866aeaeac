"""A mixture of Gaussians."""

import torch
from torch import Tensor, nn

from anodetect.config.schema import Count, NotNegative, Scaling, Schema, Several, Whole
from anodetect.detectors.base import Detector, Train, in_chunks
from anodetect.errors import AnodetectError

FEWEST_MEMBERS, KMEANS_STEPS, MOST_FEATURES = 10, 10, 1024


def kmeans(z: Tensor, k: int) -> Tensor:
    """Cluster numbers, from a k-means++ start."""
    norms, centres, far = z.square().sum(1), [], z.new_full((len(z),), torch.inf)
    for _ in range(k):
        centres.append(z[int(torch.multinomial(far.nan_to_num(posinf=1).clamp(min=1e-12).cpu(), 1))])
        far = torch.minimum(far, torch.addmv(norms + centres[-1].square().sum(), z, centres[-1], alpha=-2))
    means, on_cpu = torch.stack(centres), z.cpu()
    for _ in range(KMEANS_STEPS):
        cluster = torch.addmm(means.square().sum(1), z, means.T, alpha=-2).argmin(1)
        sums = on_cpu.new_zeros(means.shape).index_add_(0, cluster.cpu(), on_cpu)  # a GPU would add in any order
        means = sums.to(z.device) / cluster.bincount(minlength=k).clamp(min=1)[:, None]
    return cluster


class Gaussians(nn.Module):
    """One Gaussian for each cluster. Gives the squared Mahalanobis distance to each."""

    means: Tensor
    whiten: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("means", torch.zeros(0))
        self.register_buffer("whiten", torch.zeros(0))

    def fit(self, z: Tensor, cluster: Tensor, ridge: Tensor) -> None:
        sizes, identity = cluster.bincount(), torch.eye(z.shape[1]).to(z)
        parts = [
            part
            for part in z[cluster.argsort(stable=True)].split(sizes.tolist())
            if len(part) >= min(FEWEST_MEMBERS, int(sizes.max()))
        ]
        factors = torch.linalg.cholesky(torch.stack([part.T.cov(correction=0) + ridge * identity for part in parts]))
        self.means = torch.stack([part.mean(0) for part in parts])
        self.whiten = torch.linalg.solve_triangular(factors, identity, upper=False).mT.contiguous()

    def forward(self, z: Tensor) -> Tensor:
        def squares(chunk: Tensor) -> Tensor:
            return ((chunk - self.means[:, None]) @ self.whiten).norm(dim=2).square().T

        return in_chunks(squares, z, 128)

    def likeliest(self, z: Tensor) -> Tensor:
        return (self(z) - 2 * self.whiten.diagonal(dim1=1, dim2=2).log().sum(1)).argmin(1)


class MixtureConfig(Schema):
    clusters: Count
    shrinkage: NotNegative
    refinements: Whole
    restarts: Count
    most: Several
    scaling: Scaling


class Mixture(Detector):
    """The Mahalanobis distance to the nearest of many Gaussians, averaged over `restarts` fits.

    A fit is k-means with sqrt(n) / 3 clusters, at most `clusters`, refined by `refinements` steps of hard EM. Each
    variance gains `shrinkage` times the mean one. The score ignores weights and determinants, which would put most
    false alarms on the loose clusters.
    """

    config: MixtureConfig
    is_steady = True

    def build(self) -> None:
        if self.width > MOST_FEATURES:
            raise AnodetectError(
                f"model=mixture takes at most {MOST_FEATURES} features, not {self.width}. Use model=knn."
            )
        self.fits = nn.ModuleList(Gaussians() for _ in range(self.config.restarts))

    def learn(self, z: Tensor, train: Train) -> None:
        z = z.flatten(1)
        ridge = max(self.config.shrinkage, 1e-3) * z.var(0).mean() + 1e-12
        for gaussians in self.fits:
            assert isinstance(gaussians, Gaussians)
            gaussians.fit(z, kmeans(z, min(self.config.clusters, max(1, round(len(z) ** 0.5 / 3)))), ridge)
            for _ in range(self.config.refinements):
                gaussians.fit(z, gaussians.likeliest(z), ridge)

    def score(self, z: Tensor) -> Tensor:
        return torch.stack([gaussians(z.flatten(1)).amin(1).sqrt() for gaussians in self.fits]).mean(0)
