"""Which sensors a row's alarm is due to. A blame of 1 is about what makes a sensor stand out."""

import numpy as np

from anodetect.conformal.events import CAUSES, MOST_CAUSES

STANDS_OUT = 4
"""A feature of this size has a blame of 1."""
STUCK_BLAME = 4
"""More than any lasting level has, since a stuck sensor soon is high or low too."""


def own_share(alone: np.ndarray) -> np.ndarray:
    """When one sensor departs, so does its relation to others. The blame is for the one that departs by itself."""
    size = np.abs(alone)
    return np.sqrt((size + 0.1) / (size.max(1, keepdims=True) + 0.1))


def causes(passing: dict[int, np.ndarray], lasting: dict[int, np.ndarray], shifted: np.ndarray) -> np.ndarray:
    """As `Course.causes`: the sensors with at least half of a row's largest blame, each with the kind of its own.

    Both kinds of blame are by cause. In a shifted row, a `passing` one counts only if it stands out.
    """
    least = np.where(shifted, 1, 0)[:, None]
    blames = {kind: np.where(blame > least, blame, 0) for kind, blame in passing.items()}
    blames |= {kind: np.maximum(blame, blames.get(kind, 0)) for kind, blame in lasting.items()}
    strongest = np.maximum.reduce(list(blames.values()))
    rows, enough = np.arange(len(strongest)), strongest.max(1) / 2
    found = np.empty((len(rows), MOST_CAUSES), np.int16)
    for place in range(MOST_CAUSES):
        sensor = strongest.argmax(1)
        kind = np.array(list(blames))[np.argmax([blame[rows, sensor] for blame in blames.values()], 0)]
        found[:, place] = np.where(strongest[rows, sensor] >= enough, sensor * len(CAUSES) + kind, -1)
        strongest[rows, sensor] = -1
    return found
