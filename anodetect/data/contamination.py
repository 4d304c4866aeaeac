"""Anomalies mixed into the training split, as `data.contamination` asks. The calibration split stays clean."""

import math

import numpy as np
import pandas as pd

from anodetect.console import log
from anodetect.data.source import Samples, Source
from anodetect.data.splits import hold_out
from anodetect.errors import AnodetectError


def _spare(source: Source) -> np.ndarray:
    return np.flatnonzero((source.is_anomaly == 1) & ~source.in_test)


def spare_anomalies(source: Source, seed: int) -> None:
    """Where only the test set has anomalies, half of them leave it: the same half, whatever share is asked for."""
    anomalies = np.flatnonzero((source.is_anomaly == 1) & source.in_test)
    if len(anomalies) > 1 and not len(_spare(source)):
        groups, rng = source.groups_of(anomalies), np.random.default_rng([seed, 3])
        source.in_test[anomalies[hold_out(len(anomalies), groups, 0.5, len(anomalies), rng)]] = False


def _unrelated(source: Source, spare: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    """Training must learn nothing of an object that calibrates or is tested, not even from an anomaly of it."""
    both = np.union1d(spare, unseen)
    if (groups := source.groups_of(both)) is None:
        return spare
    numbers, is_spare = pd.factorize(groups)[0], np.isin(both, spare)
    return both[is_spare & ~np.isin(numbers, numbers[~is_spare])]


def contaminated(train: Samples, unseen: np.ndarray, share: float, seed: int) -> Samples:
    """With anomalies added until they are `share` of it. Those of a smaller share are among those of a larger one."""
    source, wanted = train.source, max(1, round(len(train) * share / (1 - share)))
    if not len(spare := _spare(source)):
        raise AnodetectError(
            f"data.contamination={share} needs labelled anomalies to mix in, and {source.name} has none to spare."
        )
    if wanted > len(spare := _unrelated(source, spare, unseen)):
        most = math.floor(len(spare) / (len(spare) + len(train)) * 10_000) / 10_000
        raise AnodetectError(
            f"data.contamination={share} needs {wanted} anomalies, but {source.name} has {len(spare)} that are "
            f"neither kept for testing nor of one group with a calibration or test sample. Use at most {most:g}."
        )
    added = np.random.default_rng([seed, 4]).permutation(spare)[:wanted]
    log.info(f"{wanted} anomalies are mixed into the {len(train)} normal training samples.")
    indices, groups = np.append(train.indices, added), None
    order = np.argsort(indices)
    if train.groups is not None:
        groups = np.append(pd.factorize(train.groups)[0], len(train) + np.arange(wanted))[order]
    return Samples(source, indices[order], groups)
