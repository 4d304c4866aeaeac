"""Fast AnoGAN."""

from typing import Any

from torch import Tensor

from anodetect.detectors import networks
from anodetect.detectors.base import Schedule, one_cycle
from anodetect.detectors.gan import GAN
from anodetect.detectors.reconstruction import RelativeError
from anodetect.features import Features


class FAnoGAN(GAN):
    """A GAN, and then an encoder that inverts its frozen generator (Schlegl et al. 2019, the izi_f variant).

    The plain score is the encoder's loss: image error plus discriminator-feature error. The default is that as a
    `RelativeError`. The GAN is a DCGAN, as in Vilhes (2024), where the paper has a Wasserstein GAN.
    """

    def __init__(
        self,
        features: Features,
        schedule: Schedule,
        score: str,
        channels: list[int],
        hidden: list[int],
        latent: int,
        feature_weight: float,
        encoder_share: float,
    ) -> None:
        super().__init__(features, schedule, channels, latent, feature_weight)
        self.encoder_share = encoder_share
        self.encoder = networks.encoder(self.shape, [], hidden, latent)
        self.relative = RelativeError() if score == "default" else None

    def training_step(self, z: Tensor, step: int) -> dict[str, Tensor]:  # type: ignore[override]
        switch = int((1 - self.encoder_share) * self.steps)
        if step < switch:
            return self.adversarial_step(z, step / switch)
        if step == switch:
            self.settle()
        loss = self.mismatch(z, self.critique(z), self.generate(self.encoder(z))).mean()
        return {"encoder": self.descend(2, self.encoder, loss, one_cycle((step - switch) / (self.steps - switch)))}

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
