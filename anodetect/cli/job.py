"""One training job, from its config to its files."""

import time
from pathlib import Path
from typing import Any

from anodetect.callbacks import evaluate
from anodetect.cli.devices import job_device
from anodetect.cli.plan import content_of
from anodetect.cli.tracking import tracking
from anodetect.data.datamodule import DataModule
from anodetect.data.inputs import open_source
from anodetect.features.cache import caching
from anodetect.model.fitting import fit_and_calibrate
from anodetect.runs.folder import RunFolder
from anodetect.runs.outputs import dispensable, write_calibration, write_evaluation
from anodetect.runs.run import Run
from anodetect.runs.samples import write_samples


def train_job(config: dict[str, Any], folder: RunFolder, out: Path, **record: Any) -> None:
    with folder.claimed(config, content_of(config["data"].get("path")), **record) as needed:
        if not needed:
            return
        with job_device(config["trainer"]) as device, caching():
            data = DataModule(open_source(config), config, device)
            with tracking(config, folder.path, out) as tracker:
                start = time.perf_counter()
                model = fit_and_calibrate(data, config, tracker.logger)
                fit_seconds = time.perf_counter() - start
                model.save(folder.path / "model.ckpt")
                write_calibration(folder.path, model, data.calibration)
                evaluation = evaluate(model, data.test, data.guarantee)
                write_evaluation(folder.path, evaluation, data.source)
                write_samples(folder.path, model.scorer, data.test, evaluation, config)
                metrics = evaluation.metrics | {"n_train": len(data.train), "fit_seconds": round(fit_seconds, 3)}
                metrics["chosen_class"] = data.source.chosen_class
                tracker.log_results(Run(folder.path, config, metrics))
        if config["data"]["source"] == "toy":
            from anodetect.report.plane import save_plane_figure

            with dispensable("figure.png"):
                save_plane_figure(folder.path)
        folder.finish(metrics)
