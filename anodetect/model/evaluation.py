"""The conformal evaluation of a test split or of new input."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F

from anodetect.config.resolve import in_words
from anodetect.conformal import intervals, metrics
from anodetect.conformal.calibration import Calibration, Decision
from anodetect.conformal.rates import alarm_metrics
from anodetect.conformal.sizes import Guarantee, chance_range
from anodetect.data.images.folder import ImageFiles
from anodetect.data.images.pixels import read_image, thumbnails
from anodetect.data.source import UNKNOWN, Samples
from anodetect.errors import AnodetectError
from anodetect.model.calibrated import Model
from anodetect.model.scorer import Assessment

PIXEL_BINS = 4096
MOST_THUMBNAILS = 1000


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, Any]
    scores: pd.DataFrame
    """The rows of scores.csv."""
    marked: dict[int, tuple[np.ndarray, np.ndarray]]
    """For each flagged photo, by its index in the source: the heat map, and where that exceeds the threshold."""
    heat: np.ndarray | None
    thumbnails: torch.Tensor | None
    """Of all samples, if they are photos and few enough to keep: decoding one again can take as long as scoring it."""
    plain_scores: pd.DataFrame | None
    """The same rows under the paper's own score, if that is another one and some samples are labelled."""
    guarantee: Guarantee


class Evaluator:
    """Scores the batches of some samples, and turns the scores into p-values, alarms and metrics."""

    def __init__(self, model: Model, samples: Samples, guarantee: Guarantee) -> None:
        self.model, self.samples, self.guarantee = model, samples, guarantee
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
        assessment = self.model.scorer.gather(self.samples, self.outputs)
        scored, calibration = ~np.isnan(assessment.scores), self.model.calibration
        samples, scores = self.samples[scored], assessment.scores[scored]
        strata = None if assessment.strata is None else assessment.strata[scored]
        groups = self.model.groups_in(samples) if len(samples) else None
        decision = self._decide(calibration, scores, strata)
        accuracy = accuracy_of(samples, scores, decision.flagged, groups)
        table = self._table(assessment, scores, decision, groups)

        kind, plain_table = self.model.scorer.detector.score_kind, None
        plain_accuracy = accuracy if kind == "plain" else dict.fromkeys(accuracy)
        if assessment.plain is not None and self.model.plain_calibration is not None:
            plain = self._decide(self.model.plain_calibration, assessment.plain[scored], strata)
            plain_accuracy = accuracy_of(samples, assessment.plain[scored], plain.flagged, groups)
            plain_table = self._table(assessment, assessment.plain[scored], plain, groups)

        heat = assessment.heat[scored].astype(np.float64) if len(samples) and assessment.heat is not None else None
        numbers = {
            **accuracy,
            **{f"plain_{name}": value for name, value in plain_accuracy.items()},
            "score_kind": kind,
            **self._about_the_guarantee(samples, scores, strata, groups),
            **({} if heat is None else {"pixel_auroc": _pixel_auroc(samples, heat)}),
            "alpha": None if self.guarantee.fdr else self.guarantee.alpha,
            "confidence": self.guarantee.confidence,
            "fdr": self.guarantee.fdr,
            "n_calibration": len(calibration.scores),
            "n_calibration_groups": None if calibration.groups is None else len(set(calibration.groups)),
            "n_test": len(scored),
            "n_unscored": int((~scored).sum()),
            "development": samples.source.is_development,
            "detector": in_words(self.model.scorer.detector.spec),
        }
        marked = {} if heat is None else self._marked(samples, heat, decision, strata)
        kept = torch.cat(self.thumbnails) if self.thumbnails else None
        return Evaluation(numbers, table, marked, assessment.heat, kept, plain_table, self.guarantee)

    def _decide(self, calibration: Calibration, scores: np.ndarray, strata: np.ndarray | None) -> Decision:
        return calibration.decide(scores, self.guarantee, strata) if len(scores) else Decision(scores, scores)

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

    def _marked(
        self, samples: Samples, heat: np.ndarray, decision: Decision, strata: np.ndarray | None
    ) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        marked = {}
        for i in np.flatnonzero(decision.flagged):
            stratum = None if strata is None else strata[i]
            region = self.model.calibration.alarming(heat[i], self.guarantee, decision.cut[i], stratum)
            marked[int(samples.indices[i])] = heat[i], region
        return marked

    def _table(
        self, assessment: Assessment, scores: np.ndarray, decision: Decision, groups: np.ndarray | None
    ) -> pd.DataFrame:
        """`scores`, `decision` and `groups` are those of the samples that have a score."""
        source, indices = self.samples.source, self.samples.indices
        scored = np.flatnonzero(~np.isnan(assessment.scores))
        is_anomaly = pd.Series(source.is_anomaly[indices], dtype="Int8")
        names = source.names_of(indices)
        columns = {
            "id": names.pop("id"),
            "class": None if source.classes is None else source.classes[indices],
            "is_anomaly": is_anomaly.mask(is_anomaly == UNKNOWN),
            "score": pd.Series(scores, index=scored),
            "p_value": pd.Series(decision.p_values, index=scored),
            "flagged": pd.Series(decision.flagged, index=scored, dtype="Int8"),
            "error": pd.Series(indices).map(source.errors),
        }
        if assessment.strata is not None:
            columns["stratum"] = assessment.strata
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


def _pixel_auroc(samples: Samples, heat: np.ndarray) -> float | None:
    """Over the normal images and the defective ones that have a mask, at the size that the model sees."""
    source = samples.source
    if not isinstance(source, ImageFiles) or not source.masks:
        return None
    size, counts = source.form.shape[1:], np.zeros((2, PIXEL_BINS))
    bins = torch.from_numpy((heat - heat.min()) / (np.ptp(heat) or 1) * (PIXEL_BINS - 1)).float()
    for index, grid in zip(samples.indices.tolist(), bins, strict=True):
        if index in source.masks:
            try:
                mask = F.interpolate(read_image(source.masks[index]).amax(0)[None, None], size, mode="nearest-exact")
            except AnodetectError as error:
                raise AnodetectError(f"{source.masks[index]}: {error}") from None
            defect = (mask > mask.max() / 2).numpy().ravel()
        elif source.is_anomaly[index] == 0:
            defect = np.zeros(size, dtype=bool).ravel()
        else:
            continue
        pixels = F.interpolate(grid[None, None], size, mode="bilinear").round().long().numpy().ravel()
        counts += np.bincount(pixels + PIXEL_BINS * defect, minlength=counts.size).reshape(counts.shape)
    return metrics.binned_auroc(*counts)


def evaluate(model: Model, samples: Samples, guarantee: Guarantee) -> Evaluation:
    """Samples that cannot be read get a row that says so."""
    evaluator = Evaluator(model, samples, guarantee)
    for batch in samples.batches("Scoring", strict=False):
        evaluator.add(batch)
    return evaluator.result()
