"""Many jobs through a Hydra launcher. Their folders tell the progress."""

import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import cache
from typing import Any

from joblib.externals.loky.process_executor import TerminatedWorkerError

from anodetect.cli.arguments import explain
from anodetect.cli.devices import parallel_jobs
from anodetect.cli.plan import Plan
from anodetect.console import log, progress
from anodetect.data.public.download import fetch_for
from anodetect.errors import AnodetectError, one_line
from anodetect.runs.folder import RunFolder

Launch = Callable[[list[int], list[str]], None]
"""Runs the jobs with these numbers, given more overrides for the launcher."""


@cache
def _follow_parent() -> None:
    """A worker leaves Ctrl-C to the main process, and ends with it even after kill -9."""
    if not multiprocessing.current_process().name.startswith("Loky"):
        return
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def run_job(plan: Plan, number: int) -> None:
    """One job, in a worker. Its output and any failure go to its folder."""
    _follow_parent()
    folder = plan.folder(config := plan.jobs[number])
    folder.path.mkdir(parents=True, exist_ok=True)
    with (folder.path / "job.log").open("w", 1, "utf-8") as file, redirect_stdout(file), redirect_stderr(file):
        try:
            from anodetect.cli.job import train_job

            train_job(config, folder, plan.out, swept=plan.swept, job=number, jobs=len(plan.jobs))
        except Exception as error:
            if (message := explain(error)) is None:
                traceback.print_exc()
            folder.fail(message or f"{type(error).__name__}: {one_line(error)} (see job.log)")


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


def _fetch_data(jobs: dict[RunFolder, dict[str, Any]]) -> None:
    """Download once for all. Jobs whose data cannot be had fail now; if that is all of them, so does the command."""
    failures: dict[tuple[str, str | None], str | None] = {}
    blocked = {}
    for folder, config in jobs.items():
        if (key := (config["data"]["source"], config["data"].get("name"))) not in failures:
            try:
                failures[key] = fetch_for(config["data"])  # type: ignore[func-returns-value]
            except AnodetectError as error:
                failures[key] = str(error)
        if failure := failures[key]:
            blocked[folder] = failure
    if blocked and len(blocked) == len(jobs) and len(failures) == 1:
        raise AnodetectError(next(iter(blocked.values())))
    for folder, failure in blocked.items():
        folder.fail(failure)


def _launch_all(plan: Plan, launch: Launch) -> None:
    """When a worker is killed, joblib stops all. The jobs then in flight are tried again, each alone."""
    folders, queue = [plan.folder(config) for config in plan.jobs], [(list(range(len(plan.jobs))), False)]
    for numbers, alone in queue:
        if not (todo := [i for i in numbers if not folders[i].ended]):
            continue
        workers = plan.workers if plan.workers != -1 else min(len(todo), parallel_jobs(plan.jobs[0]["trainer"]))
        try:  # joblib would run a single worker's job in this process, which must outlive it
            launch(todo, [] if workers is None else [f"hydra.launcher.n_jobs={2 if alone else workers}"])
        except TerminatedWorkerError:
            suspects = [i for i in todo if folders[i].started and not folders[i].finished] or todo[:1]
            if alone:
                folders[todo[0]].fail("Its worker was killed twice, perhaps for lack of memory.")
            else:
                queue += [([i for i in todo if i not in suspects], False), *(([i], True) for i in suspects)]


def run(plan: Plan, launch: Launch) -> int:
    """Finish whatever the plan's folders lack, summarise them, and return the exit code."""
    jobs = {plan.folder(config): config for config in plan.jobs}
    unfinished = {folder: config for folder, config in jobs.items() if not folder.finished}
    for folder in unfinished:
        folder.reset_unless_running()
    _fetch_data(unfinished)
    try:
        with _watching(list(jobs)):
            _launch_all(plan, launch)
    finally:
        code = _summarise(plan, list(jobs))
    return code


def _summarise(plan: Plan, folders: list[RunFolder]) -> int:
    from anodetect.cli.results import draw, how_to_sync, show
    from anodetect.files import write_csv
    from anodetect.report.summary import summary
    from anodetect.runs.results import read_results

    plan.out.mkdir(parents=True, exist_ok=True)
    if (results := read_results(plan.out)).runs:
        write_csv(plan.out / "summary.csv", summary(results))
        show(results)
        log.info(f"Every run's figures are in {plan.out / 'summary.csv'}")
        for figure in sorted(plan.out.glob("*/figure.png"))[:1]:
            log.info(f"The poster's figure is in {figure}")
        how_to_sync(plan.out)
    failed: dict[str, list[str]] = {}
    unscored = {run.path for run in results.runs if run.metrics["n_unscored"]}
    for folder in folders:
        error = results.missing.get(folder.path.name) if folder.ended else None
        if folder.path in unscored:
            error = "Some test samples could not be scored: see the error column of scores.csv."
        if error:
            failed.setdefault(error, []).append(folder.path.name)
    for error, names in failed.items():
        log.error(f"error: {', '.join(names)} failed: {error}")
    if left := sum(not folder.finished for folder in folders):
        log.error(
            f"{left} of {len(folders)} runs are unfinished. The same command with out={plan.out} does only those."
        )
    damaged = results.runs and plan.jobs[0]["report"] and draw(results, plan.out)
    return int(bool(failed or left or damaged))
