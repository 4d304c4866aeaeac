"""One training job, from its config to its files."""

import copy
from pathlib import Path
from typing import Any

from anodetect.cli.devices import job_device
from anodetect.cli.plan import content_of
from anodetect.cli.tracking import tracking
from anodetect.data.datamodule import DataModule
from anodetect.detectors.factory import create
from anodetect.devices import described, seeded
from anodetect.features.cache import caching
from anodetect.files import writing
from anodetect.model.training import Outcome, spec_of, train
from anodetect.runs.folder import RunFolder
from anodetect.runs.outputs import dispensable, write_calibration, write_evaluation
from anodetect.runs.run import Run
from anodetect.runs.samples import write_samples


def _anchored(config: Any, cwd: Path) -> Any:
    """With the files that it names found from where the command was typed, wherever Hydra runs the job."""
    if isinstance(config, list):
        return [_anchored(value, cwd) for value in config]
    if not isinstance(config, dict) or cwd == Path.cwd():
        return copy.deepcopy(config)
    return {
        key: str(cwd / Path(value).expanduser())
        if key in ("weights", "ckpt_path") and isinstance(value, str) and value != "last"
        else _anchored(value, cwd)
        for key, value in config.items()
    }


def _write(folder: Path, outcome: Outcome, data: DataModule) -> None:
    """The model comes last: a folder with an intact one and metrics is complete."""
    model, evaluation = outcome.model, outcome.evaluation
    assert evaluation is not None
    write_calibration(folder, model, data.splits.calibration)
    write_evaluation(folder, evaluation, data.source)
    write_samples(folder, model.scorer, data.splits.test, evaluation, data.config)
    if data.config["data"]["source"] == "toy":
        from anodetect.report.plane import save_plane_figure

        with dispensable("figure.png"):
            save_plane_figure(folder)
    model.save(folder / "model.ckpt")


def train_job(config: dict[str, Any], folder: RunFolder, out: Path, cwd: Path, **record: Any) -> None:
    content = content_of(config["data"].get("path"))
    with folder.claimed(config, content, **record) as needed:
        if not needed:
            return
        with job_device(config["trainer"]) as device, caching(), seeded(config["seed"], device):
            data = DataModule(_anchored(config, cwd))
            data.serve(module := create(data.config, data.splits.form), device)
            config = config | {"resolved": spec_of(module, data)}
            folder.describe(config, content, **record, device=described(device))
            with tracking(config, folder.path, out) as tracker:
                with writing(folder.path):
                    outcome = train(module, data, device, tracker.logger, folder.path)
                _write(folder.path, outcome, data)
                assert outcome.evaluation is not None
                metrics = outcome.evaluation.metrics | outcome.facts | {"chosen_class": data.source.chosen_class}
                folder.finish(metrics | {"wandb_url": tracker.url})
                tracker.log_results(Run(folder.path, config, metrics))
