"""Start-up, overhead, latency and growth with the size of the input."""

import os
import shutil
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np
import pandas as pd

from anodetect.files import data_dir
from benchmarks.measure import python, run_parts, show, timed


def rows(n: int, seed: int, columns: int = 30) -> pd.DataFrame:
    """Columns that depend on 6 hidden ones."""
    mixing, rng = np.random.default_rng(0).normal(size=(6, columns)), np.random.default_rng(seed)
    return (
        pd.DataFrame(np.tanh(rng.normal(size=(n, 6)) @ mixing / 2) + 0.05 * rng.normal(size=(n, columns)))
        .add_prefix("c")
        .round(5)
    )


def start() -> None:
    commands = ["--help", "alpha=5", "-m experiment=paper digit=11"]
    seconds = {c: median(python("train.py", *c.split(), check=False).seconds for _ in range(3)) for c in commands}
    with tempfile.TemporaryDirectory() as out:
        job = ["train.py", "-m", "data=toy", "model=mahalanobis", "hydra.launcher.n_jobs=1"]
        few, many = (python(*job, f"seed=range({n})", f"out={out}/{n}").seconds for n in (2, 22))
    show("Seconds", pd.Series(seconds | {"a trivial job in a sweep, with W&B": (many - few) / 20}))


def latency() -> None:
    import anodetect
    from anodetect.config.compose import defaults
    from anodetect.data.inputs import open_source

    mnist = open_source(defaults(setting="all_vs_one"))
    digits, table = mnist.images[~mnist.in_test & (mnist.is_anomaly == 0)].numpy(), rows(50_000, 1)  # type: ignore[attr-defined]
    milliseconds = {}
    for name, normal, sample in (("MNIST", digits, digits[:1]), ("table", table, table[:1])):
        with tempfile.TemporaryDirectory() as folder:
            anodetect.fit(normal).save(folder)
            model = anodetect.load(folder)
        milliseconds[name] = 1000 * median(timed(model.flag, sample)[1] for _ in range(200))
    show("Milliseconds to flag one sample", pd.Series(milliseconds))


def wide_row() -> None:
    import anodetect

    model, seconds = timed(anodetect.fit, rows(300, 1, 3000))
    with tempfile.TemporaryDirectory() as folder:
        rows(1, 2, 3000).to_csv(file := Path(folder, "row.csv"), index=False)
        found = {"fit 300 rows": seconds, "one row, the first time": timed(model.flag, file)[1]}
        found["one row from a file"] = median(timed(model.flag, file)[1] for _ in range(5))
    show("Seconds with 3,000 columns", pd.Series(found))


def costs(data: str, inputs: dict[str, Path], work: Path) -> None:
    """Train on each input, and score it with the first one's model."""
    measured = {}
    for i, (name, path) in enumerate(inputs.items()):
        measured[name, "train"] = python("train.py", f"data={data}", f"data.path={path}", f"out={work}/run{i}")
        measured[name, "evaluate"] = python("evaluate.py", f"run={work}/run0", f"input={path}", f"out={work}/scores{i}")
    show(data, pd.DataFrame({case: {"seconds": c.seconds, "GB": c.gigabytes} for case, c in measured.items()}).T)


def million_rows() -> None:
    import pyarrow.csv

    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "rows.csv"
        pyarrow.csv.write_csv(pyarrow.Table.from_pandas(rows(1_000_000, 1)), file)
        costs("table", {"1,000,000 x 30 CSV": file}, Path(scratch))


def more_photos() -> None:
    photos = sorted((data_dir() / "photos/magnetic-tile/train/good").iterdir())
    with tempfile.TemporaryDirectory() as scratch:
        inputs = {f"{n} photos": Path(scratch) / str(n) for n in (70, 700)}
        for folder in inputs.values():
            folder.mkdir()
            for photo in photos[:: 700 // int(folder.name)][: int(folder.name)]:
                shutil.copy(photo, folder)
        costs("folder", inputs, Path(scratch))


def busy() -> None:
    """On two threads, with OpenMP's own waiting and with ours: alone, and beside a busy process on each core."""
    code = (
        "import anodetect, numpy, time, timm; from benchmarks.photos import folder; anodetect.fit; start = time.time();"
        "anodetect.fit(sorted(folder('mvtec-bottle').glob('train/good/*'))[:20]); middle = time.time();"
        "anodetect.fit(numpy.random.rand(3000, 20), 'vae', overrides={'model.steps': 400});"
        "print('RESULT', middle - start, time.time() - middle)"
    )
    rows = {}
    for others, spins in product((0, os.cpu_count() or 1), ("300000", "1000")):
        loops = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(others)]
        try:
            with patch.dict(os.environ, GOMP_SPINCOUNT=spins, OMP_NUM_THREADS="2"):
                rows[others, spins] = [*map(float, python("-c", code).printed.rpartition("RESULT")[2].split())]
        finally:
            for loop in loops:
                loop.kill()
    show("Seconds, by busy processes and spins", pd.DataFrame(rows, ["20 photos", "vae"]).T)


if __name__ == "__main__":
    run_parts(start, latency, wide_row, million_rows, more_photos, busy)
