"""`python evaluate.py` and `anodetect-evaluate`."""

import sys
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from anodetect.cli.arguments import Arguments, writing_to
from anodetect.cli.failures import reporting_errors
from anodetect.cli.plan import content_of
from anodetect.config.compose import compose, resolved
from anodetect.config.keys import DEVICE_KEYS, Evaluate, check_command, validate
from anodetect.console import log
from anodetect.errors import AnodetectError
from anodetect.files import existing
from anodetect.runs.folder import UPKEEP, RunFolder, is_evaluation, such_as


def main() -> None:
    with reporting_errors():
        arguments, cwd = Arguments("evaluate"), Path.cwd()
        if arguments.only_shows:
            return arguments.run_hydra(lambda config: None, arguments.lines)
        if any(override.is_sweep_override() for override in arguments.overrides.values()) or arguments.multirun:
            raise AnodetectError("An evaluation takes one value for each key, and no -m.")
        config = _checked(composed := compose("evaluate", arguments.lines), cwd)
        out = arguments.out(composed, is_sweep=False)
        folder = RunFolder(out.absolute())
        if config["input"]:
            folder.require_apart_from(Path(config["input"]), "input")
        run = Path(config["run"])
        content = f"{content_of(str(run / 'model.ckpt' if run.is_dir() else run))} {content_of(config['input'])}"
        RunFolder(out).require_free_for(config, content)

        @reporting_errors()  # before Hydra would add its own lines
        def task(composed: DictConfig) -> None:
            with folder.claimed(config := _checked(composed, cwd), content) as needed:
                if needed:
                    _evaluate(config, folder)
                else:
                    log.info(f"{out} holds this evaluation already.")

        try:
            folder.create()
            arguments.run_hydra(task, [*arguments.lines, *writing_to(out)])
        finally:
            folder.remove_if_empty()

        from anodetect.cli.results import announce

        sys.exit(announce(out, config["report"]))


def require_only_device_keys(config: dict[str, Any], what: str) -> None:
    for key, value in config["trainer"].items():
        if value is not None and key not in DEVICE_KEYS:
            raise AnodetectError(f"trainer.{key} would have no effect on {what}. Leave it out.")


def model_path(given: Any, key: str, cwd: Path) -> str:
    """A saved model, or a run folder that has one."""
    if (run := existing(str(given), key, cwd).resolve()).is_dir() and not (run / "model.ckpt").exists():
        if RunFolder(run).finished and not is_evaluation(RunFolder(run).config()):
            raise AnodetectError(f"{run} has lost its model.ckpt. Run its training command again, with the same out.")
        raise AnodetectError(f"{run} holds no model.ckpt. Give the folder of one finished training run{such_as(run)}.")
    return str(run)


def _checked(composed: DictConfig, cwd: Path) -> dict[str, Any]:
    check_command(Evaluate, config := resolved(composed))
    if config["run"] is None:
        raise AnodetectError("Name the trained run: run=FOLDER, or run=FILE with input=PATH.")
    require_only_device_keys(config, "an evaluation")
    idle = [] if config["model"]["_target_"] else [f"model.{key}" for key in config["model"] if key != "_target_"]
    idle += ["data.sheet"] * (config["data"]["sheet"] is not None and config["input"] is None)
    if idle:
        raise AnodetectError(f"{idle[0]} would have no effect on an evaluation. Leave it out.")
    config["run"] = model_path(config["run"], "run", cwd)
    if config["input"] is not None:
        config["input"] = str(existing(str(config["input"]), "input", cwd).resolve())
    return config


def _evaluate(config: dict[str, Any], folder: RunFolder) -> None:
    from anodetect.cli.devices import job_device
    from anodetect.cli.tracking import tracking
    from anodetect.detectors.factory import to_load_into
    from anodetect.devices import described
    from anodetect.model.evaluation import drift_in, evaluate
    from anodetect.model.storing import checkpoint_file, load
    from anodetect.runs.outputs import write_evaluation
    from anodetect.runs.run import Run
    from anodetect.runs.samples import write_samples

    model, out = load(config["run"], to_load_into(config["model"])), folder.path
    run = RunFolder(checkpoint_file(config["run"]).parent)
    guarantee = model.guarantee_for(config["alpha"], config["confidence"], config["fdr"], config["threshold"])
    model = model.under(guarantee)
    trained = run.metrics() if run.finished and Path(config["run"]).is_dir() else {}
    with job_device(config["trainer"]) as device:
        log.info(f"Device: {described(device)}.")
        model.to(device)
        samples = _new_input(model, config) if config["input"] else _own_test_split(model, run)
        with tracking(config, out, out) as tracker:
            evaluation = evaluate(model, samples, guarantee)
            write_evaluation(out, model, evaluation, samples.source)
            write_samples(out, model, samples, evaluation, config)
            metrics = evaluation.metrics | {
                key: trained.get(key) for key in ("n_train", "n_suspects", "fit_seconds", "steps", "validation_loss")
            }
            metrics |= drift_in(evaluation, model) if config["input"] and not model.is_of_log else {}
            folder.finish(metrics | {"device": described(device), "wandb_url": tracker.url})
            tracker.log_results(Run(out, config, metrics))


def _new_input(model: Any, config: dict[str, Any]) -> Any:
    from anodetect.data.inputs import label_if_present

    source = model.open(config["input"], sheet=config["data"]["sheet"])
    label_if_present(source, model.keys["label"], model.keys["normal"])
    return model.samples(source)


def _own_test_split(model: Any, run: RunFolder) -> Any:
    import pandas as pd

    from anodetect.data.inputs import open_source
    from anodetect.runs.run import Run

    if not run.finished:
        raise AnodetectError(f"{run.path} is not a finished run, so it has no test split. Give input=PATH.")
    trained = Run.read(run)
    config = trained.config
    if config.keys() & set(UPKEEP):
        raise AnodetectError(f"{run.path} was made from another run, and has no test split. Give input=PATH.")
    validate(config, others=config)
    if not trained.metrics["n_test"]:
        raise AnodetectError(f"{run.path} has no test split, as its data was all normal. Give input=PATH.")
    if str(content_of(path := config["data"].get("path"))) != trained.content:
        raise AnodetectError(f"{path} has changed or moved since training, so its test split is lost. Give input=PATH.")
    if model.scorer.form.kind == "table":  # another release may take it for a log
        config["data"]["time"] = "none"
    source = open_source(config)
    source.conform(model.scorer.form)
    if config["data"]["source"] != "table":
        return model.samples(source)[source.in_test]
    # A table's split follows its inferred groups, which another release may infer otherwise.
    return model.samples(source)[pd.Index(source.ids.astype(str)).isin(trained.ids)]
