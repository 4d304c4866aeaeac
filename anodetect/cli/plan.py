"""Every job of a command, composed and checked before any of them starts."""

import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice, product
from math import prod
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, Override
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict

from anodetect.cli.arguments import Arguments, by_key, command, forced, writing_to
from anodetect.config.compose import compose, is_group, quoted, resolved
from anodetect.config.keys import OBJECTIVES, validate
from anodetect.errors import AnodetectError
from anodetect.files import existing, files_under, fingerprint, safe_name
from anodetect.model.checks import idle_keys, require_acting
from anodetect.runs.folder import RunFolder, swept_value

MOST_JOBS = 10_000


@cache
def content_of(path: str | None) -> str | None:
    """A fingerprint of the user's files, by which a run on changed files counts as another run."""
    if path is None:
        return None
    return fingerprint(files_under(Path(path)) if Path(path).is_dir() else [Path(path)])


def inputs_of(config: dict[str, Any]) -> str | None:
    """The fingerprint of a run's data, followed by that of the file of any class of the user's."""
    data, target = content_of(config["data"].get("path")), config["model"].get("_target_")
    if target is None or target.startswith("anodetect."):
        return data
    return f"{data} {fingerprint([Path(inspect.getfile(resolve_name(target)))])}"


def _named(config: dict[str, Any]) -> dict[str, Any]:
    """A user's class is the name of its model."""
    if isinstance(model := config.get("model"), dict) and "_target_" in model:
        model["name"] = str(model["_target_"]).rpartition(".")[2]
    return config


def job_config(composed: DictConfig, cwd: Path) -> dict[str, Any]:
    """A valid config of plain values, whose data does not depend on the working directory."""
    interpolated = re.findall(r"\$\{(\w+)", str(composed))  # a key of the user's own acts if another refers to it
    validate(config := _named(resolved(composed)), interpolated)
    if "path" in (data := config["data"]):
        if data["path"] is None:
            raise AnodetectError(f"data={data['source']} needs data.path, the place of your data.")
        data["path"] = str(existing(str(data["path"]), "data.path", cwd).resolve())
    return config


def job_name(config: dict[str, Any], swept: list[str]) -> str:
    """A sweep job's folder. It stays the same when the sweep is extended by more models, classes or seeds."""
    data, model = config["data"], config["model"]
    parts = [model.get("label") or model["name"], data.get("name") or data["source"]]
    if data.get("setting"):
        digit = config["digit"]
        parts += [config["setting"], "_".join(map(str, digit)) if isinstance(digit, list) else digit]
    parts.append(f"seed{config['seed']}")
    named = {"model", "model._target_", "data", "data.name", "seed"}
    named |= {"setting", "digit"} if data.get("setting") else set()
    parts += [f"{key.rpartition('.')[2]}_{swept_value(config, key)}" for key in sorted(swept) if key not in named]
    return "-".join(safe_name(str(part)) for part in parts)


@dataclass(frozen=True)
class Job:
    config: dict[str, Any]
    folder: RunFolder
    overrides: list[str]


@dataclass(frozen=True)
class Plan:
    out: Path
    swept: list[str]
    jobs: list[Job]
    """Of a search, some that try the ends of its ranges."""
    overrides: list[str]
    """What Hydra is started with."""
    is_sweep: bool = False
    is_search: bool = False
    is_remote: bool = False
    """Whether jobs are submitted through submitit."""


def _values(axis: Override) -> list[str]:
    if isinstance(interval := axis.value(), IntervalSweep):
        return [str(interval.start), str(interval.end)]
    return list(islice(axis.sweep_string_iterator(), MOST_JOBS + 1))


def _points(axes: dict[str, Override], is_search: bool) -> Iterator[list[str]]:
    """The overrides of each job."""
    lines = [[f"{axis.get_key_element()}={value}" for value in _values(axis)] for axis in axes.values()]
    if not all(lines):
        raise AnodetectError("The sweep is empty: one of its ranges has no values.")
    if is_search:
        lines = [
            own if axis.is_choice_sweep() else [own[0], own[-1]] for own, axis in zip(lines, axes.values(), strict=True)
        ]
        return ([own[min(i, len(own) - 1)] for own in lines] for i in range(max(map(len, lines))))
    if prod(map(len, lines)) > MOST_JOBS:
        raise AnodetectError(f"The sweep has more than {MOST_JOBS:,} jobs. Split it up.")
    return map(list, product(*lines))


def _require_sweepable(arguments: Arguments, axes: dict[str, Override], is_sweep: bool, is_search: bool) -> None:
    if axes and not is_sweep:
        example = command(["-m", *arguments.flags, *arguments.lines])
        raise AnodetectError(f"{next(iter(axes.values())).input_line} lists several values. To sweep them: {example}")
    if not is_sweep and any(
        key.startswith(("hydra/launcher", "hydra/sweeper", "hydra.sweeper")) for key in arguments.overrides
    ):
        raise AnodetectError("A launcher or a sweeper only takes sweeps, so this would be one run here. Add -m.")
    if any(key.startswith("hydra") or key in ("out", "objective") for key in axes) or (is_search and not axes):
        raise AnodetectError("Sweep over lists and ranges of the job's keys, such as model=vae,knn 'seed=range(5)'.")
    if not is_search and (endless := [axis for axis in axes.values() if not axis.is_discrete_sweep()]):
        raise AnodetectError(f"{endless[0].input_line} has no end of values. List some, or add hydra/sweeper=optuna.")


def _search_overrides(sweeper: DictConfig, config: dict[str, Any], typed: dict[str, Override]) -> list[str]:
    """Seeded, so that the same command meets the same trials and finds them finished."""
    direction = OBJECTIVES[config["objective"]]
    if not config["data"]["development"]:
        raise AnodetectError("A search would fit its choice to the test set. Leave data.development out.")
    if "hydra.sweeper.direction" in typed and typed["hydra.sweeper.direction"].value() != direction:
        raise AnodetectError(
            f"objective={config['objective']} is one to {direction}. Leave hydra.sweeper.direction out."
        )
    if sweeper.get("search_space") or sweeper.get("custom_search_space"):
        raise AnodetectError("Give the search space on the command line, or as hydra.sweeper.params.")
    wanted = {"direction": direction} if "direction" in sweeper else {}
    wanted |= {"max_failure_rate": "1.0"} if sweeper.get("max_failure_rate") == 0 else {}
    wanted |= {"sampler.seed": config["seed"]} if OmegaConf.select(sweeper, "sampler.seed", default=0) is None else {}
    return [f"hydra.sweeper.{key}={value}" for key, value in wanted.items() if f"hydra.sweeper.{key}" not in typed]


def _launching(typed: dict[str, Override]) -> DictConfig:
    """Hydra's own config: the mode, the launcher, the sweeper, and what an experiment sweeps."""
    shaping = [o for key, o in typed.items() if (o.is_hydra_override() or is_group(key)) and not o.is_sweep_override()]
    hydra = compose("train", [str(override.input_line) for override in shaping]).hydra
    if (workers := hydra.launcher.get("n_jobs", 1)) < 1 and workers != -1:
        raise AnodetectError(f"hydra.launcher.n_jobs={workers} must be at least 1, or -1 for the whole machine.")
    return hydra


def make_plan(arguments: Arguments) -> Plan:
    hydra = _launching(arguments.overrides)
    is_sweep = arguments.multirun or hydra.mode == RunMode.MULTIRUN
    is_search = is_sweep and hydra.runtime.choices["hydra/sweeper"] not in ("grid", "basic")
    preset = [f"{key}={value}" for key, value in (hydra.sweeper.get("params") or {}).items()] if is_sweep else []
    overrides = by_key([*preset, "data.development=true"] if is_search else preset) | arguments.overrides
    axes = {key: override for key, override in overrides.items() if override.is_sweep_override()}
    _require_sweepable(arguments, axes, is_sweep, is_search)

    swept = list(axes)
    OmegaConf.register_new_resolver("job_name", lambda _root_: job_name(_named(resolved(_root_)), swept), replace=True)
    fixed = [str(override.input_line) for key, override in overrides.items() if key not in axes]
    of_jobs = [line for line in fixed if not line.lstrip("+~").startswith("hydra")]  # a launcher adds Hydra's own
    jobs: list[Job] = []
    for number, point in enumerate(_points(axes, is_search)):
        composed = compose("train", [*fixed, *point])
        config = job_config(composed, Path.cwd())
        if not jobs:
            out = arguments.out(composed, is_sweep)
        name = _subdir(composed, number) if is_sweep else ""
        own = [*(of_jobs if is_sweep else fixed), *point, *writing_to(out), f"hydra.sweep.subdir={quoted(name)}"]
        jobs.append(Job(config, RunFolder(out / name), own))
    require_acting([idle_keys(job.config) for job in jobs], swept)
    if not is_sweep:
        if "objective" in arguments.overrides:
            raise AnodetectError("objective would have no effect outside a sweep. Leave it out.")
        return Plan(out, swept, jobs, jobs[0].overrides)

    # Hydra composes a sweep's own config with the default of each swept group, which may lack the other keys.
    start = [*map(forced, overrides.values()), *writing_to(out)]
    if is_search:
        start += _search_overrides(hydra.sweeper, jobs[0].config, arguments.overrides)
    else:
        start.append("hydra/sweeper=grid")
    return Plan(out, swept, jobs, start, True, is_search, "submitit" in hydra.launcher._target_)


def _subdir(composed: DictConfig, number: int) -> str:
    with open_dict(composed):
        composed.hydra.job.num, composed.hydra.job.id = number, str(number)
    name = str(composed.hydra.sweep.subdir)
    if name in ("", ".", "..") or Path(name).name != name:
        raise AnodetectError(f"hydra.sweep.subdir={name} must be the name of one folder, and another for each job.")
    return name


def require_free(plan: Plan) -> None:
    """Refuse a command that would write over anything but its own unfinished work."""
    if plan.is_sweep:
        RunFolder(plan.out).require_free_for_sweep()
    seen = set()
    for job in plan.jobs:
        if job.folder in seen and not plan.is_search:
            raise AnodetectError(f"The sweep has the job {job.folder.path.name} twice. Remove the repeated value.")
        seen.add(job.folder)
        path = job.config["data"].get("path")
        for folder in (RunFolder(plan.out), job.folder) if path else ():
            folder.require_apart_from(Path(path), "data.path")
        job.folder.require_free_for(job.config, inputs_of(job.config) if job.folder.finished else None)
