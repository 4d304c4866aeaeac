"""`python train.py` and `anodetect-train`."""

import sys

from omegaconf import DictConfig

from anodetect.cli.arguments import Arguments, command, quoted, reporting_errors
from anodetect.cli.plan import Plan, make_plan
from anodetect.config.compose import add_config_dir
from anodetect.console import log
from anodetect.data.public.download import fetch_for


def main() -> None:
    with reporting_errors():
        arguments = Arguments()
        if arguments.only_shows:
            return arguments.run_hydra("train", lambda config: None, arguments.overrides)
        plan = make_plan(arguments)
        sys.exit(_sweep(arguments, plan) if plan.is_sweep else _single(plan))


def _single(plan: Plan) -> int:
    (config,) = plan.jobs
    if (folder := plan.folder(config)).finished:
        log.info(f"{plan.out} holds this run already.")
    else:
        fetch_for(config["data"])
        from anodetect.cli.job import train_job

        try:
            train_job(config, folder, plan.out)
        finally:
            folder.remove_if_empty()

    from anodetect.cli.results import announce

    advice = f"To score new data: {command([f'run={plan.out}', 'input=...'], 'evaluate')}"
    return announce(plan.out, config["report"], advice)


def _sweep(arguments: Arguments, plan: Plan) -> int:
    """The plan has composed every job, so Hydra's launcher is given only the numbers of those that remain."""
    from anodetect.cli import sweep

    config_dir = arguments.config_dir
    launching = [o for o in arguments.overrides if o.lstrip("+~").startswith(("hydra", "experiment="))]
    launching += ["hydra.mode=MULTIRUN", "hydra.sweeper.params=null", f"out={quoted(str(plan.out))}"]

    def task(config: DictConfig) -> None:
        add_config_dir(config_dir)
        sweep.run_job(plan, config.job)

    def launch(numbers: list[int], extra: list[str]) -> None:
        arguments.run_hydra("train", task, [*launching, *extra, f"+job={','.join(map(str, numbers))}"])

    again = command([*(argument for argument in sys.argv[1:] if not argument.startswith("out=")), f"out={plan.out}"])
    log.info(f"{len(plan.jobs)} runs. If they are interrupted, this finishes the rest:\n  {again}")
    return sweep.run(plan, launch)
