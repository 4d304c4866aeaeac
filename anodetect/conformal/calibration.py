"""From scores to p-values and decisions. Higher scores are more anomalous."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from anodetect.conformal import batch
from anodetect.conformal.sizes import Guarantee
from anodetect.console import log
from anodetect.errors import AnodetectError, listed


class Reference:
    """The calibration scores of one stratum, in which each group counts once."""

    def __init__(self, scores: np.ndarray, groups: np.ndarray) -> None:
        _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        order = np.argsort(scores)
        self.n = len(sizes)
        self.scores = scores[order]
        # Rounded, so that three thirds make exactly one rank.
        self.at_or_above = np.append((1 / sizes[group[order]])[::-1].cumsum()[::-1], 0).round(8)

    def p_values(self, scores: np.ndarray) -> np.ndarray:
        return (1 + self.at_or_above[np.searchsorted(self.scores, scores)]) / (self.n + 1)

    def highest_passing(self, cut: float) -> float:
        """The highest score whose p-value is above the cut."""
        return float(self.scores[np.flatnonzero(self.p_values(self.scores) > cut)[-1]])


def one_per_group(groups: np.ndarray, seed: int) -> np.ndarray:
    """The index of one seeded member of each group."""
    order = np.random.default_rng(seed).permutation(len(groups))
    return order[np.unique(groups[order], return_index=True)[1]]


@dataclass(frozen=True)
class Decision:
    p_values: np.ndarray
    cut: np.ndarray
    """For each sample, the largest p-value that is flagged."""
    flagged: np.ndarray


@dataclass(frozen=True)
class Calibration:
    """Scores of held-out normal samples. A score within `atol + rtol * |score|` above one of them ties with it."""

    scores: np.ndarray
    groups: np.ndarray | None = None
    strata: np.ndarray | None = None
    atol: float = 0.0
    rtol: float = 0.0
    seed: int = 0
    is_cross: bool = False
    """Whether each score is of a training sample, by a detector that left it out."""
    origins: np.ndarray | None = None
    """Shared by samples that depend on each other too little to be groups, but too much for `confidence`."""

    def __post_init__(self) -> None:
        if not len(self.scores):
            raise AnodetectError("The calibration set is empty: give held-out normal samples.")
        require_finite(self.scores, "Calibration sample")
        for name, labels in (("groups", self.groups), ("strata", self.strata)):
            require_one_each(name, labels, len(self.scores))

    def stored(self) -> dict[str, Any]:
        """As plain values, and without the names of the groups."""
        values = {key.name: getattr(self, key.name) for key in fields(self)}
        values["groups"] = None if self.groups is None else np.unique(self.groups, return_inverse=True)[1]
        values["strata"] = None if self.strata is None else self.strata.astype(str)
        return {key: value.tolist() if isinstance(value, np.ndarray) else value for key, value in values.items()}

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "Calibration":
        types = {"scores": np.float64, "groups": np.int64, "strata": object, "origins": np.int64}
        arrays: Any = {
            key: np.asarray(stored[key]).astype(kind) for key, kind in types.items() if stored.get(key) is not None
        }
        return cls(**stored | arrays)

    @cached_property
    def _references(self) -> dict[bool, dict[str, Reference]]:
        """By stratum: over all samples (False), and over one sample of each group (True)."""
        groups = np.arange(len(self.scores)) if self.groups is None else self.groups
        references: dict[bool, dict[str, Reference]] = {False: {}, True: {}}
        for name, rows in by_stratum(self.strata, len(self.scores)):
            for thinned, kept in ((False, rows), (True, rows[one_per_group(groups[rows], self.seed)])):
                references[thinned][name] = Reference(self.scores[kept], groups[kept])
        return references

    @property
    def sizes(self) -> dict[str, int]:
        """The number of groups in each stratum. Without strata there is one, named ''."""
        return {name: reference.n for name, reference in self._references[False].items()}

    def _parts(self, strata: np.ndarray | None, m: int, thinned: bool) -> Iterator[tuple[str, np.ndarray, Reference]]:
        known = self._references[thinned]
        if self.strata is None and strata is not None:
            raise AnodetectError("This model was calibrated without strata: leave them out, or fit it again with them.")
        if self.strata is not None and strata is None:
            raise AnodetectError(f"This model is calibrated per stratum ({listed(known)}): give strata= as well.")
        require_one_each("strata", strata, m)
        for name, rows in by_stratum(strata, m):
            if name not in known:
                raise AnodetectError(
                    f"Stratum {name!r} has no calibration samples; those that do are {listed(known)}. "
                    "Leave its samples out, or train again with normal samples of it."
                )
            yield name, rows, known[name]

    def p_values(self, scores: np.ndarray, strata: np.ndarray | None = None, thinned: bool = False) -> np.ndarray:
        require_finite(scores, "Sample")
        lowered, p = scores - self.atol - self.rtol * np.abs(scores), np.empty(len(scores))
        for _, rows, reference in self._parts(strata, len(scores), thinned):
            p[rows] = reference.p_values(lowered[rows])
        return p

    def require_enough(self, guarantee: Guarantee, stratum: str) -> None:
        if (n := self.sizes.get(stratum, 0)) < guarantee.samples_needed:
            unit = "samples" if self.groups is None else "groups"
            raise AnodetectError(
                f"{f'Stratum {stratum!r}' if stratum else 'This model'} has {n} calibration {unit}, too few ever to "
                f"flag at {guarantee}, which needs {guarantee.samples_needed}. Ask for less, or train again with "
                f"{guarantee} and enough normal data."
            )

    def thresholds(self, guarantee: Guarantee) -> dict[str, float]:
        """By stratum, the score above which the calibration flags. With `fdr` there is none."""
        references = {} if guarantee.fdr else self._references[guarantee.needs_split]
        usable = {name: own for name, own in references.items() if own.n >= guarantee.samples_needed}
        return {name: own.highest_passing(guarantee.cut(own.n)) for name, own in usable.items()}

    def require_provable(self, guarantee: Guarantee) -> None:
        if self.is_cross and guarantee.needs_split:
            raise AnodetectError(
                f"{guarantee} needs a calibration split, and this model has none: all its samples trained it. "
                f"Recalibrate it on fresh normal samples, or train again with {guarantee} and enough normal data."
            )

    def require_usable(self, guarantee: Guarantee, strata: np.ndarray | None, m: int) -> None:
        self.require_provable(guarantee)
        for name, _, _ in self._parts(strata, m, False):
            self.require_enough(guarantee, name)

    def deciding_p_values(self, scores: np.ndarray, guarantee: Guarantee, strata: np.ndarray | None) -> np.ndarray:
        """Those that decisions under this guarantee go by."""
        return self.p_values(scores, strata, guarantee.needs_split)

    def decide(self, scores: np.ndarray, guarantee: Guarantee, strata: np.ndarray | None = None) -> Decision:
        p, cut = self.deciding_p_values(scores, guarantee, strata), np.empty(len(scores))
        self.require_usable(guarantee, strata, len(scores))
        sizes = []
        for _, rows, reference in self._parts(strata, len(scores), False):
            sizes.append(reference.n)
            cut[rows] = guarantee.cut(reference.n)
        if guarantee.fdr is not None and len(p):
            cut[:] = batch.storey_benjamini_hochberg(p, guarantee.fdr)
            if (fewest := batch.fewest_discoveries(p, min(sizes), guarantee.fdr)) > max(1, (p <= cut).sum()):
                log.warning(
                    f"The calibration set ({min(sizes)}) is too small to give {guarantee} power on this batch of "
                    f"{len(p)}: it takes {fewest} clear anomalies to flag any. About {fewest * (min(sizes) + 1)} "
                    "calibration samples would find a single one; or use alpha, or smaller batches."
                )
        return Decision(p, cut, (p <= cut) & guarantee.lets_flag(scores))

    def lowest_alarming(self, guarantee: Guarantee, cut: float, stratum: str | None) -> float:
        """The score from which on a sample with this cut and stratum is flagged, up to rounding."""
        passing = self._references[guarantee.needs_split][stratum or ""].highest_passing(cut)
        return max(passing + self.atol + self.rtol * abs(passing), guarantee.threshold or -np.inf)

    def batch_p_value(
        self, scores: np.ndarray, strata: np.ndarray | None = None, groups: np.ndarray | None = None
    ) -> float:
        """The p-value of "this batch holds no anomaly". The test needs independent samples: one of each group."""
        require_one_each("groups", groups, len(scores))
        if not len(scores):
            raise AnodetectError("The batch is empty: give at least one sample.")
        if groups is not None:
            kept = one_per_group(groups, self.seed)
            scores, strata = scores[kept], None if strata is None else strata[kept]
        p = self.p_values(scores, strata, thinned=True)
        return batch.batch_p_value([(reference.n, p[rows]) for _, rows, reference in self._parts(strata, len(p), True)])

    def sizes_beside(self, groups: np.ndarray, strata: np.ndarray | None) -> dict[str, tuple[int, int]]:
        """For each stratum, its number of calibration groups, and that of groups among these test samples."""
        tested = {name: len(np.unique(groups[rows])) for name, rows in by_stratum(strata, len(groups))}
        return {name: (n, tested.get(name, 0)) for name, n in self.sizes.items()}


def by_stratum(strata: np.ndarray | None, m: int) -> Iterator[tuple[str, np.ndarray]]:
    if strata is None:
        yield "", np.arange(m)
    else:
        names, index, counts = np.unique(strata, return_inverse=True, return_counts=True)
        yield from zip(map(str, names), np.split(np.argsort(index, kind="stable"), counts.cumsum()[:-1]), strict=False)


def require_finite(scores: np.ndarray, what: str) -> None:
    if len(bad := np.flatnonzero(~np.isfinite(scores))):
        raise AnodetectError(f"{what} {bad[0]} has the score {scores[bad[0]]}: every score must be a finite number.")


def require_one_each(name: str, labels: np.ndarray | None, m: int) -> None:
    if labels is not None and labels.shape != (m,):
        raise AnodetectError(f"{name} has shape {labels.shape} for {m} samples: give one value for each sample.")
