"""CIFAR-10 with one class normal. CIFAR10_FOLDER may name a copy in train/<class>/ and test/<class>/."""

import os

import pandas as pd

from benchmarks.measure import run_parts, show, sweep

# Every image counts by itself, as with data=cifar10.
FOLDER = os.environ.get("CIFAR10_FOLDER")
DATA = [
    *(["data=classes", f"data.path={FOLDER}", "data.group=none"] if FOLDER else ["data=cifar10"]),
    "digit=range(10)",
    "logger=none",
]


def poster() -> None:
    sweep("cifar10", "experiment=cifar10", *DATA)


def invariants() -> None:
    chosen = [*DATA, "features=resnet18", "report=false"]
    runs = {
        "mahalanobis": sweep("cifar10-mahalanobis", *chosen, "model=poster/mahalanobis"),
        "nl_invs": sweep("cifar10-nl_invs", *chosen, "model=nl_invs"),
        "untrained": sweep("cifar10-untrained", *chosen, "model=nl_invs", "model.steps=0"),
    }
    figures = ["plain_auroc", "auroc", "false_anomaly_rate", "fit_seconds"]
    show("Means", pd.concat(runs).groupby(level=0, sort=False)[figures].mean())


def auto() -> None:
    show("auto", sweep("cifar10-auto", *DATA)[["auroc", "false_anomaly_rate", "detection_rate"]].mean())


if __name__ == "__main__":
    run_parts(poster, invariants, auto)
