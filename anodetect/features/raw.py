"""Pixels, or a table's columns."""

from typing import Annotated

from pydantic import Field
from torch import Tensor

from anodetect.data.images.pixels import reshape, shrunk
from anodetect.features.base import Features


class Raw(Features):
    def __init__(self, shape: tuple[int, ...], size: Annotated[int, Field(ge=8)]) -> None:
        super().__init__()
        self.is_table = len(shape) == 1
        self.shape = shape if self.is_table else shrunk(shape, size)

    def forward(self, x: Tensor) -> Tensor:
        return x if self.is_table else reshape(x, self.shape)
