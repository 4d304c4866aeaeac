"""Deep support vector data description."""

import torch
import torch.nn.functional as F
from torch import Tensor

from anodetect.detectors import networks
from anodetect.detectors.base import Schedule, Train, Trained, in_chunks
from anodetect.detectors.gaussian import Gaussian
from anodetect.errors import AnodetectError
from anodetect.features import Features

CENTRE_MARGIN = 0.1
MOST_EMBEDDED = 10_000


class DeepSVDD(Trained):
    """A network that maps normal samples close to a centre (Ruff et al. 2018), pretrained as an autoencoder.

    Against collapse it has no biases, no bounded activations, and a fixed centre away from zero. Each image is
    contrast-normalised by itself: normalising over a set would break exchangeability.

    The plain score is the squared distance to the centre. The default measures distance by the covariance of the
    training embeddings. The soft boundary's radius is each batch's own optimum, its 1 - nu quantile.
    """

    centre: Tensor
    differentiable = True

    def __init__(
        self,
        features: Features,
        schedule: Schedule,
        scaling: str,
        score: str,
        objective: str,
        nu: float,
        channels: list[int],
        hidden: list[int],
        latent: int,
        pretraining: float,
    ) -> None:
        super().__init__(features, scaling, schedule)
        self.objective, self.nu, self.pretraining = objective, nu, pretraining
        convolves = len(self.shape) == 3 and channels
        self.network = networks.encoder(self.shape, channels, [] if convolves else hidden, latent, bias=False)
        self.decoder = networks.decoder(self.shape, [], hidden, latent)
        self.gaussian = Gaussian(shrinkage=1e-3) if score == "default" else None
        self.register_buffer("centre", torch.zeros(latent))

    def _normalised(self, z: Tensor) -> Tensor:
        if z.ndim == 2:
            return z
        centred = z - z.mean((1, 2, 3), keepdim=True)
        return centred / (centred.abs().mean((1, 2, 3), keepdim=True) + 1e-3)

    def embed(self, z: Tensor) -> Tensor:
        return self.network(self._normalised(z))

    def learn(self, z: Tensor, train: Train) -> None:
        subset = z[torch.randperm(len(z))[:MOST_EMBEDDED]]
        self.is_autoencoder = True
        self.optimise(z, train, self.pretraining)
        mean = in_chunks(self.embed, subset).mean(0)
        self.centre = torch.where(mean < 0, -1, 1) * mean.abs().clamp(min=CENTRE_MARGIN)
        self.is_autoencoder = False
        self.optimise(z, train, 1 - self.pretraining)
        self.after_training(subset)

    def loss(self, z: Tensor) -> Tensor:
        if self.is_autoencoder:
            normalised = self._normalised(z)
            return F.mse_loss(self.decoder(self.network(normalised)), normalised)
        distances = (self.embed(z) - self.centre).square().sum(1)
        if self.objective == "one_class":
            return distances.mean()
        radius = distances.detach().quantile(1 - self.nu)
        return radius + (distances - radius).relu().mean() / self.nu

    def after_training(self, z: Tensor) -> None:
        embedded = in_chunks(self.embed, z)
        if embedded.var(0).sum() <= 1e-10 * self.centre.square().sum():
            raise AnodetectError(
                "Deep SVDD has collapsed: all training samples map to one point. Check that the data varies, and lower "
                "model.lr, model.weight_decay or model.steps."
            )
        if self.gaussian is not None:
            self.gaussian.fit(embedded)

    def score(self, z: Tensor) -> Tensor:
        embedded = self.embed(z)
        return (embedded - self.centre).square().sum(1) if self.gaussian is None else self.gaussian(embedded)
