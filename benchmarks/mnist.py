"""The paper's sweep and `auto` on all of MNIST."""

import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.measure import python, run_parts, show, sweep

BOTH = ["setting=one_vs_all,all_vs_one", "digit=range(10)"]
RATES = ["auroc", "detection_rate", "false_anomaly_rate"]
FIGURES = [*(f"plain_{name}" for name in RATES), *RATES, "fit_seconds"]

# The reference code's networks and schedules, as far as keys express them. The epochs decide the length.
ADAM = {"steps": 10**6, "batch_size": 128, "weight_decay": 0}
VAE = ADAM | {"latent": 10, "lr": 3e-4, "activation": "leaky_relu"}
CVAE = VAE | {"channels": [64, 128], "hidden": [], "batch_norm": False, "epochs": 20}
SVDD = ADAM | {"channels": [8, 4], "lr": 1e-4, "pretraining": 0}
REFERENCE = {
    ("cvae", "one_vs_all"): CVAE,
    ("vae", "all_vs_one"): VAE | {"hidden": [512, 256], "epochs": 10},
    ("vae", "one_vs_all"): VAE | {"hidden": [512, 256], "epochs": 30},
    ("deep_svdd", "all_vs_one"): SVDD | {"latent": 64, "epochs": 20},
    ("deep_svdd", "one_vs_all"): SVDD | {"latent": 32, "epochs": 150},
}


def means(title: str, runs: pd.DataFrame) -> None:
    show(title, runs.groupby(["setting", "model"], sort=False)[runs.columns.intersection(FIGURES)].mean())


def paper() -> None:
    """The timed sweep."""
    means("Seed 0", sweep("paper", "experiment=paper"))


def seeds() -> None:
    more = sweep("paper-seeds", "experiment=paper", "seed=1,2", "logger=none", "report=false")
    runs = pd.concat([sweep("paper", "experiment=paper"), more])
    means("Three seeds", runs)
    by_seed = runs.groupby(["setting", "model", "seed"])[["plain_auroc", "auroc"]].mean()
    show("Their standard deviation", by_seed.groupby(["setting", "model"]).std())


def fit_digit_3(model: str, setting: str, as_reference: bool) -> dict[str, Any]:
    """Under the paper's score on both sides. The seconds are those of training and calibrating."""
    keys = REFERENCE[model, setting] if as_reference else {}
    overrides = [f"model.{key}={value}".replace(" ", "") for key, value in keys.items()]
    with tempfile.TemporaryDirectory() as out:
        chosen = [f"model={model}", "model.score=plain", f"setting={setting}", "digit=3"]
        python("train.py", *chosen, *overrides, "logger=none", "report=false", f"out={out}", one_core=True)
        metrics = json.loads(Path(out, "metrics.json").read_text())
    return {key: metrics[key] for key in ("auroc", "fit_seconds")}


def reference() -> None:
    """Two jobs at a time, as in a sweep."""
    cases = [(*case, as_reference) for case in REFERENCE for as_reference in (True, False)]
    with ThreadPoolExecutor(2) as pool:
        found = pd.DataFrame(pool.map(lambda case: fit_digit_3(*case), cases), pd.MultiIndex.from_tuples(cases))
    found = found.unstack().rename(columns={True: "reference", False: "default"})
    found["fit_seconds", "ratio"] = found["fit_seconds", "reference"] / found["fit_seconds", "default"]
    show("Digit 3", found)
    show("Seconds in all", found["fit_seconds"][["default", "reference"]].sum())


def untrained() -> None:
    """NL-Invs with no gradient step, which is the Mahalanobis distance along the K smallest principal axes."""
    means("Untrained", sweep("untrained", *BOTH, "model=nl_invs", "model.steps=0", "logger=none", "report=false"))


def exchangeable() -> None:
    """The rate on held-out runs of the training file, drawn as the calibration split is. Training is short."""
    short = ["data.development=true", "model.steps=100", "logger=none"]
    means("Held-out normals of the training file", sweep("exchangeable", "experiment=paper", *short))


def auto() -> None:
    runs = sweep("auto", *BOTH)
    means("auto", runs)
    show("Lowest AUROC", runs.groupby("setting")["auroc"].min())


if __name__ == "__main__":
    run_parts(paper, seeds, reference, untrained, exchangeable, auto)
