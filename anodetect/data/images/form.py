"""What training decided about images: the part that counts, the size that is seen, and black and white."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from anodetect.conformal.marks import Frame, window
from anodetect.data.images.pixels import reshape, to_unit, white_of
from anodetect.data.images.region import WHOLE, Box, inside
from anodetect.errors import AnodetectError

SMALL_SIDE = 64
CELL = 16
"""The sides of a photo as it is seen are multiples of this."""
NARROWEST = 0.6
"""Of `data.size`. A long photo is seen at least as wide, unless it is narrower itself."""
DEFECT_SEEN, MOST_ENLARGED, MOST_SEEN = 8, 2, 2**24
OUTSIDE = 0.45


@dataclass(frozen=True)
class Framing:
    """What the user has said about photos. These are the keys of `data=folder` of the same names."""

    size: int = 416
    smallest_defect: float | None = None
    region: Any = None

    @classmethod
    def of(cls, keys: dict[str, Any]) -> "Framing":
        return cls(**{key: keys[key] for key in ("size", "smallest_defect", "region") if key in keys})

    def seen(self, height: int, width: int) -> tuple[int, int]:
        """In its own proportions, with the area of a square of `size`, or larger if that would lose too much."""
        scale = max(self.size / math.sqrt(height * width), min(1, NARROWEST * self.size / min(height, width)))
        if self.smallest_defect is not None:
            scale = max(scale, min(MOST_ENLARGED, DEFECT_SEEN / self.smallest_defect))
        scale = max(scale, (SMALL_SIDE + CELL) / max(height, width))  # or it would be no photo
        rows, columns = (CELL * max(1, round(side * scale / CELL)) for side in (height, width))
        if rows * columns > MOST_SEEN:
            raise AnodetectError(
                f"These photos would be seen at {columns} x {rows} pixels, over the limit of {MOST_SEEN:,}. Raise "
                "data.smallest_defect, lower data.size, or set data.region."
            )
        return rows, columns


@dataclass(frozen=True)
class ImageForm:
    """`low` and `high` are black and white in the images' own values. With 0 and 1, integers use their whole range."""

    channels: int
    height: int
    width: int
    low: float = 0.0
    high: float = 1.0
    given_channels: int = field(default=3, compare=False)
    """Those of the training images. After grey ones, an array of three planes is three images."""
    box: Box = WHOLE
    mask: str = ""
    tints: tuple[float, ...] = field(default=(), compare=False)
    """Red less blue in parts of the training images, which tells when channels come in reverse."""
    is_light: bool = field(default=True, compare=False)
    """Whether the values follow a lamp, which temperatures or heights do not."""

    @property
    def kind(self) -> str:
        return "photo" if max(self.height, self.width) > SMALL_SIDE else "grey" if self.channels == 1 else "colour"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.channels, self.height, self.width

    @property
    def has_own_scale(self) -> bool:
        return (self.low, self.high) != (0, 1)

    def as_given(self, x: Tensor) -> Tensor:
        return x * (self.high - self.low) + self.low if self.has_own_scale else x

    def from_given(self, x: Tensor) -> Tensor:
        return (x.float() - self.low) / (self.high - self.low) if self.has_own_scale else to_unit(x)

    def in_unit(self, images: Tensor, shape: tuple[int, ...]) -> Tensor:
        """In this shape, with black at 0 and white at 1."""
        x = reshape(images, shape)
        return self.from_given(x) if self.has_own_scale else x / white_of(images.dtype)

    def cropped(self, images: Tensor) -> Tensor:
        return images[(..., *window(self.box, *images.shape[2:]))]

    def counts(self, cropped: Tensor) -> Tensor:
        """Which pixels of cropped images lie in the region."""
        size = cropped.shape[2:]
        return (inside(self.mask, *size) if self.mask else torch.ones(size, dtype=torch.bool)).to(cropped.device)

    def cut(self, images: Tensor) -> Tensor:
        """The region's box, with zeros outside its mask."""
        images = self.cropped(images)
        if not self.mask:
            return images
        signed = images.view(torch.int16) if images.dtype == torch.uint16 else images
        return signed.where(self.counts(images), signed.new_zeros(())).view(images.dtype)

    def seen(self, cut: Tensor) -> Tensor:
        """As detectors get them: what is outside a mask is a plain grey."""
        x = self.in_unit(cut, self.shape)
        if not self.mask:
            return x
        zero = -self.low / (self.high - self.low)
        return x + (OUTSIDE - zero) * (1 - reshape(self.counts(cut)[None, None], (1, self.height, self.width)))

    def frame(self, height: int, width: int) -> Frame:
        """Where what is seen lies in a photo of this size."""
        return Frame(height, width, self.box, (lambda *size: inside(self.mask, *size).numpy()) if self.mask else None)
