"""Development splits: samples to tune on, so that the test set stays unseen."""

import numpy as np
import pandas as pd

from anodetect.data.source import UNKNOWN, Source
from anodetect.data.splits import shuffled_groups, shuffled_in_runs
from anodetect.errors import AnodetectError


def use_sixth_of_training(source: Source) -> None:
    """Set the test set aside, and test on a fixed sixth of the training set's groups instead."""
    source.is_anomaly[source.in_test] = UNKNOWN
    training, rng = np.flatnonzero(~source.in_test), np.random.default_rng(0)
    if (groups := source.groups_of(training)) is None:
        place = shuffled_in_runs(training, source.run_length, rng)
    else:
        place = shuffled_groups(groups, len(training), rng)
    source.in_test = np.zeros(len(source), dtype=bool)
    source.in_test[training] = place < (place.max() + 1) // 6


def third_of_test(source: Source) -> np.ndarray:
    """Every third anomaly of the test set, and every third normal sample. Groups named by `data.group` stay whole."""
    test = np.flatnonzero(source.in_test)
    groups = np.arange(len(test)) if source.groups is None else pd.factorize(source.groups[test])[0]
    anomalous = pd.unique(groups[source.is_anomaly[test] == 1])
    normal = pd.unique(groups[~np.isin(groups, anomalous)])
    third = np.zeros(len(source), dtype=bool)
    third[test] = np.isin(groups, np.append(anomalous[::3], normal[::3]))
    return third


def use_third_of_test(source: Source) -> None:
    """Where only the test set has anomalies: test on a third of it, and set the rest aside."""
    if not (source.is_anomaly[source.in_test] == 1).any():
        raise AnodetectError(
            f"{source.name} has no labelled anomalies, so it has no development split. Give a table with data.label, "
            "or a folder with train/good, test/good and test/<defect>."
        )
    aside = source.in_test & ~third_of_test(source)
    source.in_test[aside], source.is_anomaly[aside] = False, UNKNOWN
