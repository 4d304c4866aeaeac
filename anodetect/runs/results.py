"""The runs in a folder, arranged for comparison."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TypeVar

from anodetect.errors import AnodetectError
from anodetect.runs.folder import RunFolder, effective, holds_results, require_folder, subfolders, swept_value
from anodetect.runs.run import Run

STANDARD = ["model", "data", "setting", "digit", "seed"]
Key = TypeVar("Key")


def grouped(runs: Iterable[Run], key: Callable[[Run], Key]) -> dict[Key, list[Run]]:
    groups: dict[Key, list[Run]] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return groups


def in_order(names: Iterable[str]) -> list[str]:
    """Each name once: words as they came, and then numbers by value, and then several numbers such as 1+7."""

    def place(name: str) -> tuple[int, str]:
        return (len(name), name) if name.replace("+", "").isdecimal() else (0, "")

    return sorted(dict.fromkeys(names), key=place)


def _block_of(run: Run) -> tuple[str, str, str]:
    return run.data.get("source", ""), run.setting, "development" if run.is_development else ""


@dataclass(frozen=True)
class Block:
    """The runs on one kind of data, setting and split. They differ in method, case and seed."""

    runs: list[Run]

    @property
    def source(self) -> str:
        return self.runs[0].data.get("source", "new input" if self.runs[0].config.get("input") else "its own split")

    @property
    def data(self) -> str:
        """The name of the user's file or folder, if all runs had the same."""
        paths = {run.data.get("path") for run in self.runs}
        return Path(paths.pop() or self.source).name if len(paths) == 1 else self.source

    @property
    def setting(self) -> str:
        return self.runs[0].setting

    @property
    def name(self) -> tuple[str, str, str]:
        return _block_of(self.runs[0])

    @property
    def split(self) -> str:
        """What a title must add so that nobody takes its figures for test results."""
        return " (development split)" if self.runs and self.runs[0].is_development else ""

    @property
    def title(self) -> str:
        return ", ".join(filter(None, (self.data, self.setting))) + self.split

    @property
    def methods(self) -> dict[str, list[Run]]:
        return grouped(self.runs, lambda run: run.method)

    @property
    def variants(self) -> list[list[Run]]:
        """The runs of each method, after the same runs under its paper's own score if that is another one."""
        pairs = (([run.plain for run in runs if run.plain], runs) for runs in self.methods.values())
        return [runs for pair in pairs for runs in pair if runs]

    @property
    def cases(self) -> dict[str, list[Run]]:
        groups = grouped(self.runs, lambda run: run.case)
        return {case: groups[case] for case in in_order(groups)}

    def title_of(self, case: str) -> str:
        if not self.setting:
            return (case or self.data) + self.split
        several = any(len(run.chosen_classes) > 1 for run in self.runs if run.case == case)
        roles = ("are normal", "are the anomalies") if several else ("is normal", "is the anomaly")
        return f"{case} {roles[self.setting == 'all_vs_one']}{self.split}"


@dataclass(frozen=True)
class Results:
    root: Path
    runs: list[Run]
    swept: list[str]
    """The keys beyond the standard ones in which the runs differ."""
    missing: dict[str, str]
    """Why a subfolder's run is not among them."""
    others: list[str]
    """Subfolders with an evaluation or a sweep of their own."""

    @property
    def is_single(self) -> bool:
        return bool(self.runs) and self.runs[0].path == self.root

    @property
    def planned(self) -> int:
        if self.is_single:
            return 1
        return max([len(self.runs) + len(self.missing), *(run.config["record"].get("jobs", 0) for run in self.runs)])

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(run.method for run in self.runs))

    @property
    def blocks(self) -> list[Block]:
        return [Block(runs) for runs in grouped(self.runs, _block_of).values()]


def _is_the_models_own(key: str) -> bool:
    return key.startswith(("model.", "features.")) and key != "features.name"


def _differing(runs: list[Run]) -> list[str]:
    """Keys that differ among runs on one kind of data. Each model has its own keys, which need not match others'."""
    configs, keys = {run: effective(run.config) for run in runs}, []
    on_same_data = grouped(runs, lambda run: run.data.get("source")).values()
    of_same_model = grouped(runs, lambda run: (run.data.get("source"), run.model, configs[run].get("features.name")))
    for key in dict.fromkeys(key for config in configs.values() for key in config):
        for peers in of_same_model.values() if _is_the_models_own(key) else on_same_data:
            values = [configs[run].get(key) for run in peers if key in configs[run] or not key.startswith("callbacks.")]
            if any(value != values[0] for value in values):
                keys.append("features" if key == "features.name" else key)
    return [key for key in dict.fromkeys(keys) if key not in (*STANDARD, "tsne", "calibration.sizes")]


def _swept(runs: list[Run]) -> list[str]:
    """Also the keys that differ although no sweep named them, as when a sweep was extended with others."""
    named = [key for run in runs for key in run.config["record"].get("swept", []) if key not in STANDARD]
    return list(dict.fromkeys([*named, *_differing(runs)]))


def _shortest_tails(paths: list[str]) -> list[str]:
    tails = ([str(Path(*Path(path).parts[-n:])) for path in paths] for n in count(1))
    return next(names for names in tails if len(set(names)) == len(set(paths)))


def _tell_apart(block: Block) -> None:
    """Name each run's method and case so that only seeds are ever averaged."""
    keys = [key for key in _differing(block.runs) if key != "data.name"]
    values = {key: [swept_value(run.config, key) for run in block.runs] for key in keys}
    if paths := values.get("data.path"):
        values["data.path"] = _shortest_tails(paths)
    cases = None if block.setting else values.pop("data.path", None)
    for i, run in enumerate(block.runs):
        run.method = " ".join([run.model, *(f"{key}={own[i]}" for key, own in values.items() if own[i] is not None)])
        run.case = cases[i] if cases else run.case
    for runs in grouped(block.runs, lambda run: (run.method, run.case)).values():
        contents, seeds = {run.config["record"].get("content") for run in runs}, {run.seed for run in runs}
        if len(contents) > 1 or len(seeds) < len(runs):  # trained again, perhaps after the files had changed
            for run in runs:
                run.method += f" ({run.path.name})"


def read_results(root: Path, read: Callable[[RunFolder], Run] = Run.read) -> Results:
    """The run in this folder, or the training runs in its subfolders."""
    require_folder(root)
    if RunFolder(root).finished:
        return Results(root, [read(RunFolder(root))], [], {}, [])
    runs, missing, others = [], {}, []
    for folder in subfolders(root):
        if folder.finished:
            try:
                runs.append(read(folder))
            except AnodetectError as error:
                missing[folder.path.name] = str(error).replace(f"{folder.path}{os.sep}", "")
        elif holds_results(folder):
            others.append(folder.path.name)
        elif folder.error or folder.started or (folder.path / "job.log").exists():
            missing[folder.path.name] = folder.error or "It is running, or was interrupted."
    others += [run.path.name for run in runs if run.is_evaluation]
    runs = sorted((run for run in runs if not run.is_evaluation), key=lambda run: run.config["record"].get("job", 0))
    results = Results(root, runs, _swept(runs), missing, others)
    for block in results.blocks:
        _tell_apart(block)
    return results
