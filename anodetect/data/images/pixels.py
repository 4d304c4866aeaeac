"""Images from files and arrays, brought to one form."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from anodetect.errors import AnodetectError, one_line

SMALL_SIDE = 64
THUMBNAIL_SIDE = 128
MOST_PIXELS = 64_000_000
LUMA = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class ImageForm:
    """The size that images are brought to. `low` and `high` are black and white in arrays of floats."""

    channels: int
    height: int
    width: int
    low: float = 0.0
    high: float = 1.0
    given_channels: int = field(default=3, compare=False)
    """Those of the training images. After grey ones, an array of three planes is three images."""

    @classmethod
    def suiting(cls, height: int, width: int, grey: bool, photo_size: int) -> "ImageForm":
        """Small images keep their size. Photos become colour squares, as pretrained networks expect."""
        if max(height, width) > SMALL_SIDE:
            return cls(3, photo_size, photo_size)
        return cls(1 if grey else 3, height, width)

    @property
    def kind(self) -> str:
        return "photo" if max(self.height, self.width) > SMALL_SIDE else "grey" if self.channels == 1 else "colour"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.channels, self.height, self.width

    def as_given(self, x: Tensor) -> Tensor:
        return x if (self.low, self.high) == (0, 1) else x * (self.high - self.low) + self.low

    def from_given(self, x: Tensor) -> Tensor:
        return to_unit(x) if (self.low, self.high) == (0, 1) else (x.float() - self.low) / (self.high - self.low)


def usual_size(sizes: list[Any]) -> list[int]:
    return np.quantile(sizes, 0.5, 0, method="higher").tolist()


def reshape(images: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Bring (n, 1 or 3, height, width) floats to a form's size and channels."""
    if images.shape[2:] != shape[1:]:
        images = F.interpolate(images, shape[1:], mode="bilinear", antialias=True)
    if images.shape[1] > shape[0]:
        images = (images * images.new_tensor(LUMA).view(3, 1, 1)).sum(1, keepdim=True)
    return images.expand(-1, *shape)


def shrunk(shape: tuple[int, ...], size: int) -> tuple[int, ...]:
    """An image shape, scaled down until no side exceeds `size`."""
    factor = min(1, size / max(shape[1:]))
    return shape[0], *(max(1, round(side * factor)) for side in shape[1:])


def thumbnails(images: Tensor, side: int = THUMBNAIL_SIDE) -> Tensor:
    """Bytes on the CPU, from floats between 0 and 1."""
    return (255 * reshape(images, shrunk(images.shape[1:], side))).round().byte().cpu()


def to_unit(pixels: Tensor) -> Tensor:
    """Integers as floats between 0 and 1. Floats stay as they are."""
    if pixels.is_floating_point() or pixels.dtype == torch.bool:
        return pixels.float()
    return pixels.float().div_(65535 if pixels.dtype == torch.uint16 else 255)


def is_grey(images: Tensor) -> bool:
    return bool((images.amax(-3) - images.amin(-3)).max() <= 2 / 255)


def require_size(height: int, width: int) -> None:
    if height * width > MOST_PIXELS:
        raise AnodetectError(f"{width} x {height} pixels is over the limit of {MOST_PIXELS:,}; scale it down")


def pixels_of(image: Image.Image) -> Tensor:
    """An upright (1 or 3, height, width) tensor between 0 and 1. Transparent parts are white."""
    require_size(image.height, image.width)
    image = ImageOps.exif_transpose(image)
    pixels: Any
    if image.mode.startswith(("I", "F")):
        pixels = np.asarray(image, dtype=np.float32) / (1 if image.mode == "F" else 65535)
        if not (pixels.min() >= 0 and pixels.max() <= 1):
            raise AnodetectError("its 32-bit values have no known white; save it with 8 or 16 bits")
    else:
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        pixels = np.array(image.convert("L" if image.mode in ("1", "L") else "RGB"))
    return to_unit(torch.from_numpy(np.atleast_3d(pixels)).permute(2, 0, 1))


def read_image(image: Path | Image.Image) -> Tensor:
    try:
        if isinstance(image, Image.Image):
            return pixels_of(image)
        with Image.open(image) as opened:
            return pixels_of(opened)
    except AnodetectError:
        raise
    except Image.DecompressionBombError:
        raise AnodetectError(f"it is over the limit of {MOST_PIXELS:,} pixels; scale it down") from None
    except Exception as error:  # decoders raise many kinds
        cause = "unknown format" if isinstance(error, UnidentifiedImageError) else one_line(error)
        raise AnodetectError(f"not a readable image ({cause}); remove it, or save it again as PNG or JPEG") from None
