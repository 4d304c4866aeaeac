"""Detectors' names: the `anodetect.detectors` entry points."""

import tomllib
from functools import cache
from importlib.metadata import EntryPoint, entry_points

from anodetect.files import project_file

GROUP = "anodetect.detectors"


@cache
def registered() -> dict[str, EntryPoint]:
    found = {entry.name: entry for entry in entry_points(group=GROUP)}
    if (checkout := project_file("pyproject.toml")).is_file():  # a checkout runs without being installed
        declared = tomllib.loads(checkout.read_text()).get("project", {}).get("entry-points", {}).get(GROUP, {})
        found |= {name: EntryPoint(name, value, GROUP) for name, value in declared.items()}
    return found


def name_of(kind: type) -> str | None:
    address = f"{kind.__module__}:{kind.__qualname__}"
    return next((name for name, entry in registered().items() if entry.value == address), None)


def identity(kind: type) -> dict[str, str]:
    """How a config or a stored model refers to a class."""
    name = name_of(kind)
    return {"name": name} if name else {"name": kind.__name__, "_target_": f"{kind.__module__}.{kind.__qualname__}"}
