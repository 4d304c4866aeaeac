"""Random splits that keep each group on one side."""

import numpy as np
import pandas as pd

from anodetect.conformal.sizes import Guarantee, smallest_alpha
from anodetect.errors import AnodetectError

FEWEST_TO_TRAIN = 10


def shuffled_groups(groups: np.ndarray | None, n: int, rng: np.random.Generator | None) -> np.ndarray:
    """For each sample, its group's place in a random order of the groups; without `rng`, the latest come first."""
    codes = np.arange(n) if groups is None else pd.factorize(groups)[0]
    return codes.max() - codes if rng is None else rng.permutation(codes.max(initial=-1) + 1)[codes]


def shuffled_in_runs(indices: np.ndarray, length: int, rng: np.random.Generator | None) -> np.ndarray:
    """For each sample, its place in a random order that keeps runs of `length` consecutive indices together."""
    return shuffled_groups(indices // length, len(indices), rng).argsort(kind="stable").argsort()


def hold_out(n: int, groups: np.ndarray | None, share: float, most: int, rng: np.random.Generator | None) -> np.ndarray:
    """A mask of about `share` of the groups, at least one and at most `most`."""
    place = shuffled_groups(groups, n, rng)
    return place < np.clip(round(share * (place.max(initial=-1) + 1)), 1, most)


def calibration_mask(
    place: np.ndarray,
    strata: np.ndarray | None,
    guarantee: Guarantee,
    share: float,
    most: int,
    spare: float = 1.0,
    inferred: bool = False,
) -> np.ndarray:
    """Choose the first `share` of the groups of every stratum, or `spare` times what the guarantee needs if more.

    `place` is the place of each sample's group in a random order.
    """
    n, needed = len(place), guarantee.samples_needed
    if inferred:  # a large block of copies, such as a blank frame, will come again: the detector must learn it
        place = place + n * (np.bincount(place)[place] > max(10, n / 20))
    by_stratum = {"": np.arange(n)} if strata is None else pd.Series(place).groupby(strata).indices
    chosen = []
    for name, rows in by_stratum.items():
        present = np.unique(place[rows])
        if len(present) < needed + FEWEST_TO_TRAIN:
            raise AnodetectError(_too_few(str(name), len(rows), len(present), guarantee, inferred))
        wanted = max(min(round(share * len(present)), most), round(spare * needed))
        chosen.append(present[: min(wanted, len(present) - FEWEST_TO_TRAIN)])
    return np.isin(place, np.concatenate(chosen))


def _too_few(stratum: str, samples: int, groups: int, guarantee: Guarantee, inferred: bool) -> str:
    unit, needed = "samples" if samples == groups else "groups", guarantee.samples_needed
    have = f"{samples} normal samples" + ("" if samples == groups else f" in {groups} groups")
    fix = "Add normal data"
    if groups > FEWEST_TO_TRAIN:
        alpha = smallest_alpha(groups - FEWEST_TO_TRAIN, guarantee.confidence)
        fix += f", or use {'fdr' if guarantee.fdr else 'alpha'}={alpha:g} or more"
    if inferred:
        fix += ". The groups were inferred: name the true ones with data.group, or set data.group=none"
    return (
        f"{f'Stratum {stratum!r} has' if stratum else 'There are'} {have}, but {guarantee} needs at least "
        f"{needed + FEWEST_TO_TRAIN} {unit}: {needed} to calibrate and {FEWEST_TO_TRAIN} to train. {fix}."
    )
