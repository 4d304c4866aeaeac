"""Statements about a whole batch of p-values."""

import math

import numpy as np
from scipy import special

STOREY_CUT = 0.5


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


def batch_p_value(p: np.ndarray, m_over_n: float) -> float:
    """Fisher's test that no sample is an anomaly, corrected for the shared calibration set (Bates et al. 2023)."""
    m, g = len(p), math.sqrt(1 + m_over_n)
    statistic = (-2 * np.log(p).sum() + 2 * (g - 1) * m) / g
    return float(special.chdtrc(2 * m, statistic))
