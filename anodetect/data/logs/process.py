"""How a process usually moves, and how each new row departs from that."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from anodetect.conformal.events import HIGH, JUMPED, LOW, MOST_CAUSES, NOISY, STUCK
from anodetect.data.logs import levels, shifts, windows
from anodetect.data.logs.blame import STANDS_OUT, STUCK_BLAME, causes, own_share
from anodetect.data.logs.cycles import usual_at
from anodetect.data.logs.learning import Pass, Readings
from anodetect.data.logs.past import Memory

VIEWS = ("jump", "level", "activity")
"""Each sensor has one feature of each, in about standard deviations of the training log."""
VALUES_AT_ONCE, MOST_TO_LEARN = 2**16, 2**20
STRETCH, ROWS_A_SENSOR = 2000, 20


class Departures(NamedTuple):
    features: np.ndarray
    """(rows, views x sensors)."""
    shifted: np.ndarray
    causes: np.ndarray
    """(rows, MOST_CAUSES), as `Course.causes`."""
    is_fresh: np.ndarray


def _departures(rows: Pass, machines: list[str]) -> Departures:
    x = rows.past.latest("filled", rows.readings.values.astype(np.float64))
    z = levels.off_usual(rows, x, machines)
    wander = levels.wander(rows, z)
    y = rows.standardised("recent spread", z - wander.baseline, 1e-6)
    distances = levels.distances(rows, z, y)
    errors, own_errors = windows.forecast_errors(rows, y)

    jump, level = windows.jumps(rows, own_errors, distances), windows.recent_levels(rows, y)
    noise, still = windows.noise(rows, own_errors, "noise"), windows.stillness(rows, np.nan_to_num(x))
    features = np.hstack([jump, level, windows.activities(noise, still)], dtype=np.float32)

    far, stepped, noisy = shifts.far(rows, distances), shifts.stepped(rows, wander), shifts.noisy(rows, noise)
    away = np.where(np.abs(stepped) > np.abs(far), stepped, far)
    shifted = np.maximum.reduce([np.abs(away), noisy, still]).max(1) > 1

    jump = np.abs(jump) / STANDS_OUT * own_share(np.where(rows.age < 1, z, errors))
    level = level / STANDS_OUT * own_share(wander.now - wander.baseline)
    away = away * own_share(np.where(away != 0, wander.now, 0))
    share = own_share(windows.noise(rows, errors, "noise alone"))
    passing = {JUMPED: jump, HIGH: level, LOW: -level, NOISY: noise / STANDS_OUT * share}
    lasting = {HIGH: away, LOW: -away, NOISY: noisy * share, STUCK: STUCK_BLAME * (still > windows.NEARLY_STUCK)}
    return Departures(features, shifted, causes(passing, lasting, shifted), rows.is_fresh)


@dataclass(frozen=True, eq=False)
class Process:
    machines: list[str]
    known: dict[str, np.ndarray]

    def __eq__(self, other: object) -> bool:
        is_alike = isinstance(other, Process) and self.machines == other.machines
        return is_alike and all(np.array_equal(own, other.known[name]) for name, own in self.known.items())  # type: ignore[attr-defined]

    @classmethod
    def of(cls, normal: Readings, is_training: np.ndarray, is_dated: bool) -> "Process":
        """The features learn from the training rows alone. The limits of `shifted` take in all normal rows.

        Of a long log, some stretches will do for all but the cycle.
        """
        process = cls(*levels.learn_usual(normal.take(is_training), is_dated))
        number = pd.Series(is_training).groupby(normal.machines).cumcount().to_numpy()
        stretch, sensors = (number % STRETCH == 0).cumsum() - 1, normal.values.shape[1]
        share = max(MOST_TO_LEARN / sensors, ROWS_A_SENSOR * sensors) / len(number)
        is_kept = (np.random.default_rng(0).random(stretch[-1] + 1) < share)[stretch] | (stretch == 0)
        _departures(Pass(process.known, normal.take(is_kept), {}, is_training[is_kept]), process.machines)
        return process

    @property
    def step(self) -> float:
        """The usual time from row to row."""
        return float(self.known["steps"][0])

    @property
    def has_cycle(self) -> bool:
        return len(self.known["cycle"]) > 1

    def habits_of(self, sensor: int) -> str:
        habits = {
            "has a daily or weekly cycle": self.known["cycle"][:, sensor].any(),
            "wanders": self.known["wandering"][sensor] > levels.WANDERING,
        }
        return "; ".join(habit for habit, has in habits.items() if has)

    def departures(self, readings: Readings, memory: Memory, places: np.ndarray, length: int) -> Departures:
        """Of the rows that follow those which `memory` has seen, at these `places` of arrays that are otherwise 0."""
        sensors = readings.values.shape[1]
        whole = Departures(
            np.zeros((length, len(VIEWS) * sensors), np.float32),
            np.zeros(length, bool),
            np.zeros((length, MOST_CAUSES), np.int16),
            np.zeros(length, bool),
        )
        size = max(256, VALUES_AT_ONCE // sensors)
        for rows in (slice(start, start + size) for start in range(0, len(places), size)):
            found = _departures(Pass(self.known, readings.take(rows), memory), self.machines)
            for values, part in zip(whole, found, strict=True):
                values[places[rows]] = part
        return whole

    def recentred(self, normal: Readings) -> "Process":
        """With the usual level of each machine in these rows as its centre."""
        x = normal.values - (usual_at(self.known["cycle"], normal.local) if self.has_cycle else 0)
        centres = levels.centres_of(x, normal.machines)
        if len(self.machines) > 1 or len(centres) > 1:
            centres = centres.combine_first(pd.DataFrame(self.known["centres"], self.machines))
        return Process(centres.index.tolist(), self.known | {"centres": centres.to_numpy(float)})
