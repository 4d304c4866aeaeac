"""Thumbnails, reconstructions and heat maps, from bytes of shape (channels, height, width)."""

import base64
import io

import numpy as np
from PIL import Image, ImageFilter

# Points of the "inferno" colour map, whose lightness rises steadily.
WARMTH = np.array([(0, 0, 4), (87, 16, 110), (188, 55, 84), (249, 142, 9), (252, 255, 164)])
PALETTE = np.column_stack([np.interp(np.linspace(0, 4, 256), range(5), channel) for channel in WARMTH.T])
SMALL = 64


def picture(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))


def reconstruction(pixels: np.ndarray, residual: np.ndarray) -> Image.Image:
    resized = picture(pixels).resize(residual.shape[:0:-1], Image.Resampling.BILINEAR)
    seen = np.atleast_3d(np.asarray(resized)).transpose(2, 0, 1)
    return picture((seen - 255 * np.nan_to_num(residual)).clip(0, 255).round().astype(np.uint8))


def heat_map(
    pixels: np.ndarray, heat: np.ndarray, strength: float = 1, region: np.ndarray | None = None
) -> Image.Image:
    """The image tinted by its heat, with a red line around `region`."""
    photo, heat = picture(pixels).convert("RGB"), np.nan_to_num(heat.astype(np.float64))
    scaled = 255 * strength * (heat - heat.min()) / (np.ptp(heat) or 1)
    warmth = Image.fromarray(scaled.round().astype(np.uint8)).resize(photo.size, Image.Resampling.BILINEAR)
    if max(photo.size) <= SMALL:  # a white stroke would outshine its tint
        photo = photo.point([value * 6 // 10 for value in range(256)] * 3)
    opacity = warmth.point([value * (9 if max(photo.size) <= SMALL else 5) // 10 for value in range(256)])
    warmth.putpalette(PALETTE.astype(np.uint8).tobytes())
    photo.paste(warmth.convert("RGB"), mask=opacity)
    if region is not None:
        marked = Image.fromarray(region).convert("L").resize(photo.size, Image.Resampling.BOX).point([0] + [255] * 255)
        inner = np.asarray(marked.filter(ImageFilter.BoxBlur(2))) == 255
        inner[:2] = inner[-2:] = inner[:, :2] = inner[:, -2:] = False
        photo.paste((255, 0, 0), mask=Image.fromarray((np.asarray(marked) > 0) & ~inner))
    return photo


def data_url(image: Image.Image) -> str:
    """Photos as JPEG, which is a tenth of the size."""
    kind, encoded = "png" if max(image.size) <= SMALL else "jpeg", io.BytesIO()
    image.save(encoded, kind, quality=88, compress_level=1)
    return f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"
