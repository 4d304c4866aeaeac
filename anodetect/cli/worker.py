"""A sweep's job, in whatever process the launcher gives it."""

import multiprocessing
import os
import signal
import threading
import time
import traceback
import warnings
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from anodetect.cli.arguments import enter
from anodetect.cli.failures import explain
from anodetect.cli.plan import job_config
from anodetect.errors import AnodetectError, one_line
from anodetect.runs.folder import RunFolder


@cache
def _follow_parent() -> None:
    """A worker leaves Ctrl-C to the main process, and ends with it even after kill -9."""
    warnings.filterwarnings("ignore", module="PIL")
    if not multiprocessing.current_process().name.startswith("Loky"):
        return
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@dataclass(frozen=True)
class Task:
    """Hydra's task function. A job's output and any failure go to its folder, and its `objective` to the sweeper."""

    out: Path
    cwd: Path
    config_dir: str | None
    swept: list[str]
    names: dict[str, int]
    """The number of each job of a grid. Those of a search are not known beforehand."""

    def __call__(self, composed: DictConfig) -> Any:
        _follow_parent()
        enter(self.cwd, self.config_dir)
        folder = RunFolder(self.out / (name := HydraConfig.get().sweep.subdir))
        record = {"swept": self.swept, "job": self.names.get(name, HydraConfig.get().job.num), "jobs": len(self.names)}
        with (folder.path / "job.log").open("a", 1, "utf-8") as file, redirect_stdout(file), redirect_stderr(file):
            try:
                from anodetect.cli.job import train_job

                train_job(config := job_config(composed, self.cwd), folder, self.out, self.cwd, **record)
                if (value := folder.metrics().get(config["objective"])) is None and not self.names:
                    raise AnodetectError(
                        f"The run has no {config['objective']} to search by. Check objective and data."
                    )
                return value
            except Exception as error:
                message = explain(error) or f"{type(error).__name__}: {one_line(error)} (see job.log)"
                with suppress(OSError):
                    if explain(error) is None:
                        traceback.print_exc()
                    folder.fail(message)
        raise AnodetectError(message)
