"""`python train.py` and `anodetect-train`."""

import sys
from dataclasses import replace
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from anodetect.cli.arguments import Arguments, command, parse, quoted, reporting_errors
from anodetect.cli.plan import Plan, checked, make_plan
from anodetect.config.compose import is_group, plain
from anodetect.console import log
from anodetect.data.download import fetch_for


def main() -> None:
    with reporting_errors():
        arguments = Arguments()
        if arguments.only_shows:
            return arguments.run_hydra("train", lambda config: None, [])
        plan = make_plan(arguments)
        arguments.overrides = [_forced(override) for override in arguments.overrides]
        sys.exit((_sweep if plan.is_sweep else _single)(arguments, plan))


def _forced(argument: str) -> str:
    """Hydra first composes a sweep without its swept groups, and would miss their keys. The plan has checked them."""
    key = parse(argument).key_or_group
    return argument if argument[0] in "+~" or is_group(key) or key.startswith("hydra") else f"++{argument}"


def _single(arguments: Arguments, plan: Plan) -> int:
    folder = plan.folder(plan.jobs[0])
    if folder.finished:
        log.info(f"{plan.out} holds this run already.")
    else:
        fetch_for(plan.jobs[0]["data"])

        def task(config: DictConfig) -> None:
            from anodetect.cli.job import train_job

            train_job(checked(plain(config)), folder, plan.out)

        try:
            arguments.run_hydra("train", task, [f"++out={quoted(str(plan.out))}"])
        finally:
            folder.remove_if_empty()

    from anodetect.cli.results import announce

    code = announce(folder)
    log.info(f"To score new data: {command([f'run={plan.out}', 'input=...'], 'evaluate')}")
    return code


def _sweep(arguments: Arguments, plan: Plan) -> int:
    from anodetect.cli import sweep

    shipped = replace(plan, jobs=[])

    def task(config: DictConfig) -> Any:
        return sweep.run_job(checked(plain(config)), shipped, HydraConfig.get().job.num)

    def launch(extra: list[str]) -> None:
        arguments.run_hydra("train", task, [f"++out={quoted(str(plan.out))}", *extra], sweep=True)

    again = command([*(argument for argument in sys.argv[1:] if not argument.startswith("out=")), f"out={plan.out}"])
    log.info(f"{len(plan.jobs)} runs. If they are interrupted, this finishes the rest:\n  {again}")
    return sweep.run(plan, launch)
