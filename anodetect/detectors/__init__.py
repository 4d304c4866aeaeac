"""Detectors, found by name through the `anodetect.detectors` entry points."""

import json
import tomllib
from dataclasses import fields
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from inspect import signature
from typing import Any

from anodetect.detectors.base import Detector, Schedule, Trained
from anodetect.errors import AnodetectError, listed
from anodetect.features import FEATURES, Features
from anodetect.features.raw import Raw
from anodetect.files import project_file

GROUP = "anodetect.detectors"

__all__ = ["Detector", "Schedule", "Trained", "build", "build_features", "registered"]


@cache
def registered() -> dict[str, EntryPoint]:
    found = {entry.name: entry for entry in entry_points(group=GROUP)}
    if (checkout := project_file("pyproject.toml")).is_file():  # a checkout runs without being installed
        declared = tomllib.loads(checkout.read_text()).get("project", {}).get("entry-points", {}).get(GROUP, {})
        found |= {name: EntryPoint(name, value, GROUP) for name, value in declared.items()}
    return found


def _construct(kind: Any, /, **arguments: Any) -> Any:
    try:
        signature(kind).bind(**arguments)
    except TypeError as error:
        raise AnodetectError(f"The config does not fit {kind.__name__}: {error}. See its keys with --help.") from None
    return kind(**arguments)


def build_features(spec: dict[str, Any], shape: tuple[int, ...], shared: dict[str, Features]) -> Features:
    """Features from a name and plain arguments. Equal ones are built once."""
    if (key := json.dumps(spec, sort_keys=True)) not in shared:
        shared[key] = _construct(FEATURES[spec["name"]], shape=shape, **{k: v for k, v in spec.items() if k != "name"})
    return shared[key]


def build(spec: dict[str, Any], shape: tuple[int, ...], shared: dict[str, Features] | None = None) -> Detector:
    """An untrained detector for input of this shape, from a name, plain arguments and those of its features."""
    arguments, shared = dict(spec), {} if shared is None else shared
    if (name := arguments.pop("name")) not in registered():
        raise AnodetectError(
            f"No detector {name!r} is installed, only {listed(registered(), 24)}. Install its package."
        )
    if "members" in arguments:  # each has its own features, so the ensemble passes raw input on
        arguments |= {
            "features": Raw(shape, max(shape)),
            "members": [build(m, shape, shared) for m in arguments["members"]],
        }
    else:
        arguments["features"] = build_features(arguments["features"], shape, shared)
    detector = registered()[name].load()
    if issubclass(detector, Trained):
        arguments["schedule"] = Schedule(**{field.name: arguments.pop(field.name) for field in fields(Schedule)})
    return _construct(detector, **arguments)
