"""What files and arrays of images have in common."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from anodetect.conformal.marks import Frame
from anodetect.console import log
from anodetect.data.images.copies import find_copies
from anodetect.data.images.form import DEFECT_SEEN, SMALL_SIDE, Framing, ImageForm
from anodetect.data.images.pixels import is_grey, shrunk, usual_size
from anodetect.data.images.region import region_of
from anodetect.data.source import Source

SURVEYED = 9
WILD_PIXELS = 1e-4
"""So many at each end of a deep photo's values may be dead or hot."""
FAR_OFF = 3
"""An image whose mean lies so many times the training range outside it is on another scale."""
LEAST_TINT, REVERSED = 0.015, 0.5


def _tints(x: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(x[:, 0, ::4, ::4] - x[:, -1, ::4, ::4], 3).flatten(1).cpu()


class Images(Source):
    form: ImageForm

    def __init__(self, name: str, ids: np.ndarray) -> None:
        super().__init__(name, ids)
        self.framing = Framing()
        self.sizes = np.ones((len(ids), 2), dtype=int)
        """The height and width of each image that has been in a batch."""
        self._has_warned = False

    @abstractmethod
    def chunks(self, indices: np.ndarray) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Some of the indices at a time, with their images in their own size and type."""

    @abstractmethod
    def _called(self, index: int) -> str:
        """How a message begins that is about this image."""

    def _blame(self, indices: np.ndarray, wrong: Tensor, cause: str) -> None:
        for index in indices[wrong.cpu().numpy()].tolist():
            self.errors.setdefault(index, f"{self._called(index)} {cause}")

    def _finite(self, indices: np.ndarray, images: Tensor) -> Tensor:
        if not images.is_floating_point():
            return images
        self._blame(indices, ~images.flatten(1).isfinite().all(1), "holds NaN or infinity; fill or drop it")
        return images.float().nan_to_num(0, 0, 0)

    def own(self, index: int) -> Tensor:
        return next(self.chunks(np.array([index])))[1]

    def frames_of(self, indices: np.ndarray) -> list[Frame]:
        return [self.form.frame(height, width) for height, width in self.sizes[indices].tolist()]

    def _surveyed(self, indices: np.ndarray) -> np.ndarray:
        return indices[np.linspace(0, len(indices) - 1, min(len(indices), SURVEYED)).astype(int)]

    def usual_shape(self, indices: np.ndarray) -> list[int]:
        return usual_size([images.shape[1:] for _, images in self.chunks(self._surveyed(indices))])

    def _black_and_white(self, indices: np.ndarray, form: ImageForm) -> tuple[float, float]:
        """A camera with 10 to 14 bits, or a thermal one, uses a small part of its numbers' range."""
        dtypes = {images.dtype for _, images in self.chunks(self._surveyed(indices))}
        if torch.uint8 in dtypes or torch.bool in dtypes:
            return 0, 1
        ends = []
        for _, images in self.chunks(self._surveyed(indices) if form.kind == "photo" else indices):
            step = 1 + max(images.shape[2:]) // 1024
            values = form.cropped(images)[..., ::step, ::step].float().cpu().numpy()
            ends.append(np.quantile(values, [WILD_PIXELS, 1 - WILD_PIXELS] if form.kind == "photo" else [0, 1]))
        low, high = float(np.min(ends)), float(np.max(ends))
        if dtypes == {torch.uint16}:
            return (0, 1) if high - low > 2**15 or low == high else (low, high)
        if not any(dtype.is_floating_point for dtype in dtypes) and 0 <= low <= high <= 255:
            return 0, 1
        if 0 <= low <= high <= 1 or low == high:
            return 0, 1
        return (0, 255) if low >= 0 and 32 < high <= 255 and high - low > 64 else (low, high)

    def learn_form(self, indices: np.ndarray, to_cross: bool = False) -> ImageForm:
        channels, *size = self.usual_shape(indices)
        box, mask = region_of(self.framing.region, *size)
        form = ImageForm(3, size[0], size[1], given_channels=channels, box=box, mask=mask)
        low, high = self._black_and_white(indices, form)
        height, width = form.cropped(torch.empty(0, 1, *size)).shape[2:]
        if form.kind != "photo":
            grey = all(images.shape[1] == 1 or is_grey(images) for _, images in self.chunks(indices))
            return replace(form, channels=1 if grey else 3, height=height, width=width, low=low, high=high)
        form = replace(form, low=low, high=high)
        height, width = self.framing.seen(height, width)
        form = replace(form, height=height, width=width)
        tints = torch.cat([_tints(form.seen(images)) for _, images in self.chunks(self._surveyed(indices))])
        self._announce(form, size)
        return replace(form, tints=tuple(tints.mean(0).tolist()))

    def _announce(self, form: ImageForm, size: list[int]) -> None:
        height, width = form.cropped(torch.empty(0, 1, *size)).shape[2:]
        what = "Photos" if self.framing.region is None else "Regions"
        scale = f" Their values from {form.low:.6g} to {form.high:.6g} are black to white." * form.has_own_scale
        log.info(
            f"{what} of {width} x {height} pixels are seen at {form.width} x {form.height}, which shows defects from "
            f"about {DEFECT_SEEN * width / form.width:.0f} pixels on. To see smaller, set data.smallest_defect.{scale}"
        )

    def batch(self, indices: np.ndarray) -> Tensor:
        parts = []
        for chunk, images in self.chunks(indices):
            parts.append(x := self.form.seen(images))
            self.sizes[chunk] = images.shape[2:]
            self._check_scale(chunk, x, images.dtype)
        self._check_colours(indices, x := torch.cat(parts))
        return x

    def _check_scale(self, indices: np.ndarray, x: Tensor, dtype: torch.dtype) -> None:
        form = self.form
        if not form.has_own_scale and dtype in (torch.uint8, torch.uint16):
            return
        least, most = form.as_given(torch.stack(x.flatten(1).aminmax(dim=1)))
        mean, is_wide = x.mean((1, 2, 3)), form.high > 32
        too_dark = (least >= -1e-3) & (most <= 1 + 1e-3) & (least < most) & is_wide
        is_shallow = dtype == torch.uint8 and form.high > 255
        cause = f"is on another scale than the training images, {form.low:g} to {form.high:g}; scale it as they were"
        self._blame(indices, too_dark | is_shallow | (mean < -FAR_OFF) | (mean > 1 + FAR_OFF), cause)

    def _check_colours(self, indices: np.ndarray, x: Tensor) -> None:
        """They are still scored, since a wrong colour may be the very defect."""
        usual = torch.tensor(self.form.tints)
        if self._has_warned or not len(usual) or usual.square().mean() < LEAST_TINT**2:
            return
        tints = _tints(x)
        if len(swapped := indices[((tints + usual).norm(dim=1) < REVERSED * usual.norm()).numpy()]):
            self._has_warned = True
            log.warning(
                f"Image {self.ids[swapped[0]]} has red and blue exchanged against the training images. OpenCV gives "
                "frames in BGR order: convert them with cv2.cvtColor(frame, cv2.COLOR_BGR2RGB), in training too."
            )

    def infer_groups(self, indices: np.ndarray) -> np.ndarray | None:
        are_photos = max(self.usual_shape(indices)) > SMALL_SIDE
        return find_copies((images for _, images in self.chunks(indices)), len(indices), are_photos)

    def picture(self, index: int, side: int) -> Tensor:
        """The whole image, with at most so many pixels a side, between 0 and 1."""
        image = self.own(index)
        return self.form.in_unit(image, shrunk(image.shape[1:], side)).cpu()
