"""New models from an old one and fresh normal samples. Neither needs the old data."""

import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from anodetect.conformal.batch import alarms_beyond
from anodetect.conformal.calibration import require_one_each
from anodetect.conformal.labels import as_labels
from anodetect.conformal.scorer import warn_if_idle
from anodetect.conformal.sizes import Guarantee
from anodetect.console import log
from anodetect.data.inputs import annotation
from anodetect.data.logs.log import Log
from anodetect.data.source import Samples, Source
from anodetect.devices import exactly, seeded
from anodetect.errors import AnodetectError, listed
from anodetect.model.accepted import examples_for
from anodetect.model.scorer import Scorer
from anodetect.model.suspects import Suspects, find_suspects, in_words

if TYPE_CHECKING:
    from anodetect.model.calibrated import Model

UNUSUAL = 0.2
"""A sample with a higher p-value teaches nothing, and would only make room for anomalies beside it."""
USUAL_PATCH = 0.8
"""Of that score. A patch that is nearer to the memory bank is known already."""
MOST_ACCEPTED = 20_000
TOO_UNLIKELY = 0.001


def _is_learned(model: "Model", samples: Samples) -> np.ndarray:
    """Where rows repeat by chance, so do fresh ones: as many as have one twin in training will equal a single one."""
    prints, counts = np.unique(model.learned, return_counts=True)
    is_seen = np.isin(samples.source.prints(samples.indices), prints[counts == 1])
    by_chance = len(samples) * 2 * (counts == 2).sum() / max(1, len(model.learned))
    return is_seen & (is_seen.sum() > by_chance + 4 * np.sqrt(by_chance))


def _unseen(model: "Model", samples: Samples) -> Samples:
    is_seen = _is_learned(model, samples)
    if is_seen.all():
        raise AnodetectError(f"{samples.source.name}: the model has learned from all of it. Give fresh normal samples.")
    if is_seen.any():
        names = listed(samples.source.ids[samples.indices[is_seen]], 3)
        log.warning(f"The model has learned from {is_seen.sum()} of these samples, which cannot calibrate it: {names}.")
    return samples[~is_seen]


def _warn_if_too_low(model: "Model", scores: np.ndarray) -> None:
    """People like to recalibrate on what has passed, which lowers the threshold each time."""
    old = np.sort(model.calibration.scores)
    rank = max(1, Guarantee(model.guarantee.alpha).largest_rank(len(old)))
    none_is_unlikely = 1 - alarms_beyond([(len(old), rank, len(scores))], 1) < TOO_UNLIKELY
    if (scores.max() <= old[-rank] and none_is_unlikely) or np.median(scores) < old[len(old) // 50]:
        log.warning(
            "These samples score lower than chance allows. If they were chosen because they passed, or are of objects "
            "that the model has learned, it will flag more than its stated rate. Use all samples of a new period."
        )


def _with_groups(model: "Model", source: Source, groups: Any) -> dict[str, Any]:
    """Give the source its groups, and return the new model's keys. Groups that training was told of must be known."""
    if groups is None and model.keys["groups_by_value"]:
        raise AnodetectError("This model was fitted with groups=. Give those of the fresh samples too, or 'none'.")
    if groups is not None and not isinstance(groups, str):
        source.groups = as_labels(groups, "groups")
        require_one_each("groups", source.groups, len(source))
        return model.keys | {"group": None, "groups_by_value": True}
    if (name := groups or model.keys["group"]) == "none":
        source.groups, name = np.arange(len(source)), None
    elif name is not None:
        source.groups = annotation(source, name, "data.group")
    return model.keys | {"group": name, "groups_by_value": False}


def recalibrated(
    model: "Model", samples: Samples, guarantee: Guarantee, data: dict[str, Any]
) -> tuple["Model", Samples]:
    """The new model, and the samples that calibrate it. `data` has the given `group`, `exclude` and `path`."""
    source, scorer, keys = samples.source, copy.deepcopy(model.scorer), model.keys
    if isinstance(source, Log) and data.get("group") is not None:
        raise AnodetectError("A log keeps the machines' column of its training. Leave the groups out.")
    if not isinstance(source, Log):
        keys = _with_groups(model, source, data.get("group"))
    source.require_readable(samples.indices)
    samples = _unseen(model, samples)
    samples.groups = source.groups_of(samples.indices)
    if isinstance(source, Log):
        source.restart(scorer.form, samples.indices)
        for part in (part for part in scorer.modules() if hasattr(part, "form")):
            vars(part)["form"] = source.form
    assessed = scorer.assess(samples, "Calibrating", with_plain=True)
    if model.calibration.strata is not None and assessed.strata is None:
        raise AnodetectError(f"This model is calibrated per stratum ({listed(model.calibration.sizes)}): give strata=.")
    calibration = replace(
        model.calibration,
        scores=assessed.scores,
        groups=samples.groups,
        strata=assessed.strata,
        is_cross=False,
        origins=None,
    )
    for name in model.calibration.sizes | calibration.sizes:
        if (n := calibration.sizes.get(name, 0)) < guarantee.samples_needed:
            unit, where = "samples" if samples.groups is None else "groups", f" in stratum {name!r}" if name else ""
            raise AnodetectError(
                f"{samples.source.name} has {n} fresh normal {unit}{where}, but {guarantee} needs "
                f"{guarantee.samples_needed}. Add some, or raise alpha. To stop single false alarms, use update."
            )
    if not model.is_of_log:
        _warn_if_too_low(model, assessed.scores)
    with seeded(calibration.seed, samples.device), exactly(samples.device):
        suspects = find_suspects(model.scorer, samples, assessed.scores, assessed.heat)
    before, after = (own.thresholds(Guarantee(guarantee.alpha)).get("") for own in (model.calibration, calibration))
    moved = "" if before is None or after is None else f" The threshold moves from {before:.4g} to {after:.4g}."
    log.info(
        f"Recalibrated on {len(samples)} samples.{moved} The rate holds if they were taken as they came, and not "
        "picked by their looks or by the model's verdict."
    )
    warn_if_idle(guarantee, calibration)
    if len(suspects.rows):
        log.warning(in_words(suspects, samples, calibration, guarantee, data))
    new = replace(model, scorer=scorer, calibration=calibration, guarantee=guarantee, keys=keys)
    return replace(new, plain_scores=assessed.plain, found=suspects, split=None), samples


def _accept(scorer: Scorer, samples: Samples, model: "Model") -> None:
    """`scorer` is a copy of the model's."""
    part, is_of_patches = scorer.remembering, scorer.detector.accepts_patches
    if not len(scorer.examples) and (remembered := part.remembered()) is not None and not is_of_patches:
        scorer.examples = remembered[torch.randperm(len(remembered))[: examples_for(part.width)]]
    if len(scorer.examples) < 2 and not is_of_patches:
        raise AnodetectError(
            f"{scorer.detector.spec['name']} keeps none of its training samples to set new ones beside, so it cannot "
            "be updated. Recalibrate it, or train again on the old and the new samples."
        )
    usual = min(model.calibration.thresholds(Guarantee(max(UNUSUAL, model.guarantee.alpha))).values())
    if not len(unusual := samples[scorer.assess(samples).scores > usual]):
        return
    if is_of_patches:
        return scorer.detector.accept(unusual, USUAL_PATCH * usual)
    earlier = [update.added for update in scorer.accepted]
    if len(unusual) + sum(map(len, earlier)) > MOST_ACCEPTED:
        raise AnodetectError(f"Updates can add {MOST_ACCEPTED:,} unusual samples in all. With so many, train again.")
    scorer.make_room_for(1)
    z = part.scaler(part.features.extract(unusual))
    scorer.accepted[-1].fit(z, scorer.examples, earlier, model.calibration.scores)


def _updated(model: "Model", samples: Samples) -> "Model":
    scorer = copy.deepcopy(model.scorer)
    with seeded(model.calibration.seed, samples.device), exactly(samples.device):
        _accept(scorer, samples, model)
    learned = np.append(model.learned, np.setdiff1d(samples.source.prints(samples.indices), model.learned))
    return replace(model, scorer=scorer, learned=learned, found=Suspects(), split=None)


def updated(model: "Model", samples: Samples) -> "Model":
    if model.is_of_log:
        raise AnodetectError(
            "A log's rows cannot be learned one by one. After a change that is to stay, recalibrate on rows since "
            "then. For anything else, train again on the old and the new rows."
        )
    samples.source.require_readable(samples.indices)
    new = _updated(model, samples)
    if (split := model.split_model()) is not None:
        source = copy.copy(samples.source)
        source.conform(split.scorer.form)
        split = _updated(split, Samples(source, samples.indices, device=samples.device))
        new.split = lambda: split
    log.info(
        f"Learned {len(samples)} more samples as normal. They do not calibrate, since they may be hand-picked. No "
        "score rises, so the stated rate still holds. If the process has changed, recalibrate on other fresh samples."
    )
    return new
