"""Random splits that keep each group on one side."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from anodetect.conformal.sizes import Guarantee, smallest_alpha
from anodetect.errors import AnodetectError

FEWEST_TO_TRAIN = 10
MISPREDICTED = 1.5
"""A class gets so many times the samples that it needs, as some will be predicted into another."""


def shuffled_groups(groups: np.ndarray | None, n: int, rng: np.random.Generator | None) -> np.ndarray:
    """For each sample, its group's place in a random order of the groups; without `rng`, the latest come first."""
    codes = np.arange(n) if groups is None else pd.factorize(groups)[0]
    return codes.max() - codes if rng is None else rng.permutation(codes.max(initial=-1) + 1)[codes]


def shuffled_in_runs(indices: np.ndarray, length: int, rng: np.random.Generator | None) -> np.ndarray:
    """For each sample, its place in a random order that keeps runs of `length` consecutive indices together."""
    return shuffled_groups(indices // length, len(indices), rng).argsort(kind="stable").argsort()


def folds_of(groups: np.ndarray | None, n: int, count: int) -> np.ndarray:
    """For each sample, the fold of its group. With few groups, each is a fold."""
    return shuffled_groups(groups, n, np.random.default_rng(0)) % count


def hold_out(n: int, groups: np.ndarray | None, share: float, most: int, rng: np.random.Generator | None) -> np.ndarray:
    """A mask of about `share` of the groups, at least one and at most `most`."""
    place = shuffled_groups(groups, n, rng)
    return place < np.clip(round(share * (place.max(initial=-1) + 1)), 1, most)


@dataclass(frozen=True)
class Pool:
    """The normal samples that are to train and to calibrate."""

    place: np.ndarray
    """For each sample, the place of its group in a random order."""
    strata: np.ndarray | None
    guarantee: Guarantee
    are_strata_predicted: bool = False
    are_groups_inferred: bool = False
    is_in_runs: bool = False

    @cached_property
    def _may_calibrate(self) -> np.ndarray:
        """A large block of copies, such as a blank frame, will come again: the detector must learn it."""
        is_block = np.bincount(self.place)[self.place] > max(10, len(self.place) / 20)
        is_block &= self.are_groups_inferred
        return ~is_block if len(np.unique(self.place[~is_block])) >= self.guarantee.samples_needed else is_block | True

    @cached_property
    def _strata(self) -> dict[Any, np.ndarray]:
        rows = pd.Series(np.arange(len(self.place)))
        return {"": rows.to_numpy()} if self.strata is None else rows.groupby(self.strata).indices

    @cached_property
    def _sizes(self) -> dict[Any, int]:
        return {name: len(np.unique(self.place[rows])) for name, rows in self._strata.items()}

    @property
    def groups(self) -> int:
        return int(self.place.max()) + 1

    @property
    def can_be_split(self) -> bool:
        return min(self._sizes.values()) >= self.guarantee.samples_needed + FEWEST_TO_TRAIN

    @property
    def least_share(self) -> float:
        """Of the smallest stratum, that a calibration split takes."""
        return self.guarantee.samples_needed / min(self._sizes.values())

    def crossed(self) -> np.ndarray:
        """Which samples calibrate if all of them train."""
        self._require(max(self.guarantee.samples_needed, FEWEST_TO_TRAIN))
        return self._may_calibrate

    def split(self, share: float, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Which samples train, and which calibrate: `share` of the groups, or what the guarantee needs if more.

        Each stratum calibrates on its own draw. Its samples in groups that only another stratum drew do neither.
        """
        needed = self.guarantee.samples_needed
        self._require(needed + FEWEST_TO_TRAIN, f": {needed} to calibrate and {FEWEST_TO_TRAIN} to train")
        strata, left = list(self._strata.values()), FEWEST_TO_TRAIN
        if self.are_strata_predicted:  # one draw for all, or a predicted class would get too many of a rare true one
            rarity = self.groups / min(self._sizes.values())
            strata, needed, left = (
                [np.arange(len(self.place))],
                round(MISPREDICTED * needed * rarity),
                round(left * rarity),
            )
        is_held, calibrates = np.zeros((2, len(self.place)), dtype=bool)
        for rows in strata:
            size = len(np.unique(self.place[rows]))
            usual = round(share * size)
            count = min(max(min(usual, most), needed), size - left)
            # Few samples from few runs would have few origins, so they are spread over the usual share.
            held = np.unique(self.place[rows[self._may_calibrate[rows]]])[
                : max(count, min(usual, size - left) * self.is_in_runs)
            ]
            chosen = held[np.linspace(0, len(held) - 1, min(count, len(held))).round().astype(int)]
            is_held |= np.isin(self.place, held)
            calibrates[rows] = np.isin(self.place[rows], chosen)
        return ~is_held, calibrates

    def _require(self, fewest: int, uses: str = "") -> None:
        name = min(self._sizes, key=self._sizes.__getitem__)
        if (groups := self._sizes[name]) >= fewest:
            return
        samples, guarantee, fix = len(self._strata[name]), self.guarantee, "Add normal data"
        unit, have = ("samples", "") if samples == groups else ("groups", f" in {groups} groups")
        if groups > FEWEST_TO_TRAIN:
            alpha = smallest_alpha(groups - FEWEST_TO_TRAIN * bool(uses), guarantee.confidence)
            fix += f", or use {'fdr' if guarantee.fdr else 'alpha'}={alpha:g} or more"
        if self.are_groups_inferred:
            fix += ". The groups were inferred: name the true ones with data.group, or set data.group=none"
        raise AnodetectError(
            f"{f'Stratum {name!r} has' if name else 'There are'} {samples} normal samples{have}, but {guarantee} needs "
            f"at least {fewest} {unit}{uses}. {fix}."
        )
