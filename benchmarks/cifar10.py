"""CIFAR-10 with one class normal. CIFAR10_FOLDER may name a copy in train/<class>/ and test/<class>/."""

import os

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
    """Run after `poster`, which fills the feature cache."""
    runs = sweep("cifar10-nl_invs", *DATA, "model=nl_invs", "features=resnet18")
    show("Seconds to fit", runs["fit_seconds"].describe())
    sweep("cifar10-untrained", *DATA, "model=nl_invs,poster/nl_invs", "model.steps=0", "features=resnet18")


def auto() -> None:
    show("auto", sweep("cifar10-auto", *DATA)[["auroc", "false_anomaly_rate", "detection_rate"]].mean())


if __name__ == "__main__":
    run_parts(poster, invariants, auto)
