"""Deep support vector data description."""

from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from anodetect.config.schema import Count, Fraction, Score, Widths
from anodetect.detectors import networks
from anodetect.detectors.base import Trained, TrainedConfig, in_chunks, with_total
from anodetect.detectors.gaussian import Gaussian
from anodetect.devices import exactly
from anodetect.errors import AnodetectError

CENTRE_MARGIN = 0.1
MOST_EMBEDDED = 10_000


class DeepSVDDConfig(TrainedConfig):
    score: Score
    objective: Literal["one_class", "soft_boundary"]
    nu: Fraction
    channels: Widths
    hidden: Widths
    latent: Count
    pretraining: Annotated[float, Field(ge=0, lt=1)]

    def idle(self, is_table: bool) -> dict[str, str]:
        idle = {"channels": "it is for images"} if is_table else {}
        return idle | ({"nu": "it is for model.objective=soft_boundary"} if self.objective == "one_class" else {})


class DeepSVDD(Trained):
    """A network that maps normal samples close to a centre (Ruff et al. 2018), pretrained as an autoencoder.

    Against collapse it has no biases, no bounded activations, and a fixed centre away from zero. Each image is
    contrast-normalised by itself: normalising over a set would break exchangeability.

    The plain score is the squared distance to the centre. The default ignores the centre: it is the Mahalanobis
    distance from the training embeddings.

    Departures from Ruff et al., and from the code of Vilhes (2024):
    - There is no effective weight decay. AdamW multiplies `weight_decay` by the learning rate, so by default the
      weights shrink by under 0.01% in all. Both of those add an L2 term to the loss.
    - Strided convolutions with 16 and 32 channels lead to 128 dimensions, in place of a LeNet with pooling and batch
      normalisation to 32 or 64.
    - It takes up to 7 passes over the data, in place of 150 or 20, with one cycle of the learning rate for each phase.
    - The pretraining, which Vilhes leaves out, has a dense decoder.
    - The soft boundary's radius is each batch's own optimum, its 1 - nu quantile.
    """

    config: DeepSVDDConfig
    centre: Tensor
    differentiable = True

    def build(self) -> None:
        config, self.first_phase = self.config, self.config.pretraining
        hidden = [] if len(self.shape) == 3 and config.channels else config.hidden
        self.network = networks.encoder(self.shape, config.channels, hidden, config.latent, bias=False)
        self.decoder = networks.decoder(self.shape, [], config.hidden, config.latent)
        self.gaussian = Gaussian(shrinkage=1e-3) if config.score == "default" else None
        self.register_buffer("centre", torch.zeros(config.latent))

    def _normalised(self, z: Tensor) -> Tensor:
        if z.ndim == 2:
            return z
        centred = z - z.mean((1, 2, 3), keepdim=True)
        return centred / (centred.abs().mean((1, 2, 3), keepdim=True) + 1e-3)

    def embed(self, z: Tensor) -> Tensor:
        return self.network(self._normalised(z))

    def _embedded(self, z: Tensor) -> Tensor:
        with exactly(z.device):
            return in_chunks(self.embed, z[torch.randperm(len(z))[:MOST_EMBEDDED]])

    def _fix_centre(self, embedded: Tensor) -> None:
        mean = embedded.mean(0)
        self.centre = torch.where(mean < 0, -1, 1) * mean.abs().clamp(min=CENTRE_MARGIN)

    def training_step(self, z: Tensor, index: int) -> dict[str, Tensor]:
        if self.global_step < self.second_phase:
            normalised = self._normalised(z)
            return with_total({"pretraining": F.mse_loss(self.decoder(self.network(normalised)), normalised)})
        if self.global_step == self.second_phase and self.training_features is not None:
            self._fix_centre(self._embedded(self.training_features))
            self.trainer.optimizers[0].state.clear()
        return with_total({"distance": self.loss(z)})

    def loss(self, z: Tensor) -> Tensor:
        distances = (self.embed(z) - self.centre).square().sum(1)
        if self.config.objective == "one_class":
            return distances.mean()
        radius = distances.detach().float().quantile(1 - self.config.nu)
        return radius + (distances - radius).relu().mean() / self.config.nu

    def after_training(self, z: Tensor) -> None:
        embedded = self._embedded(z)
        if not self.centre.any():  # training ended before it was fixed
            self._fix_centre(embedded)
        if embedded.var(0).sum() <= 1e-10 * self.centre.square().sum():
            raise AnodetectError(
                "Deep SVDD has collapsed: all training samples map to one point. Check that the data varies, and lower "
                "model.lr, model.weight_decay or model.steps."
            )
        if self.gaussian is not None:
            self.gaussian.fit(embedded)

    def plain_score(self, z: Tensor) -> Tensor:
        return (self.embed(z) - self.centre).square().sum(1)

    def score(self, z: Tensor) -> Tensor:
        return self.plain_score(z) if self.gaussian is None else self.gaussian(self.embed(z))
