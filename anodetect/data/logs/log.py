"""A sensor log as a source of samples. A sample is a row's window features."""

from dataclasses import dataclass, fields, replace
from datetime import timedelta
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anodetect.config.keys import predicts_strata
from anodetect.conformal.events import GAP_PLACES, Course
from anodetect.conformal.sizes import Guarantee
from anodetect.console import log
from anodetect.data.logs.learning import Readings, clock_leaps, usual_steps
from anodetect.data.logs.past import Memory
from anodetect.data.logs.process import VIEWS, Process
from anodetect.data.logs.times import Clock, in_time_order
from anodetect.data.source import UNKNOWN
from anodetect.data.tables.encoding import encode
from anodetect.data.tables.form import Column, TableForm
from anodetect.data.tables.table import Table
from anodetect.errors import AnodetectError, listed

FEWEST_TO_TRAIN, MOST_SENSORS = 30, 1000
INDEPENDENT = "To treat the rows as independent, set data.time=none."


def require_provable(guarantee: Guarantee) -> None:
    if guarantee.needs_split:
        raise AnodetectError(
            f"{guarantee} needs independent samples, and this is a sensor log. Use alpha alone, which holds on any "
            "log. To treat the rows as independent, train with data.time=none."
        )


@dataclass(frozen=True, kw_only=True)
class LogForm(TableForm):
    kind: str = "log"
    clock: Clock
    machine: str | None
    """The column that names each row's machine."""
    process: Process

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(VIEWS) * int(self.starts[-1]),)

    @property
    def sensors(self) -> list[str]:
        """The column of each of a row's readings. One of categories has several."""
        return [column.name for column in self.columns for _ in range(column.width)]

    def __str__(self) -> str:
        step, machines = self.process.step, len(self.process.machines)
        pace = f"a row every {timedelta(seconds=step)}" if self.clock.is_date else f"in steps of {step:g}"
        time = (
            f"with its time in {listed(self.clock.columns)}, {pace}"
            if self.clock.columns
            else "in the order of its rows"
        )
        of = f", of {machines} machines{f' by {self.machine!r}' if self.machine else ''}" * (machines > 1)
        return f"This is a sensor log, {time}{of}. Each row is scored against those before it."

    def as_given(self, x: Tensor) -> Tensor:
        return x

    def from_given(self, x: Tensor) -> Tensor:
        return x


class Log(Table):
    """Its rows keep their places in the file, whatever their order in time."""

    form: LogForm
    kind = "log"

    def __init__(self, table: Table, clock: Clock, machine: Any, seconds: np.ndarray | None = None) -> None:
        """A log to train on comes with its `seconds`. Any other is read when it gets its form."""
        vars(self).update(vars(table))
        self.clock, self.machine, self.in_time_order = clock, machine, True
        self.machines, self.groups = np.full(len(self), "", object) if self.groups is None else self.groups, None
        self.memory: Memory = {}
        """What the rows before these have left. A monitor puts its own here, before it asks for a batch."""
        self.is_to_train = seconds is not None
        self._encoded_as: list[Column] | None = None
        if seconds is not None:
            self._place_rows(seconds)
            self.reserved |= dict.fromkeys(clock.columns, "the time") | (
                {self.machine: "the machine"} if machine else {}
            )
            if (chosen := self.choices.columns) is not None:
                others = [name for name in chosen if self.grid.find(name) not in (*clock.columns, self.machine)]
                self.choices = replace(self.choices, columns=others)

    def _place_rows(self, seconds: np.ndarray) -> None:
        """Each row gets its time and machine, or else an error."""
        self.seconds, self.local, faults = seconds, self.clock.local(self.grid, seconds), {}
        if self.machine is not None:
            self.machine = self.known(self.machine, "data.group")
            self.machines = self.grid.columns[self.machine].spelled()
            cause = f"column {self.machine!r} is empty; name the machine"
            faults = dict.fromkeys(np.flatnonzero(self.machines == "").tolist(), cause)
        if len(untimed := np.flatnonzero(np.isnan(seconds))):
            texts = self.clock.text(self.grid).take(untimed).to_pylist()
            cause = f"in column {listed(self.clock.columns)} is no time as training had them; correct the cell"
            faults |= {row: f"{text[:60]!r} {cause}" for row, text in zip(untimed.tolist(), texts, strict=True)}
        self.errors = self._misplaced = {row: f"{self.grid.where(row)}: {cause}" for row, cause in faults.items()}

    def _ordered(self, rows: np.ndarray, step: float | None = None) -> np.ndarray:
        """Those of these rows that can be read, machine after machine and each in time order."""
        if len(rows := np.setdiff1d(rows, list(self.errors)).astype(int)) < 2:
            return rows
        return rows[in_time_order(self.seconds[rows], pd.factorize(self.machines[rows], sort=True)[0], step)[0]]

    def readings_of(self, rows: np.ndarray) -> Readings:
        seconds = self.seconds[rows] if self.clock.columns else np.full(len(rows), np.nan)
        return Readings(self.readings[rows], seconds, self.machines[rows], self.local[rows])

    def _encode(self, form: TableForm) -> None:
        if form.columns is not self._encoded_as:
            self.readings, errors = encode(self.grid, form, is_new=not self.is_to_train, keeps_empty=True)
            self.errors, self._encoded_as = dict(sorted((self._misplaced | errors).items())), form.columns

    def cells_of(self, indices: np.ndarray) -> Tensor:
        return torch.from_numpy(np.nan_to_num(self.readings[indices]))

    def extremes(self, indices: np.ndarray, starts: np.ndarray, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest reading of these columns in runs of rows, in the columns' own units."""
        places = np.array([self.form.sensors.index(name) for name in names], dtype=int)
        readings = self.readings[np.ix_(indices, places)]
        medians, scales = self.form.medians_and_scales[:, places]
        low, high = (side.reduceat(readings, starts) * scales + medians for side in (np.fmin, np.fmax))
        return low, high

    def times_of(self, indices: np.ndarray) -> Any:
        return self.clock.shown(self.seconds[indices])

    def infer_groups(self, indices: np.ndarray) -> None:
        return None

    # Training.

    def by_age(self, indices: np.ndarray) -> np.ndarray:
        """By the share of its machine's rows that came before each."""
        rows = self._ordered(indices)
        age = pd.Series(np.arange(len(rows))).groupby(self.machines[rows]).rank(pct=True).to_numpy()
        return np.append(np.setdiff1d(indices, rows), rows[age.argsort(kind="stable")])

    def require_suitable(self, guarantee: Guarantee, config: dict[str, Any]) -> None:
        require_provable(guarantee)
        if config["calibration"].get("method") == "cross":
            raise AnodetectError(f"A log calibrates on its latest rows. Leave calibration.method out. {INDEPENDENT}")
        if predicts_strata(config):
            raise AnodetectError(f"The strata of a log cannot be predicted. Name their column. {INDEPENDENT}")

    @property
    def _normal(self) -> np.ndarray:
        return np.flatnonzero((self.is_anomaly == 0) & ~self.in_test)

    def _completed(self, form: TableForm, indices: np.ndarray) -> LogForm:
        columns = [replace(column, marks_empty=False) for column in form.without_profiles().columns]
        form = replace(form, columns=columns)
        if (sensors := form.shape[0]) > MOST_SENSORS:
            raise AnodetectError(
                f"{self.name} is a log of {sensors:,} sensors, over the limit of {MOST_SENSORS:,}. Name some with "
                f"data.columns. {INDEPENDENT}"
            )
        if (lacking := FEWEST_TO_TRAIN - len(indices)) > 0:
            raise AnodetectError(
                f"{self.name} is a log, of which {len(indices)} rows are left to train beside those that calibrate. "
                f"Add {lacking} or more, or raise alpha. {INDEPENDENT}"
            )
        self._encode(form)
        self.require_readable(self._normal)
        rows = self._ordered(np.union1d(self._normal, indices))
        process = Process.of(self.readings_of(rows), np.isin(rows, indices), self.clock.is_date)
        self._encoded_as = columns = [
            replace(column, note="; ".join(filter(None, [column.note, process.habits_of(start)])))
            for column, start in zip(columns, form.starts, strict=False)
        ]
        table: Any = {key.name: getattr(form, key.name) for key in fields(TableForm)} | {
            "kind": "log",
            "columns": columns,
        }
        log.info(
            f"{(whole := LogForm(**table, clock=self.clock, machine=self.machine, process=process))} {INDEPENDENT}"
        )
        return whole

    # Scoring.

    def _times_for(self, form: LogForm) -> np.ndarray:
        """Rows without a time are taken as they come, unless a cycle needs it."""
        found = [name for name in map(self.grid.find, form.clock.columns) if name is not None]
        if found and len(found) == len(form.clock.columns):
            self.clock = replace(form.clock, columns=found)
            return self.clock.read(self.grid)
        if form.process.has_cycle:
            raise AnodetectError(
                f"{self.name} lacks the column {listed(form.clock.columns)}. The model has learned a daily or weekly "
                "cycle, so it needs each row's time. Add the column."
            )
        self.clock = Clock([])
        return np.arange(len(self), dtype=float)

    def conform(self, form: Any) -> None:
        self.form, self.grid = form, self._matched(form)
        if not self.is_to_train:
            self._place_rows(self._times_for(form))
        self._encode(form)
        vars(self).pop("_departures", None)
        self.memory = {}

    def _check_against(self, process: Process, rows: np.ndarray) -> None:
        if len(process.machines) > 1 and not self.machines.any():
            raise AnodetectError(
                "This model was fitted on several machines, with groups=. Give those of the new rows to "
                "model.monitor().step(x, groups=...), or fit it with the name of a column of machines."
            )
        if not self.clock.columns or not len(rows):
            return
        steps = np.diff(seconds := self.seconds[rows])
        if len(rows) > FEWEST_TO_TRAIN and not 1 / 3 < (pace := usual_steps(steps)[0] / process.step) < 3:
            log.warning(
                f"Its rows lie {pace:.3g} times as far apart in time as in training, so they will look unusual."
            )
        last = self.memory.get(self.machines[rows[0]], {}).get("time")
        if last is not None and (back := seconds[:1] - last) + clock_leaps(back, process.step) < 0:
            log.warning("These rows are older than the last that the monitor has seen. Give the pieces oldest first.")

    @cached_property
    def _departures(self) -> tuple[Tensor, np.ndarray, Course]:
        """In a log to train on, the normal rows outside the test set follow each other, as if no anomaly were there."""
        rows = np.flatnonzero(self.is_anomaly != UNKNOWN) if self.is_to_train else np.arange(len(self))
        process = self.form.process
        rows = self._ordered(rows, process.step if self.clock.columns else 1)
        if not self.is_to_train:
            self._check_against(process, rows)
        found = process.departures(self.readings_of(rows), self.memory, rows, len(self))
        if self.is_to_train and len(normal := rows[np.isin(rows, self._normal)]) < len(rows):
            found.features[normal] = process.departures(self.readings_of(normal), {}, normal, len(self)).features[
                normal
            ]
        place, (machine, names) = np.zeros(len(self), dtype=np.int64), pd.factorize(self.machines)
        is_break = found.is_fresh[rows] | np.append(True, np.diff(machine[rows]) != 0)[: len(rows)]
        place[rows] = (1 + GAP_PLACES * is_break).cumsum()
        course = Course(place, machine, found.causes, names.tolist(), self.form.sensors)
        return torch.from_numpy(found.features), found.shifted, course

    @property
    def shifted(self) -> np.ndarray:
        return self._departures[1]

    @property
    def course(self) -> Course:
        return self._departures[2]

    def batch(self, indices: np.ndarray) -> Tensor:
        return self._departures[0][indices]

    def to(self, device: torch.device) -> None:
        """A log may be too long for a device, so it goes there batch by batch."""

    def restart(self, form: LogForm, normal: np.ndarray) -> None:
        """To calibrate on these rows: with them as the usual level, and without any other row before them."""
        rows, self.is_to_train = self._ordered(normal), True
        self.is_anomaly[~self.in_test] = UNKNOWN
        self.is_anomaly[normal] = 0
        self.conform(replace(form, process=form.process.recentred(self.readings_of(rows))))
