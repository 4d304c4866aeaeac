"""From a fitted module to a calibrated model."""

from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities.model_helpers import is_overridden

from anodetect.config.keys import predicts_strata
from anodetect.config.resolve import vector_features
from anodetect.conformal.calibration import Calibration
from anodetect.conformal.sizes import Guarantee, smallest_alpha
from anodetect.console import log
from anodetect.data.datamodule import DataModule
from anodetect.data.source import Samples
from anodetect.detectors.base import Detector
from anodetect.detectors.own import Own
from anodetect.detectors.trained import snapshot
from anodetect.devices import exactly, seeded
from anodetect.errors import AnodetectError
from anodetect.model.calibrated import Model
from anodetect.model.scorer import Scorer

TIE = 1e-5
"""Scores that differ by this share of their size are equal up to rounding."""
NOT_ROUNDING = 0.02


def calibrated(module: Any, data: DataModule, guarantee: Guarantee, device: torch.device) -> Model:
    """The model holds a copy of the module, so that training it further cannot outdate the calibration."""
    data.serve(module, device)
    config, held = data.config, data.splits.calibration
    with seeded(config["seed"], device), exactly(device):
        scorer = _scorer(module, data, device)
        atol = _tie_tolerance(scorer, data.splits.train.at_most(min(256, held.batch_size)))
    assessed = scorer.assess(held, "Calibrating", with_plain=True)
    calibration = Calibration(assessed.scores, held.groups, assessed.strata, atol, TIE, config["seed"])
    for name in scorer.classes["names"] if scorer.classes else calibration.sizes:
        calibration.require_enough(guarantee, name)
    n = min(calibration.sizes.values())
    unit = "samples" if calibration.groups is None else "groups"
    where = "" if calibration.strata is None else " in the smallest stratum"
    log.info(
        f"With {n} calibration {unit}{where}, the smallest usable alpha is {smallest_alpha(n, guarantee.confidence):g}."
    )
    keys = {key: config["data"].get(key) for key in ("group", "stratum", "label", "normal")}
    keys |= {"group": None} if keys["group"] == "none" else {}
    return Model(scorer, calibration, guarantee, keys, assessed.plain)


def _scorer(module: Any, data: DataModule, device: torch.device) -> Scorer:
    source, train = data.source, data.splits.train
    if isinstance(module, Detector):
        module.require_learned()
        detector = snapshot(module)
    else:
        if getattr(module, "learned_from", None) is None and is_overridden("training_step", module):
            log.warning(
                "What this module has learned from is not known. The false anomaly rate holds only if it has not seen "
                "the calibration samples. To have that checked, load its checkpoint through the Trainer's ckpt_path."
            )
        detector = Own(snapshot(module), source.form)
    if not predicts_strata(data.config):
        return Scorer(detector, None).to(device).eval()
    assert source.strata is not None
    train = train[source.is_anomaly[train.indices] == 0]  # what contaminates it has no class among the normal ones
    names, classes = np.unique(source.strata[train.indices], return_inverse=True)
    features = vector_features(data.config["features"], source.form.kind)
    scorer = Scorer(detector, {"features": features, "names": names.tolist()}).to(device).eval()
    assert scorer.classifier is not None
    scorer.classifier.fit(train, torch.from_numpy(classes))
    return scorer


def _require_sample_alone(scorer: Scorer, x: torch.Tensor, scores: torch.Tensor) -> None:
    """The project's own detectors are tested for this."""
    again = torch.cat([scorer(part)["score"].double() for part in (x[:1], x[1:4], x[4:]) if len(part)])
    moved = (scores - again).abs()
    if not (moved <= NOT_ROUNDING * (scores.abs() + scores.std())).all():
        raise AnodetectError(
            f"A sample scores {scores[moved.argmax()]:.4g} in one batch and {again[moved.argmax()]:.4g} in another. "
            "The false anomaly rate needs a score that uses neither the other samples of the batch nor random numbers."
        )


def _tie_tolerance(scorer: Scorer, train: Samples) -> float:
    """How far rounding may move a score, judged on training samples. A model that scores all alike is refused."""
    x = next(train.batches("Checking"))
    noise = x[:2] + (1 + x[:2].abs()) * torch.randn(x[:2].shape).to(x.device)
    scores, alone, of_noise = (scorer(batch)["score"].double() for batch in (x, x[:1], noise))
    if not scores.isfinite().all():
        raise AnodetectError("Training samples get scores that are not finite. Lower model.lr, or rescale the data.")
    if isinstance(scorer.detector, Own) or not type(scorer.detector).__module__.startswith("anodetect."):
        _require_sample_alone(scorer, x, scores)
    tolerance = max(TIE * float(scores.abs().median()), 4 * float((scores[0] - alone).abs()))
    everything = torch.cat([scores, of_noise])
    if everything.max() - everything.min() <= 2 * tolerance:
        raise AnodetectError(
            "The model has collapsed: it gives training samples and noise the same score. Check that the data varies, "
            "train with a lower model.lr or fewer model.steps, or use model=knn."
        )
    return tolerance
