"""What lies where: it sees parts that are missing, misplaced or of another colour."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class AddedLayouts(nn.Module):
    layouts: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("layouts", torch.zeros(0))


class Layout(nn.Module):
    """A layout is a photo's patch features, pooled to about `cells` by `cells`.

    A new one is set against the weighted mean of all known ones that is nearest to it. Weights sum to 1 and may be
    negative, and `ridge` draws them towards equal ones. What is left in a cell is that cell's distance.
    """

    layouts: Tensor
    owners: Tensor
    products: Tensor

    def __init__(self, grid: list[int], cells: int, ridge: float) -> None:
        super().__init__()
        stretch = (grid[0] / grid[1]) ** 0.5
        self.cells: Any = [
            min(side, max(1, round(cells * factor))) for side, factor in zip(grid, (stretch, 1 / stretch), strict=True)
        ]
        self.ridge = ridge
        self.accepted: Any = nn.ModuleList()
        for name in ("layouts", "owners", "products"):
            self.register_buffer(name, torch.zeros(0))

    def pooled(self, grid: Tensor) -> Tensor:
        """From (rows, columns, channels) to (cells, channels)."""
        return F.adaptive_avg_pool2d(grid.permute(2, 0, 1), self.cells).flatten(1).T

    def fit(self, layouts: Tensor, owners: Tensor) -> None:
        self.layouts, self.owners = layouts.flatten(1), owners.to(layouts.device)
        self.products = self.layouts @ self.layouts.T

    def _left_over(self, layout: Tensor, known: Tensor, products: Tensor, is_used: Tensor | slice) -> Tensor:
        own = (known @ layout)[is_used].double()
        gaps = products[is_used][:, is_used].double() - own - own[:, None] + layout.double().square().sum()
        gaps.diagonal().add_(self.ridge * gaps.diagonal().mean() + 1e-6 * products.diagonal().mean() + 1e-20)
        weights, found = known.new_zeros(len(known)), torch.linalg.solve_ex(gaps, gaps.new_ones(len(gaps))).result
        weights[is_used] = (found / found.sum()).float()
        return (layout - weights @ known).view(*self.cells, -1).norm(dim=2)

    def distances(self, layout: Tensor, hidden: Tensor | None = None) -> Tensor:
        """By cell, without the `hidden` images."""
        layout, is_used = layout.flatten(), slice(None)
        if hidden is not None and not (is_own := torch.isin(self.owners, hidden.to(self.owners.device))).all():
            is_used = ~is_own  # type: ignore[assignment]
        distances = self._left_over(layout, self.layouts, self.products, is_used)
        for added in self.accepted:
            known = torch.cat([self.layouts, added.layouts])
            across = known @ added.layouts.T
            products = torch.cat([torch.cat([self.products, across[: len(self.layouts)].T]), across], 1)
            distances = distances.minimum(self._left_over(layout, known, products, slice(None)))
        return distances

    def make_room(self) -> None:
        self.accepted.append(AddedLayouts())

    def accept(self, layouts: Tensor) -> None:
        """They only ever lower a distance."""
        self.make_room()
        self.accepted[-1].layouts = layouts.flatten(1)
