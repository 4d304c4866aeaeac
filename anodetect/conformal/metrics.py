"""How well scores rank anomalies, and how often each kind of sample is flagged."""

import numpy as np
import torch
from torchmetrics.functional.classification import binary_auroc, binary_average_precision, binary_stat_scores


def ranking(scores: np.ndarray, is_anomaly: np.ndarray) -> dict[str, float | None]:
    if is_anomaly.all() or not is_anomaly.any():
        return {"auroc": None, "average_precision": None}
    # torchmetrics squashes scores outside [0, 1] with a sigmoid, which makes ties. Ranks keep the order exactly.
    ranks = torch.from_numpy(np.unique(scores, return_inverse=True)[1] / len(scores))
    target = torch.from_numpy(is_anomaly.astype(np.int64))
    return {
        "auroc": round(float(binary_auroc(ranks, target)), 6),  # summed in single precision, so it can pass 1
        "average_precision": round(float(binary_average_precision(ranks, target)), 6),
    }


def rates(flagged: np.ndarray, is_anomaly: np.ndarray) -> dict[str, float | None]:
    counts = [0] * 5
    if len(flagged):
        counts = binary_stat_scores(torch.tensor(flagged).long(), torch.tensor(is_anomaly).long()).tolist()
    detected, false_alarms, passed, _, anomalies = counts
    return {
        "false_anomaly_rate": false_alarms / (false_alarms + passed) if false_alarms + passed else None,
        "detection_rate": detected / anomalies if anomalies else None,
    }


def rejection_rates(flagged: np.ndarray, classes: np.ndarray) -> dict[str, float]:
    names, index = np.unique(classes, return_inverse=True)
    shares = np.bincount(index, flagged) / np.bincount(index)
    return {str(name): float(share) for name, share in zip(names, shares, strict=True)}


def binned_auroc(normal: np.ndarray, anomalous: np.ndarray) -> float | None:
    """AUROC from two histograms over the same bins, for more values than fit in memory."""
    if not normal.sum() or not anomalous.sum():
        return None
    return float((anomalous / anomalous.sum()) @ ((normal.cumsum() - normal / 2) / normal.sum()))
