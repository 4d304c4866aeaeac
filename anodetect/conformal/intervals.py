"""How sure an AUROC or a detection rate is, and a difference between two. Reports use this too, so it needs no torch.

All of it rests on each test sample's influence on the estimate (DeLong et al. 1988). The squares of the influences add
up to the estimate's variance. Samples that depend on each other are added first, and squared as one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, variance

import numpy as np

LEVEL = 0.95


@dataclass(frozen=True)
class Estimate:
    value: float
    influence: np.ndarray
    """Of each unit, which is a test sample or a group of them."""
    units: int
    """How many it rests on: those with anomalies, or the normal ones if they count and are fewer."""
    threshold_error: float = 0.0
    """The standard deviation that another calibration set would add."""

    def __sub__(self, other: "Estimate") -> "Estimate":
        units, error = min(self.units, other.units), math.hypot(self.threshold_error, other.threshold_error)
        return Estimate(self.value - other.value, self.influence - other.influence, units, error)


def mean(estimates: Sequence[Estimate]) -> Estimate:
    """Of estimates whose units are numbered alike. They may share calibration samples, so those errors add up."""
    influence = np.mean([estimate.influence for estimate in estimates], 0)
    units, error = max(e.units for e in estimates), fmean(e.threshold_error for e in estimates)
    return Estimate(fmean(e.value for e in estimates), influence, units, error)


def _share_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each value, the share of the others that lie below it. A tie counts half."""
    others, order, shares = np.sort(others), np.argsort(values), np.empty(len(values))
    shares[order] = sum(np.searchsorted(others, values[order], side) for side in ("left", "right"))  # type: ignore[call-overload]
    return shares / (2 * len(others))


def _mean_of(values: np.ndarray, units: np.ndarray, size: int) -> Estimate:
    influence = np.bincount(units, (values - values.mean()) / len(values), size)
    return Estimate(float(values.mean()), influence, int(np.count_nonzero(np.bincount(units))))


def auroc(scores: np.ndarray, is_anomaly: np.ndarray, units: np.ndarray, size: int) -> Estimate | None:
    """`units` numbers each sample's unit, below `size`. `is_anomaly` is neither 0 nor 1 where it is not known."""
    normal, anomalous = is_anomaly == 0, is_anomaly == 1
    if not normal.any() or not anomalous.any():
        return None
    one = _mean_of(_share_below(scores[anomalous], scores[normal]), units[anomalous], size)
    other = _mean_of(1 - _share_below(scores[normal], scores[anomalous]), units[normal], size)
    return Estimate(one.value, one.influence + other.influence, min(one.units, other.units))


def detection(flagged: np.ndarray, is_anomaly: np.ndarray, units: np.ndarray, size: int) -> Estimate | None:
    anomalous = is_anomaly == 1
    return _mean_of(flagged[anomalous].astype(float), units[anomalous], size) if anomalous.any() else None


def threshold_error(p_values: np.ndarray, cut: float, n: int) -> float:
    """How much the share of these p-values up to `cut` moves from one set of n calibration samples to the next.

    The true rate of the cut scatters by the Beta law. Two of its deviations to each side span four of the share's.
    """
    reach = 2 * math.sqrt(cut * (1 - cut) / (n + 2))
    return float(np.mean(p_values <= cut + reach) - np.mean(p_values <= cut - reach)) / 4


@dataclass(frozen=True)
class Uncertain:
    """The mean of one estimate for each seed. Its variance is that from the test samples, plus that between seeds.

    One seed shows no variance between seeds, and the threshold's takes its place.
    """

    value: float
    variance: float
    freedom: float
    """The degrees of freedom of the variance, after Satterthwaite."""
    units: int

    @classmethod
    def over(cls, seeds: Sequence[Estimate]) -> "Uncertain":
        whole = mean(seeds)
        freedom = max(1, whole.units - 1)
        parts: list[tuple[float, float]] = [(float(whole.influence @ whole.influence) * whole.units / freedom, freedom)]
        if len(seeds) > 1:
            parts.append((variance(seed.value for seed in seeds) / len(seeds), len(seeds) - 1))
        else:
            parts.append((whole.threshold_error**2, math.inf))
        total = sum(part for part, _ in parts)
        if total > 1e-20:
            doubt = sum(part**2 / own for part, own in parts)
            return cls(whole.value, total, total**2 / doubt if doubt else math.inf, whole.units)
        return cls(whole.value, 0.0, freedom, whole.units)

    @property
    def _quantile(self) -> float:
        if self.freedom > 1000:  # which spares most runs the import
            return NormalDist().inv_cdf((1 + LEVEL) / 2)
        from scipy import special

        return float(special.stdtrit(self.freedom, (1 + LEVEL) / 2))

    def interval(self) -> tuple[float, float]:
        """Of a share: Wilson's interval for the number of trials that has this variance. It is not empty at 0 or 1."""
        share = min(max(self.value, 0.0), 1.0)
        trials = share * (1 - share) / self.variance if self.variance and 0 < share < 1 else self.units
        pull = self._quantile**2 / trials
        centre, reach = share + pull / 2, (pull * share * (1 - share) + pull**2 / 4) ** 0.5
        return max(0.0, (centre - reach) / (1 + pull)), min(1.0, (centre + reach) / (1 + pull))

    @property
    def _error(self) -> float:
        """Of a difference. One unit more could always have gone the other way, even where all so far agree."""
        return (self.variance + 1 / (self.units + 1) ** 2) ** 0.5

    def difference_interval(self) -> tuple[float, float]:
        reach = self._quantile * self._error
        return max(-1.0, self.value - reach), min(1.0, self.value + reach)

    def p_value(self) -> float:
        """Two-sided, of a difference being zero."""
        from scipy import special

        return 2 * float(special.stdtr(self.freedom, -abs(self.value) / self._error))


def around(estimate: Estimate | None) -> list[float] | None:
    """The interval of one run's estimate."""
    return None if estimate is None else [round(end, 6) for end in Uncertain.over([estimate]).interval()]


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Adjusted so that the chance of any false claim among them all keeps the level."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)
