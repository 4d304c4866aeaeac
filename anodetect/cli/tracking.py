"""Loggers. The user's own data reaches W&B only with `logger.share_data=true`."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger, WandbLogger

from anodetect.errors import AnodetectError, one_line
from anodetect.report.figures import run_figures
from anodetect.runs.outputs import dispensable
from anodetect.runs.run import Run

OWN_DATA = ("folder", "table", "classes")
HARMLESS_DATA_KEYS = ("source", "size", "test_share", "development")


@dataclass(frozen=True)
class Tracker:
    logger: Logger | None = None
    private: bool = False

    def log_results(self, run: Run) -> None:
        if self.logger is None:
            return
        metrics = run.metrics
        numbers = {key: value for key, value in metrics.items() if isinstance(value, int | float)}
        numbers |= zip(("false_anomaly_low", "false_anomaly_high"), metrics["false_anomaly_range"] or (), strict=False)
        if isinstance(self.logger, WandbLogger):
            with dispensable("figures in W&B"):
                numbers |= media(run.anonymous() if self.private else run)
            self.logger.experiment.log(numbers)
        else:
            self.logger.log_metrics(numbers)


def media(run: Run) -> dict[str, Any]:
    """The rejection rates, and the report's figures of this run. Samples are never among them."""
    import wandb
    from plotly.graph_objects import Figure

    figures = run_figures(run) if run.config["report"] else {}
    found: dict[str, Any] = {name: wandb.Plotly(Figure(f.spec, _validate=False)) for name, f in figures.items()}
    if rates := run.metrics["rejection_rate"]:
        found["rejection_rate"] = wandb.Table(columns=["class", "rejection_rate"], data=[*map(list, rates.items())])
    return found


def shareable(config: dict[str, Any], private: bool) -> dict[str, Any]:
    """The config without local paths and, if it is private, without anything named by the user."""
    shared = {key: value for key, value in config.items() if key not in ("out", "run", "input", "logger")}
    if "features" in shared and not config["logger"]["share_data"]:
        shared["features"] = {key: value for key, value in shared["features"].items() if key != "weights"}
    if private and "data" in shared:
        shared["data"] = {key: value for key, value in shared["data"].items() if key in HARMLESS_DATA_KEYS}
        del shared["digit"]
    return shared


@contextmanager
def tracking(config: dict[str, Any], folder: Path, out: Path) -> Iterator[Tracker]:
    if config["logger"]["name"] == "wandb":
        with _wandb(config, folder, out) as tracker:
            yield tracker
    elif config["logger"]["name"] == "none":
        yield Tracker()
    else:
        try:
            logger = {"csv": CSVLogger, "tensorboard": TensorBoardLogger}[config["logger"]["name"]](folder, "logs", "")
        except ModuleNotFoundError:
            raise AnodetectError("logger=tensorboard needs the extra: pip install '.[tensorboard]'.") from None
        yield Tracker(logger)
        logger.finalize("success")


@contextmanager
def _wandb(config: dict[str, Any], folder: Path, out: Path) -> Iterator[Tracker]:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    options, source = config["logger"], config.get("data", {}).get("source", "folder")
    private = source in OWN_DATA and not options["share_data"]
    # W&B would record the command line, the console, the host and the git state, which can name the user's files.
    unseen: dict[str, Any] = {
        "x_disable_meta": True,
        "x_disable_machine_info": True,
        "disable_git": True,
        "disable_code": True,
        "host": "",
    }
    settings = wandb.Settings(
        console="off", x_save_requirements=False, x_disable_stats=True, **({} if options["share_data"] else unseen)
    )
    try:
        mode: Any = os.environ.get("WANDB_MODE") or ("online" if wandb.login(prompt=False, verify=False) else "offline")
        run = wandb.init(
            dir=folder.resolve(),  # W&B's service may have another working directory
            mode=mode,
            project=options["project"],
            entity=options["entity"],
            group="sweep-" + hashlib.sha256(os.fsencode(out.resolve())).hexdigest()[:8],
            name=f"{config.get('model', {}).get('name', 'evaluate')}-{source}"
            if private or folder == out
            else folder.name,
            config=shareable(config, private),
            settings=settings,
            reinit="create_new",
        )
    except wandb.Error as error:
        raise AnodetectError(f"W&B did not start ({one_line(error)}). Set WANDB_MODE=offline or logger=none.") from None
    code = 1
    try:
        yield Tracker(WandbLogger(experiment=run), private)
        code = 0
    finally:
        run.finish(code)
