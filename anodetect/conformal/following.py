"""A threshold that follows its own alarms, and so keeps the rate on any scores (Angelopoulos et al. 2023).

Its height above the calibrated threshold is counted in steps: `height = max(0, height + flagged - alpha)` after each
row. Nothing is flagged at a height of `SPARE_ALARMS - 1` or more, so the height stays below `SPARE_ALARMS`. Summing
that equation over any stretch of n rows gives fewer than `alpha * n + SPARE_ALARMS` alarms.
"""

from typing import Any

import numpy as np

from anodetect.conformal.calibration import Calibration, by_stratum
from anodetect.conformal.events import Course, event_metrics
from anodetect.conformal.sizes import Guarantee

SPARE_ALARMS = 10
GROWTH = 1.5
"""Each step multiplies the threshold's distance from the median calibration score by this."""
Raised = dict[str, list[float]]
"""By machine: the height just after its last alarm, and the rows since."""


def log_metrics(
    course: Course, scores: np.ndarray, flagged: np.ndarray, shifted: np.ndarray, is_anomaly: np.ndarray, alpha: float
) -> dict[str, Any]:
    """The false anomaly rate may go up to where all the alarms that the bound allows fall on normal rows."""
    metrics, is_scored = event_metrics(course, scores, flagged, shifted, is_anomaly, alpha), ~np.isnan(scores)
    most, normal = alpha * is_scored.sum() + SPARE_ALARMS * metrics["n_machines"], (is_scored & (is_anomaly == 0)).sum()
    allowed = [0.0, min(1.0, float(most / normal))] if normal else None
    return metrics | {"most_flagged": int(most), "false_anomaly_range": allowed}


def _heights(
    calibration: Calibration, guarantee: Guarantee, scores: np.ndarray, strata: np.ndarray | None
) -> np.ndarray:
    """Of scores above the calibrated threshold, in steps."""
    thresholds, held = calibration.thresholds(guarantee), dict(by_stratum(calibration.strata, len(calibration.scores)))
    heights = np.empty(len(scores))
    for name, rows in by_stratum(strata, len(scores)):
        distance = max(thresholds[name] - np.median(calibration.scores[held[name]]), 1e-30)
        heights[rows] = np.log1p((scores[rows] - thresholds[name]).clip(min=0) / distance) / np.log(GROWTH)
    return heights


def followed(
    calibration: Calibration,
    guarantee: Guarantee,
    scores: np.ndarray,
    strata: np.ndarray | None,
    candidates: np.ndarray,
    course: Course,
    raised: Raised,
) -> np.ndarray:
    """Which of the `candidates`, the rows above the calibrated threshold, are flagged. `raised` is updated."""
    flagged, heights = np.zeros(len(scores), dtype=bool), np.zeros(len(scores))
    if candidates.any():
        of_candidates = None if strata is None else strata[candidates]
        heights[candidates] = _heights(calibration, guarantee, scores[candidates], of_candidates)
    for machine, rows in course.by_machine(~np.isnan(scores)):
        after_alarm, since = raised.get(machine, (0.0, 0))
        last_alarm = -1 - since
        for number in np.flatnonzero(candidates[rows]).tolist():
            height = max(0.0, after_alarm - guarantee.alpha * (number - last_alarm - 1))
            if height < SPARE_ALARMS - 1 and heights[rows[number]] >= height:
                flagged[rows[number]], after_alarm, last_alarm = True, height + 1 - guarantee.alpha, number
        raised[machine] = [after_alarm, len(rows) - 1 - last_alarm]
    return flagged
