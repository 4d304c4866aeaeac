"""log.npz: what figures need of a log, in a size that does not grow with its sensors times its rows."""

import json
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from anodetect.conformal.calibration import Calibration
from anodetect.conformal.events import Course, Events

MOST_MACHINES, MOST_SENSORS, MOST_CLOSE_UPS = 12, 64, 24
BINS, CLOSE_BINS, LEAST_AROUND = 700, 240, 40


@dataclass(frozen=True)
class Stretch:
    """Consecutive rows of one machine, in bins."""

    bounds: np.ndarray
    """The place of each bin's first row, and the place after the last row."""
    times: np.ndarray
    """Of each bin's first row."""
    low: np.ndarray
    """(bins, sensors), like `high`."""
    high: np.ndarray
    machine: np.ndarray
    event: np.ndarray
    """The place at which the event starts that this is a close-up of, or -1 for all of a machine's rows."""


@dataclass(frozen=True)
class Timeline:
    course: Course
    calibration: Calibration
    sensors: list[str]
    """Those that the stretches have, the most blamed first."""
    stretches: list[Stretch]

    @classmethod
    def of(
        cls, rows: pd.DataFrame, course: Course, events: Events, log: Any, indices: np.ndarray, calibration: Calibration
    ) -> "Timeline":
        """`rows` are those of scores.csv, which are at these `indices` of the log."""
        episodes, ranking = events.episodes, events.ranking
        numbers = [column.name for column in log.form.columns if column.type != "category"]
        blamed = [name for number in ranking for name in events.sensors[number] if name in numbers]
        sensors = list(dict.fromkeys(blamed + numbers))[:MOST_SENSORS]
        machines = {course.machine[own[0]]: own for _, own in course.by_machine(rows["score"].notna().to_numpy())}
        times = pd.Series(rows["time"]).to_numpy("datetime64[ms]" if rows["time"].dtype.kind == "M" else float)

        def stretch(own: np.ndarray, bins: int, event: int) -> Stretch:
            starts = np.unique(np.linspace(0, len(own), bins, endpoint=False).astype(int))
            low, high = log.extremes(indices[own], starts, sensors)
            bounds = np.append(course.place[own[starts]], course.place[own[-1]] + 1)
            return Stretch(bounds, times[own[starts]], low, high, course.machine[own[0]], np.array(event))

        busiest = list(dict.fromkeys([*course.machine[episodes.firsts[ranking]], *machines]))
        stretches = [stretch(machines[machine], BINS, -1) for machine in busiest[:MOST_MACHINES]]
        for first, last in np.column_stack([episodes.firsts, episodes.lasts])[ranking[:MOST_CLOSE_UPS]]:
            own = machines[course.machine[first]]
            start, end = np.searchsorted(course.place[own], course.place[[first, last]])
            around = max(LEAST_AROUND, (end - start) // 2)
            stretches.append(stretch(own[max(0, start - around) : end + around], CLOSE_BINS, course.place[first]))
        return cls(course, calibration, sensors, stretches)

    def arrays(self) -> dict[str, np.ndarray]:
        course = self.course
        names = {"machines": course.machines, "sensors": course.sensors, "drawn": self.sensors}
        about = json.dumps(names | {"calibration": self.calibration.stored(), "stretches": len(self.stretches)})
        arrays = {
            "about": np.array(about.encode()),
            "place": course.place,
            "machine": course.machine.astype(np.int32),
            "causes": course.causes,
        }
        for i, stretch in enumerate(self.stretches):
            arrays |= {f"{name} {i}": values for name, values in vars(stretch).items()}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Any) -> "Timeline":
        about = json.loads(arrays["about"].item())
        course = Course(arrays["place"], arrays["machine"], arrays["causes"], about["machines"], about["sensors"])
        stretches = [
            Stretch(*(arrays[f"{key.name} {i}"] for key in fields(Stretch))) for i in range(about["stretches"])
        ]
        return cls(course, Calibration.from_stored(about["calibration"]), about["drawn"], stretches)
