"""Features of pretrained networks, from timm."""

import hashlib
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from anodetect.data.source import Samples
from anodetect.errors import AnodetectError, one_line
from anodetect.features import cache
from anodetect.features.base import Features, in_equal_chunks

MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PIXELS_AT_ONCE = 2**17


def has_fast_bfloat16(device: torch.device) -> bool:
    """On such a CPU it is about three times as fast. A GPU is fast anyway, and its models should run on any CPU."""
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@lru_cache(maxsize=1)
def _hub_state(architecture: str) -> dict[str, Tensor]:
    from timm.models import load_state_dict_from_hf

    return dict(load_state_dict_from_hf(f"timm/{architecture}", weights_only=True))


def _read_state(architecture: str, weights: str | None) -> dict[str, Tensor]:
    from timm.models import load_state_dict

    if weights is not None and not Path(weights).expanduser().is_file():
        raise AnodetectError(f"features.weights={weights} does not exist. Give a weights file of timm/{architecture}.")
    try:
        return (
            _hub_state(architecture)
            if weights is None
            else load_state_dict(str(Path(weights).expanduser()), weights_only=True)
        )
    except Exception as error:  # of the network, the hub or the file
        raise _unusable(architecture, weights, one_line(error)[:200]) from None


def _unusable(architecture: str, weights: str | None, cause: str) -> AnodetectError:
    return AnodetectError(
        f"The weights {weights or architecture} could not be loaded ({cause}). Download model.safetensors from "
        f"huggingface.co/timm/{architecture} and give it as features.weights."
    )


class Pretrained(Features):
    """A unit vector for each image, or with `blocks` a grid of patch features from those blocks of the network.

    The weights are saved with the model, and so is the precision: scoring always matches calibration.
    """

    architecture: str
    low_precision: Tensor

    def __init__(
        self,
        shape: tuple[int, ...],
        size: int,
        blocks: list[int] | None,
        weights: str | None,
        precision: str,
        cache: bool,
    ) -> None:
        import timm

        super().__init__()
        self.blocks, self.weights, self.precision, self.cache = blocks, weights, precision, cache
        self.size = self.usable(size)
        with torch.device("meta"):
            network: Any = timm.create_model(self.architecture, num_classes=0, **self.options())
        if blocks:
            if max(blocks) >= len(network.feature_info):
                raise AnodetectError(f"features.blocks must be below {len(network.feature_info)}, not {blocks}.")
            network.prune_intermediate_layers(blocks, prune_norm=False)
            chosen = [network.feature_info[block] for block in blocks]
            side = -(-self.size // chosen[-1]["reduction"])
            self.shape = sum(info["num_chs"] for info in chosen), side, side
        else:
            self.shape = (network.num_features,)
        self.network = network.to_empty(device="cpu").eval().requires_grad_(False)
        self.register_buffer("low_precision", torch.tensor(False))
        self.register_load_state_dict_post_hook(lambda module, _: module.prepare())

    def usable(self, size: int) -> int:
        return size

    def options(self) -> dict[str, Any]:
        return {}

    def adapted(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        return state

    def train(self, mode: bool = True) -> "Pretrained":
        return super().train(False)

    def learn(self, train: Samples) -> None:
        state = self.adapted(_read_state(self.architecture, self.weights))
        for name, own in self.network.state_dict().items():
            if name.endswith("num_batches_tracked"):  # old files lack it, and it has no effect
                own.zero_()
            elif name in state and state[name].shape == own.shape:
                own.copy_(state[name])
            else:
                raise _unusable(self.architecture, self.weights, f"it has no {name} of shape {list(own.shape)}")
        self.low_precision.fill_(
            has_fast_bfloat16(train.device) if self.precision == "auto" else self.precision == "bfloat16"
        )
        self.prepare()

    def prepare(self) -> None:
        self.network.to(
            dtype=torch.bfloat16 if self.low_precision else torch.float32, memory_format=torch.channels_last
        )
        for module in self.network.modules():
            if hasattr(module, "fused_attn"):  # on a CPU the fused kernel is twice as slow in bfloat16
                module.fused_attn = not self.low_precision

    @cached_property
    def settings(self) -> str:
        """Names all that the features depend on. Raise the first number whenever `_compute` changes."""
        digest = hashlib.sha256(repr((1, self.size, self.blocks, self.low_precision.device.type)).encode())
        for value in self.network.state_dict().values():
            digest.update(value.flatten().view(torch.uint8).cpu().numpy())
        return f"{type(self).__name__.lower()}-{digest.hexdigest()[:16]}"

    def forward(self, x: Tensor) -> Tensor:
        def compute(images: Tensor) -> Tensor:
            return in_equal_chunks(self._compute, images, max(1, PIXELS_AT_ONCE // self.size**2))

        if self.cache and cache.active.get() and not self.blocks:
            return cache.cached(compute, x, f"{self.settings}-{'x'.join(map(str, x.shape[1:]))}", self.shape[0])
        return compute(x)

    def _compute(self, x: Tensor) -> Tensor:
        if x.shape[2:] != (self.size, self.size):
            x = F.interpolate(x, self.size, mode="bicubic", antialias=max(x.shape[2:]) > self.size)
        x = (x - x.new_tensor(MEAN).view(3, 1, 1)) / x.new_tensor(DEVIATION).view(3, 1, 1)
        x = x.to(dtype=next(self.network.parameters()).dtype, memory_format=torch.channels_last)
        if not self.blocks:
            return F.normalize(self.network(x).float())
        grids = self.network.forward_intermediates(x, indices=self.blocks, intermediates_only=True)
        side = self.shape[1], self.shape[2]
        grids = [grid if grid.shape[2:] == side else F.adaptive_avg_pool2d(grid, side) for grid in grids]
        patches = [F.layer_norm(grid.permute(0, 2, 3, 1).float(), grid.shape[1:2]) for grid in grids]
        return torch.cat(patches, 3).permute(0, 3, 1, 2) / self.shape[0] ** 0.5


class ResNet18(Pretrained):
    """The penultimate layer of ResNet-18 (He et al. 2016), with torchvision's ImageNet weights."""

    architecture = "resnet18.tv_in1k"


class DINOv2(Pretrained):
    """The class token of DINOv2-small (Oquab et al. 2024). The size is rounded to whole patches."""

    architecture = "vit_small_patch14_dinov2.lvd142m"

    def usable(self, size: int) -> int:
        return 14 * max(1, round(size / 14))

    def options(self) -> dict[str, Any]:
        return {"img_size": self.size}

    def adapted(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """With the position embedding resampled to this size."""
        from timm.models.vision_transformer import checkpoint_filter_fn

        return checkpoint_filter_fn(dict(state), self.network) if "pos_embed" in state else state
