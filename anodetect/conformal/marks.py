"""Heat maps, masks and boxes in each photo's own pixels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

MOST_STACKED = 2**26


def window(box: Sequence[float], height: int, width: int) -> tuple[slice, slice]:
    """The rows and columns of a box, which is given as shares of the width and the height."""
    left, top, right, bottom = (round(share * side) for share, side in zip(box, (width, height) * 2, strict=True))
    left, top = min(left, width - 1), min(top, height - 1)
    return slice(top, max(bottom, top + 1)), slice(left, max(right, left + 1))


@dataclass(frozen=True)
class Frame:
    """A photo's size, and the part of it that a grid of heat covers."""

    height: int
    width: int
    box: Sequence[float] = (0, 0, 1, 1)
    inside: Callable[[int, int], np.ndarray] | None = None
    """For a height and a width, which pixels of the box count."""

    def heat_map(self, grid: np.ndarray) -> np.ndarray:
        """Its maximum is the grid's. Outside the region it has its lowest value."""
        rows, columns = window(self.box, self.height, self.width)
        size = columns.stop - columns.start, rows.stop - rows.start
        part = np.array(Image.fromarray(grid.astype(np.float32)).resize(size, Image.Resampling.BILINEAR))
        if self.inside is not None:
            part[~self.inside(*part.shape)] = part.min()
        part += grid.max() - part.max()  # no pixel need lie at the very centre of a cell
        part.flat[part.argmax()] = grid.max()
        whole = np.full((self.height, self.width), part.min())
        whole[rows, columns] = part.clip(max=grid.max())
        return whole

    def mask(self, heat_map: np.ndarray, level: float) -> np.ndarray:
        mask, (rows, columns) = np.zeros(heat_map.shape, dtype=bool), window(self.box, self.height, self.width)
        mask[rows, columns] = heat_map[rows, columns] >= level
        if self.inside is not None:
            mask[rows, columns] &= self.inside(*mask[rows, columns].shape)
        return mask


def boxes_of(mask: np.ndarray) -> np.ndarray:
    """Left, top, right and bottom of each marked region, the largest first. The last two lie just outside it."""
    from scipy import ndimage

    found = ndimage.find_objects(ndimage.label(mask, np.ones((3, 3)))[0]) if mask.any() else []
    boxes = np.array([(x.start, y.start, x.stop, y.stop) for y, x in found], dtype=int).reshape(-1, 4)
    return boxes[np.argsort(-(boxes[:, 2:] - boxes[:, :2]).prod(1), kind="stable")]


@dataclass(frozen=True)
class OneByOne(Sequence[np.ndarray]):
    """An array for each photo, which is made when it is asked for."""

    make: Callable[[int], np.ndarray]
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        chosen = np.arange(self.length)[index]
        return [self.make(i) for i in chosen] if np.ndim(chosen) else self.make(chosen)


@dataclass(frozen=True)
class Marks:
    grids: np.ndarray
    """The detector's heat for each photo, whose maximum is its score."""
    levels: np.ndarray
    """From this heat on, a pixel is marked. It is infinite for a photo that is not flagged."""
    frames: list[Frame]

    def heat_map(self, i: int) -> np.ndarray:
        return self.frames[i].heat_map(self.grids[i])

    def mask(self, i: int) -> np.ndarray:
        frame = self.frames[i]
        if np.isinf(self.levels[i]):
            return np.zeros((frame.height, frame.width), dtype=bool)
        return frame.mask(self.heat_map(i), self.levels[i])

    def of_all(self, make: Callable[[int], np.ndarray]) -> Any:
        """One array if the photos have one size and are not too many."""
        sizes, each = {(frame.height, frame.width) for frame in self.frames}, OneByOne(make, len(self.frames))
        return np.stack(list(each)) if len(sizes) == 1 and math.prod(*sizes) * len(each) <= MOST_STACKED else each
