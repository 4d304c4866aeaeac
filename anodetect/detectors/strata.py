"""Predicted strata."""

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

    def fit(self, samples: Samples, classes: Tensor) -> None:
        self.features.fit(samples)
        rows = torch.randperm(len(samples))[:MOST]
        z = self.features.extract(samples[rows.numpy()])
        self.classes = classes[rows].to(z.device)[self.bank.fit(self.scaler.fit(z)(z))]

    def forward(self, x: Tensor) -> Tensor:
        return self.classes[self.bank.search(self.scaler(self.features(x)), 1)[1][:, 0]]
