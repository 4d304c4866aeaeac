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
    `RelativeError`.

    Departures from Schlegl et al., and from the code of Vilhes (2024):
    - The GAN has the non-saturating loss as in Vilhes, where Schlegl et al. have a Wasserstein GAN. It adds an R1
      penalty, and Adam has no momentum.
    - The generator has 16 channels and 24 latents, in place of up to 256 and 100. The discriminator and the encoder
      are dense and see centred pixels; theirs are convolutional.
    - The discriminator's features are scaled to vary as much as the pixels before `feature_weight` applies.
    - The encoder's output is not bounded by a tanh.
    - Each phase takes a few passes over the data, in place of 20 to 50, with a higher learning rate that decays.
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
        return self.mismatch(z, critique, self.generate(self.embed(z))).mean()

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
        return self.encoder(self.centred(z))

    def explain(self, z: Tensor) -> Tensor:
        return z - self.generate(self.embed(z))

    def plain_score(self, z: Tensor) -> Tensor:
        return self.mismatch(z, self.critique(z), self.generate(self.embed(z)))

    def score(self, z: Tensor) -> Tensor:
        codes = self.embed(z)
        error = self.mismatch(z, self.critique(z), self.generate(codes))
        return error if self.relative is None else self.relative(error, z, codes)
