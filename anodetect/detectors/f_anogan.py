"""Fast AnoGAN."""

from typing import Any

import torch
from torch import Tensor

from anodetect.config.schema import Fraction, Score, Widths
from anodetect.detectors import networks
from anodetect.detectors.base import one_cycle
from anodetect.detectors.gan import GAN, GANConfig
from anodetect.detectors.reconstruction import RelativeError


class FAnoGANConfig(GANConfig):
    score: Score
    hidden: Widths
    encoder_share: Fraction


class FAnoGAN(GAN):
    """A GAN, and then an encoder that inverts its frozen generator (Schlegl et al. 2019, the izi_f variant).

    The plain score is the encoder's loss: image error plus discriminator-feature error. The default is that as a
    `RelativeError`. The GAN is a DCGAN, as in Vilhes (2024), where the paper has a Wasserstein GAN.
    """

    config: FAnoGANConfig

    def build(self) -> None:
        super().build()
        self.first_phase = 1 - self.config.encoder_share
        self.encoder = networks.encoder(self.shape, [], self.config.hidden, self.config.latent)
        self.relative = RelativeError() if self.config.score == "default" else None

    def loss(self, z: Tensor) -> Tensor:
        with torch.no_grad():
            critique = self.critique(z)
        return self.mismatch(z, critique, self.generate(self.encoder(z))).mean()

    def training_step(self, images: Tensor, index: int) -> dict[str, Tensor]:
        if self.global_step < self.second_phase:
            return super().training_step(images, index)
        if self.generator.training and self.training_features is not None:
            self.generator.eval()
            self.settle(self.training_features)
        share = one_cycle(self.phase_done(self.global_step))
        return {"encoder": self.descend(2, self.encoder, self.loss(images), share)}

    def configure_optimizers(self) -> Any:
        return [*super().configure_optimizers(), self.optimizer_of(self.encoder, momentum=0.9)]

    def after_training(self, z: Tensor) -> None:
        super().after_training(z)
        if self.relative is not None:
            self.relative.fit(z, self.embed)

    def embed(self, z: Tensor) -> Tensor:
        return self.encoder(z)

    def explain(self, z: Tensor) -> Tensor:
        return z - self.generate(self.encoder(z))

    def score(self, z: Tensor) -> Tensor:
        codes = self.encoder(z)
        error = self.mismatch(z, self.critique(z), self.generate(codes))
        return error if self.relative is None else self.relative(error, z, codes)
