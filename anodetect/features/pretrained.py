"""Features of pretrained networks, from timm."""

import hashlib
from contextlib import nullcontext
from functools import cached_property
from typing import Annotated, Any, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from anodetect.config.schema import Side
from anodetect.data.source import Samples
from anodetect.devices import exactly
from anodetect.errors import AnodetectError, one_line
from anodetect.features import cache
from anodetect.features.base import Features, in_equal_chunks
from anodetect.features.weights import state_for

ARCHITECTURES = {"resnet18": "resnet18.tv_in1k", "dinov2": "vit_small_patch14_dinov2.lvd142m"}
"""ResNet-18 (He et al. 2016) with torchvision's ImageNet weights, and DINOv2-small (Oquab et al. 2024)."""
PIXELS_AT_ONCE = 2**17


def has_fast_bfloat16(device: torch.device) -> bool:
    """On such a CPU it is about three times as fast. A GPU is fast anyway, and other CPUs emulate it slowly."""
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def _prepare(module: "Pretrained", _: Any) -> None:
    module.prepare()


class Pretrained(Features):
    """The network's pooled output as a unit vector, or with `blocks` a grid of patch features from those blocks.

    The weights are saved with the model, and so is their precision. Weights in bfloat16 are computed with in float32
    wherever that is the faster.
    """

    low_precision: Tensor
    is_fixed = True

    def __init__(
        self,
        shape: tuple[int, ...],
        name: str,
        size: Side | None,
        blocks: Annotated[list[int], Field(min_length=1)] | None,
        weights: str | None,
        precision: Literal["auto", "float32", "bfloat16"],
        cache: bool,
    ) -> None:
        super().__init__()
        self.name, self.architecture = name, ARCHITECTURES.get(name, name)
        self.blocks, self.weights, self.precision, self.cache = blocks, weights, precision, cache
        self._choose_size(size)
        self.shape = self._measure(outline := self._pruned(self._create("meta")))
        # Initialising takes time, and is needed only for buffers that a weights file does not hold.
        is_whole = dict(outline.named_buffers()).keys() <= outline.state_dict().keys()
        self.network = outline.to_empty(device="cpu") if is_whole else self._pruned(self._create("cpu"))
        self.register_buffer("low_precision", torch.tensor(False))
        self.register_load_state_dict_post_hook(_prepare)

    def _create(self, device: str) -> Any:
        import timm

        try:
            with torch.device(device) if device == "meta" else nullcontext():
                return timm.create_model(self.architecture, num_classes=0, **self.options).eval().requires_grad_(False)
        except (RuntimeError, AssertionError) as error:
            raise AnodetectError(f"features={self.name} cannot be built: {one_line(error)}") from None

    def _choose_size(self, size: int | None) -> None:
        """A transformer is built for one size, which is rounded to whole patches."""
        self.options: dict[str, Any] = {}
        native = self._create("meta")
        trained_on = native.pretrained_cfg
        self.size, self.mean, self.deviation = (
            size or trained_on["input_size"][-1],
            trained_on["mean"],
            trained_on["std"],
        )
        if trained_on.get("fixed_input_size") and self.size != trained_on["input_size"][-1]:
            patch = getattr(getattr(native, "patch_embed", None), "patch_size", [1])[0]
            self.size = self.options["img_size"] = patch * max(1, round(self.size / patch))

    def _pruned(self, network: Any) -> Any:
        if self.blocks:
            count = len(network.feature_info) if hasattr(network, "prune_intermediate_layers") else 0
            if not all(-count <= block < count for block in self.blocks):
                raise AnodetectError(f"features.blocks={self.blocks} must be among the {count} that {self.name} gives.")
            self.blocks = [block % count for block in self.blocks]
            network.prune_intermediate_layers(self.blocks, prune_norm=False)
        return network

    def _measure(self, outline: Any) -> tuple[int, ...]:
        if not self.blocks:
            return (getattr(outline, "head_hidden_size", None) or outline.num_features,)
        x = torch.empty(1, 3, self.size, self.size, device="meta")
        grids = outline.forward_intermediates(x, indices=self.blocks, intermediates_only=True)
        return sum(grid.shape[1] for grid in grids), *grids[-1].shape[2:]

    def train(self, mode: bool = True) -> "Pretrained":
        return super().train(False)

    def _state(self) -> dict[str, Tensor]:
        return state_for(self._create("meta"), self.architecture, self.weights)

    def learn(self, train: Samples) -> None:
        state = self._state()
        for name, own in self.network.state_dict().items():
            own.zero_() if name.endswith("num_batches_tracked") else own.copy_(state[name])
        self.low_precision.fill_(
            has_fast_bfloat16(train.device) if self.precision == "auto" else self.precision == "bfloat16"
        )
        self.prepare()

    def prepare(self) -> None:
        self.network.to(
            dtype=torch.bfloat16 if self.low_precision else torch.float32, memory_format=torch.channels_last
        )
        self._suit_device()
        vars(self).pop("settings", None)

    def _suit_device(self) -> None:
        low = bool(self.low_precision) and has_fast_bfloat16(self.low_precision.device)
        self.network.to(dtype=torch.bfloat16 if low else torch.float32)
        for module in self.network.modules():
            if hasattr(module, "fused_attn"):  # on a CPU the fused kernel is twice as slow in bfloat16
                module.fused_attn = not low

    def _apply(self, fn: Any, recurse: bool = True) -> "Pretrained":
        """torch calls this to move a module."""
        super()._apply(fn, recurse)
        self._suit_device()
        return self

    @cached_property
    def settings(self) -> str:
        """Names all that the features depend on. Raise the first number whenever `_compute` changes."""
        digest = hashlib.sha256(repr((2, self.size, self.blocks, self.low_precision.device.type)).encode())
        for value in self.network.state_dict().values():
            digest.update(value.cpu().flatten().view(torch.uint8).numpy())
        return f"{self.name}-{digest.hexdigest()[:16]}"

    def forward(self, x: Tensor) -> Tensor:
        def compute(images: Tensor) -> Tensor:
            with exactly(images.device):
                return in_equal_chunks(self._compute, images, max(1, PIXELS_AT_ONCE // self.size**2))

        if self.cache and cache.active.get() and not self.blocks:
            return cache.cached(compute, x, f"{self.settings}-{'x'.join(map(str, x.shape[1:]))}", self.shape[0])
        return compute(x)

    def _as_input(self, x: Tensor) -> Tensor:
        x = (x - x.new_tensor(self.mean).view(3, 1, 1)) / x.new_tensor(self.deviation).view(3, 1, 1)
        return x.to(dtype=next(self.network.parameters()).dtype, memory_format=torch.channels_last)

    def _compute(self, x: Tensor) -> Tensor:
        if x.shape[2:] != (self.size, self.size):
            x = F.interpolate(x, self.size, mode="bicubic", antialias=max(x.shape[2:]) > self.size)
        x = self._as_input(x)
        if not self.blocks:
            return F.normalize(self.network(x).float())
        grids = self.network.forward_intermediates(x, indices=self.blocks, intermediates_only=True)
        side = self.shape[1], self.shape[2]
        grids = [grid if grid.shape[2:] == side else F.adaptive_avg_pool2d(grid, side) for grid in grids]
        patches = [F.layer_norm(grid.permute(0, 2, 3, 1).float(), grid.shape[1:2]) for grid in grids]
        return torch.cat(patches, 3).permute(0, 3, 1, 2) / self.shape[0] ** 0.5
