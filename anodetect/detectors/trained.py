"""The base class of the detectors that take gradient steps."""

import copy
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anodetect.config.keys import PASSED_TO_MEMBERS
from anodetect.config.resolve import Choice
from anodetect.config.schema import Count, NotNegative, Positive, Scaling, Schema, Whole
from anodetect.data.loaders import loader
from anodetect.data.source import Samples
from anodetect.detectors.detector import Detector
from anodetect.devices import exactly, seeded
from anodetect.errors import AnodetectError
from anodetect.features import Features
from anodetect.trainer import trainer_on

FEWEST_STEPS = 300


class Schedule(Schema):
    """A budget of `steps`, cut short (to no fewer than 300) where data would be seen more than `epochs` times."""

    steps: Whole = 1000
    epochs: Whole = 100
    batch_size: Count = 64
    lr: Positive = 1e-3
    weight_decay: NotNegative = 0.0

    def steps_for(self, samples: int) -> int:
        return min(self.steps, max(FEWEST_STEPS, self.epochs * math.ceil(samples / self.batch_size)))


class TrainedConfig(Schedule):
    scaling: Scaling = "none"


class Trained(Detector):
    """A detector that minimises `loss` with AdamW and a one-cycle learning rate. `steps=0` leaves it untrained.

    The Trainer's `max_steps` or `max_epochs` set the length, and without them the schedule does.
    """

    config: TrainedConfig
    first_phase = 0.0
    """The share of the steps that serve another aim than `loss`. Each phase has its own cycle of the learning rate."""

    def __init__(
        self,
        features: Features | Choice = "auto",
        scaling: str | None = None,
        schedule: Schedule | None = None,
        **keys: Any,
    ) -> None:
        super().__init__(features, scaling, **dict(schedule or {}) | keys)
        self.schedule: Schedule = self.config
        self.steps, self.second_phase = 1, 0
        self.member_samples: Samples | None = None
        self.training_features: Tensor | None = None

    def before_training(self, z: Tensor) -> None:
        """Initialise from the training features. It is not called when training is resumed."""

    def loss(self, z: Tensor) -> Tensor | dict[str, Tensor]:
        """Or its terms by name, which are logged and added up."""
        raise NotImplementedError

    def after_training(self, z: Tensor) -> None:
        """Fix whatever else the score needs."""

    def phase_done(self, step: int) -> float:
        start, end = (0, self.second_phase) if step < self.second_phase else (self.second_phase, self.steps)
        return (step - start) / max(1, end - start)

    @property
    def may_fuse(self) -> bool:
        """A fused optimiser is faster, but under mixed precision its gradients cannot be clipped."""
        return self.trainer.precision == "32-true"

    def configure_optimizers(self) -> Any:
        own = [p for name, p in self.named_parameters() if not name.startswith("features.")]
        optimizer = torch.optim.AdamW(
            own, self.schedule.lr, weight_decay=self.schedule.weight_decay, fused=self.may_fuse
        )
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: one_cycle(self.phase_done(step)))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def fit(self, samples: Samples) -> None:
        """As a member of an ensemble: under a Trainer of its own, which is like the ensemble's."""
        options = {key: getattr(self.trainer, key) for key in PASSED_TO_MEMBERS} | {"logger": self.trainer.loggers}
        self.member_samples = samples
        with trainer_on(samples.device, [], limit_val_batches=0, **options) as trainer, torch.enable_grad():
            trainer.fit(self)

    def train_dataloader(self) -> Any:
        return self.prepared["train"]

    def on_fit_start(self) -> None:
        """Features are computed once, and batches are cut from them."""
        if self.member_samples is None:
            samples, is_validation = self.datamodule.splits.train, self.datamodule.splits.is_validation
        else:
            samples, is_validation = self.member_samples, np.zeros(len(self.member_samples), dtype=bool)
        with exactly(self.device):
            self.features.fit(samples)
            z = self.features.extract(samples)
            self.training_features = z = (self.scaler if self.has_learned else self.scaler.fit(z))(z)
            returned = None if self.has_learned else self.before_training(z)  # type: ignore[func-returns-value]
        if returned is not None and returned is not z:
            raise AnodetectError("What before_training returns is not trained on. Change z in loss instead.")
        samples.extracted.clear()
        size = min(
            getattr(self.datamodule, "batch_size", None) or self.schedule.batch_size, int((~is_validation).sum())
        )
        self.prepared = {
            "train": loader(z, size, shuffle=True, drop_last=True, rows=np.flatnonzero(~is_validation)),
            "validation": loader(z, samples.batch_size, rows=np.flatnonzero(is_validation)),
        }
        if (trainer := self.trainer).max_steps == -1 and trainer.max_epochs == -1:
            fewest = max(trainer.min_steps or 0, (trainer.min_epochs or 0) * len(self.prepared["train"]))
            trainer.fit_loop.epoch_loop.max_steps = max(fewest, self.schedule.steps_for(len(z)))
        self.has_learned, self.validated_at = True, 0
        self.recent_losses: dict[str, list[Tensor]] = {}
        self.train()

    def on_train_start(self) -> None:
        if not self.prepared:
            raise AnodetectError("Lightning's Tuner trains before a detector has its features. Use a sweep instead.")
        self.steps = int(self.trainer.estimated_stepping_batches)
        self.second_phase = round(self.first_phase * self.steps)

    def training_step(self, z: Tensor, index: int) -> Any:
        return with_total(self.loss(z))

    def on_train_batch_end(self, outputs: Any, batch: Any, index: int) -> None:
        """Logs the means since the last entry, and only when one is due: `self.log` can cost as much as a step."""
        trainer, step = self.trainer, self.global_step
        for name, value in (outputs or {}).items():
            self.recent_losses.setdefault(name, []).append(value.detach())
        trainer.should_stop |= step >= self.steps  # which makes Lightning log and validate the last step
        watched = trainer.is_last_batch and (trainer.early_stopping_callbacks or trainer.checkpoint_callbacks)
        every = trainer.log_every_n_steps or self.steps  # type: ignore[attr-defined]
        if trainer.should_stop or watched or step % every == 0:
            means = {f"train/{name}": torch.stack(values).mean() for name, values in self.recent_losses.items()}
            if not all(mean.isfinite() for mean in means.values()):
                raise AnodetectError(f"Training diverged by step {step}: the loss is not finite. Lower model.lr.")
            self.log_dict(means)
            self.recent_losses = {}

    def on_validation_start(self) -> None:
        """Early stopping begins to count after the first phase, in which `loss` need not fall."""
        if self.trainer.state.fn == "fit" and self.second_phase and self.validated_at <= self.second_phase:
            for stopping in self.trainer.early_stopping_callbacks:
                stopping.best_score = torch.tensor(torch.inf if stopping.mode == "min" else -torch.inf)
        self.validated_at = self.global_step

    def validation_step(self, batch: Tensor) -> None:
        """With the same random numbers each time, which keeps the curve smooth and leaves training as it is."""
        with seeded(0, self.device), torch.inference_mode(False), torch.enable_grad():  # a loss may need gradients
            terms = with_total(
                self.loss(batch if self.trainer.state.fn == "fit" else self.encode(self.form.from_given(batch.clone())))
            )
        self.log_dict({f"val/{name}": value.detach() for name, value in terms.items()}, batch_size=len(batch))

    def finish(self) -> None:
        if (z := self.training_features) is not None:
            self.training_features, self.member_samples, self.prepared = None, None, {}
            with exactly(z.device):
                self.to(z.device).eval().after_training(z)
            self.zero_grad()

    def on_fit_end(self) -> None:
        self.finish()

    def require_learned(self) -> None:
        super().require_learned()
        self.finish()  # if training was interrupted

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """A checkpoint must score by itself, so it holds a copy that is finished as if training ended here."""
        super().on_save_checkpoint(checkpoint)
        if self.training_features is not None:
            kept = (self.features, self.training_features, self.prepared, self.shared_features)
            with seeded(0, self.device):
                (finished := snapshot(self, kept)).finish()
            checkpoint["state_dict"] = finished.state_dict()


def snapshot(module: Any, shared: tuple[Any, ...] = ()) -> Any:
    """A deep copy, but for what is `shared`. A tensor that a step left behind, such as its loss, loses its graph."""
    left = (value for part in module.modules() for value in vars(part).values() if isinstance(value, Tensor))
    memo = {id(value): value.detach() for value in left if value.grad_fn is not None}
    return copy.deepcopy(module, memo | {id(value): value for value in shared})


def with_total(loss: Tensor | dict[str, Tensor]) -> dict[str, Tensor]:
    if not isinstance(loss, dict):
        return {"loss": loss}
    first, *others = loss.values()
    return {"loss": sum(others, first)} | {name: term.detach() for name, term in loss.items()}


def one_cycle(done: float) -> float:
    """The share of the peak learning rate: a short warm-up, then a cosine to zero."""
    return min(1.0, 0.05 + done / 0.1) * (1 + math.cos(math.pi * min(done, 1.0))) / 2
