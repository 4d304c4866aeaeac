"""Cross-calibration: the score of each training sample under a detector that has not learned from its group."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anodetect.data.source import Samples
from anodetect.detectors.base import Detector
from anodetect.detectors.detector import FOLDS, fold_by_fold, joined
from anodetect.detectors.factory import build
from anodetect.features import Features
from anodetect.model.scorer import Assessment, Scorer

COMMITTEE = 5


def fitted_anew(like: Detector, samples: Samples, features: dict[str, Features], trainer: Any = None) -> Detector:
    """A detector with the same config, which takes over these features and nothing else."""
    detector = build(like.spec, samples.source.form, dict(features), type(like)).to(samples.device)
    detector.trainer, detector.is_member = trainer, True
    detector.eval().fit(samples)
    detector.trainer, detector.has_learned = None, True
    return detector.to(samples.device).eval()


def _by_committee(scorer: Scorer, train: Samples, trainer: Any) -> dict[str, Tensor]:
    """Each training of a network has a scale of its own, so the fits that calibrate must score new samples too."""

    def of_fold(others: np.ndarray) -> dict[str, Tensor]:
        scorer.committee.append(fitted_anew(scorer.detector, train[others], scorer.detector.shared_features, trainer))
        outputs = joined([scorer.committee[-1].scored(x, True) for x in train[~others].batches("Calibrating")])
        return {name: outputs[name] for name in outputs.keys() & {"score", "plain"}}

    outputs = fold_by_fold(of_fold, train, COMMITTEE)
    scorer.to(train.device)  # Lightning has moved the shared features to the CPU
    return outputs


def _classes(scorer: Any, train: Samples) -> dict[str, Tensor]:
    def of_fold(others: np.ndarray) -> dict[str, Tensor]:
        classifier = copy.deepcopy(scorer.classifier, {id(features := scorer.classifier.features): features})
        classifier.fit(train[others], scorer.classes["names"])
        return {"class": classifier.nearest(features.extract(train[~others]))}

    return fold_by_fold(of_fold, train, FOLDS)


def _with_ties(scorer: Scorer, train: Samples, scores: Tensor) -> Tensor:
    """A row that repeats will come again. Its new copies must tie with it, or all of them could be flagged."""
    rows = train.read(slice(None)).to(train.device)
    _, kind, counts = rows.unique(dim=0, return_inverse=True, return_counts=True)
    if not (repeats := counts[kind] > 1).any():
        return scores
    scores = scores.double()
    scores[repeats] = scores[repeats].maximum(scorer(rows[repeats])["score"].to(scores))
    return scores


def assessed_left_out(scorer: Scorer, train: Samples, held: Samples, trainer: Any) -> Assessment:
    """Of those training samples that are `held` to calibrate."""
    detector = scorer.detector
    outputs = detector.scored_left_out(train) if detector.is_steady else _by_committee(scorer, train, trainer)
    if scorer.form.kind == "table":
        outputs["score"] = _with_ties(scorer, train, outputs["score"])
    outputs |= {} if scorer.classifier is None else _classes(scorer, train)
    calibrates = torch.from_numpy(np.isin(train.indices, held.indices))
    assessment = scorer.gather(held, [{name: value.cpu()[calibrates] for name, value in outputs.items()}])
    held.source.require_readable(held.indices)
    return assessment
