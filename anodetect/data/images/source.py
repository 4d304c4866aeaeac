"""What files and arrays of images have in common."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from anodetect.conformal.marks import Frame
from anodetect.console import log
from anodetect.data.images.copies import find_copies
from anodetect.data.images.form import DEFECT_SEEN, MOST_ENLARGED, Framing, ImageForm
from anodetect.data.images.pixels import is_grey, shrunk, usual_size
from anodetect.data.images.region import region_of
from anodetect.data.source import Source

SURVEYED = 9
WILD_PIXELS = 1e-3
"""So many at each end of a deep photo's values may be dead or hot."""
FAR_OFF = 3
"""An image whose mean lies so many times the training range outside it is on another scale."""
BRIGHT, FAR_FROM_ZERO, STRETCHED = 32, 0.7, np.log(1.5)
LEAST_TINT, REVERSED = 0.015, 0.5


def _black_and_white(low: float, high: float, dtype: torch.dtype) -> tuple[float, float]:
    """Of images whose values lie between these. With 0 and 1, integers use their type's whole range."""
    if dtype == torch.uint16:
        return (0, 1) if high - low > 2**15 or low == high else (low, high)
    if low == high or 0 <= low <= high <= (1 if dtype.is_floating_point else 255):
        return 0, 1
    are_bytes = low >= 0 and high <= 255 and high - low > 2 * BRIGHT
    return (0, 255) if are_bytes else (low, high)


def _tints(x: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(x[:, 0, ::4, ::4] - x[:, -1, ::4, ::4], 3).flatten(1).cpu()


class Images(Source):
    form: ImageForm

    def __init__(self, name: str, ids: np.ndarray) -> None:
        super().__init__(name, ids)
        self.framing = Framing()
        self.sizes = np.ones((len(ids), 2), dtype=int)
        """The height and width of each image that has been in a batch."""
        self._warned_of: set[str] = set()

    @abstractmethod
    def chunks(self, indices: np.ndarray) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Some of the indices at a time, with their images in their own size and type."""

    @abstractmethod
    def _called(self, index: int) -> str:
        """How a message begins that is about this image."""

    def _blame(self, indices: np.ndarray, wrong: Tensor, cause: str) -> None:
        for index in indices[wrong.cpu().numpy()].tolist():
            self.errors.setdefault(index, f"{self._called(index)} {cause}")

    def _cut(self, indices: np.ndarray, form: ImageForm) -> Iterator[tuple[np.ndarray, Tensor]]:
        """As `chunks`, but only the form's region of each image."""
        for chunk, images in self.chunks(indices):
            self.sizes[chunk], images = images.shape[2:], form.cut(images)
            if images.is_floating_point():
                self._blame(chunk, ~images.flatten(1).isfinite().all(1), "holds NaN or infinity; fill or drop it")
                images = images.float().nan_to_num(0, 0, 0)
            yield chunk, images

    def frames_of(self, indices: np.ndarray) -> list[Frame]:
        sizes, is_broken = self.sizes[indices], np.isin(indices, list(self.errors))
        sizes[is_broken] = sizes[is_broken.argmin()]
        return [self.form.frame(height, width) for height, width in sizes.tolist()]

    def _surveyed(self, indices: np.ndarray) -> np.ndarray:
        return indices[np.linspace(0, len(indices) - 1, min(len(indices), SURVEYED)).astype(int)]

    def usual_shape(self, indices: np.ndarray) -> list[int]:
        return usual_size([images.shape[1:] for _, images in self.chunks(self._surveyed(indices))])

    def _plain_form(self, indices: np.ndarray) -> ImageForm:
        """Of the usual image at its own size, with the region."""
        channels, height, width = self.usual_shape(indices)
        box, mask = region_of(self.framing.region, height, width)
        return ImageForm(3, height, width, given_channels=channels, box=box, mask=mask)

    def _with_scale(self, indices: np.ndarray, form: ImageForm) -> ImageForm:
        """A camera with 10 to 14 bits, or a thermal one, uses a small part of its numbers' range."""
        ends: list[Any] = []
        wild, dtype = WILD_PIXELS * (form.kind == "photo"), torch.uint8
        for _, images in self._cut(self._surveyed(indices) if form.kind == "photo" else indices, form):
            if images.shape[2:] == (1, 1):  # a broken file
                continue
            if (dtype := images.dtype) in (torch.uint8, torch.bool):
                return form
            some: Any = (..., *[slice(None, None, 1 + max(images.shape[2:]) // 1024)] * 2)
            ends.append(
                np.quantile(images[some].float()[..., form.counts(images)[some]].cpu().numpy(), [wild, 1 - wild])
            )
        low, high = _black_and_white(float(np.min(ends or [0])), float(np.max(ends or [0])), dtype)
        is_measured = form.given_channels == 1 and (dtype.is_floating_point or low > FAR_FROM_ZERO * high)
        return replace(form, low=low, high=high, is_light=not is_measured or (low, high) in ((0, 1), (0, 255)))

    def learn_form(self, indices: np.ndarray, to_cross: bool = False) -> ImageForm:
        form = self._with_scale(indices, self._plain_form(indices))
        height, width = form.cropped(torch.empty(0, *form.shape)).shape[2:]
        if form.kind != "photo":
            grey = all(images.shape[1] == 1 or is_grey(images) for _, images in self._cut(indices, form))
            return replace(form, channels=1 if grey else 3, height=height, width=width)
        rows, columns = self.framing.seen(height, width)
        form = replace(form, height=rows, width=columns)
        tints = torch.cat([_tints(form.seen(images)) for _, images in self._cut(self._surveyed(indices), form)])
        self._announce(form, height, width)
        return replace(form, tints=tuple(tints.mean(0).tolist()))

    def _announce(self, form: ImageForm, height: int, width: int) -> None:
        what, smallest = "Photos" if self.framing.region is None else "Regions", DEFECT_SEEN * width / form.width
        advice = " To see smaller, set data.smallest_defect." * (smallest > DEFECT_SEEN / MOST_ENLARGED + 0.5)
        scale = f" Their values from {form.low:.6g} to {form.high:.6g} are black to white." * form.has_own_scale
        log.info(
            f"{what} of {width} x {height} pixels are seen at {form.width} x {form.height}, which shows defects from "
            f"about {max(1, smallest):.0f} pixels on.{advice}{scale}"
        )

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned_of:
            self._warned_of.add(topic)
            log.warning(message)

    def batch(self, indices: np.ndarray) -> Tensor:
        parts = []
        for chunk, images in self._cut(indices, self.form):
            parts.append(x := self.form.seen(images))
            self._check_scale(chunk, x, images.dtype)
            self._check_proportions(chunk[0], *images.shape[2:])
        self._check_colours(indices, x := torch.cat(parts))
        return x

    def _check_proportions(self, index: int, height: int, width: int) -> None:
        form = self.form
        if (
            form.tints
            and index not in self.errors
            and abs(np.log(height / width * form.width / form.height)) > STRETCHED
        ):
            message = f"Image {self.ids[index]} has other proportions than the usual training photo, and is stretched"
            self._warn_once("proportions", f"{message} to {form.width} x {form.height}. If it is turned, turn it back.")

    def _check_scale(self, indices: np.ndarray, x: Tensor, dtype: torch.dtype) -> None:
        form, x = self.form, x.flatten(1)
        if not form.has_own_scale and dtype in (torch.uint8, torch.uint16):
            if dtype == torch.uint16 and form.tints:  # which a form of format 1 lacks
                self._blame(indices, x.amax(1) < 1 / 15, "has 12 bits or fewer, unlike the training images; scale it")
            return
        least, most = form.as_given(torch.stack(x.aminmax(dim=1)))
        too_dark = (least >= -1e-3) & (most <= 1 + 1e-3) & (least < most) & (form.high > BRIGHT)
        is_shallow = dtype == torch.uint8 and form.high > 255
        middle = x.mean(1) if form.is_light else x.median(1).values  # a hot spot is a defect, however hot
        cause = f"is on another scale than the training images, {form.low:g} to {form.high:g}; scale it as they were"
        self._blame(indices, too_dark | is_shallow | (middle < -FAR_OFF) | (middle > 1 + FAR_OFF), cause)

    def _check_colours(self, indices: np.ndarray, x: Tensor) -> None:
        """They are still scored, since a wrong colour may be the very defect."""
        usual = torch.tensor(self.form.tints)
        if not len(usual) or usual.square().mean() < LEAST_TINT**2:
            return
        tints = _tints(x)
        if len(swapped := indices[((tints + usual).norm(dim=1) < REVERSED * usual.norm()).numpy()]):
            self._warn_once(
                "colours",
                f"Image {self.ids[swapped[0]]} has red and blue exchanged against the training images. OpenCV gives "
                "frames in BGR order: convert them with cv2.cvtColor(frame, cv2.COLOR_BGR2RGB), in training too.",
            )

    def infer_groups(self, indices: np.ndarray) -> np.ndarray | None:
        form = self._plain_form(indices)
        return find_copies((images for _, images in self._cut(indices, form)), len(indices), form.kind == "photo")

    def picture(self, index: int, side: int) -> Tensor:
        """The whole image, with at most so many pixels a side, between 0 and 1."""
        _, image = next(self.chunks(np.array([index])))
        return self.form.in_unit(image, shrunk(image.shape[1:], side)).cpu().nan_to_num()
