"""Image files as upright tensors of (1 or 3, height, width), with all their levels."""

import io
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError
from torch import Tensor

from anodetect.errors import AnodetectError, one_line

MOST_PIXELS = 2**26
ORIENTATION = 0x0112


def require_size(height: int, width: int) -> None:
    if height * width > MOST_PIXELS:
        raise AnodetectError(f"{width} x {height} pixels is over the limit of {MOST_PIXELS:,}; scale it down")


def _pixels_of(image: Image.Image) -> np.ndarray:
    """Transparent parts are white."""
    image = ImageOps.exif_transpose(image) if image.getexif().get(ORIENTATION, 1) != 1 else image
    if image.mode.startswith(("I", "F")):
        pixels = np.array(image)
        is_whole = image.mode != "F" and pixels.min() >= 0 and pixels.max() <= 65535
        return pixels.astype(np.uint16 if is_whole else np.float32)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image if image.mode in ("L", "RGB") else image.convert("L" if image.mode == "1" else "RGB"))


def _has_deep_colour(image: ImageFile.ImageFile) -> bool:
    """Of which Pillow would keep the high byte alone."""
    return image.mode in ("RGB", "RGBA") and image.format in ("PNG", "TIFF") and ";16" in str(image.tile[0][3])


def _decoded_deep(content: bytes, orientation: int) -> np.ndarray:
    import imagecodecs

    pixels = np.atleast_3d(imagecodecs.imread(content, codec=["png", "tiff"]))
    pixels = pixels.transpose(1, 2, 0) if len(pixels) in (3, 4) and pixels.shape[2] > 4 else pixels
    require_size(*pixels.shape[:2])
    planes = []
    for channel in range(3 if pixels.shape[2] > 2 else 1):
        plane = Image.fromarray(pixels[..., channel].astype(np.uint16 if pixels.dtype == np.uint16 else np.float32))
        plane.getexif()[ORIENTATION] = orientation
        planes.append(_pixels_of(plane))
    return np.dstack(planes)


def _decoded(content: bytes) -> np.ndarray:
    try:
        opened = Image.open(io.BytesIO(content))  # by its path, Pillow scrambles some turned TIFFs
    except UnidentifiedImageError:
        if not content.startswith((b"II*\0", b"MM\0*")):
            raise
        return _decoded_deep(content, 1)  # floats in colour, or in half or double precision
    require_size(opened.height, opened.width)
    if (opened.format, opened.mode, opened.tile[0][0] if opened.tile else "") == ("PPM", "RGB", "ppm"):
        raise AnodetectError("its colours have other than 8 bits, which are read from PNG and TIFF only; save it so")
    if _has_deep_colour(opened):
        return _decoded_deep(content, opened.getexif().get(ORIENTATION, 1))
    return _pixels_of(opened)


def read_image(image: Path | Image.Image) -> Tensor:
    """As uint8, uint16 or float32."""
    try:
        if isinstance(image, Image.Image):
            require_size(image.height, image.width)
        pixels = _pixels_of(image) if isinstance(image, Image.Image) else _decoded(image.read_bytes())
    except AnodetectError:
        raise
    except Image.DecompressionBombError:
        raise AnodetectError(f"it is over the limit of {MOST_PIXELS:,} pixels; scale it down") from None
    except Exception as error:  # decoders raise many kinds
        cause = "unknown format" if isinstance(error, UnidentifiedImageError) else one_line(error)
        raise AnodetectError(f"not a readable image ({cause}); remove it, or save it again as PNG or JPEG") from None
    return torch.from_numpy(np.atleast_3d(pixels)).permute(2, 0, 1)
