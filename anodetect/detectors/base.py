"""The base classes of all detectors."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor, nn

from anodetect.data.source import Samples
from anodetect.features import Features
from anodetect.features.scaling import Scaler

FEWEST_STEPS = 300

Train = Callable[["Detector", "Batches"], None]
"""Runs a Lightning Trainer on a detector."""


class Detector(LightningModule):
    """Learns from the features `z` of normal samples, and gives each sample a score that is higher for anomalies.

    A subclass implements `learn` and `score`, and keeps all that it learns in parameters and buffers. Buffers may
    change shape. `scaling` says how a table's columns are scaled; `most` bounds the samples that it learns from.
    """

    differentiable = False
    """Whether the score's gradient may stand in for `explain` as the heat map of an image."""

    def __init__(self, features: Features, scaling: str = "none", most: int | None = None) -> None:
        super().__init__()
        self.features, self.most = features, most
        self.shape, self.width = features.shape, math.prod(features.shape)
        self.scaler = Scaler(scaling if features.is_table else "none")

    def fit(self, samples: Samples, train: Train) -> None:
        self.features.fit(samples)
        z = self.features.extract(samples.at_most(self.most or len(samples)))
        self.learn(self.scaler.fit(z)(z), train)

    def learn(self, z: Tensor, train: Train) -> None:
        raise NotImplementedError

    def score(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def embed(self, z: Tensor) -> Tensor | None:
        """The detector's own representation of each sample, if it has one."""
        return None

    def explain(self, z: Tensor) -> Tensor | None:
        """Each sample less the normal one that the detector would expect in its place; or a heat map (n, h, w)."""
        return None

    def encode(self, x: Tensor) -> Tensor:
        return self.scaler(self.features(x))

    def assess(self, z: Tensor) -> dict[str, Tensor]:
        """The `score`, and a `heat` map whose maximum it is, if the detector has one."""
        return {"score": self.score(z)}

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        return self.assess(self.encode(x))


@dataclass(frozen=True)
class Schedule:
    """A budget of `steps`, cut short (to no fewer than 300) where data would be seen more than `epochs` times."""

    steps: int
    epochs: int
    batch_size: int
    lr: float
    weight_decay: float


class Batches:
    """Shuffled batches of equal size, indexed whole from one tensor."""

    def __init__(self, z: Tensor, schedule: Schedule, share: float = 1.0) -> None:
        self.z, self.size = z, min(schedule.batch_size, len(z))
        passes = schedule.epochs * math.ceil(len(z) / self.size)
        self.steps = round(share * min(schedule.steps, max(FEWEST_STEPS, passes)))

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[Tensor]:
        per_epoch = len(self.z) // self.size
        for step in range(self.steps):
            if step % per_epoch == 0:
                order = torch.randperm(len(self.z)).to(self.z.device).split(self.size)
            yield self.z[order[step % per_epoch]]


class Trained(Detector):
    """A detector that minimises `loss` with AdamW and a one-cycle learning rate. `steps=0` leaves it untrained."""

    def __init__(self, features: Features, scaling: str, schedule: Schedule) -> None:
        super().__init__(features, scaling)
        self.schedule = schedule

    def before_training(self, z: Tensor) -> Tensor:
        """Initialise from the training features, and return them as `loss` takes them."""
        return z

    def loss(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def after_training(self, z: Tensor) -> None:
        """Fix whatever else the score needs."""

    def optimise(self, z: Tensor, train: Train, share: float = 1.0) -> None:
        """Spend this share of the steps, with new optimisers. `self.steps` is their number."""
        batches = Batches(z, self.schedule, share)
        self.steps = len(batches)
        train(self, batches)

    def learn(self, z: Tensor, train: Train) -> None:
        self.optimise(self.before_training(z), train)
        self.after_training(z)

    def training_step(self, z: Tensor) -> Any:
        return self.loss(z)

    def configure_optimizers(self) -> Any:
        own = [p for name, p in self.named_parameters() if not name.startswith("features.")]
        optimizer = torch.optim.AdamW(own, self.schedule.lr, weight_decay=self.schedule.weight_decay, fused=True)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: one_cycle(step / self.steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


def one_cycle(done: float) -> float:
    """The share of the peak learning rate: a short warm-up, then a cosine to zero."""
    return min(1.0, 0.05 + done / 0.1) * (1 + math.cos(math.pi * min(done, 1.0))) / 2


def in_chunks(function: Callable[[Tensor], Tensor] | nn.Module, z: Tensor, size: int = 512) -> Tensor:
    """Apply a network to many samples without holding all its activations."""
    first = function(z[:size])
    if len(z) <= size:
        return first
    # Small results kept between the large temporaries would fragment the heap, so all go into one tensor.
    results = first.new_empty(len(z), *first.shape[1:])
    results[:size] = first
    for start in range(size, len(z), size):
        results[start : start + size] = function(z[start : start + size])
    return results
