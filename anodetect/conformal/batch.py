"""Statements about a whole batch of p-values."""

import math

import numpy as np
from scipy import special

from anodetect.conformal.sizes import false_alarms

STOREY_CUT = 0.5
LEVELS = (0.001, 0.01, 0.05, 0.2)
"""At which alarms are counted. They are fixed, so that the verdict does not depend on the user's alpha."""


def normal_share(p: np.ndarray) -> float:
    """Storey's estimate of the share of normal samples. Capping it at 1 would void the finite-sample bound."""
    return float((1 + (p > STOREY_CUT).sum()) / ((1 - STOREY_CUT) * len(p)))


def benjamini_hochberg(p: np.ndarray, fdr: float) -> float:
    """The largest p-value that the step-up procedure rejects, or 0."""
    ordered = np.sort(p)
    passing = ordered[ordered <= fdr * np.arange(1, len(p) + 1) / len(p) * (1 + 1e-12)]
    return float(passing[-1]) if len(passing) else 0.0


def storey_benjamini_hochberg(p: np.ndarray, fdr: float) -> float:
    """The largest p-value rejected at `fdr` (Bates et al. 2023). Those that estimate the normal share never are."""
    return benjamini_hochberg(np.where(p > STOREY_CUT, np.inf, p), fdr / normal_share(p))


def fewest_discoveries(p: np.ndarray, n: int, fdr: float) -> int:
    """How many samples must lie beyond all n calibration scores before any of this batch is flagged."""
    return max(1, math.ceil(len(p) * normal_share(p) / ((n + 1) * fdr) - 1e-9))


def shift_p_value(p: np.ndarray, m_over_n: float) -> float:
    """Fisher's test that no sample is an anomaly, corrected for the shared calibration set (Bates et al. 2023)."""
    m, g = len(p), math.sqrt(1 + m_over_n)
    statistic = (-2 * np.log(p).sum() + 2 * (g - 1) * m) / g
    return float(special.chdtrc(2 * m, statistic))


def alarms_beyond(strata: list[tuple[int, int, int]], alarms: int) -> float:
    """The chance of at least so many. Each stratum is (calibration samples, largest flagged rank, normal samples)."""
    return float(false_alarms(strata)[alarms:].clip(min=0).sum())


def surplus_p_value(strata: list[tuple[int, np.ndarray]], level: float) -> float:
    """The exact chance of so many p-values up to this level, or of the smallest that each stratum can give."""
    ranks = [(n, max(1, math.floor(level * (n + 1) + 1e-9)), p) for n, p in strata]
    alarms = sum(int(((p * (n + 1)).round() <= rank).sum()) for n, rank, p in ranks)
    return alarms_beyond([(n, rank, len(p)) for n, rank, p in ranks], alarms)


def batch_p_value(strata: list[tuple[int, np.ndarray]]) -> float:
    """That no sample is an anomaly. Each stratum is (calibration samples, p-values).

    Half of the level goes to a general shift, and half to a surplus of alarms.
    """
    p = np.concatenate([own for _, own in strata])
    shift = shift_p_value(p, sum(len(own) ** 2 / n for n, own in strata) / len(p))
    surplus = len(LEVELS) * min(surplus_p_value(strata, level) for level in LEVELS)
    return min(1.0, 2 * shift, 2 * surplus)
