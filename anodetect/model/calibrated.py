"""A detector with its calibration scores: what is fitted, saved, loaded and asked."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from anodetect.conformal.calibration import Calibration, require_one_each
from anodetect.conformal.following import Raised
from anodetect.conformal.labels import as_labels
from anodetect.conformal.monitor import Monitor
from anodetect.conformal.prediction import Prediction, of_rows, predicted
from anodetect.conformal.scorer import CalibratedScorer, Scored, warn_if_idle
from anodetect.conformal.sizes import Guarantee
from anodetect.data.inputs import annotation, label_if_present, source_to_score
from anodetect.data.logs.log import Log, require_provable
from anodetect.data.source import Samples, Source
from anodetect.data.tables.survey import Choices
from anodetect.data.tables.table import Table
from anodetect.errors import AnodetectError
from anodetect.model import checkpoint, upkeep
from anodetect.model.logs import LogMonitor, over_time
from anodetect.model.reasons import reasons_in_words
from anodetect.model.scorer import Assessment, Scorer
from anodetect.model.suspects import Suspects

STRETCHES = 50


@dataclass(eq=False, repr=False)
class Model(CalibratedScorer):
    """A fitted and calibrated detector. Its methods take what `anodetect.fit` takes, or a single sample."""

    scorer: Scorer
    calibration: Calibration
    guarantee: Guarantee
    keys: dict[str, Any]
    """How new input is read: the `group`, `stratum` and `label` of the data config, its `normal` value, and
    whether training got `groups_by_value`."""
    plain_scores: np.ndarray | None = None
    """The calibration samples' under the paper's own score, where the detector improves on that."""
    learned: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    """Hashes of the samples that cannot recalibrate it."""
    found: Suspects = field(default_factory=Suspects)
    split: Callable[[], "Model | None"] | None = None
    """Of a cross-calibrated model: gives the same detector with a calibration split, for `confidence` and `fdr`."""

    def __repr__(self) -> str:
        detector, n = self.scorer.detector.spec, sum(self.calibration.sizes.values())
        how = "cross-calibrated" if self.calibration.is_cross else "calibrated"
        return f"Model({detector['name']} on {self.scorer.form.kind} input, {self.guarantee}, {how} on {n})"

    def to(self, device: str | torch.device) -> "Model":
        self.scorer.to(device)
        return self

    @property
    def is_of_log(self) -> bool:
        return self.scorer.form.kind == "log"

    @property
    def suspects(self) -> pd.DataFrame:
        """The normal samples that look anomalous among the others. `exclude` has what leaves each out."""
        return self.found.rows

    @cached_property
    def plain_calibration(self) -> Calibration | None:
        if self.plain_scores is None:
            return None
        tie = self.calibration.rtol * float(np.median(np.abs(self.plain_scores)))
        return replace(self.calibration, scores=self.plain_scores, atol=tie)

    def split_model(self) -> "Model | None":
        split = None if self.split is None else self.split()
        return None if split is None else split.to(self.scorer.device)

    def under(self, guarantee: Guarantee) -> "Model":
        """This model as it keeps another guarantee, which may take another calibration."""
        if self.is_of_log:
            require_provable(guarantee)
        if guarantee.needs_split and (split := self.split_model()) is not None:
            if (n := min(split.calibration.sizes.values())) < guarantee.samples_needed:
                raise AnodetectError(
                    f"{guarantee} needs a calibration split of {guarantee.samples_needed}, and the one that this "
                    f"cross-calibrated model carries has {n}: too few ever to flag. Train again with {guarantee}."
                )
            return replace(split, guarantee=guarantee)
        if guarantee.confidence is not None and (origins := self.calibration.origins) is not None:
            return replace(
                self, guarantee=guarantee, calibration=replace(self.calibration, groups=origins, origins=None)
            )
        return self if guarantee == self.guarantee else replace(self, guarantee=guarantee)

    def require_keeping(self) -> None:
        """That its calibration can keep its guarantee."""
        self.calibration.require_provable(self.guarantee)
        for name in self.scorer.classes["names"] if self.scorer.classes else self.calibration.sizes:
            self.calibration.require_enough(self.guarantee, name)
        warn_if_idle(self.guarantee, self.calibration)

    # Reading new input.

    def open(self, x: Any, with_strata: bool = True, sheet: Any = None, is_normal: bool = False) -> Source:
        """New input as a source, with the strata that its columns or subfolders give."""
        source = source_to_score(x, self.scorer.form, sheet, is_normal)
        if with_strata:
            self._stratify(source, None)
        return source

    def stratified(self, x: Any, strata: Any) -> Source:
        """As `open`, with these strata if any are given."""
        return self._stratify(self.open(x, with_strata=False), strata)

    def _stratify(self, source: Source, strata: Any) -> Source:
        if strata is not None and self.scorer.classifier is not None:
            raise AnodetectError("This model predicts each sample's stratum itself: leave strata= out.")
        if strata is not None:
            source.strata = as_labels(strata, "strata")
            require_one_each("strata", source.strata, len(source))
        elif self.keys["stratum"] is not None and self.scorer.classifier is None:
            source.strata = annotation(source, self.keys["stratum"], "data.stratum", feature=True)
        return source

    def samples(self, source: Source) -> Samples:
        return Samples(source, np.arange(len(source)), device=self.scorer.device)

    def _named_groups(self, source: Source) -> np.ndarray | None:
        try:
            return None if self.keys["group"] is None else annotation(source, self.keys["group"], "data.group")
        except AnodetectError:  # scoring does not need groups, so new input need not name them
            return None

    def groups_in(self, samples: Samples) -> np.ndarray | None:
        """Which new samples are of one object: by the model's `group`, else by copies if its own data had groups."""
        source = samples.source
        if isinstance(source, Log):  # for intervals, in which rows that follow each other must not count one by one
            return source.course.place[samples.indices].argsort().argsort() // max(30, len(samples) // STRETCHES)
        if source.groups is None and self.calibration.groups is None:
            return None
        if source.groups is None and (named := self._named_groups(source)) is not None:
            return named[samples.indices]
        return source.groups_of(samples.indices)

    # Asking.

    def score(self, x: Any) -> np.ndarray:
        return self.scorer.assess(self.samples(self.open(x, with_strata=False))).scores

    def _scored(self, x: Any, strata: Any) -> Scored:
        assessment = self.scorer.assess(self.samples(self.stratified(x, strata)))
        return Scored(assessment.scores, assessment.strata)

    def groups_of(self, x: Any, groups: Any = None) -> np.ndarray | None:
        if groups is not None:
            return as_labels(groups, "groups")
        return self.groups_in(self.samples(self.open(x, with_strata=False)))

    def judge(
        self, samples: Samples, assessment: Assessment, guarantee: Guarantee, raised: Raised | None = None
    ) -> Prediction:
        """From the scorer's outputs to all that is said of the samples, but for a table's reasons.

        A log's threshold goes on from where it is `raised`.
        """
        source, errors = samples.source, np.full(len(samples), None)
        for row in np.flatnonzero(np.isnan(assessment.scores)):
            errors[row] = source.errors[samples.indices[row]]
        ids, strata = source.names_of(samples.indices)["id"], assessment.strata
        heat, frames = assessment.heat, None if assessment.heat is None else source.frames_of(samples.indices)
        prediction = predicted(self.calibration, guarantee, assessment.scores, strata, errors, ids, heat, frames)
        if isinstance(source, Log):
            return over_time(self, source, samples.indices, prediction, guarantee, {} if raised is None else raised)
        return prediction

    def _flagged(self, x: Any, strata: Any, guarantee: Guarantee) -> np.ndarray:
        samples = self.samples(self.stratified(x, strata))
        return self.judge(samples, self.scorer.assess(samples), guarantee).flagged

    def _predicted(self, x: Any, strata: Any, guarantee: Guarantee) -> Prediction:
        samples = self.samples(source := self.stratified(x, strata))
        prediction = self.judge(samples, self.scorer.attempt(samples), guarantee)
        if self.is_of_log:
            return prediction
        reasons = reasons_in_words(self, samples, prediction, guarantee) if isinstance(source, Table) else None
        return replace(prediction, reasons=reasons, group=of_rows(self._named_groups(source), samples.indices))

    def batch_p_value(self, x: Any, *, groups: Any = None, strata: Any = None) -> float:
        if self.is_of_log:
            raise AnodetectError(
                "The rows of a log depend on each other, so they make no batch. See predict(x).events."
            )
        return super().batch_p_value(x, groups=groups, strata=strata)

    def monitor(self, path: str | os.PathLike[str] | None = None) -> Monitor:
        return LogMonitor(self, path) if self.is_of_log else super().monitor(path)

    # Upkeep.

    def normal_samples(self, source: Source, exclude: Any = None) -> Samples:
        """All of new input but what is excluded, blank, labelled as an anomaly or in a test folder."""
        label_if_present(source, self.keys["label"], self.keys["normal"])
        source.in_test |= source.is_anomaly == 1
        is_normal = ~source.in_test
        if isinstance(source, Table):
            is_normal[source.blank_rows()] = False
        for name in Choices.of({"exclude": exclude}).exclude or []:
            is_normal[source.named(name)] = source.in_test[source.named(name)] = False
        if not is_normal.any():
            raise AnodetectError(f"{source.name} has no normal samples.")
        return self.samples(source)[is_normal]

    def recalibrate(
        self,
        normal: Any,
        alpha: float | None = None,
        *,
        confidence: float | None = None,
        fdr: float | None = None,
        threshold: float | None = None,
        groups: Any = None,
        strata: Any = None,
        exclude: Any = None,
    ) -> "Model":
        """A new model with the same detector, calibrated on these samples alone. Take them as they come."""
        source = self._stratify(self.open(normal, with_strata=False, is_normal=True), strata)
        samples, guarantee = (
            self.normal_samples(source, exclude),
            self.guarantee.changed(alpha, confidence, fdr, threshold),
        )
        return upkeep.recalibrated(self, samples, guarantee, {"group": groups, "exclude": exclude})[0]

    def update(self, normal: Any) -> "Model":
        """A new model that passes these samples and their like. They may be hand-picked, as they do not calibrate."""
        source = self.open(normal, with_strata=False, is_normal=True)
        return upkeep.updated(self, self.normal_samples(source))

    # Storing.

    def save(self, path: str | os.PathLike[str]) -> None:
        from anodetect.model.storing import checkpoint_file, content_of

        checkpoint.write(checkpoint_file(path), content_of(self))

    def __reduce__(self) -> Any:
        from anodetect.model.storing import pickled

        return pickled(self)
