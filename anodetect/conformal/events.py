"""From the rows of a log to its episodes. Reports use this too, so it needs no torch."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

CAUSES = ("jumped", "is high", "is low", "is noisy", "is stuck")
JUMPED, HIGH, LOW, NOISY, STUCK = range(len(CAUSES))
MOST_CAUSES, MOST_NAMED, LEAST_BLAME = 3, 4, 0.4
ALWAYS_NAMED = 100
"""A sensor that leads the blame in so many rows is named, however long the event is."""
PAUSE = 10
"""Alarms that are up to so many rows apart are one event."""
GAP_PLACES = PAUSE + 1


@dataclass(frozen=True)
class Course:
    """Where some rows lie in their log, and what stands out in each."""

    place: np.ndarray
    """Rises by 1 from row to row of a machine, and by more across a gap and to the next machine."""
    machine: np.ndarray
    """The number of each row's among the `machines`."""
    causes: np.ndarray
    """For each row a few, the strongest first: `sensor * len(CAUSES) + cause`, or -1."""
    machines: list[str]
    sensors: list[str]

    def take(self, rows: np.ndarray) -> "Course":
        return replace(self, place=self.place[rows], machine=self.machine[rows], causes=self.causes[rows])

    def in_order(self, where: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(where)
        return rows[self.place[rows].argsort(kind="stable")]

    def by_machine(self, where: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """Each one's rows among these, in time order."""
        rows = self.in_order(where)
        for own in np.split(rows, np.flatnonzero(np.diff(self.machine[rows])) + 1) if len(rows) else ():
            yield self.machines[self.machine[own[0]]], own

    def _in_words(self, causes: Any) -> dict[str, str]:
        """By sensor. A column of categories has several of one name."""
        found: dict[str, str] = {}
        for sensor, cause in (divmod(code, len(CAUSES)) for code in causes if code >= 0):
            name = self.sensors[sensor]
            found.setdefault(name, f"{name} {CAUSES[cause] if self.sensors.count(name) == 1 else 'is unusual'}")
        return found

    def reasons(self, where: np.ndarray) -> np.ndarray:
        """In words for these rows, and None for the others."""
        words = np.full(len(where), None)
        if where.any():
            distinct, index = np.unique(self.causes[where], axis=0, return_inverse=True)
            texts = ["; ".join(self._in_words(own).values()) for own in distinct.tolist()]
            words[where] = np.array(texts, dtype=object)[index.ravel()]
        return words

    def blamed(self, rows: np.ndarray, episode: np.ndarray, weights: np.ndarray) -> list[dict[str, str]]:
        """For each episode of these rows, the sensors that stand out in much of it, each with its commonest cause."""
        by_rank = np.tile(0.7 ** np.arange(MOST_CAUSES), len(rows))
        votes = pd.DataFrame({"episode": episode.repeat(MOST_CAUSES), "cause": self.causes[rows].ravel()})
        votes = votes.assign(rows=by_rank, weight=by_rank * weights.repeat(MOST_CAUSES))
        votes = votes[votes["cause"] >= 0].groupby(["episode", "cause"], as_index=False).sum()
        of_sensor = votes.groupby(["episode", votes["cause"] // len(CAUSES)])[["rows", "weight"]].transform("sum")
        enough = LEAST_BLAME * of_sensor["weight"].groupby(votes["episode"]).transform("max")
        is_named = (of_sensor["weight"] >= enough) | (of_sensor["rows"] >= ALWAYS_NAMED)
        votes = votes.assign(of_sensor=of_sensor["weight"])[is_named]
        causes: list[list[int]] = [[] for _ in range(episode.max(initial=-1) + 1)]
        ranked = votes.sort_values(["of_sensor", "rows", "weight"], ascending=False)
        for number, cause in ranked[["episode", "cause"]].to_numpy():
            causes[number].append(cause)
        return [dict(list(self._in_words(own).items())[:MOST_NAMED]) for own in causes]


@dataclass(frozen=True)
class Episodes:
    """Runs of rows, as slices of `rows`."""

    rows: np.ndarray
    starts: np.ndarray

    @classmethod
    def of_alarms(cls, course: Course, is_scored: np.ndarray, flagged: np.ndarray, shifted: np.ndarray) -> "Episodes":
        """A shift that is there on both sides of a gap goes on across it."""
        order = course.in_order(is_scored)
        rows = order[numbers := np.flatnonzero((flagged | shifted)[order])]
        lasts = (np.diff(numbers) == 1) & shifted[rows[1:]] & shifted[rows[:-1]] & (np.diff(course.machine[rows]) == 0)
        return cls._cut(rows, ~lasts & (np.diff(course.place[rows]) > PAUSE))

    @classmethod
    def of_labels(cls, course: Course, is_anomaly: np.ndarray) -> "Episodes":
        rows = course.in_order(is_anomaly)
        return cls._cut(rows, np.diff(course.place[rows]) > 1)

    @classmethod
    def _cut(cls, rows: np.ndarray, is_break: np.ndarray) -> "Episodes":
        return cls(rows, np.flatnonzero(np.append(True, is_break)[: len(rows)]))

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts, append=len(self.rows))

    @property
    def firsts(self) -> np.ndarray:
        return self.rows[self.starts]

    @property
    def lasts(self) -> np.ndarray:
        return self.rows[self.starts + self.lengths - 1]

    def total(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values[self.rows].astype(int), self.starts)

    def highest(self, values: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(values[self.rows], self.starts)


@dataclass(frozen=True)
class Events:
    episodes: Episodes
    sensors: list[list[str]]
    table: pd.DataFrame
    """The rows of events.csv, by their start. Their index is the number of the episode."""

    @classmethod
    def of(cls, rows: pd.DataFrame, course: Course) -> "Events":
        """`rows` has the columns of scores.csv."""
        flagged, shifted = (rows[name].fillna(0).to_numpy(bool) for name in ("flagged", "shifted"))
        scores = rows["score"].to_numpy(float)
        episodes = Episodes.of_alarms(course, ~np.isnan(scores), flagged, shifted)
        number = np.arange(len(episodes)).repeat(episodes.lengths)
        is_peak = scores[episodes.rows] == episodes.highest(scores)[number]
        blamed = course.blamed(episodes.rows, number, 1 + is_peak * episodes.lengths[number] / 2)
        first, last = (rows.iloc[own].reset_index(drop=True) for own in (episodes.firsts, episodes.lasts))
        columns = {
            "start": first["time"],
            "end": last["time"],
            **({"machine": first["machine"]} if "machine" in rows else {}),
            "sensors": [", ".join(own) for own in blamed],
            "reasons": ["; ".join(own.values()) for own in blamed],
            "n_flagged": episodes.total(flagged),
            "n_shifted": episodes.total(shifted),
            "highest_score": episodes.highest(scores),
            "first_id": first["id"],
            "last_id": last["id"],
        }
        return cls(episodes, [list(own) for own in blamed], pd.DataFrame(columns).sort_values("start", kind="stable"))

    @property
    def ranking(self) -> np.ndarray:
        """The numbers of the episodes: the longest shifts first, and then the highest scores."""
        lasting = self.table["n_shifted"].where(self.table["n_shifted"] > PAUSE, 0)
        return self.table.index[np.lexsort((-self.table["highest_score"], -lasting))].to_numpy()


def event_metrics(
    course: Course, scores: np.ndarray, flagged: np.ndarray, shifted: np.ndarray, is_anomaly: np.ndarray, alpha: float
) -> dict[str, Any]:
    """A labelled event is a run of anomalous rows. It is found if one of them is flagged."""
    is_scored = ~np.isnan(scores)
    labelled = Episodes.of_labels(course, is_scored & (is_anomaly == 1))

    def mean(values: np.ndarray) -> float | None:
        return float(values.mean()) if len(values) else None

    return {
        "n_events": len(Episodes.of_alarms(course, is_scored, flagged, shifted)),
        "n_shifted": int(shifted.sum()),
        "n_machines": len(np.unique(course.machine[is_scored])),
        "n_labelled_events": len(labelled),
        "events_found": mean(labelled.total(flagged) > 0),
        "events_found_at_random": mean(1 - (1 - alpha) ** labelled.lengths),
        "anomalous_flagged_or_shifted": mean((flagged | shifted)[is_scored & (is_anomaly == 1)]),
        "normal_flagged_or_shifted": mean((flagged | shifted)[is_scored & (is_anomaly == 0)]),
    }
