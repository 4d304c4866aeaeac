"""Distance to the local affine hull."""

import torch
import torch.nn.functional as F
from torch import Tensor

from anodetect.config.schema import Count, Positive, Scaling, Schema, Several
from anodetect.detectors.base import Detector, Train, in_chunks
from anodetect.detectors.neighbours import Bank


def hull_distance(queries: Tensor, points: Tensor, neighbours: Tensor, ridge: float) -> Tensor:
    """The distance from each query to the closest weighted mean of its neighbours.

    Weights sum to 1 and may be negative. `ridge` draws them towards equal ones, or the hull would reach everywhere.
    """
    gaps = F.embedding(neighbours, points).sub_(queries[:, None])
    size = gaps.flatten(1).norm(dim=1).clamp(min=1e-15)[:, None, None]
    gaps /= size
    gram = (gaps @ gaps.mT).double()
    gram.diagonal(dim1=1, dim2=2).add_(ridge / neighbours.shape[1])
    weights = torch.linalg.solve_ex(gram, gram.new_ones(*neighbours.shape, 1)).result.mT
    return ((weights / weights.sum(2, keepdim=True)).float() @ gaps * size).flatten(1).norm(dim=1)


class HullConfig(Schema):
    k: Count
    ridge: Positive
    most: Several
    scaling: Scaling


class Hull(Detector):
    """The distance to the regularised affine hull of the k nearest training samples.

    This is the k-local hyperplane distance of Vincent and Bengio (2001). A step along the data costs less than a
    step off it, which the distance to a neighbour cannot tell apart.
    """

    config: HullConfig
    is_steady = True

    def build(self) -> None:
        self.bank = Bank()

    def learn(self, z: Tensor, train: Train) -> None:
        self.bank.fit(z, copies=self.config.k, skips_self=True)

    def explain(self, z: Tensor) -> Tensor:
        return self.bank.offset(z, self.config.k)

    def score(self, z: Tensor) -> Tensor:
        def distance(queries: Tensor) -> Tensor:
            neighbours = self.bank.search_centred(queries, self.config.k)[1]
            return hull_distance(queries, self.bank.points, neighbours, self.config.ridge)

        return in_chunks(distance, self.bank.centred(z), 1024)
