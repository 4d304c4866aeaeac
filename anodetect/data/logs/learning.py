"""One pass over a log's rows. In training, each of its steps learns from what the steps before it give."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from anodetect.data.logs.past import Memory, Past

GAP, GAP_IF_UNEVEN = 5, 2
"""A step is a gap if it is so many times the median one and the one before it, and so many times the 95% point."""
LEAPS = (3600, 86_400)
"""By these a clock goes back: in autumn, and at midnight if it shows no date."""


class Readings(NamedTuple):
    """Rows of a log, machine after machine, each in time order."""

    values: np.ndarray
    """NaN where a cell is empty."""
    seconds: np.ndarray
    """NaN if the rows have no times, and so no gaps."""
    machines: np.ndarray
    local: np.ndarray
    """The seconds by the clock on the wall, which cycles follow."""

    def take(self, rows: np.ndarray | slice) -> "Readings":
        return Readings(*(part[rows] for part in self))


def usual_steps(steps: np.ndarray) -> np.ndarray:
    """The median and the 95% point of the time between rows, where any passes."""
    return np.quantile(steps[steps > 0], [0.5, 0.95]) if (steps > 0).any() else np.ones(2)


def clock_leaps(steps: np.ndarray, usual: float, shortest: float = 2) -> np.ndarray:
    """By how much the clock was put back at each step. A leap of less than `shortest` usual steps cannot be told."""
    leaps = np.zeros_like(steps)
    for leap in (leap for leap in LEAPS if leap >= shortest * usual):
        leaps[(steps >= -leap) & (steps <= 1.5 * usual - leap)] = leap
    return leaps


def deviation(x: np.ndarray, least: float, of_constant: float = 1.0) -> np.ndarray:
    own = x.std(0)
    return np.where(own > 1e-12, own.clip(min=least), of_constant)


def covariance(x: np.ndarray) -> np.ndarray:
    return x.T @ x / len(x)


def correlation(shared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of a covariance, and the deviations. A constant sensor has none with the others."""
    spread = np.sqrt(np.where(shared.diagonal() > 1e-12, shared.diagonal(), 1))
    found = shared / spread / spread[:, None]
    np.fill_diagonal(found, 1)
    return found, spread


def _whitening(shared: np.ndarray, shrinkage: float) -> np.ndarray:
    related, spread = correlation(shared)
    variances, axes = np.linalg.eigh(related)
    return axes / np.sqrt(variances + shrinkage) @ axes.T / spread[:, None]


class Pass:
    """`known` is what has been learned, under names that stored models hold too.

    With `is_training`, a mask of the rows, it is learned now.
    """

    def __init__(
        self, known: dict[str, np.ndarray], readings: Readings, memory: Memory, is_training: np.ndarray | None = None
    ) -> None:
        self.known, self.readings, self.past = known, readings, Past(memory, readings.machines)
        self.is_learning = is_training is not None
        self.training = np.zeros(0, dtype=bool) if is_training is None else is_training
        steps = readings.seconds - self.past.previous("time", readings.seconds[:, None], np.nan)[:, 0]
        median, long = self.learned("steps", lambda: usual_steps(steps))
        steps += clock_leaps(steps, median)
        self.elapsed = np.nan_to_num(np.abs(steps) / median, nan=1)[:, None]
        """The time since the row before, in usual steps."""
        pace = np.maximum(GAP * self.past.previous("elapsed", self.elapsed).clip(min=1), GAP_IF_UNEVEN * long / median)
        self.is_fresh = ((self.past.number == 1) | (self.elapsed > pace))[:, 0]
        """The rows that have no recent past: a machine's first, and the first after a gap."""
        self.age = self.past.since("gap", self.is_fresh[:, None])

    def learned(self, name: str, learn: Callable[[], np.ndarray]) -> np.ndarray:
        if self.is_learning:
            self.known[name] = np.asarray(learn(), dtype=np.float64)
        return self.known[name]

    @property
    def scarcity(self) -> float:
        """The sensors for each training row. The more, the less sure is all that is learned."""
        return self.readings.values.shape[1] / self.training.sum()

    def standardised(self, name: str, x: np.ndarray, least: float) -> np.ndarray:
        return x / self.learned(name, lambda: deviation(x[self.training], least))

    def whitened(self, name: str, x: np.ndarray, shrinkage: float, shared: Callable[[], np.ndarray]) -> np.ndarray:
        """Without what the sensors share, by that covariance. Each column stays as near to its own sensor as it can."""
        return x @ self.learned(name, lambda: _whitening(shared(), shrinkage + self.scarcity / 4))

    def smoothed(self, x: np.ndarray, half_life: float) -> np.ndarray:
        """A running mean that is needed for learning only."""
        return Past({}, self.readings.machines).mean("", x, half_life)
