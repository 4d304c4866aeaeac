"""Patch features of two networks, for a photo of any size and proportions."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor
from torch.nn.utils import fuse_conv_bn_eval

from anodetect.data.images.form import ImageForm
from anodetect.data.source import Samples
from anodetect.devices import exactly
from anodetect.features.base import Features
from anodetect.features.pretrained import Pretrained
from anodetect.features.spool import Spool

NETWORKS = {"resnet18": ([2, 3], 16, 1.0), "dinov2": ([3, 8], 14, 224 / 416)}
"""Each with its blocks, the pixels from patch to patch, and the scale at which it gets the photo."""
MOST_IN_TILE, MARGIN = {"resnet18": 40, "dinov2": 22}, 2
"""In patches. The margin of a tile only gives context to the rest."""
USUAL_AREA, LARGE = 416**2, 2
"""A photo of more than so many usual areas is seen so large for the sake of small defects."""
USUAL_LAMP, FOR_LAMP = 0.4, 16


def areas_in(shape: tuple[int, ...]) -> float:
    return max(1.0, math.prod(shape[1:]) / USUAL_AREA)


def weights_in(folder: str | None, name: str) -> str | None:
    return None if folder is None else str(Path(folder, f"{name}.safetensors"))


def _tiles(length: int, most: int) -> tuple[int, list[tuple[int, slice]]]:
    """Along one side: the length of a tile, and for each its start and the patches that are taken from it."""
    if length <= most:
        return length, [(0, slice(0, length))]
    edges = np.linspace(0, length, 1 + math.ceil(length / (most - 2 * MARGIN))).round().astype(int).tolist()
    size = int(np.diff(edges).max()) + 2 * MARGIN
    starts = [min(max(0, edge - MARGIN), length - size) for edge in edges[:-1]]
    return size, [(start, slice(edges[i] - start, edges[i + 1] - start)) for i, start in enumerate(starts)]


class Tiled(Pretrained):
    """One network's grid of patches. A large or long photo goes through it in overlapping tiles.

    In a large photo the ResNet `is_sharp`: its patches are not averaged with their neighbours. DINOv2 sees it smaller.
    """

    stride: int
    grid: list[int]
    tile: tuple[int, int]
    rows: list[tuple[int, slice]]
    columns: list[tuple[int, slice]]

    def __init__(self, shape: tuple[int, ...], name: str, weights: str | None, precision: Any) -> None:
        blocks, stride, scale = NETWORKS[name]
        self.is_sharp = areas_in(shape) > LARGE
        if self.is_sharp and name == "dinov2":  # small defects are the other network's
            scale *= (LARGE / areas_in(shape)) ** 0.25
        grid = [max(1, round(side * scale / stride)) for side in shape[1:]]
        most = max(grid) if math.prod(grid) <= MOST_IN_TILE[name] ** 2 / 1.5 else MOST_IN_TILE[name]
        (height, rows), (width, columns) = (_tiles(side, most) for side in grid)
        self.stride, self.grid, self.tile, self.rows, self.columns = stride, grid, (height, width), rows, columns
        super().__init__(shape, name, None, blocks, weights, precision, cache=False)

    def _choose_size(self, size: int | None) -> None:
        super()._choose_size(None)
        if self.name == "dinov2":
            self.options["img_size"] = tuple(self.stride * side for side in self.tile)

    def _pruned(self, network: Any) -> Any:
        """A ResNet's normalisations are folded into its convolutions, which saves a fifth of its time."""
        for module in list(super()._pruned(network).modules()):
            for conv, norm in (("conv1", "bn1"), ("conv2", "bn2")):
                if hasattr(module, norm):
                    setattr(module, conv, fuse_conv_bn_eval(getattr(module, conv), getattr(module, norm)))
                    setattr(module, norm, torch.nn.Identity())
        return network

    def _state(self) -> dict[str, Tensor]:
        if self.name == "dinov2":
            return super()._state()
        whole = self._create("meta").to_empty(device="cpu")
        whole.load_state_dict(super()._state(), strict=False)
        return self._pruned(whole).state_dict()

    def _measure(self, outline: Any) -> tuple[int, ...]:
        return sum(outline.feature_info[block]["num_chs"] for block in self.blocks or ()), *self.grid

    def _of_tile(self, x: Tensor) -> Tensor:
        grids = self.network.forward_intermediates(self._as_input(x), indices=self.blocks, intermediates_only=True)
        if self.name == "dinov2":
            return torch.cat([F.layer_norm(grid[0].permute(1, 2, 0).float(), grid.shape[1:2]) for grid in grids], 2)
        fine, coarse = (grid.float() for grid in grids)
        if self.is_sharp:  # a speck would be averaged away
            return torch.cat([F.max_pool2d(fine, 2), coarse], 1)[0].permute(1, 2, 0)
        both = torch.cat([F.avg_pool2d(fine, 3, 2, 1, count_include_pad=False), coarse], 1)
        return F.avg_pool2d(both, 3, 1, 1, count_include_pad=False)[0].permute(1, 2, 0)

    def forward(self, x: Tensor) -> Tensor:
        """Of one photo, as (rows, columns, channels)."""
        size = [self.stride * side for side in self.grid]
        x = x[None] if list(x.shape[1:]) == size else F.interpolate(x[None], size, mode="bilinear", antialias=True)
        height, width = (self.stride * side for side in self.tile)

        def tile_at(top: int, left: int) -> Tensor:
            return self._of_tile(x[..., self.stride * top :, self.stride * left :][..., :height, :width])

        return torch.cat(
            [torch.cat([tile_at(top, left)[own, part] for left, part in self.columns], 1) for top, own in self.rows]
        )


class Grids(Features):
    """ResNet-18 sees colour and fine edges, and DINOv2 texture. A photo's features are both grids, flat, in a row.

    Each channel is first scaled to the training photos' mean, if it is within a factor of `1 + lamp` of
    theirs, so that a dimmer or warmer lamp changes little. `weights` is a folder.
    """

    colours: Tensor
    """The darkest, the usual and the brightest mean of each channel in training."""
    dark: Tensor
    is_fixed = True

    def __init__(
        self,
        shape: tuple[int, ...],
        lamp: Annotated[float, Field(ge=0)] | None,
        weights: str | None,
        precision: Literal["auto", "float32", "bfloat16"],
    ) -> None:
        super().__init__()
        self.lamp = lamp
        networks = [Tiled(shape, name, weights_in(weights, name), precision) for name in NETWORKS]
        self.networks: Any = torch.nn.ModuleList(networks)
        self.sizes = [math.prod(network.shape) for network in networks]
        self.shape = (sum(self.sizes),)
        self.register_buffer("colours", torch.ones(3, 3, 1, 1))
        self.register_buffer("dark", torch.zeros(()), persistent=False)

    def suit(self, form: ImageForm) -> None:
        """A lamp scales what lies above the `dark` of a photo without any light, and nothing outside the region."""
        self.dark = form.seen(torch.zeros(1, 1, form.height, form.width)).clone().to(self.dark.device)
        if self.lamp is None:
            self.lamp = USUAL_LAMP * form.is_light

    def _colour(self, x: Tensor) -> Tensor:
        return (x - self.dark).mean((2, 3), keepdim=True).clamp(min=1e-3)

    def learn(self, train: Samples) -> None:
        for network in self.networks:
            network.fit(train)
        some = train[:: 1 + len(train) // FOR_LAMP]
        colours = torch.cat([self._colour(x) for x in some.batches("Colours")])
        self.colours = torch.stack([colours.amin(0), colours.median(0).values, colours.amax(0)])

    def forward(self, x: Tensor) -> Tensor:
        """In values that half precision holds exactly. One photo at a time, so that none depends on its batch."""
        if self.lamp:
            (darkest, usual, brightest), room = self.colours, 1 + self.lamp
            x = self.dark + (x - self.dark) * usual / self._colour(x).clamp(darkest / room, brightest * room)
        with exactly(x.device):
            z = torch.stack([torch.cat([network(photo).flatten() for network in self.networks]) for photo in x])
        return z.clamp(-6e4, 6e4).half().float()

    def split(self, z: Tensor) -> list[Tensor]:
        """One photo's grids, each as (rows, columns, channels)."""
        parts = zip(z.split(self.sizes), self.networks, strict=True)
        return [part.view(*network.grid, -1) for part, network in parts]

    def keep(self, samples: Samples) -> None:
        """Compute their features once, for any later pass over them."""
        if len(new := samples[self.places_of(samples) < 0]):
            indices, spool = samples.extracted.get(self.identity, (new.indices[:0], Spool(self.shape[0])))
            for z in self.batches(new):
                spool.append(z)
            samples.extracted[self.identity] = np.append(indices, new.indices), spool

    def each(self, samples: Samples, description: str) -> Iterator[list[Tensor]]:
        return (self.split(z) for batch in self.batches(samples, description) for z in batch)
