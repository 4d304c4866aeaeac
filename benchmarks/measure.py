"""What the benchmarks share."""

import json
import os
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import psutil

OUT = Path("outputs/benchmarks")
ONE_CORE = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")


@dataclass(frozen=True)
class Cost:
    seconds: float
    gigabytes: float
    """The peak resident memory of the largest process."""
    printed: str


def python(*arguments: object, one_core: bool = False, check: bool = True) -> Cost:
    """Run Python in a new process, watching its memory and that of its workers."""
    OUT.mkdir(parents=True, exist_ok=True)
    environment = os.environ | {"WANDB_MODE": "offline"} | (ONE_CORE if one_core else {})
    log, peak, start = OUT / f"{uuid.uuid4()}.log", 0, time.perf_counter()
    with log.open("w") as file:
        process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=file, stderr=file, env=environment)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, *(member.memory_info().rss for member in [process, *process.children(True)]))
            with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                process.wait(0.2)
    cost = Cost(time.perf_counter() - start, peak / 1e9, log.read_text())
    log.unlink()
    if check and process.returncode:
        sys.exit(cost.printed)
    return cost


def sweep(name: str, *overrides: str) -> pd.DataFrame:
    """The summary of a sweep. It resumes if it was interrupted, and is timed only if it was not."""
    resumed = (OUT / name).exists()
    cost = python("train.py", "-m", *overrides, f"out={OUT / name}")
    print(f"\n## {name}\n{cost.printed[cost.printed.index('AUROC on') : cost.printed.index('Every run')]}")
    print(
        "Resumed, so not timed." if resumed else f"{cost.seconds:.0f} s, {cost.gigabytes:.2f} GB in the largest worker"
    )
    return pd.read_csv(OUT / name / "summary.csv")


def in_new_process(function: Callable[..., dict[str, Any]], *arguments: object) -> dict[str, Any]:
    """Call a benchmark's function on one core, so that its memory is its own and no import is warm."""
    module = Path(function.__code__.co_filename).stem
    code = (
        f"import json, benchmarks.{module} as m; print('\\nRESULT', json.dumps(m.{function.__name__}(*{arguments!r})))"
    )
    cost = python("-c", code, one_core=True)
    return json.loads(cost.printed.rpartition("\nRESULT")[2].splitlines()[0]) | {"GB": cost.gigabytes}


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def show(title: str, table: pd.DataFrame | pd.Series) -> None:
    print(f"\n{title}\n{table.round(4).to_string()}", flush=True)


def run_parts(*parts: Callable[[], None]) -> None:
    """Run the parts named on the command line, or all of them."""
    by_name = {part.__name__: part for part in parts}
    if unknown := set(sys.argv[1:]) - set(by_name):
        sys.exit(f"There is no part {unknown.pop()!r}. Choose from {', '.join(by_name)}.")
    for name in sys.argv[1:] or by_name:
        by_name[name]()
