"""P-values and alarms for anything that gives scores."""

import os
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from anodetect.conformal.calibration import Calibration, require_one_each
from anodetect.conformal.labels import as_labels
from anodetect.conformal.monitor import Monitor
from anodetect.conformal.prediction import Prediction, predicted
from anodetect.conformal.sizes import Guarantee
from anodetect.console import log
from anodetect.errors import AnodetectError
from anodetect.files import read_json, write_json

FORMAT = "anodetect calibration"


class Scored(NamedTuple):
    scores: np.ndarray
    strata: np.ndarray | None


class CalibratedScorer:
    """A scoring function with its calibration scores. `guarantee` is what alarms keep by default."""

    def __init__(self, score_fn: Callable[[Any], Any], calibration: Calibration, guarantee: Guarantee) -> None:
        self.score_fn, self.calibration, self.guarantee = score_fn, calibration, guarantee

    def score(self, x: Any) -> np.ndarray:
        """One score for each sample. Higher is more anomalous."""
        return _scores_of(self.score_fn, x).astype(np.float64)

    def _scored(self, x: Any, strata: Any) -> Scored:
        return Scored(self.score(x), as_labels(strata, "strata"))

    def groups_of(self, x: Any, groups: Any = None) -> np.ndarray | None:
        return as_labels(groups, "groups")

    def _predicted(self, x: Any, strata: Any, guarantee: Guarantee) -> Prediction:
        scores, strata = self._scored(x, strata)
        require_one_each("strata", strata, len(scores))
        errors = [None if np.isfinite(score) else f"sample {i} has the score {score}" for i, score in enumerate(scores)]
        scores[~np.isfinite(scores)] = np.nan
        return predicted(self.calibration, guarantee, scores, strata, errors, np.arange(len(scores)))

    def _flagged(self, x: Any, strata: Any, guarantee: Guarantee) -> np.ndarray:
        scored = self._scored(x, strata)
        return self.calibration.decide(scored.scores, guarantee, scored.strata).flagged

    def under(self, guarantee: Guarantee) -> "CalibratedScorer":
        """The model that keeps this guarantee."""
        return self

    def p_values(self, x: Any, *, strata: Any = None) -> np.ndarray:
        """For each sample, how likely a normal one is to score at least as high."""
        return self.calibration.p_values(*self._scored(x, strata))

    def predict(
        self,
        x: Any,
        alpha: float | None = None,
        *,
        confidence: float | None = None,
        fdr: float | None = None,
        threshold: float | None = None,
        strata: Any = None,
    ) -> Prediction:
        """Each sample's score, p-value, decision and explanation. One that cannot be scored gets an `error`."""
        guarantee = self.guarantee_for(alpha, confidence, fdr, threshold)
        return self.under(guarantee)._predicted(x, strata, guarantee)

    def flag(
        self,
        x: Any,
        alpha: float | None = None,
        *,
        confidence: float | None = None,
        fdr: float | None = None,
        threshold: float | None = None,
        strata: Any = None,
    ) -> np.ndarray:
        """Which samples are anomalies, as booleans. One that cannot be scored raises an error."""
        guarantee = self.guarantee_for(alpha, confidence, fdr, threshold)
        return self.under(guarantee)._flagged(x, strata, guarantee)

    def batch_p_value(self, x: Any, *, groups: Any = None, strata: Any = None) -> float:
        """The p-value of "none of these samples is an anomaly"."""
        return self.calibration.batch_p_value(*self._scored(x, strata), self.groups_of(x, groups))

    def monitor(self, path: str | os.PathLike[str] | None = None) -> Monitor:
        """For a stream of samples: a new one, or the one that was saved at `path`."""
        return Monitor(self, path)

    def guarantee_for(
        self, alpha: float | None, confidence: float | None, fdr: float | None, threshold: float | None = None
    ) -> Guarantee:
        """The model's own guarantee, changed by what is given."""
        guarantee = self.guarantee.changed(alpha, confidence, fdr, threshold)
        if threshold is not None:
            warn_if_idle(guarantee, self.under(guarantee).calibration)
        return guarantee

    def save(self, path: str | os.PathLike[str]) -> None:
        """The calibration alone. `anodetect.load(path, score_fn)` joins it with the function again."""
        content = {"calibration": self.calibration.stored(), "guarantee": asdict(self.guarantee)}
        write_json(Path(path).expanduser(), FORMAT, content)


def warn_if_idle(guarantee: Guarantee, calibration: Calibration) -> None:
    if guarantee.threshold is None:
        return
    lowest = min(calibration.thresholds(guarantee).values(), default=-np.inf)
    if guarantee.threshold <= lowest:
        log.warning(
            f"threshold={guarantee.threshold:g} has no effect, since the calibration passes scores up to {lowest:.4g}. "
            "It can only make alarms rarer. For more of them, raise alpha."
        )


def load_calibration(path: Path, score_fn: Any) -> CalibratedScorer:
    with read_json(path, FORMAT) as stored:
        calibration, guarantee = Calibration.from_stored(stored["calibration"]), Guarantee(**stored["guarantee"])
    if not callable(score_fn):
        raise AnodetectError(f"{path} holds a calibration without its scorer. Use anodetect.load(path, score_fn).")
    return CalibratedScorer(score_fn, calibration, guarantee)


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
