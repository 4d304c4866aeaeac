"""Where each sensor stands: against its usual reading, against its recent past, and against the training log."""

import numpy as np

from anodetect.data.logs.cycles import usual_at, weekly_cycle
from anodetect.data.logs.learning import Pass, covariance, deviation

FIRST_ROWS = 100
"""Of a machine that training has not seen. They show its own centre."""
MOST_FOR_CYCLES = 50_000
LARGEST, OF_CONSTANT = 1e6, 1e-3
WANDERING = 0.2
"""A sensor wanders if the means of eight stretches of the training log hold this share of its variance."""
BASELINE_SHARE, SHORTEST_BASELINE, LONGEST_BASELINE = 0.01, 25, 200
"""The half-life of a wandering sensor's running mean: a share of the training log, within these rows."""
LASTING = 8
"""The half-life, in rows, of the running mean that shows a lasting level."""
OF_SINGLE_ROWS, ROOM_TO_WANDER, SHRINKAGE = 0.1, 80, 0.2


def _centres(rows: Pass, x: np.ndarray, known: list[str]) -> np.ndarray:
    """Each row's machine's. A new machine is taken at its first rows, as far as the `known` ones differ."""
    past = rows.past

    def means() -> np.ndarray:
        own = dict(zip(past.names, np.split(past.rows, past.firsts[1:]), strict=True))
        return np.array([np.ma.masked_invalid(x[own[n][rows.training[own[n]]]]).mean(0).filled(0) for n in known])

    centres, places = rows.learned("centres", means), {name: i for i, name in enumerate(known)}
    place = np.array([places.get(name, -1) for name in past.names])[past.machine]
    if len(known) == 1 or place.min() >= 0:
        return centres[place]
    so_far = past.mean("start", np.where(np.isnan(x), centres.mean(0), x), FIRST_ROWS) / (
        1 - 0.5 ** (past.number / FIRST_ROWS)
    )
    first, room = past.latest("centre", np.where(past.number <= FIRST_ROWS, so_far, np.nan)), 2 * np.ptp(centres, 0)
    return np.where(place[:, None] < 0, first.clip(centres.min(0) - room, centres.max(0) + room), centres[place])


def off_usual(rows: Pass, x: np.ndarray, machines: list[str]) -> np.ndarray:
    """The readings less their machine's centre and any cycle, in standard deviations. One not yet known is 0."""
    seconds, is_unknown, x = rows.readings.seconds, np.isnan(x), np.nan_to_num(x - _centres(rows, x, machines))

    def learn_cycle() -> np.ndarray:
        if not rows.known["is dated"]:
            return np.zeros((1, x.shape[1]))
        some = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(rows.training))[:MOST_FOR_CYCLES])
        return weekly_cycle(x[some], seconds[some], rows.past.machine[some], rows.known["steps"][0])

    if len(cycle := rows.learned("cycle", learn_cycle)) > 1:
        x = np.where(is_unknown, 0, x - usual_at(cycle, seconds))
    return (x / rows.learned("spread", lambda: deviation(x[rows.training], 0, OF_CONSTANT))).clip(-LARGEST, LARGEST)


def _wandering_share(rows: Pass, z: np.ndarray) -> np.ndarray:
    machine, z = rows.past.machine[rows.training], z[rows.training]
    stretches = [part for own in np.split(z, np.flatnonzero(np.diff(machine)) + 1) for part in np.array_split(own, 8)]
    return sum(len(part) * np.square(part.mean(0)) for part in stretches if len(part)) / (np.square(z).sum(0) + 1e-9)


def baselines(rows: Pass, z: np.ndarray) -> np.ndarray:
    """Where a wandering sensor has got to, by its running mean and its usual trend. For the others, 0."""
    past, training = rows.past, rows.training
    wanders = rows.learned("wandering", lambda: _wandering_share(rows, z)) > WANDERING
    change = z - past.previous("reading", z)
    trend = rows.learned("trend", lambda: change[training & ~rows.is_fresh].sum(0) / training.sum()) * rows.age
    half_life = rows.learned(
        "baseline",
        lambda: np.clip(BASELINE_SHARE * training.sum() / len(past.names), SHORTEST_BASELINE, LONGEST_BASELINE),
    ).item()
    mean = past.mean("baseline", z - trend, half_life, rows.is_fresh) / (1 - 0.5 ** ((rows.age + 1) / half_life))
    return (mean + trend) * wanders


def distances(rows: Pass, z: np.ndarray) -> np.ndarray:
    """From the training log's levels and their relations, in deviations of a lasting level.

    The more a sensor wanders, the further it may go. A running total may go anywhere.
    """

    def tolerated() -> np.ndarray:
        usual = covariance(rows.smoothed(z, LASTING)[rows.training]) + OF_SINGLE_ROWS * covariance(z[rows.training])
        return usual + np.diag(usual.diagonal() * ROOM_TO_WANDER * rows.known["wandering"] ** 4)

    def is_bounded() -> np.ndarray:
        change = np.diff(rows.readings.values, axis=0)[~rows.past.is_first[1:]]
        rises, falls = (change > 0).sum(0), (change < 0).sum(0)
        return (np.minimum(rises, falls) > 0) | (rises + falls < 10)

    return rows.whitened("level axes", z * rows.learned("bounded", is_bounded), SHRINKAGE, tolerated)
