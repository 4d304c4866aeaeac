"""A detector with its calibration scores: what is fitted, saved, loaded and asked."""

import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from anodetect.conformal.calibration import Calibration
from anodetect.conformal.labels import as_labels
from anodetect.conformal.scorer import CalibratedScorer, Scored
from anodetect.conformal.sizes import Guarantee
from anodetect.data.inputs import annotation, source_to_score
from anodetect.data.source import Samples, Source
from anodetect.data.stored import form_from
from anodetect.detectors.detector import take_shapes
from anodetect.detectors.factory import build, class_at
from anodetect.errors import AnodetectError, one_line
from anodetect.model import checkpoint
from anodetect.model.scorer import Scorer


class Model(CalibratedScorer):
    """A fitted and calibrated detector. Its methods take what `anodetect.fit` takes, or a single sample.

    `keys` say how new input is read: the `group`, `stratum` and `label` of the data config, and its `normal` value.
    `plain_scores` are the calibration samples' under the paper's own score, where the detector improves on that.
    """

    def __init__(
        self,
        scorer: Scorer,
        calibration: Calibration,
        guarantee: Guarantee,
        keys: dict[str, Any],
        plain_scores: np.ndarray | None = None,
    ) -> None:
        super().__init__(self._scores, calibration, guarantee)
        self.scorer, self.keys = scorer.eval(), keys
        self.plain_calibration = None
        if plain_scores is not None:
            tie = calibration.rtol * float(np.median(np.abs(plain_scores)))
            self.plain_calibration = replace(calibration, scores=plain_scores, atol=tie)

    def __repr__(self) -> str:
        detector, n = self.scorer.detector.spec, sum(self.calibration.sizes.values())
        return f"Model({detector['name']} on {self.scorer.form.kind} input, {self.guarantee}, calibrated on {n})"

    def to(self, device: str | torch.device) -> "Model":
        self.scorer.to(device)
        return self

    def open(self, x: Any, with_strata: bool = True, sheet: Any = None) -> Source:
        """New input as a source, with the strata that its columns or subfolders give."""
        source = source_to_score(x, self.scorer.form, sheet)
        if with_strata and self.keys["stratum"] is not None and self.scorer.classifier is None:
            source.strata = annotation(source, self.keys["stratum"], "data.stratum", feature=True)
        return source

    def samples(self, source: Source) -> Samples:
        return Samples(source, np.arange(len(source)), device=self.scorer.device)

    def groups_in(self, samples: Samples) -> np.ndarray | None:
        """Which new samples are of one object: by the model's `group`, else by copies if its own data had groups."""
        source = samples.source
        if source.groups is None and self.calibration.groups is None:
            return None
        if source.groups is None and self.keys["group"] is not None:
            try:
                return annotation(source, self.keys["group"], "data.group")[samples.indices]
            except AnodetectError:  # scoring does not need groups, so new input need not name them
                pass
        return source.groups_of(samples.indices)

    def _scores(self, x: Any) -> np.ndarray:
        return self.scorer.assess(self.samples(self.open(x, with_strata=False))).scores

    def _scored(self, x: Any, strata: Any) -> Scored:
        if strata is not None and self.scorer.classifier is not None:
            raise AnodetectError("This model predicts each sample's stratum itself: leave strata= out.")
        assessment = self.scorer.assess(self.samples(self.open(x, with_strata=strata is None)))
        return Scored(assessment.scores, assessment.strata if strata is None else as_labels(strata, "strata"))

    def _groups(self, x: Any, groups: Any) -> np.ndarray | None:
        if groups is not None:
            return as_labels(groups, "groups")
        return self.groups_in(self.samples(self.open(x, with_strata=False)))

    def save(self, path: str | os.PathLike[str]) -> None:
        calibration = self.calibration
        groups = None if calibration.groups is None else np.unique(calibration.groups, return_inverse=True)[1]
        content: dict[str, Any] = {
            "spec": {"detector": self.scorer.detector.spec, "classes": self.scorer.classes},
            "form": asdict(self.scorer.form),
            "state": self.scorer.state_dict(),
            "calibration": {
                "scores": torch.from_numpy(calibration.scores),
                "groups": None if groups is None else torch.from_numpy(groups),
                "strata": None if calibration.strata is None else [str(name) for name in calibration.strata],
                "atol": calibration.atol,
                "rtol": calibration.rtol,
                "seed": calibration.seed,
            },
            "guarantee": asdict(self.guarantee),
            "keys": self.keys,
        }
        if self.plain_calibration is not None:
            content["plain_scores"] = torch.from_numpy(self.plain_calibration.scores)
        if "_target_" in self.scorer.detector.spec:
            content["probe"] = _probe(self.scorer)
        checkpoint.write(checkpoint_file(path), content)


def _probe(scorer: Scorer) -> torch.Tensor:
    """The scores of fixed noise, which tell whether a user's class is still what was calibrated."""
    noise = torch.rand(2, *scorer.form.shape, generator=torch.Generator().manual_seed(0))
    return scorer(noise.to(scorer.device))["score"].double()


def _scorer(content: dict[str, Any], own: Any) -> Scorer:
    with torch.random.fork_rng([]):
        detector = build(content["spec"]["detector"], form_from(content["form"]), own=own)
        scorer = Scorer(detector, content["spec"]["classes"]).eval()
    take_shapes(scorer, content["state"])
    scorer.load_state_dict(content["state"])
    if "probe" in content and not torch.allclose(
        _probe(scorer), content["probe"], rtol=1e-2, atol=1e-6, equal_nan=True
    ):
        raise ValueError("it scores otherwise than when it was calibrated")
    return scorer


def _own_scorer(content: dict[str, Any], model: Any) -> Scorer:
    if "_target_" not in (spec := content["spec"]["detector"]):
        raise AnodetectError(f"It holds {spec['name']}, and needs no class. Leave model out.")
    own = class_at(model) if isinstance(model, str) else model
    try:
        return _scorer(content, own)
    except Exception as error:  # whatever another class, or other arguments, provoke
        raise AnodetectError(
            f"It was saved from a {spec['_target_']}, and this one does not fit ({one_line(error)[:200]}). Give an "
            "instance, or model. keys, as in training. All that it learns must be in its parameters and buffers."
        ) from None


def checkpoint_file(path: str | os.PathLike[str]) -> Path:
    file = Path(path).expanduser()
    return file / "model.ckpt" if file.is_dir() else file


@torch.inference_mode(False)
def load(path: str | os.PathLike[str], model: Any = None) -> Model:
    """Open a saved model, or the one in a run folder, on the CPU.

    One of your own class needs `model`: the class, its import path, or an instance made as in training.
    """
    content = checkpoint.read(file := checkpoint_file(path))
    try:
        stored = content["calibration"]
        scorer = _scorer(content, None) if model is None else _own_scorer(content, model)
        arrays = {
            "scores": stored["scores"].numpy(),
            "groups": None if stored["groups"] is None else stored["groups"].numpy(),
            "strata": None if stored["strata"] is None else np.array(stored["strata"], dtype=object),
        }
        keys = {key: content["keys"][key] for key in ("group", "stratum", "label", "normal")}
        plain = content["plain_scores"].numpy() if "plain_scores" in content else None
        return Model(scorer, Calibration(**stored | arrays), Guarantee(**content["guarantee"]), keys, plain)
    except AnodetectError as error:
        raise AnodetectError(f"{file}: {error}") from None
    except Exception:  # whatever foreign content provokes
        raise checkpoint.damaged(file) from None
