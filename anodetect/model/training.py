"""Fit, calibrate and test under one Trainer, as a config says. The command line and `anodetect.fit` share this."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities.model_helpers import is_overridden

from anodetect.callbacks import ConformalEvaluation
from anodetect.config.keys import DEVICE_KEYS
from anodetect.config.resolve import KINDS, in_words
from anodetect.config.schema import check_arguments
from anodetect.console import log
from anodetect.data.datamodule import BATCH_SIZE, DataModule, require_suitable, setting_of
from anodetect.data.inputs import kind_in
from anodetect.detectors.base import Detector, Schedule, Trained
from anodetect.detectors.detector import take_shapes
from anodetect.detectors.factory import class_at, create, is_steady
from anodetect.detectors.own import Own
from anodetect.devices import described
from anodetect.errors import AnodetectError, one_line
from anodetect.model.calibrated import Model
from anodetect.model.evaluation import Evaluation, evaluate
from anodetect.trainer import VALIDATION_TIMING, trainer_on


@dataclass(frozen=True)
class Outcome:
    model: Model
    evaluation: Evaluation | None
    facts: dict[str, Any]
    """Of the training, for metrics.json."""


def _instantiated(value: Any, key: str) -> Any:
    """Hydra's `_target_`, wherever a value has one."""
    if isinstance(value, list):
        return [_instantiated(item, key) for item in value]
    if not isinstance(value, dict) or "_target_" not in value:
        return value
    try:
        arguments = {name: _instantiated(item, f"{key}.{name}") for name, item in value.items() if name != "_target_"}
        kind = class_at(value["_target_"], key)
        check_arguments(kind, arguments, f"{key}.", typed=kind.__module__.startswith("lightning"))
        return kind(**arguments)
    except AnodetectError:
        raise
    except Exception as error:  # whatever the class makes of its arguments
        raise AnodetectError(f"{key} cannot be made: {one_line(error.__cause__ or error)}") from None


def trainer_options(config: dict[str, Any]) -> dict[str, Any]:
    """Lightning's arguments, checked."""
    given = {key: value for key, value in config["trainer"].items() if value is not None and key not in DEVICE_KEYS}
    options = {key: _instantiated(value, f"trainer.{key}") for key, value in given.items()}
    check_arguments(Trainer, options, "trainer.")
    return options


def callbacks_of(config: dict[str, Any], folder: Path | None = None) -> list[Callback]:
    callbacks = [_instantiated(callback, f"callbacks.{name}") for name, callback in config["callbacks"].items()]
    for name, callback in zip(config["callbacks"], callbacks, strict=True):
        if not isinstance(callback, Callback):
            raise AnodetectError(f"callbacks.{name} is no Lightning Callback. Check its _target_.")
        if isinstance(callback, ModelCheckpoint) and callback.dirpath is None and folder is not None:
            callback.dirpath = str(folder / "checkpoints")
    return callbacks


def check_trainer(config: dict[str, Any]) -> None:
    """Lightning checks most values when it makes a Trainer."""
    options, callbacks = trainer_options(config), callbacks_of(config)
    try:
        with trainer_on(torch.device("cpu"), callbacks, **options) as trainer:
            require_suitable(trainer)
    except (ValueError, TypeError, ImportError) as error:
        raise (
            error if isinstance(error, AnodetectError) else AnodetectError(f"Lightning refuses this: {one_line(error)}")
        ) from None


def module_for(data: DataModule) -> Any:
    """The one that the data's config describes."""
    data.expect(is_steady(data.config, kind_in(data.source)))
    return create(data.config, data.splits.form)


def spec_of(module: Any, data: DataModule) -> dict[str, Any]:
    """The detector and its features, with all defaults resolved."""
    return (module if isinstance(module, Detector) else Own(module, data.source.form)).spec


def _options_for(module: Any, data: DataModule, callbacks: list[Callback]) -> dict[str, Any]:
    options = trainer_options(data.config)
    if isinstance(module, Detector):
        return options if isinstance(module, Trained) or callbacks else options | {"limit_val_batches": 0}
    if not options.keys() & VALIDATION_TIMING:  # a user's schedulers may count on one validation an epoch
        options["check_val_every_n_epoch"] = 1
    if not options.keys() & {"max_steps", "max_epochs", "max_time"}:
        usual = Schedule(batch_size=setting_of(module, "batch_size") or BATCH_SIZE).steps_for(len(data.splits.train))
        options["max_steps"] = usual if (own := setting_of(module, "steps")) is None else own
    return options


def _fit(trainer: Trainer, module: LightningModule, data: DataModule) -> None:
    path = data.config["ckpt_path"]
    if path not in (None, "last"):
        try:
            is_checkpoint = "optimizer_states" in torch.load(path, "cpu", weights_only=True)
        except Exception:  # whatever a foreign file provokes
            is_checkpoint = False
        if not is_checkpoint:
            raise AnodetectError(f"ckpt_path={path} is missing, damaged, or not from callbacks=model_checkpoint.")
    if is_overridden("training_step", module):
        with torch.inference_mode(False), torch.enable_grad():
            trainer.fit(module, data, ckpt_path=path, weights_only=True)
    if isinstance(saver := trainer.checkpoint_callback, ModelCheckpoint) and saver.monitor and saver.best_model_path:
        log.info(f"The run goes on with the best checkpoint by {saver.monitor}: {Path(saver.best_model_path).name}")
        take_shapes(module, state := torch.load(saver.best_model_path, "cpu", weights_only=True)["state_dict"])
        module.load_state_dict(state)
        if saver.monitor == "val/loss" and saver.best_model_score is not None:
            trainer.callback_metrics["val/loss"] = saver.best_model_score


def train(
    module: Any, data: DataModule, device: torch.device, logger: Logger | None = None, folder: Path | None = None
) -> Outcome:
    """A run that has a folder is tested too."""
    config, splits = data.config, data.splits
    choice = in_words(spec_of(module, data))
    is_auto = config["model"].get("name") == "auto" and isinstance(module, Detector)
    choice = f"For {KINDS[splits.form.kind]}, auto chose {choice}" if is_auto else f"Fitting {choice}"
    uses = f"{len(splits.train)} to train, {len(splits.calibration)} to calibrate"
    uses = f"all {len(splits.train)} samples train and calibrate" if splits.is_cross else uses
    log.info(f"{choice}: {uses}. Device: {described(device)}.")

    conformal, callbacks = ConformalEvaluation(), callbacks_of(config, folder)
    options = {"logger": logger or False, "default_root_dir": folder} | _options_for(module, data, callbacks)
    with trainer_on(device, [*callbacks, conformal], **options) as trainer:
        start = time.perf_counter()
        _fit(trainer, module, data)
        seconds, loss = time.perf_counter() - start, trainer.callback_metrics.get("val/loss")
        conformal.watch(module, data, device)
        if folder is not None and len(splits.test):
            trainer.test(module, data, verbose=False)
        model = conformal.model
    if folder is not None and conformal.result is None:  # Lightning skips a loop without batches
        conformal.result = evaluate(model, splits.test[:0], model.guarantee)
    facts = {
        "n_train": len(splits.train),
        "n_suspects": len(model.suspects),
        "fit_seconds": round(seconds + conformal.calibration_seconds, 3),
        "steps": trainer.global_step if isinstance(module, Trained) or not isinstance(module, Detector) else None,
        "validation_loss": float(loss) if loss is not None and loss.isfinite() else None,
        "device": described(device),
    }
    return Outcome(model, conformal.result, facts)
