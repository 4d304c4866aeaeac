"""A run's folder, which alone tells the state of the run."""

import copy
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from anodetect.config.compose import flattened
from anodetect.config.keys import DEVICE_KEYS
from anodetect.errors import AnodetectError
from anodetect.files import LITTER, is_intact, write_text, writing

FORMAT = 1
ADVICE = "Nothing was changed; choose another out."
RESULTS = (
    *("model.ckpt", "metrics.json", "scores.csv", "plain_scores.csv", "calibration.csv"),
    *("events.csv", "log.npz"),
    *(
        "samples.npz",
        "unusual.csv",
        "suspects.csv",
        "columns.csv",
        "heatmaps",
        "marks",
        "boxes.csv",
        "figure.png",
        "logs/metrics.csv",
    ),
)
OF_SWEEPS = {
    "summary.csv": "model,data,setting,digit,seed,",
    "multirun.yaml": "anodetect",
    "optimization_results.yaml": "name: optuna",
}
"""A sweep's own files, each with what tells it from a user's file of that name."""
LIBRARIES = (
    "anodetect",
    "torch",
    "torchvision",
    "lightning",
    "torchmetrics",
    "timm",
    "scikit-learn",
    "numpy",
    "hydra-core",
)
UPKEEP = ("recalibrate", "update")
"""The keys that name the run which another one is made from."""
WITHOUT_EFFECT = ("out", "logger", "report", "objective", "record", "resolved")
ABSENT_BEFORE_0_3 = {
    "validation": {"share": 0.05, "most": 256},
    "callbacks": {},
    "ckpt_path": None,
    "objective": "auroc",
}
UNSET_BEFORE_0_3 = (
    "data.contamination",
    "data.exclude",
    "data.missing",
    "data.sheet",
    "data.id",
    "data.time",
    "data.region",
    "data.smallest_defect",
    "threshold",
)


@cache
def _versions() -> dict[str, str | None]:
    def installed(name: str) -> str | None:
        try:
            return version(name)
        except PackageNotFoundError:
            return None

    return {name: installed(name) for name in LIBRARIES}


@cache
def _is_intact(file: Path, *version: int) -> bool:
    return is_intact(file)


def effective(config: dict[str, Any]) -> dict[str, Any]:
    """The dotted keys that can make one run's results differ from another's."""
    flat = flattened({key: value for key, value in config.items() if key not in WITHOUT_EFFECT})
    idle = {f"trainer.{key}" for key in DEVICE_KEYS} | ({"ckpt_path"} if flat.get("ckpt_path") == "last" else set())
    idle |= {key for key in UNSET_BEFORE_0_3 if flat.get(key) is None}
    flat["callbacks"] = swept_value(config, "callbacks")
    return {key: value for key, value in flat.items() if key not in idle}


def is_evaluation(config: dict[str, Any]) -> bool:
    return "run" in config


@dataclass(frozen=True)
class RunFolder:
    """`config.yaml` is written first and `metrics.json` last. `error.txt` marks a run that failed."""

    path: Path

    @property
    def started(self) -> bool:
        return (self.path / "config.yaml").is_file()

    @property
    def finished(self) -> bool:
        return (self.path / "metrics.json").is_file()

    @property
    def complete(self) -> bool:
        """Finished, and still with a model that opens. An evaluation has none."""
        if not self.finished:
            return False
        file = self.path / "model.ckpt"
        return (
            _is_intact(file.absolute(), file.stat().st_ctime_ns, file.stat().st_size)
            if file.exists()
            else is_evaluation(self.config())
        )

    @property
    def holds_sweep(self) -> bool:
        return (self.path / "multirun.yaml").exists()

    @property
    def error(self) -> str | None:
        file = self.path / "error.txt"
        return file.read_text(encoding="utf-8").strip() if file.is_file() else None

    @property
    def ended(self) -> bool:
        return bool(self.error) or self.complete

    def _read(self, name: str, parse: Any) -> dict[str, Any]:
        try:
            return dict(parse((self.path / name).read_text(encoding="utf-8")))
        except (OSError, ValueError, TypeError, yaml.YAMLError):
            raise AnodetectError(
                f"{self.path / name} is missing or damaged. Give the folder of a finished run."
            ) from None

    def config(self) -> dict[str, Any]:
        config = self._read("config.yaml", lambda text: yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
        if not isinstance(config.get("record"), dict) or "format" not in config["record"]:
            raise AnodetectError(f"{self.path / 'config.yaml'} is not anodetect's. Choose another folder.")
        if config["record"]["format"] != FORMAT:
            raise AnodetectError(f"{self.path} has a format newer than version {FORMAT}. Upgrade anodetect.")
        if is_evaluation(config) or not isinstance(config.get("data"), dict):
            return config
        config["data"], config["calibration"] = (
            {"development": False} | config["data"],
            {"method": "auto"} | config["calibration"],
        )
        return copy.deepcopy(ABSENT_BEFORE_0_3) | config

    def metrics(self) -> dict[str, Any]:
        return self._read("metrics.json", json.loads)

    def require_free_for(self, config: dict[str, Any], content: str | None) -> None:
        """Refuse to replace anything but this same run, or one of its kind that never finished."""
        self._require_no_file()
        if self.holds_sweep:
            raise AnodetectError(f"{self.path} holds a sweep. {ADVICE}")
        if not self.started:
            if taken := [name for name in RESULTS if (self.path / name).exists()]:
                raise AnodetectError(f"{self.path} already holds {taken[0]}. {ADVICE}")
            return
        stored = self.config()
        if is_evaluation(stored) != is_evaluation(config):
            raise AnodetectError(
                f"{self.path} holds {'an evaluation' if is_evaluation(stored) else 'a training run'}. {ADVICE}"
            )
        if self.finished:
            old, new = effective(stored), effective(config)
            shared_first = [*(key for key in new if key in old), *old, *new]
            if changed := [key for key in shared_first if old.get(key) != new.get(key)]:
                raise AnodetectError(
                    f"{self.path} holds a finished run with {changed[0]}={old.get(changed[0])}. {ADVICE}"
                )
            if stored["record"].get("content") != content:
                raise AnodetectError(f"{self.path} holds a finished run on files that have changed since. {ADVICE}")

    def _require_no_file(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise AnodetectError(f"out={self.path} is a file. {ADVICE}")

    def require_free_for_sweep(self) -> None:
        self._require_no_file()
        if self.started:
            raise AnodetectError(f"{self.path} holds a single run. Choose another out for a sweep.")
        for name, mark in OF_SWEEPS.items():
            if (file := self.path / name).exists() and not (
                self.holds_sweep and file.is_file() and mark.encode() in file.read_bytes()
            ):
                raise AnodetectError(f"{file} is not anodetect's, and a sweep would write over it. {ADVICE}")

    def require_apart_from(self, data: Path, key: str) -> None:
        """What a run reads must be none of what it writes."""
        if (here := self.path.resolve()).is_relative_to(data):
            raise AnodetectError(f"out={self.path} lies inside {key}, where its files would be read as data. Move it.")
        if any(data.is_relative_to(here / name) for name in (*RESULTS, *OF_SWEEPS, "report-tables")):
            raise AnodetectError(f"{key}={data} is where the results would be written. {ADVICE}")

    def create(self) -> None:
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def claimed(self, config: dict[str, Any], content: str | None, **record: Any) -> Iterator[bool]:
        """Hold the folder for this run, and tell whether it is still to be done. A failed run leaves no results."""
        self.require_free_for(config, content)
        self.create()
        with self._lock():
            self.require_free_for(config, content)  # another process may have finished here meanwhile
            try:
                if needed := not self.complete:
                    self._reset()
                    (self.path / "error.txt").unlink(missing_ok=True)
                    self.describe(config, content, **record)
                yield needed
            finally:
                self._reset()

    @contextmanager
    def claimed_for_sweep(self) -> Iterator[None]:
        self.create()
        try:
            held = self._lock(blocking=False).acquire()
        except Timeout:
            raise AnodetectError(
                f"Another command is at work in {self.path}. Wait for it, or choose another out."
            ) from None
        try:
            with held:
                yield
        finally:
            self.remove_if_empty()

    def describe(self, config: dict[str, Any], content: str | None, **record: Any) -> None:
        record = {"format": FORMAT, "content": content, **record, "versions": _versions()}
        text = yaml.safe_dump(config | {"record": record}, sort_keys=False, allow_unicode=True)
        write_text(self.path / "config.yaml", text)

    def _lock(self, blocking: bool = True) -> FileLock:
        return FileLock(self.path / ".lock", blocking=blocking)

    def finish(self, metrics: dict[str, Any]) -> None:
        write_text(
            self.path / "metrics.json", json.dumps(metrics, indent=2, ensure_ascii=False, allow_nan=False) + "\n"
        )

    def fail(self, message: str) -> None:
        write_text(self.path / "error.txt", message + "\n")

    def reset_unless_running(self) -> None:
        if self.path.is_dir():
            with suppress(Timeout), self._lock(blocking=False):
                self._reset()
                (self.path / "error.txt").unlink(missing_ok=True)

    def _reset(self) -> None:
        """Remove what an unfinished run left."""
        if self.finished or not self.started:
            return
        for attempt in self.path.glob("wandb/offline-run-*"):
            if attempt.stat().st_mtime >= (self.path / "config.yaml").stat().st_mtime:
                shutil.rmtree(attempt, ignore_errors=True)
        for folder in ("heatmaps", "marks"):
            shutil.rmtree(self.path / folder, ignore_errors=True)
        for name in (*RESULTS, "config.yaml"):
            (self.path / name).unlink(missing_ok=True)

    def remove_if_empty(self) -> None:
        if self.path.is_dir() and all(file.name == ".lock" for file in self.path.iterdir()):
            with suppress(OSError), self._lock(blocking=False):
                shutil.rmtree(self.path)


def require_folder(root: Path) -> None:
    if not root.is_dir():
        raise AnodetectError(f"{root} is not a folder. Give the out of a run or a sweep.")


def subfolders(root: Path) -> list[RunFolder]:
    paths = (path for path in sorted(root.iterdir()) if not path.name.startswith(LITTER))
    return [RunFolder(path) for path in paths if os.access(path, os.R_OK | os.X_OK) and path.is_dir()]


def holds_results(folder: RunFolder) -> bool:
    return folder.finished or folder.holds_sweep or any(folder.path.glob("*/job.log"))


def folders_with_results(root: Path, depth: int = 3) -> list[Path]:
    """The runs and sweeps below this folder, newest first."""
    found = []
    for folder in subfolders(root) if depth else []:
        found += [folder.path] if holds_results(folder) else folders_with_results(folder.path, depth - 1)
    return sorted(found, key=lambda path: -path.stat().st_mtime)


def such_as(root: Path) -> str:
    """The end of an error message: a folder below this one that the user may have meant, if there is any."""
    return next((f", such as {path}" for path in folders_with_results(root)), "")


def swept_value(config: dict[str, Any], key: str) -> Any:
    """The value of a dotted key, or the name of a group's option."""
    if key == "callbacks":
        return "+".join(config.get(key, ())) or "none"
    flat = flattened(config)
    return flat.get(key, flat.get(f"{key}.name"))
