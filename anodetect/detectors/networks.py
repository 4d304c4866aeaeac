"""Small networks that several detectors share. They fit any input shape."""

from itertools import pairwise
from math import ceil, prod
from typing import Any, Literal

import torch
from torch import Tensor, nn

SLOPE = 0.1
Activation = Literal["leaky_relu", "gelu"]


def _activation(name: Activation) -> nn.Module:
    return nn.GELU() if name == "gelu" else nn.LeakyReLU(SLOPE)


class Centring(nn.Module):
    """Subtracts the mean training sample. Adam learns several times as fast from pixels that are centred."""

    mean: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *arguments: Any) -> None:
        """A network of format 1 took its input as it came."""
        state.setdefault(f"{prefix}mean", torch.zeros_like(self.mean))
        super()._load_from_state_dict(state, prefix, *arguments)

    def forward(self, z: Tensor) -> Tensor:
        return z - self.mean


def mlp(widths: list[int], bias: bool = True, activation: Activation = "leaky_relu") -> nn.Sequential:
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs, bias), _activation(activation)]
    return nn.Sequential(*layers[:-1])


def _halved(shape: tuple[int, ...], channels: list[int]) -> tuple[int, ...]:
    return channels[-1], *(ceil(side / 2 ** len(channels)) for side in shape[1:])


def encoder(
    shape: tuple[int, ...],
    channels: list[int],
    hidden: list[int],
    out: int,
    bias: bool = True,
    activation: Activation = "leaky_relu",
    normalised: bool = False,
) -> nn.Sequential:
    """A strided convolution for each of `channels` if the input is an image, then dense layers.

    `normalised` puts a batch normalisation between the two kinds.
    """
    if len(shape) == 1 or not channels:
        return mlp([prod(shape), *hidden, out], bias, activation)
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([shape[0], *channels]):
        size = 3 if layers else 5
        layers += [nn.Conv2d(inputs, outputs, size, 2, size // 2, bias=bias), _activation(activation)]
    if normalised:
        layers.append(nn.BatchNorm2d(channels[-1], affine=False))
    network = nn.Sequential(*layers, *mlp([prod(_halved(shape, channels)), *hidden, out], bias, activation))
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


class Unflatten(nn.Module):
    """Into images whose channels lie last in memory, as the convolutions want them."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, x: Tensor) -> Tensor:
        return x.view(-1, *self.shape[1:], self.shape[0]).permute(0, 3, 1, 2)


class Crop(nn.Module):
    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        self.height, self.width = height, width

    def forward(self, x: Tensor) -> Tensor:
        return x[..., : self.height, : self.width]


def decoder(
    shape: tuple[int, ...],
    channels: list[int],
    hidden: list[int],
    latent: int,
    normalised: bool = False,
    activation: Activation = "leaky_relu",
) -> nn.Sequential:
    """The mirror image of `encoder`. `normalised` puts a batch normalisation before each convolution."""
    if len(shape) == 1 or not channels:
        return nn.Sequential(*mlp([latent, *hidden[::-1], prod(shape)], activation=activation), nn.Unflatten(1, shape))
    start = _halved(shape, channels)
    layers = [*mlp([latent, *hidden[::-1], prod(start)], activation=activation), Unflatten(start)]
    # A sub-pixel convolution does the last doubling: a transposed one onto so few channels is slow on a CPU.
    doublings: list[nn.Module] = [nn.ConvTranspose2d(a, b, 4, 2, 1) for a, b in pairwise(channels[::-1])]
    doublings.append(nn.Sequential(nn.Conv2d(channels[0], 4 * shape[0], 3, padding=1), nn.PixelShuffle(2)))
    for inputs, doubling in zip(channels[::-1], doublings, strict=True):
        layers += [nn.BatchNorm2d(inputs) if normalised else nn.Identity(), _activation(activation), doubling]
    return nn.Sequential(*layers, Crop(*shape[1:])).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
