"""The volume-preserving network of Doorenbos et al."""

from typing import Any

import torch
from torch import Tensor, nn

from anodetect.detectors.networks import Activation, mlp


class VolumePreservingNetwork(nn.Module):
    """Pairs of a rotation and a coupling layer, then a last rotation. It starts as the identity.

    A coupling adds a function of the second half of the coordinates to the first. One rotation of all coordinates has
    a cubic cost, so each rotation here turns blocks of `rotated` coordinates, by Cayley transforms. Every layer takes
    the coordinates in a random order of its own. That gives it other blocks and other halves, so all coordinates mix.
    """

    orders: Tensor

    def __init__(self, width: int, couplings: int, hidden: list[int], rotated: int, activation: Activation) -> None:
        super().__init__()
        self.halves, self.side = [width // 2, width - width // 2], min(width, rotated)
        self.blocks, layers = width // self.side, couplings + 1
        self.skew = nn.Parameter(torch.zeros(layers, self.blocks, self.side, self.side))
        self.bias = nn.Parameter(torch.zeros(width))
        widths = [self.halves[1], *hidden, self.halves[0]]
        self.shifts = nn.ModuleList(mlp(widths, activation=activation)[1:] for _ in range(couplings))
        for shift in self.shifts:
            for parameter in list(shift.parameters())[-2:]:
                nn.init.zeros_(parameter)
        # The first layer keeps the order, in which it predicts the small principal components from the large ones.
        orders = [torch.arange(width), *(torch.randperm(width) for _ in range(couplings))]
        self.register_buffer("orders", torch.stack(orders))

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *arguments: Any) -> None:
        """A network of format 1 kept one order throughout, and turned only its last block."""
        if f"{prefix}orders" not in state:
            skew = torch.zeros_like(self.skew)
            skew[:, -1] = state[f"{prefix}skew"]
            state[f"{prefix}skew"], state[f"{prefix}orders"] = skew, self.orders.sort().values
        super()._load_from_state_dict(state, prefix, *arguments)

    def rotations(self) -> tuple[Tensor, ...]:
        """For each layer, the matrices of its blocks."""
        identity = torch.eye(self.side).to(self.skew)
        skew = (self.skew - self.skew.mT) / (2 * self.side**0.5)
        return (2 * torch.linalg.inv_ex(identity + skew).inverse - identity).unbind()

    def _rotate(self, z: Tensor, rotation: Tensor) -> Tensor:
        """The first coordinates may be too few to fill a block. In other layers, those are others."""
        kept, turned = z.tensor_split([z.shape[1] % self.side], 1)
        blocks = turned.unflatten(1, (self.blocks, self.side)).transpose(0, 1)
        return torch.cat([kept, (blocks @ rotation).transpose(0, 1).flatten(1)], 1)

    def _couple(self, z: Tensor, layer: int, sign: int) -> Tensor:
        if layer == len(self.shifts):
            return z
        first, second = z.split(self.halves, 1)
        return torch.cat([first.add(self.shifts[layer](second), alpha=sign), second], 1)

    def _steps(self) -> Tensor:
        """What takes the coordinates from their own order to each layer's in turn, and then back to their own."""
        places = self.orders.argsort()
        return torch.cat([self.orders[:1], places[:-1].gather(1, self.orders[1:]), places[-1:]])

    def forward(self, z: Tensor, rotations: tuple[Tensor, ...] | None = None) -> Tensor:
        steps = self._steps()
        for layer, rotation in enumerate(rotations or self.rotations()):
            z = self._couple(self._rotate(z.index_select(1, steps[layer]), rotation), layer, 1)
        return z.index_select(1, steps[-1]) + self.bias

    def inverse(self, y: Tensor, rotations: tuple[Tensor, ...] | None = None) -> Tensor:
        steps_back = self._steps().argsort()
        z = (y - self.bias).index_select(1, steps_back[-1])
        for layer, rotation in reversed(list(enumerate(rotations or self.rotations()))):
            z = self._rotate(self._couple(z, layer, -1), rotation.mT).index_select(1, steps_back[layer])
        return z
