"""A detector with its calibration scores: what is fitted, saved, loaded and asked."""

import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor

from anodetect.conformal.calibration import Calibration
from anodetect.conformal.labels import as_labels
from anodetect.conformal.scorer import CalibratedScorer, Scored
from anodetect.conformal.sizes import Guarantee
from anodetect.data.images.pixels import ImageForm
from anodetect.data.inputs import annotation, source_to_score
from anodetect.data.source import Form, Samples, Source
from anodetect.data.tables.table import Column, TableForm
from anodetect.detectors import build, build_features
from anodetect.detectors.strata import NearestClass
from anodetect.errors import AnodetectError
from anodetect.features import Features
from anodetect.model import checkpoint


class Scorer(LightningModule):
    """The one path from a batch of raw input to scores, heat maps and predicted strata.

    `spec` holds plain values: the `detector`, and the `features` and `names` of any predicted `classes`.
    """

    def __init__(self, spec: dict[str, Any], form: Form) -> None:
        super().__init__()
        self.spec, self.form, self.classifier = spec, form, None
        shared: dict[str, Features] = {}
        self.detector = build(spec["detector"], form.shape, shared)
        if spec["classes"]:
            self.classifier = NearestClass(build_features(spec["classes"]["features"], form.shape, shared))

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        # Convolutions on a GPU would round to ten bits, and so disagree with a CPU that scores later.
        exact = torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
        with exact, torch.no_grad(), torch.autocast(x.device.type, enabled=False):
            outputs = self.detector(x) | ({} if self.classifier is None else {"class": self.classifier(x)})
        return {name: value.cpu() for name, value in outputs.items()}

    def test_step(self, x: Tensor) -> dict[str, Tensor]:
        return self(x)

    def assess(self, samples: Samples, description: str = "Scoring") -> "Assessment":
        assessment = self.gather(samples, map(self, samples.batches(description)))
        samples.source.require_readable(samples.indices)
        return assessment

    def gather(self, samples: Samples, batches: Iterable[dict[str, Tensor]]) -> "Assessment":
        """Join the outputs of all batches. A sample without a finite score is noted among its source's errors."""
        source, parts = samples.source, list(batches) or [{"score": torch.zeros(0)}]
        outputs = {name: torch.cat([part[name] for part in parts]).numpy() for name in parts[0]}
        scores = outputs["score"].astype(np.float64)
        for index in samples.indices[~np.isfinite(scores)].tolist():
            cause = "its score is not finite; check it for extreme values, or train again with a lower model.lr"
            source.errors.setdefault(index, f"sample {source.ids[index]}: {cause}")
        scores[np.isin(samples.indices, list(source.errors))] = np.nan
        strata = None if source.strata is None else source.strata[samples.indices]
        if "class" in outputs:
            strata = np.array(self.spec["classes"]["names"], dtype=object)[outputs["class"]]
        return Assessment(scores, strata, outputs.get("heat"))


@dataclass(frozen=True)
class Assessment:
    scores: np.ndarray
    """NaN where a sample has none."""
    strata: np.ndarray | None
    heat: np.ndarray | None


class Model(CalibratedScorer):
    """A fitted and calibrated detector. Its methods take what `anodetect.fit` takes, or a single sample.

    `keys` say how new input is read: the `group`, `stratum` and `label` of the data config, and its `normal` value.
    """

    def __init__(self, scorer: Scorer, calibration: Calibration, guarantee: Guarantee, keys: dict[str, Any]) -> None:
        super().__init__(self._scores, calibration, guarantee)
        self.scorer, self.keys = scorer.eval(), keys

    def __repr__(self) -> str:
        detector, n = self.scorer.spec["detector"], sum(self.calibration.sizes.values())
        return f"Model({detector['name']} on {self.scorer.form.kind} input, {self.guarantee}, calibrated on {n})"

    def to(self, device: str | torch.device) -> "Model":
        self.scorer.to(device)
        return self

    def open(self, x: Any, with_strata: bool = True) -> Source:
        """New input as a source, with the strata that its columns or subfolders give."""
        source = source_to_score(x, self.scorer.form)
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
        content = {
            "spec": self.scorer.spec,
            "form": asdict(self.scorer.form),  # type: ignore[call-overload]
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
        checkpoint.write(checkpoint_file(path), content)


def checkpoint_file(path: str | os.PathLike[str]) -> Path:
    file = Path(path).expanduser()
    return file / "model.ckpt" if file.is_dir() else file


@torch.inference_mode(False)
def load(path: str | os.PathLike[str]) -> Model:
    """Open a saved model, or the one in a run folder, on the CPU."""
    content = checkpoint.read(file := checkpoint_file(path))
    try:
        stored, form = content["calibration"], content["form"]
        if "columns" in form:
            form = TableForm(**form | {"columns": [Column(**column) for column in form["columns"]]})
        else:
            form = ImageForm(**form)
        with torch.random.fork_rng([]):
            scorer = Scorer(content["spec"], form)
        checkpoint.restore(scorer, content["state"])
        arrays = {
            "scores": stored["scores"].numpy(),
            "groups": None if stored["groups"] is None else stored["groups"].numpy(),
            "strata": None if stored["strata"] is None else np.array(stored["strata"], dtype=object),
        }
        keys = {key: content["keys"][key] for key in ("group", "stratum", "label", "normal")}
        return Model(scorer, Calibration(**stored | arrays), Guarantee(**content["guarantee"]), keys)
    except AnodetectError as error:
        raise AnodetectError(f"{file}: {error}") from None
    except Exception:  # whatever foreign content provokes
        raise checkpoint.damaged(file) from None
