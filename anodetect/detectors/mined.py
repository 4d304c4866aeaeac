"""A memory bank that holds the rare patches too."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from anodetect.detectors.gaussian import principal_axes
from anodetect.detectors.neighbours import FAR, Bank, smallest
from anodetect.detectors.patches import Patches
from anodetect.features.pretrained import has_fast_bfloat16

FOR_AXES, DRAWN, ROUNDS = 8000, 1 / 6, 10
ROWS_AT_ONCE = 256


def _squared_length(x: Tensor) -> Tensor:
    """As two columns that add up to it, since one of bfloat16 has too few digits."""
    exact = x.float().square().sum(1, keepdim=True)
    return torch.cat([rough := exact.to(x.dtype), (exact - rough.float()).to(x.dtype)], 1)


class Mined(Patches):
    """Starts with random patches. From each tenth of the images it then takes those furthest from what it has.

    That does the work of PatchCore's coreset in one pass. All axes stay, or its own images would fill them better than
    new ones do.
    """

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config
        self.build()

    def start(self, drawn: list[Tensor], images: Tensor) -> None:
        """`drawn` are random patches of each of these images."""
        patches, owners = torch.cat(drawn), images.repeat_interleave(len(drawn[0]))
        mean, _, axes = principal_axes(patches)
        self.mean, self.axes = mean.float(), axes.flip(1).float().contiguous()
        first = torch.randperm(len(patches))[: math.ceil(DRAWN * self.config.most)]
        self.remember(self.on_axes(patches[first]), owners[first])

    def _squared_distances(self, queries: Tensor, bank: Bank) -> Iterator[Tensor]:
        """Along the search axes, for some queries at a time. Rough ones will do, as the hull is measured exactly."""
        dtype = torch.bfloat16 if has_fast_bfloat16(queries.device) else torch.float32
        queries, points = bank.centred(queries[:, : self.config.search_components]).to(dtype), bank.points.to(dtype)
        ones = points.new_ones(2).expand
        # With the squared lengths as further columns, one product gives the distances, and rounds only those.
        left = torch.cat([-2 * queries, _squared_length(queries), ones(len(queries), 2)], 1)
        right = torch.cat([points, ones(len(points), 2), _squared_length(points)], 1)
        right[len(bank) :, -1] = FAR**2
        left, right = (F.pad(side, (0, -side.shape[1] % 16)) for side in (left, right))
        return (part @ right.T for part in left.split(ROWS_AT_ONCE))

    def _neighbours(self, queries: Tensor, bank: Bank) -> Tensor:
        k = min(self.config.k, len(bank))
        return torch.cat([smallest(part, k)[1] for part in self._squared_distances(queries, bank)])

    def _gaps(self, patches: Tensor) -> Tensor:
        queries = (patches - self.mean) @ self.axes[:, : self.config.search_components]
        return torch.cat([part.amin(1) for part in self._squared_distances(queries, self.bank)]).float()

    def mine(self, images: Iterable[tuple[int, Tensor]], count: int) -> None:
        """One round: add the `count` furthest patches of these images, each given with its index."""
        best, gaps, owners = self.mean.new_zeros(0, len(self.mean)), self.mean.new_zeros(0), self.owners[:0]
        for index, patches in images:
            own, places = self._gaps(patches).topk(min(count, len(patches)))
            gaps, kept = torch.cat([gaps, own]).topk(min(count, len(gaps) + len(own)))
            best, owners = (
                torch.cat([best, patches[places]])[kept],
                torch.cat([owners, torch.full_like(places, index)])[kept],
            )
        self.remember(torch.cat([self.points, self.on_axes(best)]), torch.cat([self.owners, owners]))
