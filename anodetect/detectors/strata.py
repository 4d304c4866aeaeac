"""Predicted strata."""

import numpy as np
import torch
from torch import Tensor, nn

from anodetect.data.source import Samples
from anodetect.detectors.neighbours import Bank
from anodetect.features import Features
from anodetect.features.scaling import Scaler

MOST = 10_000


class NearestClass(nn.Module):
    """Predicts the class of the nearest training sample, as an index into the sorted class names."""

    classes: Tensor

    def __init__(self, features: Features) -> None:
        super().__init__()
        self.features, self.bank = features, Bank()
        self.scaler = Scaler("standard" if features.is_table else "none")
        self.register_buffer("classes", torch.zeros(0))

    def fit(self, samples: Samples, names: list[str]) -> None:
        self.features.fit(samples)
        samples = samples[torch.randperm(len(samples))[:MOST].numpy()]
        assert samples.source.strata is not None
        z, classes = self.features.extract(samples), np.searchsorted(names, samples.source.strata[samples.indices])
        self.classes = torch.from_numpy(classes).to(z.device)[self.bank.fit(self.scaler.fit(z)(z))]

    def nearest(self, z: Tensor) -> Tensor:
        return self.classes[self.bank.search(self.scaler(z), 1)[1][:, 0]]

    def forward(self, x: Tensor) -> Tensor:
        return self.nearest(self.features(x))
