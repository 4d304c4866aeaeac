"""The default score of the detectors that reconstruct."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from anodetect.detectors.base import in_chunks
from anodetect.detectors.neighbours import Bank

MOST_CODES = 10_000


def mean_square(z: Tensor) -> Tensor:
    return z.flatten(1).square().mean(1)


class RelativeError(nn.Module):
    """A reconstruction error, corrected for two ways in which an anomaly can be easy to reconstruct.

    An image with little ink has a small error, so the error is divided by the image's energy. And a decoder can draw
    what it never saw, so the error is multiplied by the distance from the sample's code to the nearest training codes.
    """

    background: Tensor
    floor: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.codes = Bank()
        self.register_buffer("background", torch.zeros(()))
        self.register_buffer("floor", torch.zeros(2))

    def fit(self, z: Tensor, embed: Callable[[Tensor], Tensor]) -> None:
        z = z[torch.randperm(len(z))[:MOST_CODES]]
        codes = in_chunks(embed, z)
        self.codes.fit(codes, copies=2)
        self.background = z[:1000].median()
        # The floors keep a blank image finite, and keep the error in play where a code happens to be a known one.
        self.floor = 0.05 * torch.stack([mean_square(z - self.background).mean(), codes.var(0).sum().sqrt()]) + 1e-12

    def forward(self, error: Tensor, z: Tensor, codes: Tensor) -> Tensor:
        if z.ndim > 2:
            error = error / (mean_square(z - self.background) + self.floor[0])
        return error * (self.codes.search(codes, 2)[0].mean(1) + self.floor[1])
