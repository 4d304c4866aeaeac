"""Variational autoencoder."""

import torch
import torch.nn.functional as F
from torch import Tensor

from anodetect.config.schema import Count, NotNegative, Score, Widths
from anodetect.detectors import networks
from anodetect.detectors.base import Trained, TrainedConfig
from anodetect.detectors.reconstruction import RelativeError, mean_square


class VAEConfig(TrainedConfig):
    score: Score
    hidden: Widths
    latent: Count
    kl_weight: NotNegative
    channels: Widths = []


class VAE(Trained):
    """A dense variational autoencoder (Kingma and Welling 2014), scored by its reconstruction error.

    The plain score is the mean squared error, as in Vilhes (2024). The default one is a `RelativeError`.
    Both reconstruct from the latent mean: a random draw would make a sample's score a matter of luck.
    Pixels are Bernoulli and other features Gaussian. The latent is at most half as wide as the input.
    """

    config: VAEConfig

    def build(self) -> None:
        config = self.config
        self.pixels, latent = len(self.shape) == 3, max(1, min(config.latent, self.width // 2))
        self.encoder = networks.encoder(self.shape, config.channels, config.hidden, 2 * latent)
        self.decoder = networks.decoder(self.shape, config.channels, config.hidden, latent)
        self.relative = RelativeError() if config.score == "default" else None

    def loss(self, z: Tensor) -> dict[str, Tensor]:
        mean, log_variance = self.encoder(z).chunk(2, dim=1)
        log_variance = log_variance.clamp(max=10)
        decoded = self.decoder(mean + torch.randn_like(mean) * (log_variance / 2).exp())
        misfit = F.binary_cross_entropy_with_logits if self.pixels else F.mse_loss
        divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum() / 2
        return {
            "reconstruction": misfit(decoded, z, reduction="sum") / len(z),
            "kl": self.config.kl_weight / len(z) * divergence,
        }

    def after_training(self, z: Tensor) -> None:
        if self.relative is not None:
            self.relative.fit(z, self.embed)

    def embed(self, z: Tensor) -> Tensor:
        return self.encoder(z).chunk(2, dim=1)[0]

    def _residual(self, z: Tensor, codes: Tensor) -> Tensor:
        decoded = self.decoder(codes)
        return z - (decoded.sigmoid() if self.pixels else decoded)

    def explain(self, z: Tensor) -> Tensor:
        return self._residual(z, self.embed(z))

    def score(self, z: Tensor) -> Tensor:
        codes = self.embed(z)
        error = mean_square(self._residual(z, codes))
        return error if self.relative is None else self.relative(error, z, codes)
