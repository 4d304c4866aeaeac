"""The window features: what is new in each sensor, at three speeds."""

import numpy as np

from anodetect.data.logs.learning import Pass, covariance
from anodetect.data.logs.past import Past

ECHO, RECENT, NOISE = 2, 5, 20
"""Half-lives, in rows."""
SHRINKAGE, RIDGE = 0.05, 20
KNEE = 4.0
NEARLY_STUCK, STUCK = 0.5, -8
OUTAGES = 2
STILL = 0.02
"""Of a sensor's mean change from row to row."""


def _drawn_in(x: np.ndarray) -> np.ndarray:
    """So that one wild row does not stay in a running mean for long."""
    return KNEE * np.arcsinh(x / KNEE)


def _forecast_weights(before: np.ndarray, now: np.ndarray) -> np.ndarray:
    """From the rows before, side by side. A sensor's own past is fitted first, and the others' only add to it."""
    n, sensors = now.shape
    gram, target, weights = covariance(before), before.T @ now / n, np.zeros((before.shape[1], sensors))
    for sensor in range(sensors):
        own = np.arange(sensor, len(gram), sensors)
        weights[own, sensor] = np.linalg.solve(gram[np.ix_(own, own)] + 1e-6 * np.eye(len(own)), target[own, sensor])
    ridge = (RIDGE * len(gram) / n + 1e-3) * np.eye(len(gram))
    return weights + np.linalg.solve(gram + ridge, target - gram @ weights)


def forecast_errors(rows: Pass, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of predicting each row from the two before it: as they are, and less what the other sensors' errors explain."""
    last = np.where(rows.age < 1, y, rows.past.previous("last", y))
    before = np.hstack([last, np.where(rows.age < 2, last, rows.past.previous("last but one", last))])
    weights = rows.learned("forecast", lambda: _forecast_weights(before[rows.training], y[rows.training]))
    errors = rows.standardised("error spread", np.where(rows.age < 1, 0, y - before @ weights), 1e-3)
    own = rows.whitened("error axes", errors, SHRINKAGE, lambda: covariance(errors[rows.training]))
    return errors, rows.standardised("own error spread", own, 0.3)


def jumps(rows: Pass, errors: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """An error counts for less just after others, so that one event takes few alarms.

    A row without a recent past is set against the training log.
    """
    alone = distances / rows.learned("alone", lambda: distances[rows.training].std(0).clip(min=1))
    jump = np.where(rows.age < 1, alone, errors)
    echo = rows.past.mean("echo", np.square(_drawn_in(jump)), ECHO)
    return jump / np.sqrt(1 + rows.past.previous("echo before", echo))


def recent_levels(rows: Pass, y: np.ndarray) -> np.ndarray:
    """Over the last few rows, less what the other sensors explain."""
    own = rows.whitened("recent axes", y, SHRINKAGE, lambda: covariance(rows.smoothed(y, RECENT)[rows.training]))
    own = _drawn_in(rows.standardised("own recent spread", own, 0.3))
    return rows.standardised("recent level spread", rows.past.mean("recent level", own, RECENT), 0.1)


def noise(rows: Pass, errors: np.ndarray, name: str) -> np.ndarray:
    """How much more the errors scatter than they did. A constant error is no noise."""
    energy = (np.square(errors - rows.past.previous(f"{name} error", errors)) / 2).clip(max=9)
    usual = rows.learned(f"{name} energy", lambda: energy[rows.training].mean(0).clip(min=0.1))
    return rows.standardised(f"{name} spread", rows.past.mean(name, energy / usual - 1, NOISE), 0.2).clip(min=0)


def activities(noise: np.ndarray, stillness: np.ndarray) -> np.ndarray:
    """Positive for noise, and negative from half way to being stuck."""
    return np.where(stillness > NEARLY_STUCK, STUCK * stillness.clip(max=2), noise)


def stillness(rows: Pass, x: np.ndarray) -> np.ndarray:
    """For how long a sensor has hardly moved. It is stuck at 1, which is over twice as long as it ever was.

    One that often stands still for long, like a set point, is never stuck.
    """
    change = np.abs(x - rows.past.previous("value", x, np.nan))
    least = rows.learned("least move", lambda: STILL * np.nan_to_num(change[rows.training]).mean(0))
    still = rows.past.since("move", ~(change <= least))

    def stuck_after() -> np.ndarray:
        """A few outages, in which cells are empty, say nothing of the sensor."""
        is_empty = np.isnan(rows.readings.values)
        at_rest = Past({}, rows.readings.machines).since("", ~(change <= least) | is_empty)[rows.training]
        pauses = (still * (np.roll(still, -1, 0) == 0))[rows.training]
        longest = np.maximum(at_rest.max(0), np.sort(pauses, 0)[-OUTAGES - 1])
        is_lively = (longest < len(pauses) / len(rows.past.names) / 10) & (is_empty[rows.training].mean(0) < 1)
        return np.where(is_lively, 2 * longest + 10, np.inf)

    return still / rows.learned("stuck after", stuck_after)
