"""What drawing costs a sweep, and how quickly the explorer follows its slider."""

import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import pandas as pd

from benchmarks.measure import OUT, python, run_parts, show, sweep

SWEEPS = {
    "the demo's 14 runs": "data=mnist_sample digit=3 setting=all_vs_one,one_vs_all "
    "model=f_anogan,cvae,nl_invs,vae,deep_svdd,drocc,auto",
    "56 runs on tables": "experiment=tabular "
    "data.name=aloi,annthyroid,breast-cancer,letter,pen-global,pen-local,satellite,shuttle",
    "20 trivial runs": "data=toy model=mahalanobis seed=range(20)",
}
REPEATS = 3
ALL_SIX_SAY = "end => [...document.querySelectorAll('.headline')].filter(h => h.textContent.endsWith(end)).length == 6"


def overhead() -> None:
    """With and without the report and W&B's figures, in turns."""
    seconds: dict[tuple[str, str], list[float]] = {}
    for name, overrides in SWEEPS.items():
        for report in ("false", "true") * REPEATS:
            with tempfile.TemporaryDirectory() as out:
                cost = python("train.py", "-m", *overrides.split(), f"report={report}", f"out={out}")
            seconds.setdefault((name, report), []).append(cost.seconds)
    table = pd.Series({case: median(times) for case, times in seconds.items()}).unstack()
    show("Median seconds by report=", table.assign(slowdown=table["true"] / table["false"] - 1))


def paper() -> None:
    from anodetect.cli.tracking import media
    from anodetect.runs.results import read_results

    sweep("paper", "experiment=paper")
    cost = python("-c", "from anodetect.cli.report import main; main()", OUT / "paper")
    runs, start = read_results(OUT / "paper").runs, time.perf_counter()
    for run in runs:
        media(run)
    measured = {"anodetect-report, seconds": cost.seconds, "its GB": cost.gigabytes}
    measured["W&B's figures, core-seconds"] = time.perf_counter() - start
    show(
        "The paper's sweep", pd.Series(measured | {"report.html, MB": (OUT / "paper/report.html").stat().st_size / 1e6})
    )


def slider() -> None:
    """From the key press until the table and the samples of all six models show the new alpha, in Chromium."""
    from playwright.sync_api import sync_playwright

    sweep("paper", "experiment=paper")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [str(Path(sys.executable).with_name("anodetect-explore")), str(OUT / "paper"), f"--port={port}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as server, sync_playwright() as playwright:
        try:
            assert server.stderr is not None
            server.stderr.readline()
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(f"http://127.0.0.1:{port}")
            page.get_by_text("Look for new runs").wait_for()
            seconds = []
            for alpha in (0.06, 0.08, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5):
                start = time.perf_counter()
                page.get_by_role("slider").press("ArrowRight")
                page.wait_for_function(ALL_SIX_SAY, arg=f"alpha={alpha}.")
                seconds.append(time.perf_counter() - start)
        finally:
            server.terminate()
    show("Seconds to follow the slider", pd.Series({"median": median(seconds), "slowest": max(seconds)}))


if __name__ == "__main__":
    run_parts(overhead, paper, slider)
