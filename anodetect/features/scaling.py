"""Scaling of a table's columns."""

import torch
from torch import Tensor, nn


class Scaler(nn.Module):
    """`standard` gives every column unit variance, `common` divides all columns by one number, `none` does nothing."""

    centre: Tensor
    scale: Tensor

    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind = kind
        self.register_buffer("centre", torch.zeros(()))
        self.register_buffer("scale", torch.ones(()))

    def fit(self, z: Tensor) -> "Scaler":
        if self.kind != "none":
            deviation, centre = torch.std_mean(z.double(), 0, correction=0)
            if self.kind == "common":
                deviation = deviation.square().mean().sqrt()
            self.centre, self.scale = centre.float(), torch.where(deviation > 0, deviation, len(z) ** -0.5).float()
        return self

    def forward(self, z: Tensor) -> Tensor:
        return z if self.kind == "none" else ((z - self.centre) / self.scale).clamp(-1e9, 1e9)
