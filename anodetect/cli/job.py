"""One training job, from its config to its files."""

import copy
from pathlib import Path
from typing import Any

import torch

from anodetect.cli.devices import job_device
from anodetect.cli.plan import inputs_of
from anodetect.cli.tracking import tracking
from anodetect.data.datamodule import DataModule
from anodetect.data.source import Samples
from anodetect.devices import described, seeded
from anodetect.features.cache import caching
from anodetect.files import writing
from anodetect.model.calibrated import Model
from anodetect.model.evaluation import Evaluation
from anodetect.model.training import module_for, spec_of, train
from anodetect.runs.folder import RunFolder
from anodetect.runs.outputs import dispensable, write_calibration, write_columns, write_evaluation
from anodetect.runs.run import Run
from anodetect.runs.samples import write_samples


def _anchored(config: dict[str, Any], cwd: Path) -> dict[str, Any]:
    """A copy whose files are found from where the command was typed, wherever Hydra runs the job."""
    config = copy.deepcopy(config)
    for owner, key in ((config, "ckpt_path"), (config["features"], "weights"), (config["data"], "region")):
        if cwd != Path.cwd() and isinstance(owner.get(key), str) and owner[key] != "last":
            owner[key] = str(cwd / Path(owner[key]).expanduser())
    return config


def write_results(
    folder: Path, model: Model, evaluation: Evaluation, held: Samples | None, test: Samples, config: dict[str, Any]
) -> None:
    """The model comes last: a folder with an intact one and metrics is complete."""
    write_calibration(folder, model, held)
    write_columns(folder, model.scorer.form)
    write_evaluation(folder, model, evaluation, test.source)
    write_samples(folder, model, test, evaluation, config, held)
    if config["data"]["source"] == "toy":
        from anodetect.report.plane import save_plane_figure

        with dispensable("figure.png"):
            save_plane_figure(folder)
    model.save(folder / "model.ckpt")


def _run(
    config: dict[str, Any], folder: RunFolder, out: Path, cwd: Path, device: torch.device, record: dict[str, Any]
) -> None:
    data = DataModule(_anchored(config, cwd))
    data.serve(module := module_for(data), device)
    config = config | {"resolved": spec_of(module, data)}
    folder.describe(config, **record, device=described(device))
    with tracking(config, folder.path, out) as tracker:
        with writing(folder.path):
            outcome = train(module, data, device, tracker.logger, folder.path)
        assert outcome.evaluation is not None
        write_results(
            folder.path, outcome.model, outcome.evaluation, data.splits.calibration, data.splits.test, data.config
        )
        metrics = outcome.evaluation.metrics | outcome.facts | {"chosen_class": data.source.chosen_class}
        folder.finish(metrics | {"wandb_url": tracker.url})
        tracker.log_results(Run(folder.path, config, metrics))


def train_job(config: dict[str, Any], folder: RunFolder, out: Path, cwd: Path, **record: Any) -> None:
    record["content"] = inputs_of(config)
    with folder.claimed(config, **record) as needed:
        if needed:
            with job_device(config["trainer"]) as device, caching(), seeded(config["seed"], device):
                _run(config, folder, out, cwd, device, record)  # whose tensors are gone when the GPU is given back
