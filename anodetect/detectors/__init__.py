"""One LightningModule a file. Every registered detector can be imported from here by the name of its class."""

from typing import Any

from anodetect.detectors.base import Detector, Schedule, Trained
from anodetect.detectors.registry import registered

__all__ = ["Detector", "Schedule", "Trained", "registered"]


def __getattr__(name: str) -> Any:
    if (entry := next((entry for entry in registered().values() if entry.attr == name), None)) is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return entry.load()


def __dir__() -> list[str]:
    return [*__all__, *(entry.attr for entry in registered().values())]
