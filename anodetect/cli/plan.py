"""Every job of a command, checked before any of them starts."""

import copy
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from hydra.types import RunMode
from omegaconf import OmegaConf

from anodetect.cli.arguments import Arguments, command, output_folder, parse
from anodetect.config.compose import assign, compose, defaults, is_group, plain, unknown_key
from anodetect.config.resolve import detector_spec
from anodetect.config.rules import validate
from anodetect.errors import AnodetectError
from anodetect.files import existing, files_under, fingerprint, safe_name
from anodetect.runs.folder import RunFolder, swept_value

MOST_JOBS = 10_000


@cache
def content_of(path: str | None) -> str | None:
    """A fingerprint of the user's files, by which a run on changed files counts as another run."""
    if path is None:
        return None
    return fingerprint(files_under(Path(path)) if Path(path).is_dir() else [Path(path)])


def _checked(config: dict[str, Any]) -> dict[str, Any]:
    """A valid config whose paths no longer depend on the working directory."""
    known = defaults()
    for key in config.keys() - known.keys():
        raise unknown_key(key, known)
    for key, default in known.items():
        if isinstance(default, dict) and not isinstance(config.get(key), dict):
            raise AnodetectError(f"{key} is a group of keys, and cannot be {config.get(key)}. See --help.")
    validate(config)
    data = config["data"]
    if "path" in data:
        if data["path"] is None:
            raise AnodetectError(f"data={data['source']} needs data.path, the place of your data.")
        data["path"] = str(existing(str(data["path"]), "data.path").resolve())
    detector_spec(config, data["kind"] or "photo")
    return config


def job_name(config: dict[str, Any], swept: list[str]) -> str:
    """A sweep job's folder. It stays the same when the sweep is extended by more models, classes or seeds."""
    data, model = config["data"], config["model"]
    parts = [model.get("label") or model["name"], data.get("name") or data["source"]]
    parts += [config["setting"], config["digit"]] if data.get("setting") else []
    parts.append(f"seed{config['seed']}")
    named = ("model", "data", "data.name", "seed", *(("setting", "digit") if data.get("setting") else ()))
    parts += [f"{key.rpartition('.')[2]}_{swept_value(config, key)}" for key in sorted(swept) if key not in named]
    return "-".join(safe_name(str(part)) for part in parts)


@dataclass(frozen=True)
class Plan:
    out: Path
    is_sweep: bool
    swept: list[str]
    jobs: list[dict[str, Any]]
    workers: int | None
    """joblib's `n_jobs`; None for another launcher."""

    def folder(self, config: dict[str, Any]) -> RunFolder:
        return RunFolder(self.out / job_name(config, self.swept) if self.is_sweep else self.out)


def make_plan(arguments: Arguments) -> Plan:
    typed = {override.get_key_element(): override for override in map(parse, arguments.overrides)}
    shaping = [str(o.input_line) for o in typed.values() if not o.is_sweep_override() and _shapes(o.key_or_group)]
    base = compose("train", shaping)
    is_sweep = arguments.multirun or base.hydra.mode == RunMode.MULTIRUN
    preset = [parse(f"{key}={value}") for key, value in (base.hydra.sweeper.get("params") or {}).items()]
    overrides = {override.get_key_element(): override for override in preset if is_sweep} | typed
    axes = {key: override for key, override in overrides.items() if override.is_sweep_override()}
    if axes and not is_sweep:
        example = command(["-m", *arguments.flags, *arguments.overrides])
        raise AnodetectError(f"{next(iter(axes.values())).input_line} lists several values. To sweep them: {example}")
    if not is_sweep and any(key.startswith("hydra/launcher") for key in typed):
        raise AnodetectError("A launcher only takes sweeps, so this would run here. Add -m.")
    workers = base.hydra.launcher.get("n_jobs")
    if workers is not None and workers < 1 and workers != -1:
        raise AnodetectError(f"hydra.launcher.n_jobs={workers} must be at least 1, or -1 for the whole machine.")
    if any(not axis.is_discrete_sweep() or key.startswith("hydra") or key == "out" for key, axis in axes.items()):
        raise AnodetectError("Sweep over lists and ranges of the job's keys, such as model=vae,knn 'seed=range(5)'.")

    # Hydra composes slowly, so it does so once for each combination of groups; plain values are assigned.
    fixed = [str(override.input_line) for key, override in overrides.items() if key not in axes]
    composed = {key: axis for key, axis in axes.items() if is_group(axis.key_or_group) or key[0] == "+"}
    assigned = {key: axis for key, axis in axes.items() if key not in composed}
    jobs: list[dict[str, Any]] = []
    for options in product(*(axis.sweep_string_iterator() for axis in composed.values())):
        config = plain(compose("train", [*fixed, *(f"{k}={v}" for k, v in zip(composed, options, strict=True))]))
        for values in product(*(axis.sweep_iterator() for axis in assigned.values())):
            job = copy.deepcopy(config)
            for key, value in zip(assigned, values, strict=True):
                assign(job, key, OmegaConf.to_container(OmegaConf.create([_plain(value)]))[0])  # type: ignore[index]
            jobs.append(_checked(job))
            if len(jobs) > MOST_JOBS:
                raise AnodetectError(f"The sweep has more than {MOST_JOBS:,} jobs. Split it up.")
    if not jobs:
        raise AnodetectError("The sweep is empty: one of its ranges has no values.")
    plan = Plan(output_folder(jobs[0]["out"]), is_sweep, [a.key_or_group for a in axes.values()], jobs, workers)
    _require_free(plan)
    return plan


def _plain(value: Any) -> Any:
    return [_plain(item) for item in value] if isinstance(value, list) else getattr(value, "text", value)


def _shapes(key: str) -> bool:
    """Whether an override can change how the command is launched."""
    return key.startswith("hydra") or is_group(key)


def _require_free(plan: Plan) -> None:
    if plan.is_sweep and RunFolder(plan.out).started:
        raise AnodetectError(f"{plan.out} holds a single run. Choose another out for a sweep.")
    seen = set()
    for config in plan.jobs:
        if (folder := plan.folder(config)) in seen:
            raise AnodetectError(f"The sweep has the job {folder.path.name} twice. Remove the repeated value.")
        seen.add(folder)
        path = config["data"].get("path")
        if path and plan.out.resolve().is_relative_to(path):
            raise AnodetectError(
                f"out={plan.out} lies inside data.path, where its files would be read as data. Move it."
            )
        folder.require_free_for(config, content_of(path) if folder.finished else None)
