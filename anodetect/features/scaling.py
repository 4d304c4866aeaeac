"""Scaling of a table's columns."""

import torch
from torch import Tensor, nn

KNEE = 3.0
DRAWN_IN = ("robust", "tempered")
LIMIT = 1e9
"""Scaled values are cut here, so that their squares stay finite."""


def _tempered(z: Tensor, deviation: Tensor) -> tuple[Tensor, Tensor]:
    """The centre and scale. The outermost thousandth is cut, so that a few wild rows do not blunt their column."""
    cut = len(z) // 1000 + (len(z) >= 100)
    low, centre, high = z.sort(0).values[[cut, len(z) // 2, -1 - cut]].double()
    inner = z.double().clamp(low, high).std(0) * (high - low)
    whole = (z.amax(0) - z.amin(0)).double()
    return centre, 0.4 * torch.where(inner > 0, inner, deviation * torch.where(whole > 0, whole, 1)).sqrt()


class Scaler(nn.Module):
    """Centres and scales columns. The kinds:

    - `standard`: unit variance.
    - `root`: divided by the square root of the deviation, so that a wider column still counts for more.
    - `robust`: by median and quartiles, then an inverse hyperbolic sine, which draws in heavy tails.
    - `tempered`: by the geometric mean of deviation and range, so that rare values count for less than in `standard`,
      and with tails drawn in.
    - `none`: as they are.
    """

    centre: Tensor
    scale: Tensor

    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind = kind
        self.register_buffer("centre", torch.zeros(()))
        self.register_buffer("scale", torch.ones(()))

    def fit(self, z: Tensor, part_of: int = 0) -> "Scaler":
        """A rare value weighs more, the more rows there are. If these are `part_of` more, it weighs as among those."""
        if self.kind == "none":
            return self
        deviation, centre = torch.std_mean(z.double(), 0, correction=0)
        # A constant column is scaled as if one row had differed by 1: any change in it is then a rare event.
        scale = torch.where(deviation > 0, deviation, len(z) ** -0.5)
        if self.kind == "root":
            scale = scale.sqrt() * scale.mean().sqrt()
        elif self.kind == "robust":
            low, centre, high = z.sort(0).values[[len(z) // 4, len(z) // 2, 3 * len(z) // 4]]
            scale = torch.where(high > low, (high - low) / 1.35, scale)
        if self.kind == "tempered":
            centre, scale = _tempered(z, scale)
        if part_of > len(z):
            is_sparse = (z == z.median(0).values).sum(0) > len(z) / 2
            scale = torch.where(is_sparse, scale * (len(z) / part_of) ** 0.5, scale)
        self.centre, self.scale = centre.float(), scale.float()
        return self

    def forward(self, z: Tensor) -> Tensor:
        z = z if self.kind == "none" else ((z - self.centre) / self.scale).clamp_(-LIMIT, LIMIT)
        return KNEE * (z / KNEE).asinh() if self.kind in DRAWN_IN else z

    def inverse(self, z: Tensor) -> Tensor:
        return (KNEE * (z / KNEE).sinh() if self.kind in DRAWN_IN else z) * self.scale + self.centre
