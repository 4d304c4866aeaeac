"""`python evaluate.py` and `anodetect-evaluate`."""

import sys
from pathlib import Path
from typing import Any

from anodetect.cli.arguments import Arguments, output_folder, parse, reporting_errors
from anodetect.cli.plan import content_of
from anodetect.config.compose import compose, plain
from anodetect.config.rules import check_values
from anodetect.console import log
from anodetect.errors import AnodetectError
from anodetect.files import existing
from anodetect.runs.folder import RunFolder, such_as


def main() -> None:
    with reporting_errors():
        arguments = Arguments()
        if arguments.only_shows:
            return arguments.run_hydra("evaluate", lambda config: None, arguments.overrides)
        if any(parse(argument).is_sweep_override() for argument in arguments.overrides) or arguments.multirun:
            raise AnodetectError("An evaluation takes one value for each key, and no -m.")
        config = _checked(plain(compose("evaluate", arguments.overrides)))
        folder = RunFolder(output_folder(config["out"]))
        if config["input"] and folder.path.resolve().is_relative_to(config["input"]):
            raise AnodetectError(f"out={folder.path} lies inside the input, where its files would be scored next time.")
        run = Path(config["run"])
        content = f"{content_of(str(run / 'model.ckpt' if run.is_dir() else run))} {content_of(config['input'])}"
        try:
            with folder.claimed(config, content) as needed:
                if needed:
                    folder.finish(_evaluate(config, folder.path))
                else:
                    log.info(f"{folder.path} holds this evaluation already.")
        finally:
            folder.remove_if_empty()

        from anodetect.cli.results import announce

        sys.exit(announce(folder.path, config["report"]))


def _checked(config: dict[str, Any]) -> dict[str, Any]:
    if config["run"] is None:
        raise AnodetectError("Name the trained run: run=FOLDER, or run=FILE with input=PATH.")
    check_values({key: value for key, value in config.items() if value is not None})
    for key in ("run", "input"):
        if config[key] is not None:
            config[key] = str(existing(str(config[key]), key).resolve())
    if (run := Path(config["run"])).is_dir() and not (run / "model.ckpt").exists():
        raise AnodetectError(f"{run} holds no model.ckpt. Give the folder of one finished training run{such_as(run)}.")
    return config


def _evaluate(config: dict[str, Any], out: Path) -> dict[str, Any]:
    from anodetect.callbacks import evaluate
    from anodetect.cli.devices import job_device
    from anodetect.cli.tracking import tracking
    from anodetect.model.calibrated import checkpoint_file, load
    from anodetect.runs.outputs import write_evaluation
    from anodetect.runs.run import Run
    from anodetect.runs.samples import write_samples

    model, run = load(config["run"]), RunFolder(checkpoint_file(config["run"]).parent)
    guarantee = model.guarantee_for(config["alpha"], config["confidence"], config["fdr"])
    with job_device(config["trainer"]) as device:
        model.to(device)
        samples = _new_input(model, config["input"]) if config["input"] else _own_test_split(model, run)
        with tracking(config, out, out) as tracker:
            evaluation = evaluate(model, samples, guarantee)
            write_evaluation(out, evaluation, samples.source)
            write_samples(out, model.scorer, samples, evaluation, config)
            tracker.log_results(Run(out, config, evaluation.metrics))
    trained = run.metrics() if run.finished and Path(config["run"]).is_dir() else {}
    return evaluation.metrics | {key: trained.get(key) for key in ("n_train", "fit_seconds")}


def _new_input(model: Any, path: str) -> Any:
    from anodetect.data.inputs import label_if_present

    source = model.open(path)
    label_if_present(source, model.keys["label"], model.keys["normal"])
    return model.samples(source)


def _own_test_split(model: Any, run: RunFolder) -> Any:
    from anodetect.config.rules import validate
    from anodetect.data.inputs import open_source

    if not run.finished:
        raise AnodetectError(f"{run.path} is not a finished run, so it has no test split. Give input=PATH.")
    config = run.config()
    validate(config)
    if not run.metrics()["n_test"]:
        raise AnodetectError(f"{run.path} has no test split, as its data was all normal. Give input=PATH.")
    if content_of(path := config["data"].get("path")) != config["record"]["content"]:
        raise AnodetectError(f"{path} has changed or moved since training, so its test split is lost. Give input=PATH.")
    source = open_source(config)
    source.conform(model.scorer.form)
    return model.samples(source)[source.in_test]
