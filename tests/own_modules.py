"""Modules as users write them."""

import os
import signal
from pathlib import Path

import lightning
import torch

from anodetect.detectors.base import Schedule, Trained
from anodetect.features import Features


class Autoencoder(lightning.LightningModule):
    def __init__(self, width=2, latent=1, note=None):
        super().__init__()
        self.net = torch.nn.Sequential(
            torch.nn.Linear(width, 16), torch.nn.Tanh(), torch.nn.Linear(16, latent), torch.nn.Linear(latent, width)
        )

    def score(self, x):
        return (self.net(x.flatten(1)) - x.flatten(1)).square().mean(1)

    def training_step(self, x):
        self.last = self.score(x).mean()
        self.log("my_loss", self.last)
        return self.last

    def validation_step(self, x):
        self.log("val/loss", self.score(x).mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.02)


class Norm(lightning.LightningModule):
    """Needs no training."""

    def score(self, x):
        return x.flatten(1).norm(dim=1)


class Breaks(Norm):
    """Fails as its argument says, the first time or always."""

    def __init__(self, how, marker=None):
        super().__init__()
        self.how, self.marker = how, marker

    def score(self, x):
        if self.how == "memory" and not Path(self.marker).exists():
            Path(self.marker).touch()
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")
        if self.how == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        return super().score(x)


class WithConstructor(Trained):
    """A network as the manual of 0.2.0 describes it."""

    def __init__(self, features: Features, schedule: Schedule, scaling: str, latent: int):
        super().__init__(features, scaling, schedule)
        self.shared = torch.nn.Sequential(torch.nn.Linear(self.width, latent), torch.nn.Linear(latent, self.width))

    def score(self, z):
        return (self.shared(z.flatten(1)) - z.flatten(1)).square().mean(1)

    def loss(self, z):
        return self.score(z).mean()
