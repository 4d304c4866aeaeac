"""Fit on the training split, then calibrate. The command line and the Python API share this."""

from typing import Any

import numpy as np
import torch
from lightning.pytorch.loggers import Logger

from anodetect.config.resolve import describe, detector_spec, vector_features
from anodetect.conformal.calibration import Calibration
from anodetect.conformal.sizes import smallest_alpha
from anodetect.console import log
from anodetect.data.datamodule import DataModule
from anodetect.data.source import Samples
from anodetect.errors import AnodetectError
from anodetect.model.calibrated import Model, Scorer
from anodetect.trainer import Curves

TIE = 1e-5
"""Scores that differ by this share of their size are equal up to rounding."""


def fit_and_calibrate(data: DataModule, config: dict[str, Any], logger: Logger | None = None) -> Model:
    source, train, device = data.source, data.train, data.train.device
    spec: dict[str, Any] = {"detector": detector_spec(config, source.form.kind), "classes": None}
    if data.predicts_strata:
        assert source.strata is not None
        names, classes = np.unique(source.strata[train.indices], return_inverse=True)
        spec["classes"] = {"features": vector_features(config, source.form.kind), "names": names.tolist()}
    choice = describe(config, spec["detector"], source.form.kind)
    log.info(f"{choice}: {len(train)} to train, {len(data.calibration)} to calibrate.")

    gpus = [device] if device.type == "cuda" else []
    with torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng(gpus):
        torch.manual_seed(config["seed"])
        scorer = Scorer(spec, source.form).to(device).eval()
        scorer.detector.fit(train, Curves(device, logger).train)
        if scorer.classifier is not None:
            scorer.classifier.fit(train, torch.from_numpy(classes))
        train.extracted.clear()
        atol = _tie_tolerance(scorer, train.at_most(min(256, train.batch_size)))

    held = scorer.assess(data.calibration, "Calibrating")
    calibration = Calibration(held.scores, data.calibration.groups, held.strata, atol, TIE, config["seed"])
    for name in spec["classes"]["names"] if spec["classes"] else calibration.sizes:
        calibration.require_enough(data.guarantee, name)
    n = min(calibration.sizes.values())
    unit = "samples" if calibration.groups is None else "groups"
    where = "" if calibration.strata is None else " in the smallest stratum"
    log.info(
        f"With {n} calibration {unit}{where}, the smallest usable alpha is {smallest_alpha(n, config['confidence']):g}."
    )
    keys = {key: config["data"].get(key) for key in ("group", "stratum", "label", "normal")}
    return Model(scorer, calibration, data.guarantee, keys | ({"group": None} if keys["group"] == "none" else {}))


def _tie_tolerance(scorer: Scorer, train: Samples) -> float:
    """How far rounding may move a score, judged on training samples. A model that scores all alike is refused."""
    x = next(train.batches("Checking"))
    noise = x[:2] + (1 + x[:2].abs()) * torch.randn(x[:2].shape).to(x.device)
    scores, alone, of_noise = (scorer(batch)["score"].double() for batch in (x, x[:1], noise))
    if not scores.isfinite().all():
        raise AnodetectError("Training samples get scores that are not finite. Lower model.lr, or rescale the data.")
    tolerance = max(TIE * float(scores.abs().median()), 4 * float((scores[0] - alone).abs()))
    everything = torch.cat([scores, of_noise])
    if everything.max() - everything.min() <= 2 * tolerance:
        raise AnodetectError(
            "The model has collapsed: it gives training samples and noise the same score. Check that the data varies, "
            "train with a lower model.lr or fewer model.steps, or use model=knn."
        )
    return tolerance
