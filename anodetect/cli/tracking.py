"""Loggers. The user's own data reaches W&B only with `logger.share_data=true`."""

import hashlib
import os
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger, WandbLogger

from anodetect.console import log
from anodetect.errors import AnodetectError, one_line
from anodetect.report.figures import run_figures
from anodetect.report.summary import ends_of_ranges
from anodetect.runs.folder import UPKEEP
from anodetect.runs.outputs import dispensable
from anodetect.runs.pictures import picture
from anodetect.runs.run import Run
from anodetect.runs.selection import FEWEST_ON_TOP

OWN_DATA = ("folder", "table", "classes")
HARMLESS_DATA_KEYS = ("source", "size", "test_share", "development", "contamination")
HARMLESS_TEXT = ("name", "_target_", "monitor", "mode", "precision", "accelerator")
PROBE_SECONDS, START_SECONDS, FINISH_SECONDS = 3, 6, 15


@dataclass(frozen=True)
class Tracker:
    logger: Logger | None = None
    private: bool = False
    url: str | None = None

    def __post_init__(self) -> None:
        """A logger that fails costs the run nothing but its curves."""
        for name in ("log_metrics", "log_hyperparams", "save", "finalize") if self.logger else ():
            setattr(self.logger, name, dispensable("some of its log")(getattr(self.logger, name)))

    @dispensable("its results in the log")
    def log_results(self, run: Run) -> None:
        if self.logger is None:
            return
        metrics = run.metrics
        numbers = {key: value for key, value in metrics.items() if isinstance(value, int | float)}
        numbers |= {key: end for key, end in ends_of_ranges(metrics).items() if end is not None}
        if isinstance(self.logger, WandbLogger):
            with dispensable("figures in W&B"):
                numbers |= media(run.anonymous()) if self.private else media(run) | _pictures(run)
            self.logger.experiment.log(numbers)
        else:
            self.logger.log_metrics(numbers, metrics.get("steps"))


def _pictures(run: Run) -> dict[str, Any]:
    """The most anomalous samples, of public data only."""
    import wandb

    if run.data.get("source", "folder") in OWN_DATA or not run.config["report"] or "thumbnails" not in run.samples:
        return {}
    top = zip(
        run.samples["thumbnails"],
        run.scores.loc[run.samples["thumbnail_rows"][:FEWEST_ON_TOP]].to_dict("records"),
        strict=False,
    )
    return {
        "most_anomalous": [
            wandb.Image(picture(pixels), caption=f"{row['class']}, p = {row['p_value']:.2g}") for pixels, row in top
        ]
    }


def media(run: Run) -> dict[str, Any]:
    """The rejection rates, and the report's figures of this run."""
    import wandb
    from plotly.graph_objects import Figure

    figures = run_figures(run) if run.config["report"] else {}
    found: dict[str, Any] = {name: wandb.Plotly(Figure(f.spec, _validate=False)) for name, f in figures.items()}
    if rates := run.metrics["rejection_rate"]:
        found["rejection_rate"] = wandb.Table(columns=["class", "rejection_rate"], data=[*map(list, rates.items())])
    return found


def _without_paths(value: Any, any_text: bool) -> Any:
    """In the arguments of a class that is not ours, `any_text` might be a path."""
    if isinstance(value, list):
        return [_without_paths(item, any_text) for item in value]
    if not isinstance(value, dict):
        return None if any_text and isinstance(value, str) else value
    any_text = any_text or "_target_" in value
    return {
        key: item if key in HARMLESS_TEXT else _without_paths(item, any_text)
        for key, item in value.items()
        if key != "weights"
    }


def shareable(config: dict[str, Any], private: bool) -> dict[str, Any]:
    """The config without local paths and, if it is private, without anything named by the user."""
    shared = {
        key: value
        for key, value in config.items()
        if key not in ("out", "run", "input", "logger", "ckpt_path", *UPKEEP)
    }
    if not config["logger"]["share_data"]:
        shared = {key: _without_paths(value, key == "trainer") for key, value in shared.items()}
    if private and "data" in shared:
        shared["data"] = {key: value for key, value in shared["data"].items() if key in HARMLESS_DATA_KEYS}
        shared.pop("digit", None)  # an evaluation has none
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


@lru_cache(maxsize=1)
def _answers(url: str, minute: int) -> bool:
    """W&B itself would keep trying for minutes. A worker asks once a minute at most."""
    try:
        urllib.request.urlopen(url, timeout=PROBE_SECONDS).close()
    except urllib.error.HTTPError as error:
        return error.code < 500
    except Exception:  # of the network
        return False
    return True


def _started(wandb: Any, **options: Any) -> Any:
    """Online if the user is logged in and the server answers."""
    mode = os.environ.get("WANDB_MODE") or wandb.setup().settings.mode  # the latter follows `wandb offline`
    if mode == "online" and not os.environ.get("WANDB_MODE") and not wandb.login(prompt=False, verify=False):
        mode = "offline"
    if mode in ("online", "run", "shared"):
        try:
            if not _answers(url := wandb.setup().settings.base_url, int(time.time() // 60)):
                raise ConnectionError(f"{url} does not answer")
            return wandb.init(mode=mode, **options)
        except Exception as error:
            log.warning(f"W&B goes on offline: {one_line(error)[:200]}")
            mode = "offline"
    return wandb.init(mode=mode, **options)


@contextmanager
def _wandb(config: dict[str, Any], folder: Path, out: Path) -> Iterator[Tracker]:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    options, source = config["logger"], config.get("data", {}).get("source", "folder")
    private, run = source in OWN_DATA and not options["share_data"], None
    settings: dict[str, Any] = {"console": "off", "x_save_requirements": False, "x_disable_stats": True}
    settings |= {"init_timeout": START_SECONDS, "finish_timeout": FINISH_SECONDS, "finish_timeout_raises": True}
    if not options["share_data"]:  # the command line, the host and the git state can name the user's files
        unseen = ("x_disable_meta", "x_disable_machine_info", "disable_git", "disable_code")
        settings |= dict.fromkeys(unseen, True) | {"host": ""}
    with dispensable("W&B"):
        run = _started(
            wandb,
            dir=folder.resolve(),  # W&B's service may have another working directory
            project=options["project"],
            entity=options["entity"],
            group="sweep-" + hashlib.sha256(os.fsencode(out.resolve())).hexdigest()[:8],
            name=f"{config.get('model', {}).get('name', 'evaluate')}-{source}"
            if private or folder == out
            else folder.name,
            tags=["development"] if config.get("data", {}).get("development") else None,
            config=shareable(config, private),
            settings=wandb.Settings(**settings),
            reinit="create_new",
        )
        run.define_metric("*", step_metric="trainer/global_step")  # Lightning does this only for runs of its own
    if run is None:
        yield Tracker()
        return
    if url := None if run.offline or run.disabled else run.url:
        log.info(f"W&B: {url}")
    code = 1
    try:
        yield Tracker(WandbLogger(experiment=run), private, url)
        code = 0
    finally:
        with dispensable(f"the end of its log, which `wandb sync {Path(run.dir).parent}` can send"):
            run.finish(code)
