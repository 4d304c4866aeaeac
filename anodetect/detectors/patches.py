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

    def _to_hull(self, queries: Tensor, points: Tensor, bank: Bank) -> tuple[Tensor, Tensor]:
        """Also the first neighbours."""
        neighbours = [self._neighbours(part, bank) for part in queries.split(AT_ONCE)]
        parts = zip(queries.split(AT_ONCE), neighbours, strict=True)
        distances = torch.cat([hull_distance(part, points, own, self.config.ridge) for part, own in parts])
        return distances, torch.cat(neighbours)[:, 0]

    def distances(self, queries: Tensor, bank: Bank) -> Tensor:
        """Give it one image at a time: rounding that varied with the batch could change a patch's neighbours."""
        return self._to_hull(queries, self.points, bank)[0]

    def lowered(self, distances: Tensor, queries: Tensor) -> Tensor:
        """By the patches of updates."""
        for added in self.accepted:
            to_hull, first = self._to_hull(queries, added.points, added.bank)
            distances = distances.minimum(to_hull).minimum((queries - added.points[first]).norm(dim=1))
        return distances

    def make_room(self) -> None:
        self.accepted.append(Added())

    def accept_patches(self, batches: Iterable[Tensor], usual: float) -> None:
        """Those beyond a `usual` distance, or the `most` furthest, make a bank that only lowers distances."""
        points, distances = self.points[:0], self.points.new_zeros(0)
        for patches in batches:
            points = torch.cat([points, queries := self.on_axes(patches)])
            distances = torch.cat([distances, self.lowered(self.distances(queries, self.bank), queries)])
            distances, kept = distances.topk(min(max(1, int((distances > usual).sum())), self.config.most))
            points = points[kept]
        self.make_room()
        added = self.accepted[-1]
        added.points = points[added.bank.fit(points[:, : self.config.search_components])]


def with_scores(heat: list[Tensor]) -> dict[str, Tensor]:
    return {"score": (maps := torch.stack(heat)).amax((1, 2)), "heat": maps}
