"""A sweep's summary.csv, and one run's result in words."""

import math
from typing import Any

import pandas as pd

from anodetect.conformal.intervals import LEVEL
from anodetect.runs.folder import swept_value
from anodetect.runs.results import Results
from anodetect.runs.run import Run

RANGES = {
    "false_anomaly_range": "false_anomaly",
    **{f"{kind}{name}_interval": f"{kind}{name}" for kind in ("", "plain_") for name in ("auroc", "detection")},
}
"""The metrics that are a pair of ends, and the start of their columns' names."""
NOT_COLUMNS = (
    *RANGES,
    "rejection_rate",
    "plain_rejection_rate",
    "sizes",
    "chosen_class",
    "detector",
    "calibrated_thresholds",
    "gap",
)
EVIDENT = 0.05
"""The level at which a batch is said to hold anomalies, whatever alpha is."""


def ends_of_ranges(metrics: dict[str, Any]) -> dict[str, float | None]:
    return {
        f"{name}_{side}": end
        for key, name in RANGES.items()
        for side, end in zip(("low", "high"), metrics.get(key) or (None, None), strict=True)
    }


def _row(run: Run, swept: list[str]) -> dict[str, Any]:
    config = run.config
    return {
        **{"model": config["model"]["name"], "data": run.data["source"]},
        **{key: config[key] if run.setting else None for key in ("setting", "digit")},
        **{"seed": run.seed, **{key: swept_value(config, key) for key in swept}},
        **{"label": config["model"].get("label"), "case": "+".join(run.chosen_classes) or run.data.get("name")},
        **{key: value for key, value in run.metrics.items() if key not in NOT_COLUMNS},
        **ends_of_ranges(run.metrics),
        **{"development": run.is_development, "run": run.path.name},
    }


def summary(results: Results) -> pd.DataFrame:
    """A row for each finished run: what was swept, then the scalar metrics."""
    return pd.DataFrame([_row(run, results.swept) for run in results.runs], dtype=object)


def _scored(run: Run) -> int:
    return run.metrics["n_test"] - run.metrics["n_unscored"]


def headline(run: Run) -> str:
    if not run.metrics["n_test"]:
        return "There are no test samples, so nothing was scored."
    where = " These results are from the development split, not the test set." * run.is_development
    flagged = f"Flagged {run.metrics['n_flagged']} of {_scored(run)}"
    if not run.is_of_log:
        return f"{flagged} at {run.guarantee}.{where}"
    events = f"{(n := run.metrics['n_events'])} event{'s' * (n != 1)}"
    return f"{events}. {flagged} rows at {run.guarantee}, and {run.metrics['n_shifted']} are shifted.{where}"


def against_chance(run: Run) -> str | None:
    """Whether the false anomaly rate is above, within or below the range that chance allows."""
    if not run.metrics["false_anomaly_range"]:
        return None
    rate, (low, high) = run.metrics["false_anomaly_rate"], run.metrics["false_anomaly_range"]
    return "above" if rate > high else "below" if rate < low else "within"


def _in_brief(metrics: dict[str, Any], prefix: str = "") -> str:
    forms = {
        "auroc": "AUROC {:.4f}",
        "detection_rate": "{:.2%} detected",
        "false_anomaly_rate": "{:.2%} false anomalies",
    }
    return ", ".join(
        form.format(metrics[prefix + key]) for key, form in forms.items() if metrics.get(prefix + key) is not None
    )


def _about_the_log(run: Run) -> dict[str, str]:
    metrics = run.metrics
    found = {"bound": f"On any log of this length, at most {metrics['most_flagged']} rows are flagged"}
    if n := metrics["n_labelled_events"]:
        found["labelled events"] = (
            f"{round(n * metrics['events_found'])} of {n} have a flagged row. Flagging {100 * metrics['alpha']:g}% of "
            f"the rows at random would find {n * metrics['events_found_at_random']:.1f}"
        )
    shares = {kind: metrics[f"{kind}_flagged_or_shifted"] for kind in ("anomalous", "normal")}
    if known := [f"{share:.2%} of {kind} rows" for kind, share in shares.items() if share is not None]:
        found["flagged or shifted"] = ", ".join(known)
    return found


def facts(run: Run) -> dict[str, str]:
    metrics, found = run.metrics, {}
    for key in ("auroc", "average_precision", "pixel_auroc", "aupro", "detection_rate", "false_anomaly_rate"):
        if metrics.get(key) is not None:
            found[key.replace("_", " ").replace("auroc", "AUROC").replace("aupro", "AUPRO")] = format(
                metrics[key], ".2%" if "rate" in key else ".4f"
            )
    if metrics.get("auroc_interval"):
        found["AUROC"] += f" ({LEVEL:.0%} interval: " + "{:.4f} to {:.4f})".format(*metrics["auroc_interval"])
    if metrics.get("detection_interval"):
        found["detection rate"] += " ({:.2%} to {:.2%})".format(*metrics["detection_interval"])
    if run.is_of_log:
        found.pop("detection rate", None)  # few rows of an event are flagged, however plain it is
        found |= _about_the_log(run)
    elif place := against_chance(run):
        allowed = "{:.2%} to {:.2%}".format(*metrics["false_anomaly_range"])
        found["false anomaly rate"] += f", {place} the {allowed} that chance allows in 9 of 10 runs"
    if run.plain:
        found["paper's method"] = f"{_in_brief(run.plain.metrics)}. The other figures are of our improved score"
    if rest := _in_brief(metrics, "rest_"):
        found["rest of the test set"] = f"{rest}, without the third that data.development=true tunes on"
    is_bounded = metrics["alpha"] and not run.is_of_log
    if metrics["n_test"] and is_bounded and metrics["false_anomaly_rate"] is metrics["detection_rate"] is None:
        found["if all were normal"] = f"{metrics['alpha'] * _scored(run):.1f} or fewer would be flagged, on average"
    if (p := metrics["batch_p_value"]) is not None:
        verdict = "It holds anomalies" if p <= EVIDENT else "No evidence of anomalies"
        found["batch as a whole"] = f"{verdict} (p {f'= {p:.2g}' if p > 1e-9 else '< 1e-9'})"
    if "drifted" in metrics and _scored(run):
        found["drift"] = _drift(run)
    return found | _thresholds(run)


def _drift(run: Run) -> str:
    if (place := run.metrics["drifted_at"]) is None:
        return "None found: in this order, the scores do not rise above the calibration data's"
    return (
        f"By sample {place + 1} of {run.metrics['n_test']}, scores had stopped looking like the calibration data's. "
        "Either anomalies have become common, or the process has changed and needs recalibrate"
    )


def _between(low: float, high: float) -> str:
    """The middle, on a logarithmic scale if there is one, with no more digits than it needs."""
    middle = math.sqrt(low * high) if low > 0 else (low + high) / 2
    rounded = (f"{middle:.{digits}g}" for digits in range(2, 18))
    return next(f"{float(text):.15g}" for text in rounded if abs(float(text) - middle) <= (middle - low) / 4)


def _thresholds(run: Run) -> dict[str, str]:
    found = {}
    if cuts := run.metrics.get("calibrated_thresholds"):
        shown = [f"{cut:.4g}" + (f" for {name}" if name else "") for name, cut in cuts.items()]
        found["calibrated threshold"] = ", ".join(shown[:8]) + ", ..." * (len(shown) > 8)
        found["calibrated threshold"] += ", and higher for a while after each alarm" * run.is_of_log
    if (gap := run.metrics.get("gap")) and cuts:
        found["clear gap"] = f"No normal sample scores above {gap[0]:.4g}, and no known anomaly below {gap[1]:.4g}"
        found["clear gap"] += f". threshold={_between(*gap)} would cut there" * (run.guarantee.threshold is None)
    return found


def describe(run: Run) -> str:
    rates = list((run.metrics["rejection_rate"] or {}).items())
    lines = facts(run) | ({"flagged by class": "  ".join(f"{n}: {r:.1%}" for n, r in rates[:20])} if rates else {})
    return "\n".join([headline(run), *(f"  {name:<22}{value}" for name, value in lines.items())])
