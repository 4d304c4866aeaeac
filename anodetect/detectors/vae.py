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
    activation: networks.Activation = "leaky_relu"
    batch_norm: bool = False


class VAE(Trained):
    """A dense variational autoencoder (Kingma and Welling 2014), scored by its reconstruction error.

    The plain score is the mean squared error, as in Vilhes (2024). The default one is a `RelativeError`. The KL term
    has the weight `kl_weight`, by default 1 as there.

    Departures from that paper and its code:
    - Scores reconstruct from the latent mean. A random draw would make a sample's score a matter of luck.
    - The network is 784-256-128-10 with GELU, in place of 784-512-256-10. Its input is centred, and its output starts
      at the mean image. The latent is at most half as wide as the input.
    - It takes fewer steps, of AdamW with weight decay and one cycle of a far higher learning rate.
    - Pixels are Bernoulli as there, but other features are Gaussian.
    """

    config: VAEConfig

    def build(self) -> None:
        config = self.config
        self.pixels, latent = len(self.shape) == 3, max(1, min(config.latent, self.width // 2))
        layout = self.shape, config.channels, config.hidden
        self.centred, self.baseline = networks.Centring(self.shape), networks.Centring(self.shape)
        self.encoder = networks.encoder(*layout, 2 * latent, activation=config.activation, normalised=config.batch_norm)
        self.decoder = networks.decoder(*layout, latent, activation=config.activation, normalised=config.batch_norm)
        self.relative = RelativeError() if config.score == "default" else None

    def before_training(self, z: Tensor) -> None:
        self.centred.mean = z.mean(0)
        self.baseline.mean = z.mean(0).logit(eps=0.01) if self.pixels else z.mean(0)

    def _decode(self, codes: Tensor) -> Tensor:
        return self.decoder(codes) + self.baseline.mean

    def loss(self, z: Tensor) -> dict[str, Tensor]:
        mean, log_variance = self.encoder(self.centred(z)).chunk(2, dim=1)
        log_variance = log_variance.clamp(max=10)
        decoded = self._decode(mean + torch.randn_like(mean) * (log_variance / 2).exp())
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
        return self.encoder(self.centred(z)).chunk(2, dim=1)[0]

    def _residual(self, z: Tensor, codes: Tensor) -> Tensor:
        decoded = self._decode(codes)
        return z - (decoded.sigmoid() if self.pixels else decoded)

    def explain(self, z: Tensor) -> Tensor:
        return self._residual(z, self.embed(z))

    def plain_score(self, z: Tensor) -> Tensor:
        return mean_square(self.explain(z))

    def score(self, z: Tensor) -> Tensor:
        codes = self.embed(z)
        error = mean_square(self._residual(z, codes))
        return error if self.relative is None else self.relative(error, z, codes)
