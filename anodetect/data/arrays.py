"""Images held in memory as one tensor."""

import numpy as np
import torch
from torch import Tensor

from anodetect.data.copies import find_copies
from anodetect.data.images import SMALL_SIDE, ImageForm, is_grey, require_size, reshape, to_unit
from anodetect.data.source import Source
from anodetect.errors import AnodetectError


class ImageArray(Source):
    """(n, height, width), with 1 or 3 channels second or last, or with none."""

    form: ImageForm

    def __init__(self, name: str, images: Tensor, photo_size: int = 0) -> None:
        super().__init__(name, np.arange(len(images)))
        if images.ndim == 3:
            images = images[:, None]
        elif images.ndim == 4 and images.shape[1] not in (1, 3):
            images = images.permute(0, 3, 1, 2)
        if images.ndim != 4 or images.shape[1] not in (1, 3) or not all(images.shape[2:]):
            raise AnodetectError(
                f"{name}: images must have the shape (n, height, width), with 1 or 3 channels second or last if any."
            )
        require_size(*images.shape[2:])
        self.images, self.photo_size = images, photo_size

    def _chunks(self, indices: np.ndarray) -> list[np.ndarray]:
        return np.array_split(indices, min(len(indices), 1 + len(indices) * self.images[0].numel() // 2**22))

    def _read(self, indices: np.ndarray) -> Tensor:
        x = to_unit(self.images[indices])
        if self.images.is_floating_point():
            for row in (~x.flatten(1).isfinite().all(1)).nonzero()[:, 0].tolist():
                self.errors[int(indices[row])] = f"image {indices[row]} holds NaN or infinity; fill or drop it"
                x[row] = 0
        return x

    def learn_form(self, indices: np.ndarray) -> ImageForm:
        low, high, grey = 0.0, 1.0, self.images.shape[1] == 1
        if self.images.dtype != torch.uint8 or not grey:
            grey = True
            for x in map(self._read, self._chunks(indices)):
                low, high, grey = min(low, x.min().item()), max(high, x.max().item()), grey and is_grey(x)
        if self.images.is_floating_point() and low == 0 and 32 < high <= 255:
            high = 255.0
        return ImageForm.suiting(*self.images.shape[2:], grey, self.photo_size, low=low, high=high)  # type: ignore[call-arg]

    def batch(self, indices: np.ndarray) -> Tensor:
        form = self.form
        x = torch.cat([reshape(self._read(chunk), form.shape) for chunk in self._chunks(indices)])
        if self.images.dtype in (torch.uint8, torch.uint16):
            return x
        x = (x - form.low) / (form.high - form.low)
        for row in (x.flatten(1).abs().amax(1) > 16).nonzero()[:, 0].tolist():
            self.errors[int(indices[row])] = (
                f"image {indices[row]} has values far outside {form.low:g} to {form.high:g}, the range of the "
                "training images; scale it as they were"
            )
        return x

    def infer_groups(self, indices: np.ndarray) -> np.ndarray | None:
        return find_copies(
            map(self._read, self._chunks(indices)), len(indices), max(self.images.shape[2:]) > SMALL_SIDE
        )

    def to(self, device: torch.device) -> None:
        self.images = self.images.to(device)
