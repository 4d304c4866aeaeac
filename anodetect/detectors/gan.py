"""The generative adversarial network that AnoGAN and f-AnoGAN share."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from anodetect.detectors import networks
from anodetect.detectors.base import Schedule, Trained, in_chunks
from anodetect.detectors.reconstruction import mean_square
from anodetect.features import Features


class GAN(Trained):
    """A small DCGAN (Radford et al. 2016) with the non-saturating loss. The generator starts at the mean image.

    `mismatch` is the error of both papers: that of the image plus `feature_weight` times that of the discriminator's
    last features. The features are first scaled to vary as much as the pixels.
    """

    offset: Tensor
    feature_scale: Tensor

    def __init__(
        self, features: Features, schedule: Schedule, channels: list[int], latent: int, feature_weight: float
    ) -> None:
        super().__init__(features, "none", schedule)
        self.automatic_optimization = False
        self.latent, self.feature_weight = latent, feature_weight
        self.generator = networks.decoder(self.shape, channels, [], latent, normalised=True)
        self.discriminator = networks.encoder(self.shape, channels, [], 1)
        self.register_buffer("offset", torch.zeros(self.shape))
        self.register_buffer("feature_scale", torch.ones(()))

    def before_training(self, z: Tensor) -> Tensor:
        self.offset = z.mean(0).logit(eps=0.02)
        self.examples = z[torch.randperm(len(z))[:2000]]
        return z

    def generate(self, codes: Tensor) -> Tensor:
        return (self.generator(codes) + self.offset).sigmoid()

    def critique(self, images: Tensor) -> Tensor:
        return self.discriminator[:-1](images)

    def mismatch(self, images: Tensor, critique: Tensor, generated: Tensor) -> Tensor:
        apart = mean_square(critique - self.critique(generated))
        return mean_square(images - generated) + self.feature_weight * self.feature_scale * apart

    @torch.no_grad()
    def settle(self) -> None:
        """End the adversarial phase."""
        self.generator.eval().requires_grad_(False)
        self.discriminator.requires_grad_(False)
        variance = in_chunks(self.critique, self.examples).var(0).mean()
        self.feature_scale = self.examples.var(0).mean() / variance.clamp(min=1e-12)

    def descend(self, number: int, network: nn.Module, loss: Tensor, share: float) -> Tensor:
        """One step of one network's optimiser, at this share of the learning rate."""
        optimizer: Any = self.trainer.optimizers[number]
        optimizer.param_groups[0]["lr"] = share * self.schedule.lr
        optimizer.zero_grad()
        self.manual_backward(loss, inputs=list(network.parameters()))
        optimizer.step()
        return loss.detach()

    def adversarial_step(self, images: Tensor, done: float) -> dict[str, Tensor]:
        share = min(1.0, 2 * (1 - done))
        fakes = self.generate(torch.randn(len(images), self.latent, device=images.device))
        real, fake = self.discriminator(torch.cat([images, fakes.detach()])).chunk(2)
        losses = {
            "discriminator": self.descend(0, self.discriminator, (F.softplus(-real) + F.softplus(fake)).mean(), share)
        }
        return losses | {
            "generator": self.descend(1, self.generator, F.softplus(-self.discriminator(fakes)).mean(), share)
        }

    def training_step(self, z: Tensor, step: int) -> dict[str, Tensor]:  # type: ignore[override]
        return self.adversarial_step(z, step / self.steps)

    def after_training(self, z: Tensor) -> None:
        self.settle()
        del self.examples

    def optimizer_of(self, network: nn.Module, momentum: float = 0.5) -> torch.optim.Optimizer:
        rate, decay = self.schedule.lr, self.schedule.weight_decay
        return torch.optim.AdamW(network.parameters(), rate, (momentum, 0.99), weight_decay=decay, fused=True)

    def configure_optimizers(self) -> Any:
        return [self.optimizer_of(self.discriminator), self.optimizer_of(self.generator)]
