"""Exact nearest-neighbour search in bounded memory."""

import copy
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

DISTANCES_AT_ONCE = 2**21
BLOCK = 64
SPARE = 4
FAR = 1e12
ITSELF = 1e-5
"""A point this close to a query, by the share of its distance from the centre, is the query up to rounding."""
MOST_FOR_TREE, FEWEST_FOR_TREE = 10, 2048


def _without_repeats(z: Tensor, copies: int) -> Tensor:
    """The indices of all rows but those beyond the first `copies` of an equal row."""
    weights = torch.randint(2**62, (z.shape[1],), generator=torch.Generator().manual_seed(0)).to(z.device) | 1
    keys = torch.cat([(chunk.contiguous().view(torch.int32) * weights).sum(1) for chunk in z.split(1024)])
    keys, order = keys.sort(stable=True)
    repeat = torch.arange(len(z), device=z.device) - torch.searchsorted(keys, keys)
    return order[repeat < copies].sort().values


def smallest(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`topk` for the smallest values of wide rows: they lie in the k blocks with the smallest minima."""
    if values.shape[1] % BLOCK or values.shape[1] < 4 * k * BLOCK:
        return values.topk(k, largest=False)
    stride = values.shape[1] // BLOCK
    blocks = values.view(len(values), BLOCK, stride).amin(1).topk(k, largest=False, sorted=False).indices
    columns = (blocks[:, :, None] + stride * torch.arange(BLOCK, device=values.device)).flatten(1)
    found, places = values.gather(1, columns).topk(k, largest=False)
    return found, columns.gather(1, places)


class Bank(nn.Module):
    """Training points. Neighbours and distances do not depend on the batch that a query comes in.

    With `skips_self`, a query is not its own neighbour: one point that equals it is passed over. A training sample then
    scores as it would if it were new.
    """

    points: Tensor
    norms: Tensor
    centre: Tensor
    skips_self: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("points", "norms", "centre"):
            self.register_buffer(name, torch.zeros(0))
        self.register_buffer("skips_self", torch.tensor(False))

    def __len__(self) -> int:
        return int(self.norms.isfinite().sum())

    def fit(self, z: Tensor, copies: int = 1, skips_self: bool = False) -> Tensor:
        """Store the rows, each at most `copies` times, and return which were kept."""
        z = z.flatten(1)
        kept = _without_repeats(z, copies + skips_self)
        self.skips_self = torch.tensor(skips_self, device=z.device)
        self.centre, padding = z.mean(0), -len(kept) % BLOCK
        self.points = F.pad(z[kept].sub_(self.centre), (0, 0, 0, padding))
        self.norms = F.pad(self.points[: len(kept)].norm(dim=1).square(), (0, padding), value=torch.inf)
        return kept

    def without(self, hidden: Tensor) -> Self:
        """A copy in which the points with these indices are too far away to be neighbours."""
        other = copy.deepcopy(self)
        other.points[hidden], other.norms[hidden] = FAR, FAR**2 * self.points.shape[1]
        return other

    def stored(self) -> Tensor:
        return self.points[: len(self)] + self.centre

    def centred(self, z: Tensor) -> Tensor:
        return z.flatten(1) - self.centre

    def search(self, z: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """The distances to the k nearest points in rising order, and their indices in `points`."""
        return self.search_centred(self.centred(z), k)

    def offset(self, z: Tensor, k: int) -> Tensor:
        """Each sample less the mean of its k nearest points."""
        return (self.centred(z) - self.points[self.search(z, k)[1]].mean(1)).view_as(z)

    def search_centred(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        if not self.skips_self or len(self) < 2:
            return self._nearest(queries, k)
        distances, indices = self._nearest(queries, k + 1)
        is_own = distances[:, :1] <= ITSELF * queries.norm(dim=1, keepdim=True)
        return distances[:, 1:].where(is_own, distances[:, :-1]), indices[:, 1:].where(is_own, indices[:, :-1])

    def _nearest(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        size = len(self)
        fewest = min(256, max(64, 2 * queries.shape[1]))  # wide rows need large products, narrow ones the cache
        rows = max(fewest, min(DISTANCES_AT_ONCE // len(self.points), DISTANCES_AT_ONCE // (k * queries.shape[1])))
        found = [self._search(chunk, min(k, size), min(k + SPARE, size), size) for chunk in queries.split(rows)]
        return torch.cat([distances for distances, _ in found]), torch.cat([indices for _, indices in found])

    def _search(self, queries: Tensor, k: int, candidates: int, size: int) -> tuple[Tensor, Tensor]:
        # A matrix product finds candidates fast but roughly. They are then measured exactly.
        rough, indices = smallest(torch.addmm(self.norms, queries, self.points.T, alpha=-2), candidates)
        distances, indices = self._measured(queries, indices, k)
        own = queries.square().sum(1)
        margin = rough[:, -1] + own - distances[:, -1].square()
        unsure = (margin < 4e-6 * (own + rough[:, -1].abs())) & (distances[:, -1] > 0)
        if candidates < size and unsure.any():
            precise = torch.cdist(queries[unsure].double(), self.points[:size].double()).float()
            again = precise.topk(candidates, largest=False).indices
            distances[unsure], indices[unsure] = self._measured(queries[unsure], again, k)
        return distances, indices

    def _measured(self, queries: Tensor, indices: Tensor, k: int) -> tuple[Tensor, Tensor]:
        indices = indices.sort().values
        distances, order = F.embedding(indices, self.points).sub_(queries[:, None]).norm(dim=2).sort(stable=True)
        return distances[:, :k], indices.gather(1, order[:, :k])


class TreeBank(Bank):
    """Finds its candidates with a k-d tree where that is faster: among many points of few dimensions, on the CPU."""

    tree_of: tuple[Tensor, Any] | None = None

    def _nearest(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        if queries.device.type != "cpu" or queries.shape[1] > MOST_FOR_TREE or len(self) < max(k + 1, FEWEST_FOR_TREE):
            return super()._nearest(queries, k)
        if self.tree_of is None or self.tree_of[0] is not self.points:
            from scipy.spatial import KDTree

            self.tree_of = self.points, KDTree(self.points[: len(self)].numpy(), leafsize=32)
        _, candidates = self.tree_of[1].query(queries.nan_to_num().numpy(), k + 1, workers=torch.get_num_threads())
        return self._measured(queries, torch.from_numpy(candidates), k)
