"""From raw input to what a detector sees."""

import json
from typing import Any

from anodetect.config.schema import check_arguments
from anodetect.errors import AnodetectError, choices
from anodetect.features.base import Features
from anodetect.features.gradients import Gradients
from anodetect.features.grids import Grids
from anodetect.features.pretrained import ARCHITECTURES, Pretrained
from anodetect.features.raw import Raw

FEATURES: dict[str, Any] = {"raw": Raw, "gradients": Gradients, "grids": Grids}

__all__ = ["Features", "build_features", "check_features"]


def check_features(spec: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The class and its arguments. Any other name than those of `FEATURES` is of a network."""
    name, arguments = str(spec["name"]), dict(spec)
    if name in FEATURES:
        del arguments["name"]
    elif name not in ARCHITECTURES:
        import timm

        if not timm.is_model(name):
            known = [*FEATURES, *ARCHITECTURES, *timm.list_models(pretrained=True)]
            raise AnodetectError(f"There is no features {name!r}, nor such a network in timm. {choices(name, known)}")
    check_arguments(kind := FEATURES.get(name, Pretrained), arguments, "features.", given=["shape"])
    return kind, arguments


def build_features(spec: dict[str, Any], shape: tuple[int, ...], shared: dict[str, Features]) -> Features:
    """Features from a name and plain arguments. Equal ones are built once."""
    if (key := json.dumps(spec, sort_keys=True)) not in shared:
        kind, arguments = check_features(spec)
        shared[key] = kind(shape, **arguments)
    return shared[key]
