"""`python train.py` and `anodetect-train`."""

import sys
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from anodetect.cli import upkeep
from anodetect.cli.arguments import Arguments, command
from anodetect.cli.failures import reporting_errors
from anodetect.cli.plan import Plan, job_config, make_plan, require_free
from anodetect.console import log
from anodetect.data.public.download import fetch_for
from anodetect.runs.folder import UPKEEP, RunFolder


def main() -> None:
    with reporting_errors():
        arguments = Arguments("train")
        if arguments.only_shows:
            return arguments.run_hydra(lambda config: None, arguments.lines)
        if arguments.overrides.keys() & set(UPKEEP):
            sys.exit(upkeep.run(arguments))
        require_free(plan := make_plan(arguments))
        if not plan.is_sweep:
            sys.exit(_single(arguments, plan))
        from anodetect.cli import sweep

        sys.exit(sweep.run(arguments, plan))


def _single(arguments: Arguments, plan: Plan) -> int:
    (job,), cwd = plan.jobs, Path.cwd()

    @reporting_errors()  # before Hydra would add its own lines
    def task(composed: DictConfig) -> Any:
        from anodetect.cli.job import train_job

        config, folder = job_config(composed, cwd), RunFolder(cwd / plan.out)
        train_job(config, folder, folder.path, cwd)
        return folder.metrics().get(config["objective"])

    if job.folder.complete:
        log.info(f"{plan.out} holds this run already.")
    else:
        if job.folder.finished:
            log.warning(f"{plan.out / 'model.ckpt'} is missing or damaged, so this run is done again.")
        fetch_for(job.config["data"])
        try:
            job.folder.create()
            arguments.run_hydra(task, plan.overrides)
        finally:
            job.folder.remove_if_empty()

    from anodetect.cli.results import announce

    own = [f"model._target_={target}"] if (target := job.config["model"].get("_target_")) else []
    advice = f"To score new data: {command([f'run={plan.out}', *own, 'input=...'], 'evaluate')}"
    return announce(plan.out, job.config["report"], advice)
