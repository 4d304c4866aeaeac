"""Whether a stream of scores has risen above the calibration scores, by a conformal CUSUM.

P-values against one calibration set share its luck, so evidence would pile up by itself. Here each score is ranked
among the calibration scores and all earlier new ones, with ties broken at random. While the stream is exchangeable with
the calibration samples, those p-values are independent and uniform. Counts in a few bins of ranks are all it takes.
"""

from dataclasses import dataclass, field

import numpy as np

from anodetect.conformal.calibration import Calibration, by_stratum
from anodetect.conformal.prediction import Prediction, of_rows

SAMPLES_BETWEEN_FALSE_ALARMS = 10_000
POWERS = np.array([0.3, 0.5, 0.75])
"""Each e is a bet on small p-values, with the density e * p ** (e - 1)."""
TOPS, OFTEN = np.array([0.01, 0.1]), 0.45
"""Each is a bet that scores lie among this highest share of the calibration scores so often."""
BINS, AT_ONCE, RECENT_GROUPS = 48, 4096, 1000


@dataclass
class Drift:
    """The state of one stream, in plain values."""

    seen: int = 0
    found_at: int | None = None
    """The number of the sample, from 0, at which the evidence was first enough."""
    evidence: list[float] = field(default_factory=lambda: [0.0] * (len(POWERS) + len(TOPS)))
    """The logarithm of each bet's winnings since it last had none."""
    counts: dict[str, list[int]] = field(default_factory=dict)
    """By stratum, how many scores lie in each bin, the highest first."""
    recent_groups: list[str] = field(default_factory=list)

    def add(self, calibration: Calibration, prediction: Prediction, groups: np.ndarray | None) -> None:
        for start in range(0, len(prediction), AT_ONCE):
            rows = start + np.flatnonzero(prediction.is_scored[start : start + AT_ONCE])
            if self.found_at is None and len(rows := self._of_new_objects(rows, groups)):
                # A sample's random number follows from its place, so the stream may come in any pieces.
                bits = np.random.PCG64(calibration.seed).advance(self.seen + start)
                chance = 1 - np.random.Generator(bits).random(rows[-1] - start + 1)[rows - start]
                gains = self._gains(calibration, prediction.score[rows], of_rows(prediction.stratum, rows), chance)
                if len(alarms := np.flatnonzero(self._winnings(gains) >= SAMPLES_BETWEEN_FALSE_ALARMS)):
                    self.found_at = self.seen + int(rows[alarms[0]])
        self.seen += len(prediction)

    def _of_new_objects(self, rows: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
        """Further samples of an object are no further evidence."""
        if groups is None:
            return rows
        recent, first = dict.fromkeys(self.recent_groups), []
        for row, group in zip(rows, map(str, groups[rows]), strict=True):
            if group not in recent:
                first.append(row)
                recent[group] = None
                if len(recent) > RECENT_GROUPS:
                    del recent[next(iter(recent))]
        self.recent_groups = list(recent)
        return np.array(first, dtype=int)

    def _gains(
        self, calibration: Calibration, scores: np.ndarray, strata: np.ndarray | None, chance: np.ndarray
    ) -> np.ndarray:
        """For each score and bet, the factor by which the stake grows. It is 1 on average while nothing has changed."""
        p, gains = calibration.p_values(scores, strata, thinned=True), np.empty((len(scores), len(self.evidence)))
        for name, rows in by_stratum(strata, len(scores)):
            ranks = calibration.sizes[name] + 1
            lowest_ranks = np.unique(np.geomspace(1, ranks, BINS).round())
            bins = np.searchsorted(lowest_ranks, (p[rows] * ranks).round(), "right") - 1
            is_in = np.eye(len(lowest_ranks), dtype=int)[bins]
            # At the start, each rank that a new score can take counts once.
            counts = self.counts.get(name, np.diff(lowest_ranks, append=ranks + 1).astype(int)) + is_in.cumsum(0)
            self.counts[name], before = counts[-1].tolist(), counts - is_in
            shares = before / before.sum(1, keepdims=True)
            at_least = shares.cumsum(1)
            fair = at_least[is_in == 1] - (1 - chance[rows]) * shares[is_in == 1]
            last_bins = np.searchsorted(lowest_ranks, (TOPS * ranks).clip(min=1), "right") - 1
            expected = at_least[:, last_bins]
            staked = expected.clip(min=OFTEN)
            on_top = np.where(bins[:, None] <= last_bins, staked / expected, (1 - staked) / (1 - expected))
            gains[rows] = np.hstack([POWERS * fair[:, None] ** (POWERS - 1), on_top])
        return gains

    def _winnings(self, gains: np.ndarray) -> np.ndarray:
        """The mean over the bets, after each score. A bet that is losing starts afresh."""
        total = np.log(gains).cumsum(0)
        evidence = total - np.minimum.accumulate(np.vstack([np.negative(self.evidence), total[:-1]]))
        self.evidence = evidence[-1].clip(min=0).tolist()
        return np.exp(evidence.clip(max=100)).mean(1)
