"""Whether a sensor is away from how it was in training. Each function gives 0 where it is not, and else 1 to 3
times its limit, with a sign.
"""

from collections.abc import Callable

import numpy as np

from anodetect.data.logs.learning import Pass
from anodetect.data.logs.levels import LASTING, Wander
from anodetect.data.logs.past import Past

FAR, NOISY, STEP = 3.5, 8, 2
"""The least limits, in the deviations of each measure."""
QUANTILE, MARGIN, CAUTION = 0.995, 1.5, 4
MOST_AT_ONCE = 3
"""In limits. No single row can then make a lasting level."""
WELL_BACK, MOST_TIME_HAD = 0.65, 3
BACK, OUTSIDE = 1.0, 1.2
"""A step is over within so many deviations of its origin. It shows beyond so many times the training range."""


def _limits(rows: Pass, name: str, seen: Callable[[], np.ndarray], least: float) -> np.ndarray:
    """Well beyond what all normal rows show, and further if they are few for so many sensors."""

    def learn() -> np.ndarray:
        limits = np.maximum(least, MARGIN * np.quantile(np.abs(seen()), QUANTILE, axis=0))
        return limits * (1 + CAUTION * rows.scarcity)

    return rows.learned(name, learn)


def _held(rows: Pass, name: str, x: np.ndarray) -> np.ndarray:
    """Once beyond 1, a value counts as that until it is well back, so that a shift near its limit does not flicker."""
    size = np.abs(x)
    is_on = rows.past.latest(name, np.where(size > 1, 1, np.where(size < WELL_BACK, 0, np.nan)), 0.0) > 0
    return np.sign(x) * size.clip(1.01, MOST_AT_ONCE) * is_on


def far(rows: Pass, distances: np.ndarray) -> np.ndarray:
    limits = _limits(rows, "far limit", lambda: rows.smoothed(distances, LASTING), FAR)
    return _held(rows, "is far", rows.past.mean("far", (distances / limits).clip(-MOST_AT_ONCE, MOST_AT_ONCE), LASTING))


def noisy(rows: Pass, noise: np.ndarray) -> np.ndarray:
    return _held(rows, "is noisy", noise / _limits(rows, "noise limit", lambda: noise, NOISY))


def _until_back(past: Past, level: np.ndarray, baseline: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The direction of each step, from its start until the level is back at its origin, or steps most of the way."""
    ways, origins = past.carried("step", level, 0.0), past.carried("origin", level, 0.0)
    lasting, starts = np.zeros_like(level), np.zeros_like(level)
    for machine, sensor in np.argwhere(np.logical_or.reduceat(steps != 0, past.firsts) | (ways != 0)):
        row, end = past.firsts[machine], past.lasts[machine] + 1
        way, origin = ways[machine, sensor], origins[machine, sensor]
        while row < end:
            if not way:
                if not len(later := np.flatnonzero(steps[row:end, sensor])):
                    break
                row += later[0]
                way, origin = steps[row, sensor], baseline[row, sensor]
            now, lately = (way * (own[row:end, sensor] - origin) for own in (level, baseline))
            step = way * steps[row:end, sensor]
            is_back = ((now < BACK) & (step <= 0)) | ((now < lately / 2) & (step < 0))
            back = row + is_back.argmax() if is_back.any() else end
            lasting[row:back, sensor], starts[row:back, sensor] = way, origin
            row, way = back, 0
    past.keep("step", lasting)
    past.keep("origin", starts)
    return lasting


def stepped(rows: Pass, wander: Wander) -> np.ndarray:
    """A wandering sensor may go far, but not fast. In a gap it has had more time.

    One that leaves its training range by a step is away until it is back.
    """
    level, time_had = wander.now, np.sqrt(1 + wander.unseen).clip(max=MOST_TIME_HAD)
    moved = wander.moved / time_had
    is_step = np.abs(moved) > _limits(rows, "step limit", lambda: moved, STEP)
    ways = _until_back(rows.past, level, wander.before, np.sign(moved) * is_step)
    reach = rows.learned("reach", lambda: OUTSIDE * np.abs(level).max(0).clip(min=1))
    return np.where(ways * level > reach, level / reach, 0).clip(-MOST_AT_ONCE, MOST_AT_ONCE)
