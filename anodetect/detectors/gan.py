"""The generative adversarial network that AnoGAN and f-AnoGAN share."""

from typing import Annotated, Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from anodetect.config.schema import Count, NotNegative, Widths
from anodetect.detectors import networks
from anodetect.detectors.base import Trained, TrainedConfig, in_chunks
from anodetect.detectors.reconstruction import mean_square
from anodetect.devices import exactly

PENALTY_EVERY = 4


class GANConfig(TrainedConfig):
    channels: Widths
    latent: Count
    feature_weight: NotNegative
    discriminator: Widths | None = None
    gradient_penalty: NotNegative = 0.0
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.5


class GAN(Trained):
    """A small DCGAN (Radford et al. 2016) with the non-saturating loss. The generator starts at the mean image.

    The discriminator mirrors the generator, or is dense with the widths in `discriminator`. `gradient_penalty` weighs
    the R1 penalty on its gradient at real images (Mescheder et al. 2018), which keeps the generator from collapsing.

    `mismatch` is the error of both papers: that of the image plus `feature_weight` times that of the discriminator's
    last features. The features are first scaled to vary as much as the pixels.
    """

    config: GANConfig
    offset: Tensor
    feature_scale: Tensor

    def build(self) -> None:
        self.automatic_optimization = False
        self.generator = networks.decoder(self.shape, self.config.channels, [], self.config.latent, normalised=True)
        dense = self.config.discriminator
        self.discriminator = networks.encoder(self.shape, [] if dense else self.config.channels, dense or [], 1)
        self.centred = networks.Centring(self.shape)
        self.register_buffer("offset", torch.zeros(self.shape))
        self.register_buffer("feature_scale", torch.ones(()))

    def before_training(self, z: Tensor) -> None:
        self.centred.mean, self.offset = z.mean(0), z.mean(0).logit(eps=0.02)

    def generate(self, codes: Tensor) -> Tensor:
        return (self.generator(codes) + self.offset).sigmoid()

    def critique(self, images: Tensor) -> Tensor:
        return self.discriminator[:-1](self.centred(images))

    def judge(self, images: Tensor) -> Tensor:
        """The discriminator's logit of being real."""
        return self.discriminator(self.centred(images))

    def _penalty(self, images: Tensor) -> Tensor | float:
        """It costs as much as the rest of a step, so every fourth step has it, four times as strongly."""
        if not self.config.gradient_penalty or self.global_step % PENALTY_EVERY:
            return 0.0
        images = images.clone().requires_grad_()
        (slope,) = torch.autograd.grad(self.judge(images).sum(), images, create_graph=True)
        return PENALTY_EVERY * self.config.gradient_penalty / 2 * slope.square().sum() / len(images)

    def mismatch(self, images: Tensor, critique: Tensor, generated: Tensor) -> Tensor:
        apart = mean_square(critique - self.critique(generated))
        return mean_square(images - generated) + self.config.feature_weight * self.feature_scale * apart

    def settle(self, z: Tensor) -> None:
        """End the adversarial phase."""
        examples = z[torch.randperm(len(z))[:2000]]
        with exactly(z.device):
            variance = in_chunks(self.critique, examples).var(0).mean()
            self.feature_scale = examples.var(0).mean() / variance.clamp(min=1e-12)

    def descend(self, number: int, network: nn.Module, loss: Tensor, share: float) -> Tensor:
        """One step of one network's optimiser, at this share of the learning rate."""
        optimizer: Any = self.trainer.optimizers[number]
        optimizer.param_groups[0]["lr"] = share * self.schedule.lr
        optimizer.zero_grad()
        self.manual_backward(loss, inputs=list(network.parameters()))
        if network is self.discriminator:  # not through Lightning's wrapper, which would count two steps a batch
            self.trainer.strategy.optimizer_step(optimizer, lambda: None)
        else:
            self.optimizers()[number].step()  # type: ignore[index]
        return loss.detach()

    def training_step(self, images: Tensor, index: int) -> dict[str, Tensor]:
        share = min(1.0, 2 * (1 - self.phase_done(self.global_step)))
        fakes = self.generate(torch.randn(len(images), self.config.latent, device=images.device))
        real, fake = self.judge(torch.cat([images, fakes.detach()])).chunk(2)
        mistakes = (F.softplus(-real) + F.softplus(fake)).mean() + self._penalty(images)
        return {
            "discriminator": self.descend(0, self.discriminator, mistakes, share),
            "generator": self.descend(1, self.generator, F.softplus(-self.judge(fakes)).mean(), share),
        }

    def after_training(self, z: Tensor) -> None:
        self.settle(z)

    def optimizer_of(self, network: nn.Module, momentum: float) -> torch.optim.Optimizer:
        rate, decay = self.schedule.lr, self.schedule.weight_decay
        return torch.optim.AdamW(network.parameters(), rate, (momentum, 0.99), weight_decay=decay, fused=self.may_fuse)

    def configure_optimizers(self) -> Any:
        return [self.optimizer_of(network, self.config.momentum) for network in (self.discriminator, self.generator)]
