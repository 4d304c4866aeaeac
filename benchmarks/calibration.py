"""Small sets: cross-calibration beside a split, suspects, upkeep and drift."""

import logging
import pickle
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

import anodetect
from anodetect.conformal.calibration import Calibration
from anodetect.conformal.sizes import Guarantee
from anodetect.data.datamodule import DataModule
from benchmarks.measure import run_parts, show, timed
from benchmarks.photos import folder
from benchmarks.tables import adbench_tables, machine

SIZES, METHODS = (30, 100, 300), ("cross", "split")
logging.getLogger("anodetect").setLevel(logging.ERROR)
Draw = Callable[[np.random.Generator, int], Any]


def digits() -> tuple[np.ndarray, np.ndarray]:
    source: Any = DataModule("mnist").source
    return source.images[~source.in_test, 0].numpy(), source.classes[~source.in_test].astype(int)


def means(title: str, rows: list[dict[str, Any]], by: list[str]) -> None:
    show(title, pd.DataFrame(rows).groupby(by, sort=False).agg(["mean", "sem"]))


def simulated() -> None:
    """The rate at the smallest sizes, where it is 1 / (n + 1) for an exact method."""
    images, classes = digits()
    kinds: dict[str, Draw] = {
        "3 columns": lambda rng, n: rng.normal(size=(n, 3)),
        "30 columns": lambda rng, n: rng.normal(size=(n, 30)),
        "machine": lambda rng, n: machine(n, 6, rng),
        "heavy tails": lambda rng, n: rng.standard_t(2, (n, 4)),
        "ties": lambda rng, n: rng.poisson(1.0, (n, 3)),
        "rare events": lambda rng, n: np.c_[rng.normal(size=(n, 3)), rng.random((n, 30)) < 0.01],
        "digits": lambda rng, n: images[rng.choice(np.flatnonzero(classes == rng.integers(10)), n, replace=False)],
    }
    rows = []
    for (kind, draw), (n, alpha), seed in product(kinds.items(), ((19, 0.05), (99, 0.01)), range(400)):
        x = draw(np.random.default_rng(seed), n + 300)
        model = anodetect.fit(x[:n], seed=seed, alpha=alpha, groups="none")
        rows.append({"n": n, "data": kind, "rate": model.flag(x[n:]).mean()})
    for n, seed in product((19, 99), range(400)):
        rng = np.random.default_rng(seed)
        groups = np.repeat(np.arange(n), rng.integers(1, 5, n))
        x = rng.normal(size=(n, 5))[groups] + 0.05 * rng.normal(size=(len(groups), 5))
        model = anodetect.fit(x, seed=seed, alpha=1 / (n + 1), groups=groups)
        rows.append({"n": n, "data": "groups", "rate": model.flag(rng.normal(size=(300, 5))).mean()})
    means("False anomaly rate: 19 samples at 0.05, and 99 at 0.01", rows, ["n", "data"])


def detectors() -> None:
    """Every other way to cross-calibrate, on 19 simulated rows."""
    rows = []
    names = ("knn", "hull", "local_knn", "lof", "mahalanobis", "mixture", "ocsvm", "iforest", "vae", "deep_svdd")
    for name in names:
        quick = {
            "vae": {"model.steps": 50},
            "deep_svdd": {"model.steps": 50},
            "iforest": {"model.trees": 50},
            "lof": {"model.k": 5},
        }
        for seed in range(100 if name in quick else 400):
            x = machine(319, 6, np.random.default_rng(seed))
            rows.append(
                {
                    "model": name,
                    "rate": anodetect.fit(x[:19], name, seed, overrides=quick.get(name)).flag(x[19:]).mean(),
                }
            )
    means("False anomaly rate at 0.05", rows, ["model"])


def small_sets() -> Iterator[tuple[str, Any, Any, Any]]:
    """A kind, normal samples to draw from, and normal and anomalous ones to test."""
    for _, train, test, y in adbench_tables():
        if len(train) >= max(SIZES):
            yield "ADBench", train, test[y == 0][:600], test[y == 1][:300]
    (images, classes), rng = digits(), np.random.default_rng(0)
    for digit in range(10):
        own, others = rng.permutation(images[classes == digit]), rng.permutation(images[classes != digit])
        yield "digits", own[500:], own[:500], others[:300]


def found() -> None:
    rows = []
    for (kind, train, normal, anomalies), n, method, seed in product(small_sets(), SIZES, METHODS, range(8)):
        x = train[np.random.default_rng(seed).permutation(len(train))[:n]]
        model = anodetect.fit(x, seed=seed, groups="none", overrides={"calibration.method": method})
        rates = {"rate": model.flag(normal).mean(), "found": model.flag(anomalies).mean()}
        rows.append({"data": kind, "n": n, "method": method, "suspects": len(model.suspects) / n} | rates)
    means("At 0.05", rows, ["data", "n", "method"])


def seconds() -> None:
    """The best of seven fits. Pickling makes a cross-calibrated model fit its split too."""
    (images, classes), rng = digits(), np.random.default_rng(0)
    data: dict[str, Any] = {"table": machine(300, 12, rng), "digits": images[classes == 3]}
    rows, _ = {}, anodetect.fit(images[:30])  # which loads the libraries
    for (kind, x), n, method in product(data.items(), SIZES, METHODS):
        times = []
        for _ in range(7):
            model, fitting = timed(anodetect.fit, x[:n], groups="none", overrides={"calibration.method": method})
            times.append((fitting, fitting + timed(pickle.dumps, model)[1]))
        rows[kind, n, method] = dict(zip(("fit", "fit and save"), np.min(times, 0), strict=True))
    table = pd.DataFrame(rows).T
    show("Seconds", table.unstack())
    show("Cross over split", table.xs("cross", level=2) / table.xs("split", level=2))


def suspects() -> None:
    rng, bottles = np.random.default_rng(0), sorted(folder("mvtec-bottle").glob("train/good/*"))
    broken = np.array(sorted(folder("mvtec-bottle").glob("test/[bc]*/*")))
    for _ in range(3):
        hidden = rng.permutation(broken)[:6].tolist()
        named = set(anodetect.fit(bottles[:100] + hidden).suspects["id"])
        print(f"Of six broken bottles, {len(named & set(map(str, hidden)))} are among {len(named)} suspects.")
    for name in ("cookies", "mvtec-bottle"):
        model = anodetect.fit(folder(name))
        print(f"{name}: {list(model.suspects['id'])} of {len(model.calibration.scores)}")
    shares = {name: len(anodetect.fit(train).suspects) / len(train) for name, train, _, _ in adbench_tables()}
    show("Share of suspects among ADBench's normal rows", pd.Series(shares).describe())


def upkeep() -> None:
    """The three good test photos that score highest are declared fine."""
    rows = {}
    for name in ("cookies", "mvtec-bottle", "mvtec-screw", "loco-juice"):
        model, training = timed(anodetect.fit, folder(name))
        good = np.array(sorted(folder(name).glob("test/good/*")))
        bad = [file for file in sorted(folder(name).glob("test/*/*")) if file.parent.name != "good"]
        fine = good[np.argsort(model.score(good.tolist()))[-3:]].tolist()
        updated, updating = timed(model.update, fine)
        rows[name] = {"train s": training, "update s": updating}
        if len(good) >= 19:
            rows[name]["recalibrate s"] = timed(model.recalibrate, good[:40].tolist(), groups="none")[1]
        for when, one in (("before", model), ("after", updated)):
            rows[name] |= {f"alarms {when}": one.flag(fine).sum(), f"found {when}": one.flag(bad).mean()}
    show("Upkeep", pd.DataFrame(rows).T)


def drift() -> None:
    """On standard normal scores. After 500 samples, or from the start, every second one is 3 higher."""
    rng, rows = np.random.default_rng(0), {}
    for n in (19, 40, 1000):
        waits, delays = [], {0: [], 500: []}  # type: tuple[list[int], dict[int, list[int]]]
        for _ in range(300):
            scorer = anodetect.calibrate(np.asarray, rng.normal(size=n))
            (monitor := scorer.monitor()).step(rng.normal(size=10_000))
            waits.append(monitor.drifted_at or 10_000)
            for start, own in delays.items():
                (monitor := scorer.monitor()).step(rng.normal(size=start + 500) + np.r_[[0] * start, [3, 0] * 250])
                own.append((monitor.drifted_at or start + 500) - start + 1)
        rows[n] = {"false alarms in 10,000": sum(wait < 10_000 for wait in waits) / sum(waits) * 10_000}
        rows[n] |= {f"median delay from {start}": np.median(own) for start, own in delays.items()}
    show("By the number of calibration samples", pd.DataFrame(rows).T)


def writers() -> None:
    """How often `confidence=0.9` holds on MNIST. The truth is the rate over all runs that the detector has not seen."""
    rows = {}
    for setting, digit in (("one_vs_all", 1), ("one_vs_all", 3), ("one_vs_all", 8), ("all_vs_one", 3)):
        source: Any = DataModule("mnist", setting=setting, digit=digit).source
        normal, held = np.flatnonzero(~source.in_test & (source.is_anomaly == 0)), []
        for seed in range(3):
            rng = np.random.default_rng(seed)
            runs = rng.permutation(60)
            is_learned = np.isin(normal // source.run_length, runs[:12])
            model, pool = anodetect.fit(source.images[normal[is_learned]], "knn"), normal[~is_learned]
            scores = model.score(source.images[pool])
            for _ in range(200):
                parts = [np.flatnonzero(pool // source.run_length == run) for run in rng.choice(runs[12:], 12)]
                origins = np.concatenate([pool[part] // source.origin_length * 12 + i for i, part in enumerate(parts)])
                both = (Calibration(scores[np.concatenate(parts)], groups) for groups in (None, origins))
                held.append([(scores > own.thresholds(Guarantee(0.05, 0.9))[""]).mean() <= 0.05 for own in both])
        rows[setting, digit] = dict(zip(("every digit", "one in 100 rows"), np.mean(held, 0), strict=True))
    show("Share of calibration sets whose rate is at most 0.05", pd.DataFrame(rows).T)


if __name__ == "__main__":
    run_parts(simulated, detectors, found, seconds, suspects, upkeep, drift, writers)
