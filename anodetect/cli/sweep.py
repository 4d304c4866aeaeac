"""Many jobs through Hydra's sweeper and launcher. Their folders tell the progress."""

import copy
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest.mock import patch

import yaml
from hydra.core.utils import JobReturn, JobStatus
from joblib.externals.loky.process_executor import TerminatedWorkerError
from omegaconf import DictConfig, read_write

from anodetect.cli.arguments import Arguments, command
from anodetect.cli.failures import OUT_OF_MEMORY, explain
from anodetect.cli.plan import Job, Plan, require_free
from anodetect.cli.summary import announce_winner, summarise
from anodetect.cli.worker import Task
from anodetect.config.keys import predicts_strata
from anodetect.config.resolve import members_of, vector_features
from anodetect.console import log, progress
from anodetect.data.public.download import fetch_for
from anodetect.errors import AnodetectError, one_line
from anodetect.files import write_text
from anodetect.runs.folder import RunFolder

KILLED = "Its worker was killed twice, perhaps for lack of memory."


@dataclass
class Sweep:
    plan: Plan
    failures: dict[RunFolder, str] = field(default_factory=dict)

    def fail(self, job: Job, message: str) -> None:
        self.failures[job.folder] = message
        with suppress(OSError):
            job.folder.fail(message)

    @property
    def unfinished(self) -> list[Job]:
        return [job for job in self.plan.jobs if job.folder not in self.failures and not job.folder.complete]


_current: ContextVar[Sweep] = ContextVar("sweep")


@contextmanager
def _watching(folders: list[RunFolder]) -> Iterator[None]:
    done, pending = threading.Event(), {folder for folder in folders if not folder.ended}
    options = {"initial": len(folders) - len(pending), "delay": 0, "leave": True, "smoothing": 0, "miniters": 1}

    def watch(bar: Any) -> None:
        while pending:
            last = done.wait(0.5)
            ended = {folder for folder in pending if folder.ended}
            pending.difference_update(ended)
            bar.update(len(ended))
            if last:
                break

    with progress(len(folders), "Runs", "run", file=sys.stderr, **options) as bar:
        watcher = threading.Thread(target=watch, args=[bar])
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()


def _fetch_weights(config: dict[str, Any]) -> None:
    from anodetect.data.inputs import kind_of
    from anodetect.detectors.factory import class_and_spec
    from anodetect.features.grids import NETWORKS, weights_in
    from anodetect.features.pretrained import ARCHITECTURES
    from anodetect.features.weights import weights_file

    spec = class_and_spec(config, kind := kind_of(config))[1]
    needed = [member["features"] for member in members_of(spec)] if spec else []
    if predicts_strata(config):
        needed.append(vector_features(config["features"], kind))
    for features in needed:
        if features["name"] == "grids":
            for name in NETWORKS:
                weights_file(ARCHITECTURES[name], weights_in(features["weights"], name))
        elif "weights" in features:
            weights_file(ARCHITECTURES.get(features["name"], features["name"]), features["weights"])


def _why_unavailable(config: dict[str, Any], with_weights: bool) -> str | None:
    try:
        fetch_for(config["data"])
        if with_weights:
            _fetch_weights(config)
    except AnodetectError as error:
        return str(error)
    return None


def _fetch(jobs: list[Job], with_weights: bool) -> list[tuple[Job, str]]:
    """Download once for all. Returns the jobs whose files cannot be had; if that is all of them, the command fails."""
    reasons: dict[str, str | None] = {}
    blocked = []
    for job in jobs:
        needs = str([job.config[group] for group in (("data", "model", "features") if with_weights else ("data",))])
        if needs not in reasons:
            reasons[needs] = _why_unavailable(job.config, with_weights)
        if reason := reasons[needs]:
            blocked.append((job, reason))
    if blocked and len(set(reasons.values())) == 1:
        raise AnodetectError(blocked[0][1])
    return blocked


@contextmanager
def _waiting_for_all() -> Iterator[None]:
    """submitit's launcher gives up at the first job that ends without a result, while the others still run."""
    from submitit import Job as Submitted

    results = Submitted.results

    def or_failure(job: Any) -> list[Any]:
        try:
            return results(job)
        except RuntimeError as error:
            return [JobReturn(status=JobStatus.FAILED, _return_value=error)]

    with patch.object(Submitted, "results", or_failure):
        yield


def run_grid(config: DictConfig, launcher_for: Callable[[DictConfig], Any]) -> None:
    """The work of the sweeper. Jobs that run out of memory, or whose worker is killed, are tried again, each alone."""
    sweep = _current.get()
    queue = [(sweep.unfinished, False)]
    for jobs, alone in queue:
        if not jobs:
            continue
        for job in jobs:
            job.folder.reset_unless_running()
        try:
            returns = launcher_for(_with_workers(config, jobs, alone)).launch([job.overrides for job in jobs], 0)
        except TerminatedWorkerError:  # joblib has stopped all workers
            left = [job for job in jobs if not job.folder.complete]
            suspects = [job for job in left if job.folder.started] or left[:1]
            if alone:
                sweep.fail(jobs[0], KILLED)
            else:
                queue += [([job for job in left if job not in suspects], False), *(([job], True) for job in suspects)]
            continue
        for job, returned in zip(jobs, returns, strict=True):
            if returned.status != JobStatus.COMPLETED:
                message = explain(error := returned._return_value) or one_line(error)
                if message == OUT_OF_MEMORY and not alone:
                    queue.append(([job], True))
                else:
                    sweep.fail(job, message)


def _with_workers(config: DictConfig, jobs: list[Job], alone: bool) -> DictConfig:
    if (workers := config.hydra.launcher.get("n_jobs")) is None:  # not joblib
        return config
    from anodetect.cli.devices import parallel_jobs

    with read_write((config := copy.deepcopy(config)).hydra):
        if alone and workers != 1:  # with one worker, joblib would run the job in this process, which must outlive it
            config.hydra.launcher.n_jobs = 2
        elif workers == -1:
            config.hydra.launcher.n_jobs = min(len(jobs), parallel_jobs(jobs[0].config["trainer"]))
    return config


def run(arguments: Arguments, plan: Plan) -> int:
    """Finish whatever the plan's folders lack, summarise them, and return the exit code."""
    typed = [argument for argument in sys.argv[1:] if not argument.startswith(("out=", "hydra.sweep.dir="))]
    sweep, root = Sweep(plan), RunFolder(plan.out)
    _current.set(sweep)
    blocked = _fetch(sweep.unfinished, with_weights=plan.is_remote)  # a cluster's nodes often have no network
    with root.claimed_for_sweep():
        require_free(plan)  # another sweep may have ended here meanwhile
        for job in sweep.unfinished:
            job.folder.reset_unless_running()
        what = "A search on the development split" if plan.is_search else f"{len(plan.jobs)} runs"
        log.info(f"{what}. After an interruption, this finishes the rest:\n  {command([*typed, f'out={plan.out}'])}")
        for job, reason in blocked:
            sweep.fail(job, reason)
        write_text(plan.out / "multirun.yaml", yaml.safe_dump({"anodetect": plan.overrides}, allow_unicode=True))
        names = {} if plan.is_search else {job.folder.path.name: number for number, job in enumerate(plan.jobs)}
        task = Task(plan.out.absolute(), Path.cwd(), arguments.config_dir, plan.swept, names)
        try:
            with (
                nullcontext() if plan.is_search else _watching([job.folder for job in plan.jobs]),
                _waiting_for_all() if plan.is_remote else nullcontext(),
            ):
                arguments.run_hydra(task, plan.overrides)
        except ValueError as error:
            if "No trials are completed" not in str(error):  # Optuna's
                raise
            raise AnodetectError("No trial of the search succeeded.") from None
        finally:
            code = summarise(plan, sweep.failures)
    if plan.is_search:  # it succeeds if any of its trials does
        announce_winner(plan, typed)
    return 0 if plan.is_search else code
