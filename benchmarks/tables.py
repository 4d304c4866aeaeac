"""The Goldstein, ADBench and UCI tables that are in the data folder, the toy arc, and simulated faults."""

import logging
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

import anodetect
from anodetect.config.keys import GOLDSTEIN
from anodetect.files import data_dir
from benchmarks.measure import OUT, run_parts, show, sweep

Case = tuple[str, Any, Any, np.ndarray]
"""A name, the normal training rows, the test rows, and which of those are anomalies."""


def at_hand() -> str:
    names = [name for name in GOLDSTEIN if (data_dir() / f"goldstein/{name}-unsupervised-ad.csv").exists()]
    return f"data.name={','.join(names or GOLDSTEIN)}"


def poster() -> None:
    sweep("tabular", "experiment=tabular", at_hand())


def auroc_without_development_third(run: str) -> float:
    scores = pd.read_csv(OUT / "tables" / run / "scores.csv")
    kept = scores.drop(np.flatnonzero(scores["is_anomaly"])[::3])
    return roc_auc_score(kept["is_anomaly"], kept["score"])


def seeds() -> None:
    models = "model=auto,knn,poster/nl_invs"
    runs = sweep("tables", "data=goldstein", at_hand(), models, "seed=range(5)", "logger=none")
    runs["rest"] = runs["run"].map(auroc_without_development_third)
    show("Five seeds", runs.groupby("model")[["auroc", "rest", "false_anomaly_rate"]].mean())


def toy() -> None:
    sweep("toy", "experiment=toy", "model=poster/mahalanobis,poster/nl_invs,nl_invs", "seed=range(5)", "logger=none")


def held_apart(is_anomaly: np.ndarray) -> np.ndarray:
    """All test rows but the development third, on which the default was chosen."""
    rest = np.ones(len(is_anomaly), dtype=bool)
    for label in (0, 1):
        rest[np.flatnonzero(is_anomaly == label)[::3]] = False
    return rest


def adbench_tables() -> Iterator[Case]:
    """A seeded half of the normal rows train, in file order. All other rows test."""
    for file in sorted((data_dir() / "adbench").glob("*.npz")):
        x, y = np.load(file)["X"], np.load(file)["y"]
        normal = np.flatnonzero(y == 0)
        train = np.sort(np.random.default_rng(0).choice(normal, len(normal) // 2, replace=False))
        yield file.stem, x[train], np.delete(x, train, 0), np.delete(y, train)


def uci_tables() -> Iterator[Case]:
    machines = pd.read_csv(data_dir() / "tables/ai4i2020.csv")
    x, y = machines.iloc[:, 2:8], machines["Machine failure"].to_numpy()
    yield "ai4i", x[:6000][y[:6000] == 0], x[6000:], y[6000:]
    train, test = (pd.read_csv(data_dir() / f"tables/occupancy/{name}.txt") for name in ("datatraining", "datatest2"))
    yield "occupancy", train[train["Occupancy"] == 0].iloc[:, 1:6], test.iloc[:, 1:6], test["Occupancy"].to_numpy()


def five_nn(train: Any, seed: int) -> Any:
    """The distance to the fifth neighbour, standardised, with a random calibration split of the default's size."""
    columns = pd.get_dummies(pd.DataFrame(train)).columns

    def numbers(x: Any) -> np.ndarray:
        return pd.get_dummies(pd.DataFrame(x)).reindex(columns=columns, fill_value=0).to_numpy(float)

    rest, held = train_test_split(train, test_size=max(19, round(len(train) / 5)), random_state=seed)
    scaler = StandardScaler().fit(numbers(rest))
    search = NearestNeighbors(n_neighbors=5).fit(scaler.transform(numbers(rest)))
    return anodetect.calibrate(lambda x: search.kneighbors(scaler.transform(numbers(x)))[0][:, -1], held)


def beside_five_nn(cases: Iterator[Case]) -> pd.DataFrame:
    logging.getLogger("anodetect").setLevel(logging.ERROR)
    found = []
    for (name, train, test, y), seed in product(cases, range(3)):
        for method, model in (("auto", anodetect.fit(train, seed=seed)), ("5-NN", five_nn(train, seed))):
            scores = model.score(test)
            flagged = model.calibration.decide(scores, model.guarantee).flagged
            figures = {"table": name, "method": method, "rate": flagged[y == 0].mean()}
            for part, rows in (("", slice(None)), ("rest ", held_apart(y))):
                figures[f"{part}auroc"] = roc_auc_score(y[rows], scores[rows])
                figures[f"{part}found"] = flagged[rows][y[rows] == 1].mean()
            found.append(figures)
    runs = pd.DataFrame(found)
    show("Three seeds", runs.groupby(["table", "method"]).mean().unstack())
    return runs


def adbench() -> None:
    show("Means", beside_five_nn(adbench_tables()).groupby("method").mean(numeric_only=True))


def uci() -> None:
    beside_five_nn(uci_tables())


def machine(n: int, columns: int, rng: np.random.Generator) -> pd.DataFrame:
    """Two thirds of the columns follow one of two loads, some along a curve. The others are free."""
    loads = rng.uniform(size=(2, n))
    signals = [0 * loads[0] if i % 3 == 2 else loads[i % 3 * (columns > 6)] ** (1 + i % 4 // 2) for i in range(columns)]
    return pd.DataFrame(50 + 20 * np.transpose(signals) + rng.normal(size=(n, columns))).add_prefix("c").round(2)


def right_reasons() -> None:
    """One cell of each row is moved by 8 times its noise, which leaves most within their column's range."""
    from anodetect.model.reasons import reasons

    logging.getLogger("anodetect").setLevel(logging.ERROR)
    rng, found = np.random.default_rng(1), {}
    for columns in (6, 12, 40):
        model, values = anodetect.fit(machine(4000, columns, rng)), machine(500, columns, rng).to_numpy(copy=True)
        faulty = rng.integers(columns, size=len(values))
        values[np.arange(len(values)), faulty] += rng.choice([-8, 8], len(values))
        flagged = model.flag(values)
        named = reasons(model, model.samples(model.open(values))[flagged], model.guarantee)
        is_right = named["column"] == [f"c{column}" for column in faulty[named["row"]]]
        by_row = is_right.groupby(named["row"])
        found[columns] = {"found": flagged.mean(), "first": by_row.first().mean(), "alone": by_row.all().mean()}
    show("Single-column faults, by the number of columns", pd.DataFrame(found).T)


if __name__ == "__main__":
    run_parts(poster, seeds, toy, adbench, uci, right_reasons)
