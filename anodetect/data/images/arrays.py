"""Images held in memory as one tensor."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from anodetect.data.images.form import ImageForm
from anodetect.data.images.pixels import usual_size
from anodetect.data.images.reading import require_size
from anodetect.data.images.source import Images
from anodetect.data.source import digests_of
from anodetect.errors import AnodetectError


class ImageArray(Images):
    """(n, height, width), with 1 or 3 channels second or last, or with none. Or a list of such images."""

    def __init__(self, name: str, images: Tensor | list[Tensor]) -> None:
        super().__init__(name, np.arange(len(images)))
        self.is_stacked = isinstance(images, Tensor)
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

    def _stored(self, chunk: np.ndarray) -> Tensor:
        if not self.is_stacked:
            return self.stacks[chunk[0]]
        # Older versions of torch cannot index uint16.
        return self.images.view(torch.int16 if self.dtype == torch.uint16 else self.dtype)[chunk].view(self.dtype)

    def chunks(self, indices: np.ndarray) -> Iterator[tuple[np.ndarray, Tensor]]:
        count = 1 + len(indices) * self.images[0].numel() // 2**22 if self.is_stacked else len(indices)
        for chunk in np.array_split(indices, min(len(indices), count)):
            yield chunk, self._stored(chunk)

    def usual_shape(self, indices: np.ndarray) -> list[int]:
        return [self.channels, *self.size]

    def _called(self, index: int) -> str:
        return f"image {index}"

    def digests(self, indices: np.ndarray) -> np.ndarray:
        images = (image for _, chunk in self.chunks(indices) for image in chunk.cpu().numpy())
        return digests_of(image.tobytes() for image in images)

    def at_own_size(self, form: ImageForm) -> ImageForm:
        height, width = form.cropped(torch.empty(0, 1, *self.size)).shape[2:]
        return replace(form, channels=self.channels, height=height, width=width)

    def to(self, device: torch.device) -> None:
        self.stacks = [stack.to(device) for stack in self.stacks]
