"""Anomaly detection on images, tables and sensor logs, with the false anomaly rate that you choose."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from anodetect.errors import AnodetectError

if TYPE_CHECKING:
    from anodetect import detectors
    from anodetect.callbacks import ConformalEvaluation
    from anodetect.conformal.scorer import calibrate
    from anodetect.data.datamodule import DataModule
    from anodetect.model.calibrated import Model
    from anodetect.model.fitting import fit
    from anodetect.model.storing import load

# By default, torch's threads wait for each other in a long busy loop. Where they share their cores with other work,
# that takes several times as long as the work itself. OpenMP reads this when torch is first imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")

__all__ = ["AnodetectError", "ConformalEvaluation", "DataModule", "Model", "calibrate", "detectors", "fit", "load"]
_HOMES = {
    "ConformalEvaluation": "callbacks",
    "DataModule": "data.datamodule",
    "Model": "model.calibrated",
    "calibrate": "conformal.scorer",
    "fit": "model.fitting",
    "load": "model.storing",
}


def __getattr__(name: str) -> Any:
    """Import on first use: torch and Lightning take seconds."""
    if name == "detectors":
        return import_module("anodetect.detectors")
    if name not in _HOMES:
        raise AttributeError(f"module 'anodetect' has no attribute {name!r}")
    return getattr(import_module(f"anodetect.{_HOMES[name]}"), name)
