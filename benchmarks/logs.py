"""Sensor logs: `python -m benchmarks.logs [PART]`.

The data folder needs `logs/skab/` as published, `logs/tep.npz` (`train`, and `test` with the normal run first), and
an `.npz` with `train`, `test` and `y` for each server in `logs/smd/` and `logs/asd/`.
"""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from sklearn.metrics import roc_auc_score

import anodetect
from anodetect.console import quietly
from anodetect.files import data_dir
from benchmarks.measure import in_new_process, run_parts, show, timed
from benchmarks.speed import costs

ALPHA = 0.01
METHODS = ("auto", "mahalanobis", "vae", "nl_invs", "data.time=none", "PyOD PCA", "PyOD IForest")


@dataclass(frozen=True)
class Test:
    rows: pd.DataFrame
    is_anomaly: np.ndarray
    is_development: np.ndarray


def _timed(x: np.ndarray, minutes: int, first: int = 0) -> pd.DataFrame:
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(minutes * (first + np.arange(len(x))), "min")
    return pd.DataFrame(x).add_prefix("s").assign(time=times)


def logs() -> Iterator[tuple[str, pd.DataFrame, list[Test]]]:
    """The development part is every third SKAB file, every third fault, and the first third of a server's test log."""
    root = data_dir() / "logs"
    faulty = [file for file in root.glob("skab/*/*.csv") if file.stem.isdecimal()]
    for i, file in enumerate(sorted(faulty, key=lambda file: (file.parent.name, int(file.stem)))):
        rows = pd.read_csv(file, sep=";").drop(columns="changepoint").rename(columns={"datetime": "time"})
        y = rows.pop("anomaly").to_numpy(bool)[400:]
        yield "SKAB", rows[:400], [Test(rows[400:], y, np.full(len(y), i % 3 == 0))]
    rows = pd.read_csv(root / "skab/anomaly-free/anomaly-free.csv", sep=";").rename(columns={"datetime": "time"})
    for n in (1000, 3000, 6000):
        yield "SKAB, fault-free", rows[:n], [Test(rows[n:], *np.zeros((2, len(rows) - n), bool))]
    tep = np.load(root / "tep.npz")
    tests = [
        Test(_timed(x, 3, len(tep["train"])), (np.arange(len(x)) >= 160) & (i > 0), np.full(len(x), i % 3 == 1))
        for i, x in enumerate(tep["test"])
    ]
    yield "TEP", _timed(tep["train"], 3), tests
    for name, minutes in (("SMD", 1), ("ASD", 5)):
        for server in map(np.load, sorted(root.glob(f"{name.lower()}/*.npz"))):
            train, y = server["train"], server["y"].astype(bool)
            test = Test(_timed(server["test"], minutes, len(train)), y, np.arange(len(y)) < len(y) // 3)
            yield name, _timed(train, minutes), [test]


def _fitted(method: str, train: pd.DataFrame) -> Any:
    """A function from rows to their scores, whether they are flagged, and whether they are shifted."""
    if method.startswith("PyOD"):
        from pyod.models.iforest import IForest
        from pyod.models.pca import PCA

        varying = [name for name in train if name != "time" and train[name].nunique() > 1]
        theirs = (PCA if "PCA" in method else IForest)(contamination=ALPHA, random_state=0).fit(
            train[varying].to_numpy()
        )

        def by_pyod(rows: pd.DataFrame) -> Any:
            scores = np.nan_to_num(theirs.decision_function(rows[varying].to_numpy()))
            return scores, scores > theirs.threshold_, np.zeros(len(rows), bool)

        return by_pyod
    with quietly():
        is_table = method == "data.time=none"
        model = anodetect.fit(train, None if is_table else method, alpha=ALPHA, time="none" if is_table else None)

    def by_model(rows: pd.DataFrame) -> Any:
        if is_table:
            return model.score(rows), model.flag(rows), np.zeros(len(rows), bool)
        return (result := model.predict(rows)).score, result.flagged, result.shifted

    return by_model


def _figures(name: str, runs: list[pd.DataFrame]) -> dict[str, float]:
    """Each run has the columns y, score, flagged and shifted."""
    pooled, faulty = pd.concat(runs), [run for run in runs if run["y"].any()]
    y, alarm = pooled["y"], pooled["flagged"] | pooled["shifted"]
    found = {"normal flagged, worst log": max(run["flagged"][~run["y"]].mean() for run in runs)}
    if name == "SKAB":
        before = pd.concat(run["flagged"][~run["y"].cummax()] for run in runs)
        found = {"flagged before the fault": before.mean(), "F1": 2 * (alarm & y).sum() / (alarm.sum() + y.sum())}
    found["normal flagged or shifted"] = alarm[~y].mean()
    if name == "TEP":
        normal = pd.concat([run for run in runs if not run["y"].any()] or [pooled[~y]])
        found["normal flagged, worst log"] = normal["flagged"].mean()
        found["normal flagged or shifted"] = (normal["flagged"] | normal["shifted"]).mean()
    if faulty:
        events = pd.concat(
            run["flagged"][run["y"]].groupby((~run["y"]).cumsum()).agg(["any", "size"]) for run in faulty
        )
        found["faulty flagged or shifted"] = alarm[y].mean()
        found["AUROC"] = np.mean([roc_auc_score(run["y"], run["score"]) for run in faulty if not run["y"].all()])
        found |= {
            "events": len(events),
            "found": events["any"].mean(),
            "at random": (1 - (1 - ALPHA) ** events["size"]).mean(),
        }
    return found


def _measured(method: str, parts: dict[str, list[bool]]) -> pd.DataFrame:
    runs: dict[str, list[pd.DataFrame]] = {}
    for name, train, tests in logs():
        predict = _fitted(method, train)
        for test in tests:
            run = pd.DataFrame(dict(zip(("score", "flagged", "shifted"), predict(test.rows), strict=True)))
            runs.setdefault(name, []).append(run.assign(y=test.is_anomaly, development=test.is_development))
    figures = {}
    for name, own in runs.items():
        for part, kept in parts.items():
            if chosen := [rows for run in own if len(rows := run[run["development"].isin(kept)])]:
                figures[name, part] = _figures(name, chosen)
    return pd.DataFrame(figures).T


def development() -> None:
    show("auto", _measured("auto", {"development": [True]}))


def accuracy() -> None:
    show("auto", _measured("auto", {"whole": [True, False], "rest": [False]}))


def others() -> None:
    for method in METHODS[1:]:
        show(method, _measured(method, {"whole": [True, False]}))


def plant(n: int, seed: int = 0, sensors: int = 40) -> pd.DataFrame:
    """A row a minute, of sensors that follow six slow causes and the time of day."""
    mixing, rng = np.random.default_rng(0).normal(size=(7, sensors)), np.random.default_rng(seed)
    causes = np.column_stack(
        [lfilter([0.2], [1, -0.98], rng.normal(size=(n, 6)), axis=0), np.sin(np.arange(n) * np.pi / 720)]
    )
    return _timed((causes @ mixing + 0.2 * rng.normal(size=(n, sensors))).round(4), 1)


def speed_of(method: str) -> dict[str, float]:
    _fitted(method, plant(1000))(plant(100, 1))  # imports
    train, new = plant(100_000), plant(100_000, 1)
    predict, seconds = timed(_fitted, method, train)
    found = {"seconds to fit": seconds, "rows a second": len(new) / timed(predict, new)[1]}
    if method == "auto":
        with quietly():
            predict = anodetect.fit(train, alpha=ALPHA).monitor().step
        found["ms a row, as a dict"] = 1000 * median(timed(predict, row)[1] for row in new[:300].to_dict("records"))
    return found | {"ms a row": 1000 * median(timed(predict, new[i : i + 1])[1] for i in range(300, 600))}


def speed() -> None:
    methods = [method for method in METHODS if method.startswith(("auto", "PyOD"))]
    show("100,000 rows of 40 sensors", pd.DataFrame({name: in_new_process(speed_of, name) for name in methods}))


def million_rows() -> None:
    import pyarrow.csv

    with tempfile.TemporaryDirectory() as scratch:
        pyarrow.csv.write_csv(pyarrow.Table.from_pandas(plant(1_000_000)), file := Path(scratch) / "log.csv")
        costs("table", {"1,000,000 x 40 CSV": file}, Path(scratch))


if __name__ == "__main__":
    run_parts(development, accuracy, others, speed, million_rows)
