"""The paper's two settings, which turn classes into normal samples and anomalies."""

import numpy as np

from anodetect.config.rules import class_named
from anodetect.data.source import UNKNOWN, Source


def apply_setting(source: Source, setting: str, digit: int | str, order: list[str] | None) -> None:
    """one_vs_all: class `digit` is normal. all_vs_one: it is the anomaly."""
    assert source.classes is not None
    source.chosen_class = class_named(digit, order or sorted(set(source.classes)))
    chosen = source.classes == source.chosen_class
    source.is_anomaly = (chosen if setting == "all_vs_one" else ~chosen).astype(np.int8)


def use_development_split(source: Source) -> None:
    """Set the test set aside unseen, and test on a fixed sixth of the training set instead."""
    source.is_anomaly[source.in_test] = UNKNOWN
    training = np.flatnonzero(~source.in_test)
    source.in_test = np.zeros(len(source), dtype=bool)
    source.in_test[np.random.default_rng(0).choice(training, len(training) // 6, replace=False)] = True
