"""The paper's two settings, which turn classes into normal samples and anomalies."""

import numpy as np

from anodetect.config.keys import class_named
from anodetect.data.source import UNKNOWN, Source
from anodetect.data.splits import shuffled_in_runs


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
    place = shuffled_in_runs(training, source.run_length, np.random.default_rng(0))
    source.in_test[training] = place < len(training) // 6


def use_development_third(source: Source) -> None:
    """Where only the test set has anomalies: test on every third sample of each kind, and set the others aside."""
    for label in (0, 1):
        aside = np.delete(np.flatnonzero(source.in_test & (source.is_anomaly == label)), np.s_[::3])
        source.in_test[aside], source.is_anomaly[aside] = False, UNKNOWN
