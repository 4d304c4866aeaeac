"""How well scores rank anomalies."""

import numpy as np
import torch
from torchmetrics.functional.classification import binary_auroc, binary_average_precision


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


def binned_auroc(normal: np.ndarray, anomalous: np.ndarray) -> float | None:
    """AUROC from two histograms over the same bins, for more values than fit in memory."""
    if not normal.sum() or not anomalous.sum():
        return None
    return float((anomalous / anomalous.sum()) @ ((normal.cumsum() - normal / 2) / normal.sum()))


def binned_aupro(normal: np.ndarray, by_region: np.ndarray, limit: float = 0.3) -> float | None:
    """The mean share of each defect that is covered, averaged over false positive rates up to `limit`.

    In `by_region`, the pixels of each defect weigh 1 together (Bergmann et al. 2021).
    """
    if not normal.sum() or not by_region.sum():
        return None
    false, covered = (np.append(0, side[::-1].cumsum()) / side.sum() for side in (normal, by_region))
    return float(np.interp((np.arange(3000) + 0.5) * limit / 3000, false, covered).mean())
