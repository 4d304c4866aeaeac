"""`data.region`: the part of each photo that counts."""

import base64
import io
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from anodetect.data.images.reading import read_image
from anodetect.errors import AnodetectError
from anodetect.files import existing

WHOLE = (0.0, 0.0, 1.0, 1.0)
LARGEST_MASK, SMALLEST_SIDE = 2048, 4
Box = tuple[float, float, float, float]
"""Left, top, right and bottom, as shares of the photo's width and height."""


def _of_box(region: Any, height: int, width: int) -> Box:
    box = np.array(region, dtype=float) / (1 if max(region) <= 1 else [width, height] * 2)
    if box.min() < 0 or box.max() > 1 or ((box[2:] - box[:2]) * [width, height]).min() < SMALLEST_SIDE:
        raise AnodetectError(
            f"data.region={list(region)} is no box of some pixels within these photos of {width} x {height} pixels. "
            "Give [left,top,right,bottom], in pixels or as shares of the width and the height."
        )
    return tuple(box.tolist())


def _of_mask(path: str, height: int, width: int) -> tuple[Box, str]:
    try:
        pixels = read_image(existing(path, "data.region")).float().mean(0).numpy()
    except AnodetectError as error:
        raise AnodetectError(str(error) if path in str(error) else f"data.region={path}: {error}") from None
    if not np.isclose(pixels.shape[1] / pixels.shape[0], width / height, rtol=0.02):
        raise AnodetectError(
            f"data.region={path} has {pixels.shape[1]} x {pixels.shape[0]} pixels, and the photos {width} x {height}. "
            "Draw the mask over one of them."
        )
    mask = Image.fromarray(pixels > pixels.max() / 2)
    if (bounds := mask.getbbox()) is None or pixels.min() > pixels.max() / 2:
        raise AnodetectError(
            f"data.region={path} is {'white' if bounds else 'black'} all over. Make the part that counts white, and "
            "the rest black, not transparent."
        )
    box, mask, encoded = np.divide(bounds, mask.size * 2), mask.crop(bounds), io.BytesIO()
    mask.thumbnail((LARGEST_MASK, LARGEST_MASK), Image.Resampling.NEAREST)
    mask.save(encoded, "png")
    return tuple(box.tolist()), base64.b64encode(encoded.getvalue()).decode()


def region_of(region: Any, height: int, width: int) -> tuple[Box, str]:
    """Its box, and any mask within that as the text of a PNG file."""
    if region is None:
        return WHOLE, ""
    return _of_mask(region, height, width) if isinstance(region, str) else (_of_box(region, height, width), "")


@lru_cache(maxsize=2)
def inside(mask: str, height: int, width: int) -> Tensor:
    image = Image.open(io.BytesIO(base64.b64decode(mask)))
    return torch.from_numpy(np.array(image.resize((width, height), Image.Resampling.NEAREST)))
