"""What a calibration set of n samples can promise, and how large it has to be."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real

import numpy as np
from scipy import special

from anodetect.errors import AnodetectError


@dataclass(frozen=True)
class Guarantee:
    """What alarms must keep: a false anomaly rate, on average or with some confidence, or a false discovery rate."""

    alpha: float
    confidence: float | None = None
    fdr: float | None = None

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            if (value is not None or key == "alpha") and not (isinstance(value, Real) and 0 < float(value) < 1):
                raise AnodetectError(f"{key}={value} must be a fraction between 0 and 1, such as 0.05 for 5%.")
        if self.confidence is not None and self.fdr is not None:
            raise AnodetectError("confidence and fdr cannot be used together: set only one of them.")

    def __str__(self) -> str:
        if self.fdr is not None:
            return f"fdr={self.fdr}"
        return f"alpha={self.alpha}" + (f" with confidence={self.confidence}" if self.confidence else "")

    @property
    def samples_needed(self) -> int:
        """The smallest calibration set with which anything can be flagged."""
        on_average = math.ceil(1 / Fraction(str(self.fdr or self.alpha))) - 1
        if self.confidence is not None:
            return max(on_average, math.ceil(math.log1p(-self.confidence) / math.log1p(-self.alpha) - 1e-9))
        return on_average

    def largest_rank(self, n: int) -> int:
        """The largest rank among n + 1 scores that is flagged; 0 if none can be."""
        rank = math.floor((n + 1) * Fraction(str(self.alpha)))
        if self.confidence is None:
            return rank
        # Given the calibration set, flagging up to rank l has a rate that follows Beta(l, n + 1 - l).
        ranks = np.arange(1, min(rank, n) + 1)
        return int((special.betainc(ranks, n + 1 - ranks, self.alpha) >= self.confidence - 1e-12).sum())


def smallest_alpha(n: int, confidence: float | None = None) -> float:
    """The smallest alpha at which n calibration samples can flag, rounded up to two digits."""
    exact = 1 / (n + 1) if confidence is None else max(1 / (n + 1), 1 - (1 - confidence) ** (1 / n))
    step = 10 ** (1 - math.floor(math.log10(exact)))
    return math.ceil(exact * step - 1e-9) / step


def chance_range(strata: Iterable[tuple[int, int, int]]) -> tuple[float, float]:
    """The 5% and 95% points of the observed false anomaly rate.

    Each stratum is (calibration samples, largest flagged rank, normal test samples). Its count of false alarms is
    beta-binomial, and the counts of different strata are independent.
    """
    from scipy import signal, stats

    mass = np.ones(1)
    for n, rank, m in strata:
        mass = signal.convolve(mass, stats.betabinom.pmf(np.arange(m + 1), m, rank, n + 1 - rank))
    low, high = np.searchsorted(mass.cumsum(), [0.05, 0.95]) / (len(mass) - 1)
    return float(low), float(high)
