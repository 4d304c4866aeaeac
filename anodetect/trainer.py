"""Lightning's Trainer as this project uses it: one device, a budget of steps, and no noise."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment

from anodetect.console import progress
from anodetect.detectors.base import Batches, Detector
from anodetect.errors import AnodetectError

CURVE_POINTS = 25


def default_device(accelerator: str) -> torch.device:
    if accelerator == "gpu" and not torch.cuda.is_available():
        raise AnodetectError("trainer.accelerator=gpu, but torch finds no CUDA device. Use trainer.accelerator=cpu.")
    return torch.device("cuda", 0) if accelerator != "cpu" and torch.cuda.is_available() else torch.device("cpu")


@contextmanager
def trainer_on(device: torch.device, callback: Callback) -> Iterator[Trainer]:
    """Never several devices: their samplers would repeat test samples."""
    loggers = [logging.getLogger(f"lightning.{name}") for name in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            trainer = Trainer(
                accelerator=device.type,
                devices=[device.index or 0] if device.type == "cuda" else 1,
                plugins=[LightningEnvironment()],  # a job under Slurm is still one process
                callbacks=[callback],
                max_epochs=1,
                logger=False,
                inference_mode=False,
                enable_checkpointing=False,
                enable_model_summary=False,
                enable_progress_bar=False,
            )
            try:
                yield trainer
            except SystemExit:  # Lightning's answer to Ctrl-C and SIGTERM
                raise KeyboardInterrupt from None
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


class Curves(Callback):
    """Trains detectors, logging the mean losses a few times each: logging every step would double its cost."""

    def __init__(self, device: torch.device, logger: Logger | None) -> None:
        self.device, self.logger, self.step = device, logger, 0
        self.losses: dict[str, list[torch.Tensor]] = {}

    def train(self, detector: Detector, batches: Batches) -> None:
        if len(batches):
            self.total = len(batches)
            with (
                trainer_on(self.device, self) as trainer,
                progress(self.total, "Training", "step") as self.bar,
                torch.enable_grad(),
            ):
                trainer.fit(detector.train(), batches)
        detector.to(self.device).eval().zero_grad()  # Lightning leaves it on the CPU

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, index: int
    ) -> None:
        self.step += 1
        self.bar.update()
        for name, loss in outputs.items():
            self.losses.setdefault(name, []).append(loss.detach())
        if (index + 1) % max(1, self.total // CURVE_POINTS) == 0 or index + 1 == self.total:
            means = {f"train/{name}": torch.stack(losses).mean() for name, losses in self.losses.items()}
            self.losses.clear()
            if not all(mean.isfinite() for mean in means.values()):
                raise AnodetectError(f"Training diverged by step {index + 1}: the loss is not finite. Lower model.lr.")
            if self.logger is not None:
                self.logger.log_metrics({name: float(mean) for name, mean in means.items()}, self.step)
