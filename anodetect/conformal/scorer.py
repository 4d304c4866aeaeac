"""P-values and alarms for anything that gives scores."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from anodetect.conformal.calibration import Calibration
from anodetect.conformal.labels import as_labels
from anodetect.conformal.sizes import Guarantee
from anodetect.errors import AnodetectError


class Scored(NamedTuple):
    scores: np.ndarray
    strata: np.ndarray | None


class CalibratedScorer:
    """A scoring function with its calibration scores. `guarantee` is what `flag` keeps unless told otherwise."""

    def __init__(self, score_fn: Callable[[Any], Any], calibration: Calibration, guarantee: Guarantee) -> None:
        self.score_fn, self.calibration, self.guarantee = score_fn, calibration, guarantee

    def score(self, x: Any) -> np.ndarray:
        """One score for each sample. Higher is more anomalous."""
        return _scores_of(self.score_fn, x).astype(np.float64)

    def _scored(self, x: Any, strata: Any) -> Scored:
        return Scored(self.score(x), as_labels(strata, "strata"))

    def _groups(self, x: Any, groups: Any) -> np.ndarray | None:
        return as_labels(groups, "groups")

    def p_values(self, x: Any, *, strata: Any = None) -> np.ndarray:
        """For each sample, how likely a normal one is to score at least as high."""
        return self.calibration.p_values(*self._scored(x, strata))

    def flag(
        self,
        x: Any,
        alpha: float | None = None,
        *,
        confidence: float | None = None,
        fdr: float | None = None,
        strata: Any = None,
    ) -> np.ndarray:
        """Which samples are anomalies, as booleans."""
        guarantee = self.guarantee_for(alpha, confidence, fdr)
        scored = self._scored(x, strata)
        return self.calibration.decide(scored.scores, guarantee, scored.strata).flagged

    def batch_p_value(self, x: Any, *, groups: Any = None, strata: Any = None) -> float:
        """The p-value of "none of these samples is an anomaly"."""
        return self.calibration.batch_p_value(*self._scored(x, strata), self._groups(x, groups))

    def guarantee_for(self, alpha: float | None, confidence: float | None, fdr: float | None) -> Guarantee:
        """The model's own guarantee, changed by what is given. A new alpha keeps the confidence it was fitted with."""
        if alpha is None and confidence is None and fdr is None:
            return self.guarantee
        if confidence is None and fdr is None:
            confidence = self.guarantee.confidence
        return Guarantee(self.guarantee.alpha if alpha is None else alpha, confidence, fdr)


def _scores_of(score_fn: Callable[[Any], Any], x: Any) -> np.ndarray:
    result = score_fn(x)
    scores = np.asarray(result.detach().cpu() if hasattr(result, "detach") else result)
    scores = scores[:, 0] if scores.shape[1:] == (1,) else scores
    if scores.ndim != 1 or scores.dtype.kind not in "fiub":
        raise AnodetectError(f"score_fn gave {scores.dtype} of shape {scores.shape}: it must give one number a sample.")
    return scores


def calibrate(
    score_fn: Callable[[Any], Any], held_out_normal: Any, *, groups: Any = None, strata: Any = None, seed: int = 0
) -> CalibratedScorer:
    """Calibrate a scorer on normal samples that it was not fitted on. Its higher scores must be the more anomalous."""
    from anodetect.config.compose import default_alpha

    scores = _scores_of(score_fn, held_out_normal)
    calibration = Calibration(scores.astype(np.float64), as_labels(groups, "groups"), as_labels(strata, "strata"))
    # Without training scores, the tolerance comes from these. It can only raise p-values, so they stay valid.
    spread = np.subtract(*np.percentile(calibration.scores, [75, 25]))
    rtol = 8 * float(np.finfo(np.result_type(scores.dtype, np.float32)).eps)
    calibration = replace(calibration, atol=1e-5 * float(spread), rtol=rtol, seed=seed)
    return CalibratedScorer(score_fn, calibration, Guarantee(default_alpha()))
