"""How the false anomaly rate scatters from one calibration set to another: measured, and by the Beta law."""

from dataclasses import dataclass

import numpy as np

from anodetect.conformal.sizes import Guarantee

DRAWS = 1000


def observed_rates(
    pool: np.ndarray, normal: np.ndarray, n: int, rank: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The shares that each of many calibration sets of n from the pool flags: of the pool's rest, and of `normal`.

    A score has a rank up to `rank` if it lies above the calibration score that is `rank` from the top.
    """
    tops = np.array([np.sort(rng.choice(pool, n, replace=False))[-rank:] for _ in range(DRAWS)])
    thresholds = tops[:, 0]

    def above(scores: np.ndarray) -> np.ndarray:
        return len(scores) - np.searchsorted(np.sort(scores), thresholds, "right")

    of_rest = above(pool) - (tops > thresholds[:, None]).sum(1)
    return of_rest / (len(pool) - n), above(normal) / max(1, len(normal))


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
