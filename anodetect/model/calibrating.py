"""From a fitted module to a calibrated model."""

import copy
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning.pytorch.utilities.model_helpers import is_overridden

from anodetect.config.keys import predicts_strata
from anodetect.config.resolve import vector_features
from anodetect.conformal.calibration import Calibration
from anodetect.conformal.sizes import Guarantee, smallest_alpha
from anodetect.console import log, quietly
from anodetect.data.datamodule import DataModule, Splits
from anodetect.data.images.folder import ImageFiles
from anodetect.data.source import Samples
from anodetect.data.tables.table import Table
from anodetect.detectors.base import Detector
from anodetect.detectors.own import Own
from anodetect.detectors.trained import snapshot
from anodetect.devices import exactly, seeded
from anodetect.errors import AnodetectError
from anodetect.model.accepted import examples_for
from anodetect.model.calibrated import Model
from anodetect.model.crossing import assessed_left_out, fitted_anew
from anodetect.model.scorer import Assessment, Scorer
from anodetect.model.suspects import find_suspects, in_words

TIE = 1e-5
"""Scores that differ by this share of their size are equal up to rounding."""
NOT_ROUNDING = 0.02


def calibrated(module: Any, data: DataModule, guarantee: Guarantee, device: torch.device) -> Model:
    """The model holds a copy of the module, so that training it further cannot outdate the calibration."""
    data.serve(module, device)
    config, splits = data.config, data.splits
    with seeded(config["seed"], device), exactly(device):
        model, assessed = _model(_copy_of(module, data), splits, config, guarantee, module._trainer)
        if "path" in config["data"]:  # public data is known to be clean
            others = None if splits.is_cross else splits.train[data.source.is_anomaly[splits.train.indices] == 0]
            model.found = find_suspects(model.scorer, splits.calibration, assessed.scores, assessed.heat, others)
    model.learned = _prints_of(model.scorer.detector, splits.train)
    if splits.is_cross and model.scorer.detector.is_steady and data.pool.can_be_split:
        model.split = _with_split(model.scorer.detector, data, device)
    splits.train.extracted.clear()
    if len(model.suspects):
        log.warning(in_words(model.found, splits.calibration, model.calibration, guarantee, config["data"]))
    _announce(model := model.under(guarantee))
    return model


def _announce(model: Model) -> None:
    model.require_keeping()
    calibration, guarantee = model.calibration, model.guarantee
    n = min(calibration.sizes.values())
    unit = "samples" if calibration.groups is None else "groups"
    where = "" if calibration.strata is None else " in the smallest stratum"
    least = smallest_alpha(n, guarantee.confidence)
    log.info(f"With {n} calibration {unit}{where}, the smallest usable alpha is {least:g}.")


def _prints_of(detector: Detector, train: Samples) -> np.ndarray:
    """Copies within a group count once, so that a print which repeats does so by chance."""
    train = train if isinstance(train.source, Table) else detector.features.known_among(train)
    prints = train.source.prints(train.indices)
    if train.groups is None:
        return prints
    return pd.DataFrame({"print": prints, "group": train.groups}).drop_duplicates()["print"].to_numpy()


def _copy_of(module: Any, data: DataModule) -> Detector:
    if isinstance(module, Detector):
        module.require_learned()
        return snapshot(module)
    if getattr(module, "learned_from", None) is None and is_overridden("training_step", module):
        log.warning(
            "What this module has learned from is not known. The false anomaly rate holds only if it has not seen "
            "the calibration samples. To have that checked, load its checkpoint through the Trainer's ckpt_path."
        )
    return Own(snapshot(module), data.source.form)


def _model(
    detector: Detector, splits: Splits, config: dict[str, Any], guarantee: Guarantee, trainer: Any = None
) -> tuple[Model, Assessment]:
    held, source = splits.calibration, splits.train.source
    scorer = _scorer(detector, splits.train, config)
    atol = _tie_tolerance(scorer, splits.train.at_most(min(256, held.batch_size)))
    if splits.is_cross:
        assessed = assessed_left_out(scorer, splits.train, held, trainer)
    else:
        assessed = scorer.assess(held, "Calibrating", with_plain=True)
    origins = held.indices // source.origin_length if source.origin_length > 1 and held.groups is None else None
    calibration = Calibration(
        assessed.scores, held.groups, assessed.strata, atol, TIE, config["seed"], splits.is_cross, origins
    )
    keys = {key: config["data"].get(key) for key in ("group", "stratum", "label", "normal")}
    keys |= {"group": None} if keys["group"] == "none" else {}
    has_groups = source.groups is not None and bool(pd.Series(source.groups).duplicated().any())
    keys["groups_by_value"] = has_groups and keys["group"] is None
    return Model(scorer.eval(), calibration, guarantee, keys, assessed.plain), assessed


def _scorer(detector: Detector, train: Samples, config: dict[str, Any]) -> Scorer:
    source, classes = train.source, None
    train = train[source.is_anomaly[train.indices] == 0]  # what contaminates it has no class among the normal ones
    if predicts_strata(config):
        assert source.strata is not None
        names = np.unique(source.strata[train.indices]).tolist()
        classes = {"features": vector_features(config["features"], source.form.kind), "names": names}
    scorer = Scorer(detector, classes).to(train.device).eval()
    if scorer.classifier is not None:
        scorer.classifier.fit(train, names)
    if (
        (part := scorer.remembering).is_steady and not hasattr(part, "bank") and not part.accepts_patches
    ):  # for `update`
        examples = train[torch.randperm(len(train))[: examples_for(part.width)].numpy()]
        scorer.examples = part.scaler(part.features.extract(examples)).flatten(1)
    return scorer


def _split_model(detector: Detector, data: DataModule, device: torch.device) -> Model | None:
    """What `calibration.method=split` would give. Whatever prevents it leaves the cross-calibrated model usable."""
    form = data.source.form
    try:
        with quietly(), seeded(data.config["seed"], device), exactly(device):
            splits = data.divided(is_cross=False)
            splits.train.device = splits.calibration.device = device
            data.source.conform(splits.form)
            data.source.to(device)
            return _model(
                fitted_anew(detector, splits.train, detector.fixed_features), splits, data.config, data.guarantee
            )[0]
    except AnodetectError:
        return None
    finally:
        with quietly():
            data.source.conform(form)
            data.source.to(device)


def _with_split(detector: Detector, data: DataModule, device: torch.device) -> Callable[[], Model | None]:
    """Made now if files or costly features are at hand. Otherwise it can wait until it is needed or saved."""
    if detector.fixed_features or isinstance(data.source, ImageFiles):
        split = _split_model(detector, data, device)
        return lambda: split
    return cache(partial(_split_model, detector, copy.deepcopy(data, {id(data.trainer): None}), device))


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
