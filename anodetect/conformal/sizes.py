"""What a calibration set of n samples can promise, and how large it has to be."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from anodetect.errors import AnodetectError


@dataclass(frozen=True)
class Guarantee:
    """What alarms must keep: a false anomaly rate, on average or with some confidence, or a false discovery rate."""

    alpha: float
    confidence: float | None = None
    fdr: float | None = None
    threshold: float | None = None
    """A score of the user's, below which nothing is flagged."""

    def __post_init__(self) -> None:
        for key, value in {"alpha": self.alpha, "confidence": self.confidence, "fdr": self.fdr}.items():
            if (value is not None or key == "alpha") and not (isinstance(value, Real) and 0 < float(value) < 1):
                raise AnodetectError(f"{key}={value} must be a fraction between 0 and 1, such as 0.05 for 5%.")
        if self.confidence is not None and self.fdr is not None:
            raise AnodetectError("confidence and fdr cannot be used together: set only one of them.")
        if self.threshold is not None and not (isinstance(self.threshold, Real) and math.isfinite(self.threshold)):
            raise AnodetectError(f"threshold={self.threshold} must be a score, such as the report suggests.")
        if self.threshold is not None and self.fdr is not None:
            raise AnodetectError("threshold and fdr cannot be used together: the bound of fdr needs all its alarms.")
        for key, value in vars(self).items():  # NumPy's numbers cannot be stored
            object.__setattr__(self, key, None if value is None else float(value))

    @classmethod
    def of(cls, keys: dict[str, Any]) -> "Guarantee":
        return cls(keys["alpha"], keys["confidence"], keys["fdr"], keys.get("threshold"))

    def changed(
        self,
        alpha: float | None = None,
        confidence: float | None = None,
        fdr: float | None = None,
        threshold: float | None = None,
    ) -> "Guarantee":
        """By what is given. A new alpha keeps the confidence and the threshold, and replaces an fdr."""
        if alpha is None and confidence is None and fdr is None:
            fdr = self.fdr
        if fdr is None:
            confidence = self.confidence if confidence is None else confidence
            threshold = self.threshold if threshold is None else threshold
        return Guarantee(self.alpha if alpha is None else alpha, confidence, fdr, threshold)

    @property
    def needs_split(self) -> bool:
        """Both bounds are proved for independent calibration scores: of one sample a group, unseen by the detector."""
        return self.confidence is not None or self.fdr is not None

    def lets_flag(self, scores: np.ndarray) -> np.ndarray:
        return scores >= (-np.inf if self.threshold is None else self.threshold)

    def __str__(self) -> str:
        if self.fdr is not None:
            return f"fdr={self.fdr}"
        text = f"alpha={self.alpha}" + (f" with confidence={self.confidence}" if self.confidence else "")
        return text + ("" if self.threshold is None else f" and threshold={self.threshold:g}")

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
        from scipy import special

        # Given the calibration set, flagging up to rank l has a rate that follows Beta(l, n + 1 - l).
        ranks = np.arange(1, min(rank, n) + 1)
        return int((special.betainc(ranks, n + 1 - ranks, self.alpha) >= self.confidence - 1e-12).sum())

    def cut(self, n: int) -> float:
        """The largest p-value that is flagged with n calibration samples. With `fdr`, the batch decides it instead."""
        return self.alpha if self.confidence is None else self.largest_rank(n) / (n + 1)


def smallest_alpha(n: int, confidence: float | None = None) -> float:
    """The smallest alpha at which n calibration samples can flag, rounded up to two digits."""
    exact = 1 / (n + 1) if confidence is None else max(1 / (n + 1), 1 - (1 - confidence) ** (1 / n))
    step = 10 ** (1 - math.floor(math.log10(exact)))
    return math.ceil(exact * step - 1e-9) / step


@lru_cache(maxsize=4)
def _log_factorials(n: int) -> np.ndarray:
    return np.append(0, np.log(np.arange(1, n + 1)).cumsum())


def _false_alarms(n: int, rank: int, m: int) -> np.ndarray:
    """The masses of BetaBinomial(m, rank, n + 1 - rank). A report needs hundreds, for which SciPy's are too slow."""
    if not rank:
        return np.eye(1, m + 1)[0]
    logs = _log_factorials(n + m)
    mass = logs[rank - 1 :][: m + 1] - logs[: m + 1] + (logs[n - rank :][: m + 1] - logs[: m + 1])[::-1]
    mass = np.exp((mass - mass.max()).clip(min=-60))
    return mass / mass.sum()


def false_alarms(strata: Iterable[tuple[int, int, int]]) -> np.ndarray:
    """The masses of the number of normal samples that are flagged.

    Each stratum is (calibration samples, largest flagged rank, normal test samples). Its count is beta-binomial, and
    the counts of different strata are independent.
    """
    mass, *others = (_false_alarms(*stratum) for stratum in strata)
    for other in others:
        size = len(mass) + len(other) - 1
        padded = 1 << size.bit_length()
        mass = np.fft.irfft(np.fft.rfft(mass, padded) * np.fft.rfft(other, padded))[:size]
    return mass


def chance_range(guarantee: Guarantee, strata: Iterable[Sequence[int]]) -> tuple[float, float]:
    """The 5% and 95% points of the observed rate. Each stratum is (calibration samples, normal test samples)."""
    mass = false_alarms((n, guarantee.largest_rank(n), m) for n, m in strata)
    low, high = np.searchsorted(mass.cumsum(), [0.05, 0.95]) / (len(mass) - 1)
    return float(low), float(high)
