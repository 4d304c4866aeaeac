"""A memory bank of normal patches, which several detectors use."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from anodetect.detectors.hull import hull_distance
from anodetect.detectors.neighbours import Bank

AT_ONCE = 2048


class Added(nn.Module):
    """The points of one update."""

    points: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.bank = Bank()
        self.register_buffer("points", torch.zeros(0))


class Patches(nn.Module):
    """Points on principal axes. A patch is as far from them as from the affine hull of its `k` neighbours.

    Those are sought along the first `search_components`. These keys, and `ridge`, are in the `config`.
    """

    config: Any
    mean: Tensor
    axes: Tensor
    points: Tensor
    owners: Tensor
    """The index of the image that each point is from."""

    def build(self) -> None:
        self.bank = Bank()
        self.accepted: Any = nn.ModuleList()
        for name in ("mean", "axes", "points", "owners"):
            self.register_buffer(name, torch.zeros(0))

    def on_axes(self, patches: Tensor) -> Tensor:
        return (patches - self.mean) @ self.axes

    def remember(self, points: Tensor, owners: Tensor) -> None:
        kept = self.bank.fit(points[:, : self.config.search_components])
        self.points, self.owners = points[kept], owners.to(points.device)[kept]

    def bank_without(self, images: Tensor) -> Bank:
        return self.bank.without(torch.isin(self.owners, images.to(self.owners.device)).nonzero()[:, 0])

    def _neighbours(self, queries: Tensor, bank: Bank) -> Tensor:
        return bank.search(queries[:, : self.config.search_components], self.config.k)[1]

    def _distances(self, queries: Tensor, bank: Bank) -> Tensor:
        distances = hull_distance(queries, self.points, self._neighbours(queries, bank), self.config.ridge)
        for added in self.accepted:
            neighbours = self._neighbours(queries, added.bank)
            distances = distances.minimum(hull_distance(queries, added.points, neighbours, self.config.ridge))
            distances = distances.minimum((queries - added.points[neighbours[:, 0]]).norm(dim=1))
        return distances

    def distances(self, queries: Tensor, bank: Bank) -> Tensor:
        """Give it one image at a time: rounding that varied with the batch could change a patch's neighbours."""
        return torch.cat([self._distances(part, bank) for part in queries.split(AT_ONCE)])

    def make_room(self) -> None:
        self.accepted.append(Added())

    def accept_patches(self, batches: Iterable[Tensor], usual: float) -> None:
        """Those beyond a `usual` distance, or the `most` furthest, make a bank that only lowers distances."""
        points, distances = self.points[:0], self.points.new_zeros(0)
        for patches in batches:
            points = torch.cat([points, queries := self.on_axes(patches)])
            distances = torch.cat([distances, self.distances(queries, self.bank)])
            distances, kept = distances.topk(min(max(1, int((distances > usual).sum())), self.config.most))
            points = points[kept]
        self.make_room()
        added = self.accepted[-1]
        added.points = points[added.bank.fit(points[:, : self.config.search_components])]


def with_scores(heat: list[Tensor]) -> dict[str, Tensor]:
    return {"score": (maps := torch.stack(heat)).amax((1, 2)), "heat": maps}
