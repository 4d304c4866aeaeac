"""Images held in memory as one tensor."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from anodetect.data.images.copies import find_copies
from anodetect.data.images.pixels import SMALL_SIDE, ImageForm, is_grey, require_size, reshape, to_unit, usual_size
from anodetect.data.source import Source, digests_of
from anodetect.errors import AnodetectError


class ImageArray(Source):
    """(n, height, width), with 1 or 3 channels second or last, or with none. Or a list of such images."""

    form: ImageForm

    def __init__(self, name: str, images: Tensor | list[Tensor], photo_size: int = 0) -> None:
        super().__init__(name, np.arange(len(images)))
        self.photo_size, self.is_stacked = photo_size, isinstance(images, Tensor)
        self.stacks = (
            [self._checked(images, name)]
            if isinstance(images, Tensor)
            else [self._checked(image[None], f"{name}, image {i}") for i, image in enumerate(images)]
        )
        """One for all images, or one for each if their sizes differ."""
        self.dtype, self.channels = self.stacks[0].dtype, max(stack.shape[1] for stack in self.stacks)
        self.size = usual_size([stack.shape[2:] for stack in self.stacks])
        if any(stack.dtype != self.dtype for stack in self.stacks):
            raise AnodetectError(f"{name}: the images differ in type, and so in scale. Convert all to {self.dtype}.")

    @property
    def images(self) -> Tensor:
        (images,) = self.stacks
        return images

    def _checked(self, images: Tensor, name: str) -> Tensor:
        if images.ndim == 3:
            images = images[:, None]
        elif images.ndim == 4 and images.shape[1] not in (1, 3):
            images = images.permute(0, 3, 1, 2)
        if images.ndim != 4 or images.shape[1] not in (1, 3) or not all(images.shape[2:]):
            raise AnodetectError(
                f"{name}: images must be (n, height, width), with 1 or 3 channels second or last if any."
            )
        require_size(*images.shape[2:])
        return images

    def _chunks(self, indices: np.ndarray) -> list[np.ndarray]:
        count = 1 + len(indices) * self.images[0].numel() // 2**22 if self.is_stacked else len(indices)
        return np.array_split(indices, min(len(indices), count))

    def _stored(self, chunk: np.ndarray) -> Tensor:
        if not self.is_stacked:
            return self.stacks[chunk[0]]
        # Older versions of torch cannot index uint16.
        return self.images.view(torch.int16 if self.dtype == torch.uint16 else self.dtype)[chunk].view(self.dtype)

    def _read(self, indices: np.ndarray, native: bool = False) -> Tensor:
        pixels = self._stored(indices)
        x = pixels.float() if native else to_unit(pixels)
        if self.dtype.is_floating_point:
            self._blame(indices, ~x.flatten(1).isfinite().all(1), "holds NaN or infinity; fill or drop it")
            x.nan_to_num_(0, 0, 0)
        return x

    def _blame(self, indices: np.ndarray, wrong: Tensor, cause: str) -> None:
        for index in indices[wrong.cpu().numpy()].tolist():
            self.errors.setdefault(index, f"image {index} {cause}")

    def learn_form(self, indices: np.ndarray, to_cross: bool = False) -> ImageForm:
        grey = self.channels == 1 or all(is_grey(self._read(chunk)) for chunk in self._chunks(indices))
        low, high = 0.0, 1.0
        if self.dtype not in (torch.uint8, torch.uint16):
            for x in (self._read(chunk, native=True) for chunk in self._chunks(indices)):
                low, high = min(low, x.min().item()), max(high, x.max().item())
            if low == 0 and high <= 255 and (high > 32 or not self.dtype.is_floating_point):
                high = 255.0 if self.dtype.is_floating_point else 1.0
        form = ImageForm.suiting(self.size[0], self.size[1], grey, self.photo_size)
        return replace(form, low=low, high=high, given_channels=self.channels)

    def digests(self, indices: np.ndarray) -> np.ndarray:
        images = (image for chunk in self._chunks(indices) for image in self._stored(chunk).cpu().numpy())
        return digests_of(image.tobytes() for image in images)

    def at_own_size(self, form: ImageForm) -> ImageForm:
        return replace(form, channels=self.channels, height=self.size[0], width=self.size[1])

    def batch(self, indices: np.ndarray) -> Tensor:
        low, high = self.form.low, self.form.high
        native = (low, high) != (0, 1)
        x = torch.cat([reshape(self._read(chunk, native), self.form.shape) for chunk in self._chunks(indices)])
        if native or self.dtype not in (torch.uint8, torch.uint16):
            least, most = x.flatten(1).aminmax(dim=1)
            x = (x - low) / (high - low)
            mean = x.mean((1, 2, 3))
            too_dark = (least >= 0) & (most <= 1) & (least < most) & (high > 32)
            cause = f"is on another scale than the training images, {low:g} to {high:g}; scale it as they were"
            self._blame(indices, too_dark | (mean < -0.2) | (mean > 2), cause)
        return x

    def infer_groups(self, indices: np.ndarray) -> np.ndarray | None:
        return find_copies(map(self._read, self._chunks(indices)), len(indices), max(self.size) > SMALL_SIDE)

    def to(self, device: torch.device) -> None:
        self.stacks = [stack.to(device) for stack in self.stacks]
