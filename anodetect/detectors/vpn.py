"""The volume-preserving network of Doorenbos et al."""

import torch
from torch import Tensor, nn

from anodetect.detectors.networks import mlp


class VolumePreservingNetwork(nn.Module):
    """Pairs of a rotation and a coupling layer, then a last rotation. It starts as the identity.

    A coupling adds a function of the second half of the coordinates to the first. Rotations are Cayley transforms.
    Unlike in the poster, they turn only the last `rotated` coordinates, since their cost is cubic. On wider input,
    the rest of the second half therefore feeds the couplings but stays linear itself.
    """

    def __init__(self, width: int, couplings: int, hidden: list[int], rotated: int) -> None:
        super().__init__()
        self.halves, self.rotated = [width // 2, width - width // 2], min(width, rotated)
        self.skew = nn.Parameter(torch.zeros(couplings + 1, self.rotated, self.rotated))
        self.bias = nn.Parameter(torch.zeros(width))
        self.shifts = nn.ModuleList(mlp([self.halves[1], *hidden, self.halves[0]])[1:] for _ in range(couplings))
        for shift in self.shifts:
            for parameter in list(shift.parameters())[-2:]:
                nn.init.zeros_(parameter)

    def rotations(self) -> tuple[Tensor, ...]:
        identity = torch.eye(self.rotated).to(self.skew)
        skew = (self.skew - self.skew.mT) / (2 * self.rotated**0.5)
        return (2 * torch.linalg.inv_ex(identity + skew).inverse - identity).unbind()

    def _rotate(self, z: Tensor, rotation: Tensor) -> Tensor:
        if self.rotated == z.shape[1]:
            return z @ rotation
        kept, turned = z.split([z.shape[1] - self.rotated, self.rotated], 1)
        return torch.cat([kept, turned @ rotation], 1)

    def _couple(self, z: Tensor, shift: nn.Module, sign: int) -> Tensor:
        first, second = z.split(self.halves, 1)
        return torch.cat([first.add(shift(second), alpha=sign), second], 1)

    def forward(self, z: Tensor, rotations: tuple[Tensor, ...] | None = None) -> Tensor:
        *inner, last = rotations or self.rotations()
        for rotation, shift in zip(inner, self.shifts, strict=True):
            z = self._couple(self._rotate(z, rotation), shift, 1)
        return self._rotate(z, last) + self.bias

    def inverse(self, y: Tensor, rotations: tuple[Tensor, ...] | None = None) -> Tensor:
        *inner, last = rotations or self.rotations()
        z = self._rotate(y - self.bias, last.T)
        for rotation, shift in reversed(list(zip(inner, self.shifts, strict=True))):
            z = self._rotate(self._couple(z, shift, -1), rotation.T)
        return z
