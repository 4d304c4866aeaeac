"""Where each sensor stands: against its usual reading, against its recent past, and against the training log."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from anodetect.data.logs.cycles import usual_at, weekly_cycle
from anodetect.data.logs.learning import Pass, Readings, correlation, covariance, deviation, usual_steps

FIRST_ROWS = 100
"""Of a machine that training has not seen. They show its own centre."""
MOST_FOR_CYCLES = 50_000
LARGEST, OF_CONSTANT = 1e6, 1e-3
WANDERING = 0.2
"""A sensor wanders if the means of eight stretches of the training log hold this share of its variance."""
BASELINE_SHARE, SHORTEST_BASELINE, LONGEST_BASELINE = 0.01, 25, 200
"""The half-life of a wandering sensor's running mean: a share of the training log, within these rows."""
NOW, LATELY, LASTING = 1, 6, 8
"""Half-lives, in rows."""
FURTHEST = 30
"""In standard deviations. A running mean takes a reading beyond it as no further."""
OF_SINGLE_ROWS, ROOM_TO_WANDER, SHRINKAGE = 0.2, 40, 0.005


def centres_of(x: np.ndarray, machines: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(x, dtype=float).groupby(machines).mean().fillna(0)


def learn_usual(training: Readings, is_dated: bool) -> tuple[list[str], dict[str, np.ndarray]]:
    """The machines, and what `off_usual` needs to know of them."""
    centres, machine = centres_of(training.values, training.machines), pd.factorize(training.machines, sort=True)[0]
    cycle = np.zeros((1, centres.shape[1]))
    if is_dated:
        some = np.sort(np.random.default_rng(0).permutation(len(machine))[:MOST_FOR_CYCLES])
        x = pd.DataFrame(training.values).ffill().to_numpy()[some] - centres.to_numpy(float)[machine[some]]
        step = usual_steps(np.diff(training.seconds))[0]
        cycle = weekly_cycle(np.nan_to_num(x), training.local[some], machine[some], step)
    return centres.index.tolist(), {"centres": centres.to_numpy(float), "cycle": cycle}


def _centres(rows: Pass, x: np.ndarray, known: list[str]) -> np.ndarray:
    """Each row's machine's. A new machine is taken at its first rows, as far as the `known` ones differ."""
    past, centres, places = rows.past, rows.known["centres"], {name: i for i, name in enumerate(known)}
    place = np.array([places.get(name, -1) for name in past.names])[past.machine]
    if len(known) == 1 or place.min() >= 0:
        return centres[place]
    so_far = past.mean("start", np.where(np.isnan(x), centres.mean(0), x), FIRST_ROWS)
    so_far /= 1 - 0.5 ** (past.number / FIRST_ROWS)
    first, room = past.latest("centre", np.where(past.number <= FIRST_ROWS, so_far, np.nan)), 2 * np.ptp(centres, 0)
    return np.where(place[:, None] < 0, first.clip(centres.min(0) - room, centres.max(0) + room), centres[place])


def off_usual(rows: Pass, x: np.ndarray, machines: list[str]) -> np.ndarray:
    """The readings less any cycle and their machine's centre, in standard deviations. One not yet known is 0."""
    if len(cycle := rows.known["cycle"]) > 1:
        x = x - usual_at(cycle, rows.readings.local)
    x = np.nan_to_num(x - _centres(rows, x, machines))
    return (x / rows.learned("spread", lambda: deviation(x[rows.training], 0, OF_CONSTANT))).clip(-LARGEST, LARGEST)


def _wandering_share(rows: Pass, z: np.ndarray) -> np.ndarray:
    machine, z = rows.past.machine[rows.training], z[rows.training]
    stretches = [part for own in np.split(z, np.flatnonzero(np.diff(machine)) + 1) for part in np.array_split(own, 8)]
    return sum(len(part) * np.square(part.mean(0)) for part in stretches if len(part)) / (np.square(z).sum(0) + 1e-9)


def _is_bounded(rows: Pass) -> np.ndarray:
    """Any sensor but a running total, which only moves one way."""
    change = np.diff(rows.readings.values, axis=0)[~rows.past.is_first[1:]]
    rises, falls = (change > 0).sum(0), (change < 0).sum(0)
    return (np.minimum(rises, falls) > 0) | (rises + falls < 10)


class Wander(NamedTuple):
    """Where a wandering sensor has got to, by a running mean and its usual trend. For the others, 0."""

    baseline: np.ndarray
    """It starts afresh after a long gap."""
    now: np.ndarray
    """Any sensor's level in the last rows."""
    moved: np.ndarray
    """How far that is from its level a few rows ago."""
    before: np.ndarray
    """As the baseline, but it goes on across gaps."""
    unseen: np.ndarray
    """How much of the running mean's time lay in gaps, in half-lives."""


def wander(rows: Pass, z: np.ndarray) -> Wander:
    past, training = rows.past, rows.training
    wanders = rows.learned("wandering", lambda: _wandering_share(rows, z)) > WANDERING
    half_life = rows.learned(
        "half-life",
        lambda: np.clip(BASELINE_SHARE * training.sum() / len(past.names), SHORTEST_BASELINE, LONGEST_BASELINE),
    ).item()

    def slope() -> np.ndarray:
        pairs = np.flatnonzero(training & ~rows.is_fresh)
        return wanders * (z[pairs] - z[pairs - 1]).sum(0) / max(1, len(pairs))

    def mean(name: str, x: np.ndarray, life: float, restarts: np.ndarray | None = None) -> np.ndarray:
        seen = (
            past.number if restarts is None else past.since(f"{name} start", restarts[:, None] | (past.number == 1)) + 1
        )
        return past.mean(name, x, life, restarts) / (1 - 0.5 ** (seen / life))

    missed = (rows.elapsed - 1) * rows.is_fresh[:, None]
    trend = rows.learned("trend", slope) * past.total("clock", 1 + missed)
    # A wild reading must not stay in a running mean.
    is_bounded, steady = rows.learned("bounded", lambda: _is_bounded(rows)), past.median("reading", z)
    level = np.where(is_bounded, steady.clip(-FURTHEST, FURTHEST), z) - trend
    is_long_gap = rows.is_fresh & (rows.elapsed[:, 0] > half_life)
    is_early = past.since("long gap", is_long_gap[:, None]) < 2  # for the median
    baseline = mean("baseline", np.where(is_early, z - trend, level), half_life, is_long_gap) + trend
    unseen = past.mean("unseen", missed, half_life)
    before = mean("before", level, half_life) + trend
    now, lately = mean("now", level, NOW), mean("lately", level, LATELY)
    return Wander(baseline * wanders, now + trend, (now - lately) * wanders, before * wanders, unseen)


def distances(rows: Pass, z: np.ndarray, y: np.ndarray) -> np.ndarray:
    """From the training log's levels and their relations, in deviations of a lasting level.

    The more a sensor wanders, the further it may go, though not from those that it moves with in the short run. Of a
    running total, the rate counts. `y` is `z` less its baseline.
    """
    is_bounded = rows.known["bounded"] > 0
    x = np.where(is_bounded, z, y)

    def tolerated() -> np.ndarray:
        usual = covariance(rows.smoothed(x, LASTING)[rows.training]) + OF_SINGLE_ROWS * covariance(x[rows.training])
        together = np.square(correlation(covariance(rows.smoothed(y, LASTING)[rows.training]))[0])
        wandering = np.square(rows.known["wandering"]) * is_bounded
        return usual + usual * together * ROOM_TO_WANDER * np.outer(wandering, wandering)

    return rows.whitened("level axes", x, SHRINKAGE, tolerated)
