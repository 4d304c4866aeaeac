"""A sweep's summary.csv, and one run's result in words."""

from typing import Any

import pandas as pd

from anodetect.runs.folder import swept_value
from anodetect.runs.results import Results
from anodetect.runs.run import Run


def _row(run: Run, swept: list[str]) -> dict[str, Any]:
    config, metrics = run.config, run.metrics
    low, high = metrics["false_anomaly_range"] or (None, None)
    return {
        **{"model": config["model"]["name"], "data": run.data["source"]},
        **{key: config[key] if run.setting else None for key in ("setting", "digit")},
        **{"seed": run.seed, **{key: swept_value(config, key) for key in swept}},
        **{"label": config["model"].get("label"), "case": metrics.get("chosen_class") or run.data.get("name")},
        **{
            k: v
            for k, v in metrics.items()
            if k not in ("false_anomaly_range", "rejection_rate", "sizes", "chosen_class", "detector")
        },
        **{"false_anomaly_low": low, "false_anomaly_high": high, "run": run.path.name},
    }


def summary(results: Results) -> pd.DataFrame:
    """A row for each finished run: what was swept, then the scalar metrics."""
    return pd.DataFrame([_row(run, results.swept) for run in results.runs], dtype=object)


def _scored(run: Run) -> int:
    return run.metrics["n_test"] - run.metrics["n_unscored"]


def headline(run: Run) -> str:
    if not run.metrics["n_test"]:
        return "There are no test samples, so nothing was scored."
    return f"Flagged {run.metrics['n_flagged']} of {_scored(run)} at {run.guarantee}."


def against_chance(run: Run) -> str | None:
    """Whether the false anomaly rate is above, within or below the range that chance allows."""
    if not run.metrics["false_anomaly_range"]:
        return None
    rate, (low, high) = run.metrics["false_anomaly_rate"], run.metrics["false_anomaly_range"]
    return "above" if rate > high else "below" if rate < low else "within"


def facts(run: Run) -> dict[str, str]:
    metrics, found = run.metrics, {}
    for key in ("auroc", "average_precision", "pixel_auroc", "detection_rate", "false_anomaly_rate"):
        if metrics.get(key) is not None:
            found[key.replace("_", " ").replace("auroc", "AUROC")] = format(
                metrics[key], ".2%" if "rate" in key else ".4f"
            )
    if place := against_chance(run):
        allowed = "{:.2%} to {:.2%}".format(*metrics["false_anomaly_range"])
        found["false anomaly rate"] += f", {place} the {allowed} that chance allows in 9 of 10 runs"
    if metrics["n_test"] and metrics["alpha"] and metrics["false_anomaly_rate"] is metrics["detection_rate"] is None:
        found["if all were normal"] = f"{metrics['alpha'] * _scored(run):.1f} or fewer would be flagged, on average"
    if (p := metrics["batch_p_value"]) is not None:
        verdict = "It holds anomalies" if p <= run.guarantee.alpha else "No evidence of a general shift"
        found["batch as a whole"] = f"{verdict} (p {f'= {p:.2g}' if p > 1e-9 else '< 1e-9'})"
    return found


def describe(run: Run) -> str:
    rates = list((run.metrics["rejection_rate"] or {}).items())
    lines = facts(run) | ({"flagged by class": "  ".join(f"{n}: {r:.1%}" for n, r in rates[:20])} if rates else {})
    return "\n".join([headline(run), *(f"  {name:<20}{value}" for name, value in lines.items())])
