"""Samples that the user has declared normal after training."""

import numpy as np
import torch
from torch import Tensor, nn

from anodetect.detectors.base import in_chunks
from anodetect.detectors.hull import hull_distance
from anodetect.detectors.neighbours import Bank

MOST_EXAMPLES, MOST_VALUES = 2000, 2**18
K, RIDGE = 10, 0.1
QUANTILES = np.linspace(0, 1, 501)
SPARSEST = 200


def examples_for(width: int) -> int:
    return min(MOST_EXAMPLES, MOST_VALUES // width)


class Accepted(nn.Module):
    """One update. It gives a second score to a sample that is nearer to one of its own than to any known before.

    That score is the distance to the hull of the neighbours, put on the detector's scale: a distance that 9 in 10
    examples stay below becomes the score that 9 in 10 calibration samples stay below. The lower score counts, and later
    updates leave this one as it is. So no score ever rises, and the calibration stays valid.
    """

    is_added: Tensor
    distances: Tensor
    scores: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.bank = Bank()
        for name in ("is_added", "distances", "scores"):
            self.register_buffer(name, torch.zeros(0))

    @property
    def added(self) -> Tensor:
        return self.bank.stored()[self.is_added]

    def fit(self, z: Tensor, examples: Tensor, earlier: list[Tensor], calibration_scores: np.ndarray) -> None:
        """`examples` are of the training data, and `earlier` the samples of earlier updates."""
        known = torch.cat([examples, *earlier])
        self.is_added = self.bank.fit(torch.cat([z.flatten(1), known])) < len(z)
        # The fewer points there are, the further apart they lie, so the scale comes from about as many examples.
        (bank := Bank()).fit(examples[: max(SPARSEST, len(z))], copies=K, skips_self=True)
        distances = _distances(bank, examples)[:, 0]
        self.distances = distances.quantile(distances.new_tensor(QUANTILES))
        self.scores = distances.new_tensor([*np.quantile(calibration_scores, QUANTILES, method="higher"), np.inf])

    def forward(self, z: Tensor, scores: Tensor) -> Tensor:
        distances, nearest = _distances(self.bank, z).T
        second = self.scores[torch.searchsorted(self.distances, distances.contiguous())]
        return torch.where(self.is_added[nearest.long()], second.minimum(scores), scores)


def _distances(bank: Bank, z: Tensor) -> Tensor:
    """Two columns: the distance to the hull, and the index of the nearest point."""

    def of_chunk(queries: Tensor) -> Tensor:
        apart, neighbours = bank.search_centred(queries, K)
        hull = hull_distance(queries, bank.points, neighbours, RIDGE).minimum(apart[:, 0])
        return torch.stack([hull.double(), neighbours[:, 0].double()], 1)

    return in_chunks(of_chunk, bank.centred(z), 1024)
