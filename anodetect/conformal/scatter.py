"""How the false anomaly rate scatters from one calibration set to another: measured, and by the Beta law."""

from dataclasses import dataclass

import numpy as np

from anodetect.conformal.sizes import Guarantee

DRAWS = 1000


def observed_rates(pool: np.ndarray, normal: np.ndarray, n: int, rank: int, rng: np.random.Generator) -> np.ndarray:
    """For each of many calibration sets of n scores from the pool, the share of the `normal` scores that it flags.

    A score has a rank up to `rank` if it lies above the calibration score that is `rank` from the top.
    """
    thresholds = [np.partition(rng.choice(pool, n, replace=False), -rank)[-rank] for _ in range(DRAWS)]
    return 1 - np.searchsorted(np.sort(normal), thresholds, "right") / len(normal)


@dataclass(frozen=True)
class BetaLaw:
    """That of the rate which a calibration set of n samples gives."""

    rank: int
    n: int

    @classmethod
    def of(cls, guarantee: Guarantee, n: int) -> "BetaLaw":
        return cls(guarantee.largest_rank(n), n)

    @property
    def mean(self) -> float:
        return self.rank / (self.n + 1)

    def quantiles(self, shares: list[float]) -> np.ndarray:
        from scipy import special

        return special.betaincinv(self.rank, self.n + 1 - self.rank, shares)

    def below(self, rates: np.ndarray) -> np.ndarray:
        from scipy import special

        return special.betainc(self.rank, self.n + 1 - self.rank, rates)
