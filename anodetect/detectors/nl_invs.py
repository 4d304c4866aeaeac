"""Non-linear invariants."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from anodetect.config.schema import Count, Fraction, NotNegative, Score, Whole, Widths
from anodetect.detectors.base import Trained, TrainedConfig, in_chunks
from anodetect.detectors.gaussian import Gaussian, principal_axes
from anodetect.detectors.neighbours import Bank
from anodetect.detectors.networks import Activation
from anodetect.detectors.vpn import VolumePreservingNetwork
from anodetect.errors import AnodetectError
from anodetect.features.base import in_equal_chunks

MOST_NEIGHBOURS = 50_000
NARROW = 64


def count_invariants(variances: Tensor, share: float) -> int:
    """How many of the smallest principal components together explain less than `share` of the variance.

    At least one more than those without any variance, such as constant columns, or nothing would be left to learn.
    """
    least = min(len(variances), 1 + int((variances <= 1e-10 * variances.sum()).sum()))
    return max(least, int((variances.cumsum(0) < share * variances.sum()).sum()))


class NLInvsConfig(TrainedConfig):
    score: Score
    knn_weight: NotNegative
    variance_share: Fraction
    invariants: Count | None
    couplings: Whole
    hidden: Widths
    rotated: Count
    activation: Activation = "leaky_relu"

    def idle(self, is_table: bool) -> dict[str, str]:
        idle = {"knn_weight": "model.score=plain has no such term"} if self.score == "plain" else {}
        return idle | ({"variance_share": "model.invariants sets K"} if self.invariants else {})


class NLInvs(Trained):
    """K outputs of a volume-preserving network that stay near zero on normal data (Doorenbos et al.).

    The loss is the squared invariants plus the error of reconstructing with them set to zero. The plain score is the
    poster's equation 2. The default adds `knn_weight` times K times the distance to the 2 nearest training samples,
    over its training mean, like the conference version.

    Departures from the poster and its code:
    - K counts the smallest principal components that explain 25% of the variance, not 2%. The smallest ones are
      noise, which no network can predict.
    - The 2-NN term has the weight 20, where the conference version has 1. `knn_weight=1` gives theirs.
    - Each rotation turns blocks of `rotated` coordinates, not all at once, and the layers shuffle the coordinates.
    - The network starts as exact PCA. After training, the invariants are turned among themselves until they are
      uncorrelated, as PCA's are; that changes neither loss.
    - It takes up to 1,000 steps with one cycle of the learning rate, and clips the gradient.
    - Small grey images are seen as gradient histograms, and a table's columns are scaled.
    """

    config: NLInvsConfig
    mean: Tensor
    axes: Tensor
    spread: Tensor
    count: Tensor
    spacing: Tensor

    def build(self) -> None:
        config = self.config
        if self.width < 2 or (config.invariants or 0) > self.width:
            raise AnodetectError(
                f"nl_invs needs 2 or more features, and no fewer than model.invariants; there are {self.width}."
            )
        # Adam moves every weight alike, so a wide layer's output would jump in proportion to its inputs. A wide
        # network also learns its training samples by heart in fewer passes.
        share = min(1, NARROW / self.width)
        self.schedule = config.model_copy(update={"lr": config.lr * share, "epochs": round(config.epochs * share)})
        self.knn_weight = config.knn_weight if config.score == "default" else 0
        self.network = VolumePreservingNetwork(
            self.width, config.couplings, config.hidden, config.rotated, config.activation
        )
        self.errors, self.bank = Gaussian(shrinkage=0), Bank()
        for name in ("mean", "axes", "spread", "count", "spacing"):
            self.register_buffer(name, torch.zeros(()))

    def _principal(self, z: Tensor) -> Tensor:
        return (z.flatten(1) - self.mean) / self.spread @ self.axes

    def before_training(self, z: Tensor) -> None:
        mean, variances, axes = principal_axes(z.flatten(1))
        self.mean, self.axes, self.spread = mean.float(), axes.float(), variances.mean().sqrt().float().clamp(min=1e-12)
        self.count = z.new_tensor(self.config.invariants or count_invariants(variances, self.config.variance_share))

    def loss(self, z: Tensor) -> dict[str, Tensor]:
        z, k, rotations = self._principal(z), int(self.count), self.network.rotations()
        invariants, free = self.network(z, rotations).split([k, self.width - k], 1)
        restored = self.network.inverse(F.pad(free, (k, 0)), rotations)
        error = F.mse_loss(restored, z, reduction="sum")
        return {"invariants": invariants.square().sum() / len(z), "reconstruction": error / len(z)}

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 1.0, foreach=True)  # against heavy tails

    def after_training(self, z: Tensor) -> None:
        self.errors.fit(in_chunks(self.embed, z, 4096)[:, : int(self.count)], floor=1e-8)
        if self.knn_weight:
            z = z[torch.randperm(len(z))[:MOST_NEIGHBOURS]]
            self.bank.fit(z, copies=3)
            self.spacing = self.bank.search(z[:1000], 3)[0][:, 1:].mean() + 1e-12

    def embed(self, z: Tensor) -> Tensor:
        """The invariants come first."""
        return self.network(self._principal(z))

    def explain(self, z: Tensor) -> Tensor:
        k = int(self.count)
        restored = self.network.inverse(F.pad(self.embed(z)[:, k:], (k, 0)))
        return z - (restored @ self.axes.T * self.spread + self.mean).view_as(z)

    def plain_score(self, z: Tensor) -> Tensor:
        """Dividing by tiny variances magnifies rounding, which therefore must not vary with the batch's size."""
        return self.errors(in_equal_chunks(self.embed, z, 256)[:, : int(self.count)])

    def score(self, z: Tensor) -> Tensor:
        if not self.knn_weight:
            return self.plain_score(z)
        apart = self.bank.search(z, 2)[0].mean(1) / self.spacing
        return self.plain_score(z) + self.knn_weight * int(self.count) * apart
