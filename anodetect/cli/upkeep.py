"""`train.py recalibrate=RUN` and `train.py update=RUN`: a new run from an old one and fresh normal samples."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from anodetect.cli.arguments import Arguments, command
from anodetect.cli.evaluate import model_path, require_only_device_keys
from anodetect.cli.plan import content_of
from anodetect.config.compose import compose, defaults, flattened, resolved, shipped
from anodetect.config.keys import Upkeep, check_command
from anodetect.config.resolve import TABULAR
from anodetect.console import log
from anodetect.errors import AnodetectError
from anodetect.files import existing
from anodetect.runs.folder import UPKEEP, RunFolder


def _keys(arguments: Arguments, action: str) -> tuple[dict[str, Any], Path]:
    """The checked keys, and the output folder. The model tells the kind of data, so `data=` is not needed."""
    typed = {key: override for key, override in arguments.overrides.items() if key not in ("data", "model")}
    if arguments.multirun or any(override.is_sweep_override() for override in typed.values()):
        raise AnodetectError(f"{action} takes one value for each key, and no -m.")
    if typed.keys() >= set(UPKEEP):
        raise AnodetectError("Give recalibrate or update. The samples that a model learns cannot calibrate it.")
    own = [*flattened(shipped("", "upkeep")), "logger"]
    foreign = [
        key for key in typed if key not in own and not key.startswith(("hydra", "trainer.", "logger.", "model."))
    ]
    foreign += ["model"] * ("model" in arguments.overrides and "model._target_" not in typed)
    foreign += [key for key in typed if key.startswith("model.") and "model._target_" not in typed]
    foreign += ["data.group"] * (action == "update" and "data.group" in typed)
    if foreign:
        raise AnodetectError(f"{foreign[0]} would have no effect: {action} keeps the old run's. Leave it out.")
    composed = compose("upkeep", [str(override.input_line) for override in typed.values()])
    check_command(Upkeep, keys := resolved(composed))
    require_only_device_keys(keys, action)
    if keys["data"]["path"] is None or keys[action] is None:
        raise AnodetectError(f"Name the old run and the fresh normal samples: {action}=RUN data.path=PATH.")
    keys[action] = model_path(keys[action], action, Path.cwd())
    keys["data"]["path"] = str(existing(str(keys["data"]["path"]), "data.path").resolve())
    return keys, arguments.out(composed, is_sweep=False)


def _config_of_new_run(keys: dict[str, Any], action: str, model: Any) -> dict[str, Any]:
    """That of a training run, as far as the old model tells it."""
    spec = model.scorer.detector.spec
    config = defaults(data="table" if model.scorer.form.kind in TABULAR else "folder")
    config["data"] |= {"group": model.keys["group"], "stratum": model.keys["stratum"]}
    config["data"] |= {key: value for key, value in keys["data"].items() if value is not None}
    guarantee = model.guarantee.changed(keys["alpha"], keys["confidence"], keys["fdr"], keys["threshold"])
    config |= {key: keys[key] for key in (action, "out", "report", "logger", "trainer")} | asdict(guarantee)
    named = {key: spec[key] for key in ("name", "_target_") if key in spec}
    return config | {"model": named, "resolved": spec, "seed": model.calibration.seed}


def _run(config: dict[str, Any], keys: dict[str, Any], model: Any, folder: RunFolder) -> None:
    from anodetect.cli.devices import job_device
    from anodetect.cli.job import write_results
    from anodetect.cli.tracking import tracking
    from anodetect.conformal.sizes import Guarantee
    from anodetect.devices import described
    from anodetect.model import upkeep
    from anodetect.model.evaluation import evaluate
    from anodetect.runs.run import Run

    data, guarantee = keys["data"], Guarantee.of(config)
    with job_device(config["trainer"]) as device, tracking(config, folder.path, folder.path) as tracker:
        log.info(f"Device: {described(device)}.")
        start, source = (
            time.perf_counter(),
            model.to(device).open(data["path"], "update" not in config, data["sheet"], is_normal=True),
        )
        normal, held = model.normal_samples(source, data["exclude"]), None
        if "update" in config:
            (model := model.under(guarantee)).require_keeping()
            new = upkeep.updated(model, normal)
        else:
            new, held = upkeep.recalibrated(model, normal, guarantee, data)
        facts = {"fit_seconds": round(time.perf_counter() - start, 3), "device": described(device)}
        test = new.samples(source)[source.in_test if held is not None else slice(0)]
        write_results(folder.path, new, evaluation := evaluate(new, test, guarantee), held, test, config)
        facts |= {"n_train": len(normal) * (held is None), "n_suspects": len(new.suspects), "wandb_url": tracker.url}
        folder.finish(metrics := evaluation.metrics | facts)
        tracker.log_results(Run(folder.path, config, metrics))


def run(arguments: Arguments) -> int:
    """Returns the exit code."""
    action = next(key for key in UPKEEP if key in arguments.overrides)
    keys, out = _keys(arguments, action)
    folder, old = RunFolder(out.absolute()), Path(keys[action])
    folder.require_apart_from(Path(keys["data"]["path"]), "data.path")
    folder.require_apart_from(old, action)

    from anodetect.cli.results import announce
    from anodetect.detectors.factory import to_load_into
    from anodetect.model.storing import checkpoint_file, load

    model = load(old, to_load_into(keys["model"]))
    config = _config_of_new_run(keys, action, model)
    content = f"{content_of(keys['data']['path'])} {content_of(str(checkpoint_file(old)))}"
    try:
        with folder.claimed(config, content) as needed:
            if needed:
                _run(config, keys, model, folder)
            else:
                log.info(f"{out} holds this run already.")
    finally:
        folder.remove_if_empty()
    own = [f"model._target_={target}"] if (target := keys["model"]["_target_"]) else []
    return announce(
        out, config["report"], f"To score new data: {command([f'run={out}', *own, 'input=...'], 'evaluate')}"
    )
