"""AnoGAN."""

import torch
from torch import Tensor

from anodetect.config.schema import Positive, Whole
from anodetect.detectors.gan import GAN, GANConfig
from anodetect.detectors.neighbours import Bank
from anodetect.features.base import in_equal_chunks

CHUNK, STARTS = 64, 1024


class AnoGANConfig(GANConfig):
    search_steps: Whole
    search_rate: Positive


class AnoGAN(GAN):
    """Searches the GAN's latent space for each sample, and scores the mismatch that remains (Schlegl et al. 2017).

    The paper starts each search at a random code. Here it starts at the best of a fixed set, so that it is short
    and the score is not random. Errors are squared, as in f-AnoGAN. Samples are searched together but independently.
    """

    config: AnoGANConfig
    starts: Tensor

    def build(self) -> None:
        super().build()
        self.bank = Bank()
        self.register_buffer("starts", torch.randn(STARTS, self.config.latent))

    def loss(self, z: Tensor) -> Tensor:
        """For validation: the error at which the searches would start."""
        return torch.cdist(z.flatten(1), self.generate(self.starts).flatten(1)).amin(1).square().mean() / self.width

    def after_training(self, z: Tensor) -> None:
        super().after_training(z)
        self.starts = self.starts[self.bank.fit(self.generate(self.starts))]

    @torch.inference_mode(False)
    def _search(self, images: Tensor) -> Tensor:
        images = images.clone()
        with torch.no_grad():
            codes, critique = self.starts[self.bank.search(images, 1)[1][:, 0]], self.critique(images)
        momentum = torch.zeros_like(codes)
        for step in range(self.config.search_steps):
            with torch.enable_grad():
                loss = self.mismatch(images, critique, self.generate(codes.requires_grad_())).sum()
                (slope,) = torch.autograd.grad(loss, codes)
            momentum = 0.5 * momentum + slope / slope.square().mean(1, keepdim=True).sqrt().clamp(min=1e-20)
            codes = codes.detach() - self.config.search_rate * (1 - step / self.config.search_steps) * momentum
        return codes

    def embed(self, z: Tensor) -> Tensor:
        return in_equal_chunks(self._search, z, CHUNK)

    def explain(self, z: Tensor) -> Tensor:
        return z - self.generate(self.embed(z))

    def score(self, z: Tensor) -> Tensor:
        return self.mismatch(z, self.critique(z), self.generate(self.embed(z)))
