"""Pixels, or a table's columns."""

from torch import Tensor

from anodetect.data.images import reshape
from anodetect.features.base import Features


def shrunk(shape: tuple[int, ...], size: int) -> tuple[int, ...]:
    """An image shape, scaled down until no side exceeds `size`."""
    factor = min(1, size / max(shape[1:]))
    return shape[0], *(max(1, round(side * factor)) for side in shape[1:])


class Raw(Features):
    def __init__(self, shape: tuple[int, ...], size: int) -> None:
        super().__init__()
        self.is_table = len(shape) == 1
        self.shape = shape if self.is_table else shrunk(shape, size)

    def forward(self, x: Tensor) -> Tensor:
        return x if self.is_table else reshape(x, self.shape)
