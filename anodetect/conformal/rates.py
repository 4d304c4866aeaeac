"""How often each kind of sample is flagged. Reports use this too, so it needs no torch."""

from typing import Any

import numpy as np
import pandas as pd

from anodetect.conformal import intervals


def _share(flagged: np.ndarray) -> float | None:
    return float(flagged.mean()) if len(flagged) else None


def rates(flagged: np.ndarray, is_anomaly: np.ndarray) -> dict[str, float | None]:
    return {"false_anomaly_rate": _share(flagged[is_anomaly == 0]), "detection_rate": _share(flagged[is_anomaly == 1])}


def rejection_rates(flagged: np.ndarray, classes: np.ndarray | pd.Series) -> dict[str, float]:
    index, names = pd.factorize(classes, sort=True)
    shares = np.bincount(index, flagged) / np.bincount(index)
    return {str(name): float(share) for name, share in zip(names, shares, strict=True)}


def alarm_metrics(
    flagged: np.ndarray, is_anomaly: np.ndarray, classes: Any, units: np.ndarray, is_rest: np.ndarray | None
) -> dict[str, Any]:
    """All that follows from the decisions. `units` numbers the groups, and `is_rest` is outside a development third."""
    rest = {} if is_rest is None else rates(flagged[is_rest], is_anomaly[is_rest])
    return rates(flagged, is_anomaly) | {
        "detection_interval": intervals.around(intervals.detection(flagged, is_anomaly, units, len(units))),
        "rest_detection_rate": rest.get("detection_rate"),
        "rejection_rate": rejection_rates(flagged, classes) if classes is not None and len(flagged) else None,
        "n_flagged": int(flagged.sum()),
    }


def roc(normal: np.ndarray, anomalous: np.ndarray, points: int) -> tuple[np.ndarray, np.ndarray]:
    """False anomaly and detection rates at up to twice `points` thresholds, which lie closest at the curve's ends."""
    sides, places = [np.sort(normal), np.sort(anomalous)], (1 - np.cos(np.linspace(0, np.pi, points))) / 2
    thresholds = np.unique(np.hstack([np.inf, *(s[(places * (len(s) - 1)).round().astype(int)] for s in sides)]))
    false, detected = (1 - np.searchsorted(side, thresholds[::-1]) / len(side) for side in sides)
    return false, detected
