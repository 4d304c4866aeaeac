"""Lightning's Trainer with this project's defaults: one device, a few points on each curve, and no noise."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from anodetect.console import progress
from anodetect.errors import AnodetectError, choices, one_line

CURVE_POINTS = 20
VALIDATION_TIMING = {"val_check_interval", "check_val_every_n_epoch", "max_epochs"}


class Pace(Callback):
    """Shows progress. Unless told when to, it logs and validates a few times: doing so at every step is slow."""

    def __init__(self, logs: bool, validates: bool) -> None:
        self.logs, self.validates = logs, validates
        self.bar: Any = None

    def _show(self, trainer: Trainer, total: float, description: str, unit: str) -> None:
        self.bar = None if trainer.progress_bar_callback else progress(total, description, unit)

    def _advance(self, *_: Any) -> None:
        if self.bar is not None:
            self.bar.update()

    def _close(self, *_: Any) -> None:
        if self.bar is not None:
            self.bar.close()

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        """The optimiser comes from the checkpoint, so a run would record arguments that it did not train with."""
        for key, then in checkpoint.get("hyper_parameters", {}).items():
            if key not in ("steps", "epochs") and module.hparams.get(key) != then:
                raise AnodetectError(f"The checkpoint is of a model with {key}={then}. Give this one the same.")

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        steps = trainer.estimated_stepping_batches
        every = max(1, int(min(steps, 20_000)) // CURVE_POINTS)
        if self.logs:
            trainer.log_every_n_steps = every  # type: ignore[attr-defined]
        if self.validates:
            trainer.val_check_batch = every
        self._show(trainer, steps, "Training", "step")

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self._advance()
        if 0 <= trainer.max_steps <= trainer.global_step:
            trainer.should_stop = True  # which makes Lightning log and validate the last step

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if not trainer.sanity_checking and self.validates:
            _require_monitored(trainer)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._close()
        _require_monitored(trainer)

    def on_test_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, index: int, *_: Any) -> None:
        if not index:  # after calibrating, which has a bar of its own
            self._show(trainer, sum(trainer.num_test_batches), "Scoring", "batch")

    on_test_batch_end, on_test_end, on_exception = _advance, _close, _close  # type: ignore[assignment]


def _require_monitored(trainer: Trainer) -> None:
    logged = trainer.callback_metrics
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(name := getattr(callback, "monitor", None), str) and name not in logged:
            advice = choices(name, logged) if logged else "Log it with self.log."
            raise AnodetectError(f"{type(callback).__name__} monitors {name!r}, which the model does not log. {advice}")


@contextmanager
def _quiet() -> Iterator[None]:
    loggers = [logging.getLogger(f"lightning.{name}") for name in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


@contextmanager
def trainer_on(device: torch.device, callbacks: list[Callback], **options: Any) -> Iterator[Trainer]:
    """`options` are Lightning's arguments."""
    pace = Pace("log_every_n_steps" not in options, not options.keys() & VALIDATION_TIMING)
    own: dict[str, Any] = {
        "accelerator": device.type,
        "devices": [device.index] if device.type == "cuda" else 1,
        "plugins": [LightningEnvironment()],  # a job under Slurm is still one process
        "logger": False,
        "num_sanity_val_steps": 0,
        "enable_checkpointing": any(isinstance(callback, Checkpoint) for callback in callbacks),
        "enable_model_summary": False,
        "enable_progress_bar": any("ProgressBar" in type(callback).__name__ for callback in callbacks),
        "enable_autolog_hparams": False,
    }
    if "max_epochs" not in options and "check_val_every_n_epoch" not in options:
        interval = options.get("val_check_interval", 1)
        own |= {"val_check_interval": interval, "check_val_every_n_epoch": None} if type(interval) is int else {}
    try:
        with _quiet():
            yield Trainer(callbacks=[pace, *callbacks], **own | options)
    except SystemExit:  # Lightning's answer to Ctrl-C and SIGTERM
        raise KeyboardInterrupt from None
    except MisconfigurationException as error:
        raise AnodetectError(f"Lightning refuses this: {one_line(error)}") from None
