"""Anomaly detection on images and tables, with the false anomaly rate that you choose."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from anodetect.errors import AnodetectError

if TYPE_CHECKING:
    from anodetect.api import fit
    from anodetect.conformal.scorer import calibrate
    from anodetect.model.calibrated import Model, load

__all__ = ["AnodetectError", "Model", "calibrate", "fit", "load"]
_HOMES = {"fit": "api", "calibrate": "conformal.scorer", "Model": "model.calibrated", "load": "model.calibrated"}


def __getattr__(name: str) -> Any:
    """Import on first use: torch and Lightning take seconds."""
    if name not in _HOMES:
        raise AttributeError(f"module 'anodetect' has no attribute {name!r}")
    return getattr(import_module(f"anodetect.{_HOMES[name]}"), name)
