"""Images as tensors of (n, channels, height, width), in the type that they came in or as floats from 0 to 1."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

THUMBNAIL_SIDE = 128
LUMA = (0.299, 0.587, 0.114)
VALUES_AT_ONCE = 2**22


def usual_size(sizes: list) -> list[int]:
    return np.quantile(sizes, 0.5, 0, method="higher").tolist()


def white_of(dtype: torch.dtype) -> int:
    return 1 if dtype.is_floating_point or dtype == torch.bool else 65535 if dtype == torch.uint16 else 255


def to_unit(pixels: Tensor) -> Tensor:
    """Integers as floats between 0 and 1. Floats stay as they are."""
    return pixels.float() if (white := white_of(pixels.dtype)) == 1 else pixels.float().div_(white)


def _scaled(images: Tensor, size: tuple[int, ...]) -> Tensor:
    return images if images.shape[2:] == size else F.interpolate(images, size, mode="bilinear", antialias=True)


def reshape(images: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Bring images with 1 or 3 channels to a size and channels, as floats of the same scale.

    A large one is narrowed in bands of rows first, since as floats it could take a gigabyte.
    """
    rows = max(1, VALUES_AT_ONCE // images[:1, :, 0].numel()) if len(images) else images.shape[2]
    if rows < images.shape[2] and shape[2] < images.shape[3]:
        images = torch.cat([_scaled(band.float(), (band.shape[2], shape[2])) for band in images.split(rows, 2)], 2)
    images = _scaled(images.float(), tuple(shape[1:]))
    if images.shape[1] > shape[0]:
        images = (images * images.new_tensor(LUMA).view(3, 1, 1)).sum(1, keepdim=True)
    return images.expand(-1, *shape)


def shrunk(shape: tuple[int, ...], size: int) -> tuple[int, ...]:
    """An image shape, scaled down until no side exceeds `size`."""
    factor = min(1, size / max(shape[1:]))
    return shape[0], *(max(1, round(side * factor)) for side in shape[1:])


def thumbnails(images: Tensor, side: int = THUMBNAIL_SIDE) -> Tensor:
    """Bytes on the CPU, from floats between 0 and 1."""
    return (255 * reshape(images, shrunk(images.shape[1:], side))).clamp(0, 255).round().byte().cpu()


def is_grey(images: Tensor) -> bool:
    return bool(((x := to_unit(images)).amax(-3) - x.amin(-3)).max() <= 2 / 255)
