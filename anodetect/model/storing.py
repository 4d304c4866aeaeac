"""A model as the content of a checkpoint, and back."""

import codecs
import io
import os
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from anodetect.conformal.calibration import Calibration
from anodetect.conformal.scorer import load_calibration
from anodetect.conformal.sizes import Guarantee
from anodetect.data.stored import form_from, stored_form
from anodetect.detectors.detector import take_shapes
from anodetect.detectors.factory import build, class_at
from anodetect.detectors.own import Own
from anodetect.errors import AnodetectError, one_line
from anodetect.features import Features
from anodetect.model import checkpoint
from anodetect.model.calibrated import Model
from anodetect.model.scorer import Scorer
from anodetect.model.suspects import Suspects

NEW_IN_FORMAT_3 = {"skips_self", "owners", "examples"}
"""Parts of a scorer's state that start out empty."""


def content_of(model: Model) -> dict[str, Any]:
    scorer = model.scorer
    content: dict[str, Any] = {
        "spec": {
            "detector": scorer.detector.spec,
            "classes": scorer.classes,
            "committee": len(scorer.committee),
            "updates": len(scorer.updates),
        },
        "form": stored_form(scorer.form),
        "state": scorer.state_dict(),
        "calibration": model.calibration.stored() | {"scores": torch.from_numpy(model.calibration.scores)},
        "guarantee": asdict(model.guarantee),
        "keys": model.keys,
        "learned": torch.from_numpy(model.learned.copy()),
        "suspects": model.suspects.to_dict("list"),
    }
    if model.plain_scores is not None:
        content["plain_scores"] = torch.from_numpy(model.plain_scores)
    if "_target_" in scorer.detector.spec:
        content["probe"] = _probe(scorer)
    if (split := model.split_model()) is not None:
        content["split"] = content_of(split)
        # A pretrained network is in both, and torch writes one tensor once.
        state, own = content["state"], content["split"]["state"]
        own |= {name: state[name] for name in own.keys() & state.keys() if _are_equal(own[name], state[name])}
    return content


def _are_equal(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.dtype == other.dtype and one.equal(other)


def _probe(scorer: Scorer) -> torch.Tensor:
    """The scores of fixed noise, which tell whether a user's class is still what was calibrated."""
    noise = torch.rand(2, *scorer.form.shape, generator=torch.Generator().manual_seed(0))
    return scorer(noise.to(scorer.device))["score"].double()


def _scorer(content: dict[str, Any], own: Any, shared: dict[str, Features]) -> Scorer:
    spec = content["spec"]
    with torch.random.fork_rng([]):
        detector = build(spec["detector"], form_from(content["form"]), shared, own)
        scorer = Scorer(detector, spec["classes"], [detector.twin() for _ in range(spec.get("committee", 0))]).eval()
    scorer.make_room_for(spec.get("updates", 0))
    state = content["state"]
    if content.get("version", checkpoint.VERSION) < 3:
        state = {
            name: own for name, own in scorer.state_dict().items() if NEW_IN_FORMAT_3 & set(name.split("."))
        } | state
    take_shapes(scorer, state)
    scorer.load_state_dict(state)
    if "probe" in content and not torch.allclose(
        _probe(scorer), content["probe"], rtol=1e-2, atol=1e-6, equal_nan=True
    ):
        raise ValueError("it scores otherwise than when it was calibrated")
    return scorer


def _own_scorer(content: dict[str, Any], own: Any, shared: dict[str, Features]) -> Scorer:
    if "_target_" not in (spec := content["spec"]["detector"]):
        raise AnodetectError(f"It holds {spec['name']}, and needs no class. Leave model out.")
    own = class_at(own) if isinstance(own, str) else own
    try:
        return _scorer(content, own, shared)
    except Exception as error:  # whatever another class, or other arguments, provoke
        raise AnodetectError(
            f"It was saved from a {spec['_target_']}, and this one does not fit ({one_line(error)[:200]}). Give an "
            "instance, or model. keys, as in training. All that it learns must be in its parameters and buffers."
        ) from None


@torch.inference_mode(False)
def model_from(content: dict[str, Any], own: Any = None, shared: dict[str, Features] | None = None) -> Model:
    scorer = _scorer(content, None, shared or {}) if own is None else _own_scorer(content, own, shared or {})
    model = Model(
        scorer,
        Calibration.from_stored(content["calibration"]),
        Guarantee(**content["guarantee"]),
        {key: content["keys"][key] for key in ("group", "stratum", "label", "normal")}
        | {"groups_by_value": bool(content["keys"].get("groups_by_value"))},
        content["plain_scores"].numpy() if "plain_scores" in content else None,
        np.asarray(content.get("learned", []), dtype=np.int64),
        Suspects(pd.DataFrame(content["suspects"])) if "suspects" in content else Suspects(),
    )
    if "split" in content:
        own_class = own and type(scorer.detector)
        model.split = cache(partial(model_from, content["split"], own_class, scorer.detector.fixed_features))
    return model


def pickled(model: Model) -> tuple[Any, tuple[bytes, Any]]:
    """As a checkpoint, so that later releases can open it too. A user's module is pickled beside that."""
    detector, file = model.scorer.detector, io.BytesIO()
    torch.save({"version": checkpoint.VERSION, **content_of(model)}, file)
    own = detector.module if isinstance(detector, Own) else type(detector) if "_target_" in detector.spec else None
    return unpickled, (file.getvalue(), own)


@torch.inference_mode(False)
def unpickled(content: bytes, own: Any) -> Model:
    return model_from(torch.load(io.BytesIO(content), map_location="cpu", weights_only=True), own)


def checkpoint_file(path: str | os.PathLike[str]) -> Path:
    file = Path(path).expanduser()
    return file / "model.ckpt" if file.is_dir() else file


def _is_json(file: Path) -> bool:
    with file.open("rb") as opened:
        return opened.read(64).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")


@torch.inference_mode(False)
def load(path: str | os.PathLike[str], model: Any = None) -> Any:
    """Open a saved model, or the one in a run folder, on the CPU.

    One of your own class needs `model`: the class, its import path, or an instance made as in training. What
    `calibrate` returned needs its scoring function.
    """
    if (file := checkpoint_file(path)).is_file() and _is_json(file):
        return load_calibration(file, model)
    content = checkpoint.read(file)
    try:
        return model_from(content, model)
    except AnodetectError as error:
        raise AnodetectError(f"{file}: {error}") from None
    except Exception:  # whatever foreign content provokes
        raise checkpoint.damaged(file) from None
