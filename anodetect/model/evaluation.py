"""The conformal evaluation of a test split or of new input."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from anodetect.config.resolve import in_words
from anodetect.conformal import intervals, metrics
from anodetect.conformal.drift import Drift
from anodetect.conformal.following import log_metrics
from anodetect.conformal.prediction import Prediction, of_rows
from anodetect.conformal.rates import alarm_metrics
from anodetect.conformal.sizes import Guarantee, chance_range
from anodetect.data.images.pixels import thumbnails
from anodetect.data.source import UNKNOWN, Samples
from anodetect.model.calibrated import Model
from anodetect.model.localisation import pixel_metrics

MOST_THUMBNAILS = 1000


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, Any]
    scores: pd.DataFrame
    """The rows of scores.csv."""
    prediction: Prediction
    groups: np.ndarray | None
    """Of the samples that have a score."""
    indices: np.ndarray
    """Of all samples, in their source."""
    thumbnails: torch.Tensor | None
    """Of all samples, if they are photos and few enough to keep: decoding one again can take as long as scoring it."""
    plain_scores: pd.DataFrame | None
    """The same rows under the paper's own score, if that is another one and some samples are labelled."""
    guarantee: Guarantee


class Evaluator:
    """Scores the batches of some samples, and turns the scores into p-values, alarms and metrics."""

    def __init__(self, model: Model, samples: Samples, guarantee: Guarantee) -> None:
        self.model, self.samples, self.guarantee = model, samples, guarantee
        model.calibration.require_provable(guarantee)
        self.outputs: list[dict[str, torch.Tensor]] = []
        self.thumbnails: list[torch.Tensor] = []
        is_labelled = bool((samples.source.is_anomaly[samples.indices] != UNKNOWN).any())
        self.with_plain = is_labelled and model.plain_calibration is not None
        if len(samples) and model.scorer.classifier is None:  # refuse an unusable stratum before the slow part
            strata = samples.source.strata
            model.calibration.require_usable(
                guarantee, None if strata is None else strata[samples.indices], len(samples)
            )

    def add(self, batch: torch.Tensor) -> None:
        self.outputs.append(self.model.scorer(batch, self.with_plain))
        if self.model.scorer.form.kind == "photo" and len(self.samples) <= MOST_THUMBNAILS:
            self.thumbnails.append(thumbnails(batch))

    def result(self) -> Evaluation:
        self.samples = self.samples[: sum(len(output["score"]) for output in self.outputs)]  # a Trainer may stop early
        model, calibration = self.model, self.model.calibration
        assessment = model.scorer.gather(self.samples, self.outputs)
        prediction = model.judge(self.samples, assessment, self.guarantee)
        samples, scores = self.samples[scored := prediction.is_scored], prediction.score[prediction.is_scored]
        strata, groups = of_rows(prediction.stratum, scored), model.groups_in(samples) if len(samples) else None
        accuracy, table = (
            accuracy_of(samples, scores, prediction.flagged[scored], groups),
            self._table(prediction, groups),
        )

        kind, plain_table = model.scorer.detector.score_kind, None
        plain_accuracy = accuracy if kind == "plain" else dict.fromkeys(accuracy)
        if assessment.plain is not None and model.plain_calibration is not None:
            of_paper = replace(assessment, scores=np.where(scored, assessment.plain, np.nan))
            guarantee = replace(self.guarantee, threshold=None)  # which is on the other score's scale
            plain = replace(model, calibration=model.plain_calibration).judge(self.samples, of_paper, guarantee)
            plain_accuracy = accuracy_of(samples, plain.score[scored], plain.flagged[scored], groups)
            plain_table = self._table(plain, groups)

        heat = assessment.heat[scored].astype(np.float64) if len(samples) and assessment.heat is not None else None
        numbers = {
            **accuracy,
            **{f"plain_{name}": value for name, value in plain_accuracy.items()},
            "score_kind": kind,
            **self._about_the_guarantee(samples, scores, strata, groups),
            **({} if heat is None else pixel_metrics(samples, heat)),
            "alpha": None if self.guarantee.fdr else self.guarantee.alpha,
            "confidence": self.guarantee.confidence,
            "fdr": self.guarantee.fdr,
            "threshold": self.guarantee.threshold,
            "calibrated_thresholds": calibration.thresholds(self.guarantee),
            "gap": _gap(samples, scores, calibration.scores),
            "calibration_method": "cross" if calibration.is_cross else "split",
            "n_calibration": len(calibration.scores),
            "n_calibration_groups": None if calibration.groups is None else len(set(calibration.groups)),
            "n_test": len(scored),
            "n_unscored": int((~scored).sum()),
            "development": samples.source.is_development,
            "detector": in_words(self.model.scorer.detector.spec),
        }
        if prediction.course is not None and scored.any():
            numbers |= self._about_the_log(prediction)
            if plain_table is not None:
                numbers |= {f"plain_{name}": value for name, value in self._about_the_log(plain).items()}
        kept = torch.cat(self.thumbnails) if self.thumbnails else None
        return Evaluation(numbers, table, prediction, groups, self.samples.indices, kept, plain_table, self.guarantee)

    def _about_the_log(self, prediction: Any) -> dict[str, Any]:
        is_anomaly = self.samples.source.is_anomaly[self.samples.indices]
        decisions = prediction.score, prediction.flagged, prediction.shifted
        return log_metrics(prediction.course, *decisions, is_anomaly, self.guarantee.alpha) | {"batch_p_value": None}

    def _about_the_guarantee(
        self, samples: Samples, scores: np.ndarray, strata: np.ndarray | None, groups: np.ndarray | None
    ) -> dict[str, Any]:
        if not len(samples):
            return dict.fromkeys(("false_anomaly_range", "batch_p_value", "sizes"))
        calibration, normal = self.model.calibration, samples.source.is_anomaly[samples.indices] == 0
        units = np.flatnonzero(normal) if groups is None else groups[normal]
        sizes = calibration.sizes_beside(units, None if strata is None else strata[normal])
        has_range = normal.any() and self.guarantee.fdr is None
        return {
            "false_anomaly_range": list(chance_range(self.guarantee, sizes.values())) if has_range else None,
            "batch_p_value": calibration.batch_p_value(scores, strata, groups),
            "sizes": sizes,
        }

    def _table(self, prediction: Prediction, groups: np.ndarray | None) -> pd.DataFrame:
        """`groups` are those of the samples that have a score."""
        source, indices, scored = self.samples.source, self.samples.indices, np.flatnonzero(prediction.is_scored)
        is_anomaly = pd.Series(source.is_anomaly[indices], dtype="Int8")
        names = source.names_of(indices)
        columns = {
            "id": names.pop("id"),
            "class": None if source.classes is None else source.classes[indices],
            "is_anomaly": is_anomaly.mask(is_anomaly == UNKNOWN),
            "score": prediction.score,
            "p_value": prediction.p_value,
            "flagged": pd.Series(prediction.flagged[scored], index=scored, dtype="Int8"),
            "error": prediction.error,
        }
        if prediction.shifted is not None:
            columns["shifted"] = pd.Series(prediction.shifted[scored], index=scored, dtype="Int8")
            columns |= prediction.to_frame().filter(["time", "machine", "reasons"]).to_dict("series")
        if prediction.stratum is not None:
            columns["stratum"] = prediction.stratum
        if groups is not None and (is_anomaly == 1).any() and len(set(groups)) < len(groups):
            columns["group"] = pd.Series(groups, index=scored, dtype=object)  # for the report's intervals
        if source.for_development is not None:
            columns["development"] = source.for_development[indices].astype(np.int8)
        return pd.DataFrame(columns | names, index=np.arange(len(indices)))


def accuracy_of(samples: Samples, scores: np.ndarray, flagged: np.ndarray, groups: np.ndarray | None) -> dict[str, Any]:
    """The metrics that differ from one score to another."""
    source, is_anomaly = samples.source, samples.source.is_anomaly[samples.indices]
    known, units = is_anomaly != UNKNOWN, np.arange(len(scores)) if groups is None else pd.factorize(groups)[0]
    classes = None if source.classes is None else source.classes[samples.indices]
    is_rest = None if source.for_development is None else ~source.for_development[samples.indices]
    rest = (
        None if is_rest is None else intervals.auroc(scores[is_rest], is_anomaly[is_rest], units[is_rest], len(units))
    )
    return {
        **metrics.ranking(scores[known], is_anomaly[known]),
        "auroc_interval": intervals.around(intervals.auroc(scores, is_anomaly, units, len(units))),
        "rest_auroc": rest and round(rest.value, 6),
        **alarm_metrics(flagged, is_anomaly, classes, units, is_rest),
    }


def _gap(samples: Samples, scores: np.ndarray, calibration: np.ndarray) -> list[float] | None:
    """From the highest normal score to the lowest of a known anomaly, if that is higher."""
    is_anomaly = samples.source.is_anomaly[samples.indices]
    normal, anomalous = np.append(calibration, scores[is_anomaly == 0]), scores[is_anomaly == 1]
    return [float(normal.max()), float(anomalous.min())] if len(anomalous) and normal.max() < anomalous.min() else None


def drift_in(evaluation: Evaluation, model: Model) -> dict[str, Any]:
    """What a monitor would say of the samples in this order."""
    prediction, drift, groups = evaluation.prediction, Drift(), None
    if evaluation.groups is not None:
        groups = np.full(len(prediction), None)
        groups[prediction.is_scored] = evaluation.groups
    drift.add(model.calibration, prediction, groups)
    return {"drifted": drift.found_at is not None, "drifted_at": drift.found_at}


def evaluate(model: Model, samples: Samples, guarantee: Guarantee) -> Evaluation:
    """Samples that cannot be read get a row that says so."""
    evaluator = Evaluator(model, samples, guarantee)
    for batch in samples.batches("Scoring", strict=False):
        evaluator.add(batch)
    return evaluator.result()
