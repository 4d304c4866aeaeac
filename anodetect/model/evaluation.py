"""The conformal evaluation of a test split or of new input."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F

from anodetect.config.resolve import in_words
from anodetect.conformal import metrics
from anodetect.conformal.rates import rates, rejection_rates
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


class Evaluator:
    """Scores the batches of some samples, and turns the scores into p-values, alarms and metrics."""

    def __init__(self, model: Model, samples: Samples, guarantee: Guarantee) -> None:
        self.model, self.samples, self.guarantee = model, samples, guarantee
        self.outputs: list[dict[str, torch.Tensor]] = []
        self.thumbnails: list[torch.Tensor] = []
        if len(samples) and model.scorer.classifier is None:  # refuse an unusable stratum before the slow part
            strata = samples.source.strata
            model.calibration.require_usable(
                guarantee, None if strata is None else strata[samples.indices], len(samples)
            )

    def add(self, batch: torch.Tensor) -> None:
        self.outputs.append(self.model.scorer(batch))
        if self.model.scorer.form.kind == "photo" and len(self.samples) <= MOST_THUMBNAILS:
            self.thumbnails.append(thumbnails(batch))

    def result(self) -> Evaluation:
        self.samples = self.samples[: sum(len(output["score"]) for output in self.outputs)]  # a Trainer may stop early
        assessment = self.model.scorer.gather(self.samples, self.outputs)
        scored, calibration, source = ~np.isnan(assessment.scores), self.model.calibration, self.samples.source
        samples, scores = self.samples[scored], assessment.scores[scored]
        strata = None if assessment.strata is None else assessment.strata[scored]
        is_anomaly = source.is_anomaly[samples.indices]
        known, normal = is_anomaly != UNKNOWN, is_anomaly == 0
        p, flagged, marked = np.zeros(0), np.zeros(0, dtype=bool), {}
        extra: dict[str, Any] = dict.fromkeys(("false_anomaly_range", "batch_p_value", "rejection_rate", "sizes"))
        if len(samples):
            decision = calibration.decide(scores, self.guarantee, strata)
            p, flagged, groups = decision.p_values, decision.flagged, self.model.groups_in(samples)
            extra["batch_p_value"] = calibration.batch_p_value(scores, strata, groups)
            units = np.flatnonzero(normal) if groups is None else groups[normal]
            extra["sizes"] = calibration.sizes_beside(units, None if strata is None else strata[normal])
            if normal.any() and self.guarantee.fdr is None:
                extra["false_anomaly_range"] = list(chance_range(self.guarantee, extra["sizes"].values()))
            if source.classes is not None:
                extra["rejection_rate"] = rejection_rates(flagged, source.classes[samples.indices])
        if len(samples) and assessment.heat is not None:
            heat = assessment.heat[scored].astype(np.float64)
            for i in np.flatnonzero(flagged):
                region = calibration.alarming(
                    heat[i], self.guarantee, decision.cut[i], None if strata is None else strata[i]
                )
                marked[int(samples.indices[i])] = heat[i], region
            extra["pixel_auroc"] = _pixel_auroc(samples, heat)
        numbers = {
            **metrics.ranking(scores[known], is_anomaly[known]),
            **rates(flagged, is_anomaly),
            **extra,
            "alpha": None if self.guarantee.fdr else self.guarantee.alpha,
            "confidence": self.guarantee.confidence,
            "fdr": self.guarantee.fdr,
            "n_calibration": len(calibration.scores),
            "n_calibration_groups": None if calibration.groups is None else len(set(calibration.groups)),
            "n_test": len(scored),
            "n_flagged": int(flagged.sum()),
            "n_unscored": int((~scored).sum()),
            "detector": in_words(self.model.scorer.detector.spec),
        }
        kept = torch.cat(self.thumbnails) if self.thumbnails else None
        return Evaluation(numbers, self._table(assessment, p, flagged), marked, assessment.heat, kept)

    def _table(self, assessment: Assessment, p: np.ndarray, flagged: np.ndarray) -> pd.DataFrame:
        source, indices = self.samples.source, self.samples.indices
        scored = np.flatnonzero(~np.isnan(assessment.scores))
        is_anomaly = pd.Series(source.is_anomaly[indices], dtype="Int8")
        columns = {
            "id": source.ids[indices],
            "class": None if source.classes is None else source.classes[indices],
            "is_anomaly": is_anomaly.mask(is_anomaly == UNKNOWN),
            "score": assessment.scores,
            "p_value": pd.Series(p, index=scored),
            "flagged": pd.Series(flagged, index=scored, dtype="Int8"),
            "error": pd.Series(indices).map(source.errors),
        }
        strata = {} if assessment.strata is None else {"stratum": assessment.strata}
        return pd.DataFrame(columns | strata, index=np.arange(len(indices)))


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
