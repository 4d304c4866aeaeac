"""What each sensor usually reads at each time of the week."""

import numpy as np
from scipy.sparse import coo_array

DAY, WEEK = 86_400, 604_800
KINDS_OF_DAY = ([0, 0, 0, 0, 0, 0, 0], [0, 0, 1, 1, 0, 0, 0], [0, 1, 2, 3, 4, 5, 6])
"""All days alike, the weekend apart, and each day by itself. Unix time began on a Thursday."""
POINTS_A_DAY = (1, 24, 96, 288, 1440)
FOLDS = 4
LEFT_OVER, FINER = 0.85, 0.97
"""A cycle counts if it leaves at most that share of the variance on other days; a finer one, of what the last left."""
BY_CHANCE = 0.9
"""Over the root of the periods seen: the share of a slow sensor's variance that may repeat by chance."""


def usual_at(cycle: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """`cycle` has evenly spaced points of the week, between which it runs straight."""
    point, between = np.divmod(seconds % WEEK * len(cycle) / WEEK, 1)
    before, after = (cycle[(point.astype(int) + step) % len(cycle)] for step in (0, 1))
    return before + (after - before) * between[:, None]


def _mean_around(x: np.ndarray, seconds: np.ndarray, machine: np.ndarray, period: int) -> np.ndarray:
    """Over one whole period around each row, so that it follows a wandering sensor but not the cycle."""
    means = np.empty_like(x)
    for rows in np.split(np.arange(len(x)), np.flatnonzero(np.diff(machine)) + 1):
        own, sums = np.maximum.accumulate(seconds[rows]), np.vstack([np.zeros(x.shape[1]), x[rows].cumsum(0)])
        start = np.minimum(own - period / 2, own[-1] - period + 1).clip(min=own[0])
        first, last = np.searchsorted(own, start), np.searchsorted(own, start + period)
        means[rows] = (sums[last] - sums[first]) / (last - first)[:, None]
    return means


def _profile(x: np.ndarray, seconds: np.ndarray, kinds: list[int], points: int) -> np.ndarray:
    """The mean at each point of each kind of day, laid out over a week. It is 0 where there is no row."""
    of_week = (np.array(kinds)[:, None] * points + np.arange(points)).ravel()
    nearest = np.floor(seconds % WEEK * points / DAY + 0.5 * (points > 1)).astype(int) % len(of_week)
    members = coo_array((np.ones(len(x)), (of_week[nearest], np.arange(len(x)))), (of_week.max() + 1, len(x))).tocsr()
    means = (members @ x / members.sum(1).clip(min=1)[:, None])[of_week]
    return means.repeat(96, 0) if points == 1 else means


def _error_on_other_days(x: np.ndarray, seconds: np.ndarray, kinds: list[int], points: int) -> np.ndarray:
    fold, error = seconds // DAY % FOLDS, np.zeros(x.shape[1])
    for held in (fold == number for number in np.unique(fold)):
        error += np.square(x[held] - usual_at(_profile(x[~held], seconds[~held], kinds, points), seconds[held])).sum(0)
    return error


def weekly_cycle(x: np.ndarray, seconds: np.ndarray, machine: np.ndarray, step: float) -> np.ndarray:
    """For `usual_at`. A sensor gets only those cycles that predict days which they have not seen."""
    choices = [points for points in POINTS_A_DAY if points == 1 or step < 1.5 * DAY / points]
    week = np.linspace(0, WEEK, 7 * max(96, choices[-1]), endpoint=False)
    cycle, span = np.zeros((len(week), x.shape[1])), np.ptp(seconds)
    for kinds in KINDS_OF_DAY:
        period = WEEK if any(kinds) else DAY
        if span < (WEEK if any(kinds) else 1.5 * DAY):
            break
        rest = x - usual_at(cycle, seconds)
        rest -= _mean_around(rest, seconds, machine, period)
        seen = span / period * (2 if max(kinds) == 1 else 1)
        to_beat, best = min(LEFT_OVER, 1 - BY_CHANCE / seen**0.5) * np.square(rest).sum(0), np.zeros_like(cycle)
        for points in choices:
            is_better = (error := _error_on_other_days(rest, seconds, kinds, points)) < to_beat
            best[:, is_better] = usual_at(_profile(rest[:, is_better], seconds, kinds, points), week)
            to_beat[is_better] = FINER * error[is_better]
        cycle += best
    return cycle if cycle.any() else cycle[:1]
