"""The plug-in of docs/detectors.md."""

import torch

from anodetect.detectors import Detector


class Centroid(Detector):
    def __init__(self, features, scaling):
        super().__init__(features, scaling)
        self.register_buffer("centre", torch.zeros(0))

    def learn(self, z, train):
        self.centre = z.mean(0)

    def score(self, z):
        return (z - self.centre).flatten(1).norm(dim=1)
