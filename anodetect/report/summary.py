"""The table of a sweep."""

from pathlib import Path
from typing import Any

import pandas as pd

from anodetect.config.compose import flattened
from anodetect.report.folder import WITHOUT_EFFECT, RunFolder, finished_runs, swept_value
from anodetect.report.published import CIFAR_CLASSES, published

STANDARD = ["model", "data", "setting", "digit", "seed"]


def _row(run: RunFolder, config: dict[str, Any], swept: list[str]) -> dict[str, Any]:
    metrics, data = run.metrics(), config["data"]
    by_class = {key: config[key] if data.get("setting") else None for key in ("setting", "digit")}
    low, high = metrics.pop("false_anomaly_range") or (None, None)
    classes = list(metrics.pop("rejection_rate") or ())
    return {
        **{"model": config["model"]["name"], "data": data["source"], **by_class, "seed": config["seed"]},
        **{key: swept_value(config, key) for key in swept},
        **{"label": config["model"].get("label"), "case": metrics.pop("chosen_class", None) or data.get("name")},
        **metrics,
        **{"false_anomaly_low": low, "false_anomaly_high": high, "run": run.path.name, "classes": classes},
    }


def _differing(configs: list[dict[str, Any]]) -> list[str]:
    """Keys that differ among the runs of one method on one data set, as when a sweep was extended with others."""
    first: dict[tuple[Any, ...], dict[str, Any]] = {}
    keys = []
    for config in configs:
        flat = flattened({key: value for key, value in config.items() if key not in WITHOUT_EFFECT})
        other = first.setdefault((flat["model.name"], flat.get("model.label"), flat["data.source"]), flat)
        keys += [key for key in flat if key in other and flat[key] != other[key]]
    return ["features" if key == "features.name" else key for key in keys]


def summary(root: Path) -> pd.DataFrame:
    """A row for each finished run: what was swept, then the scalar metrics."""
    runs = [(run, config) for run in finished_runs(root) if "run" not in (config := run.config())]
    runs.sort(key=lambda pair: pair[1]["record"].get("job", 0))
    configs = [config for _, config in runs]
    named = [key for config in configs for key in config["record"].get("swept", [])]
    swept = [key for key in dict.fromkeys([*named, *_differing(configs)]) if key not in STANDARD]
    table = pd.DataFrame([_row(run, config, swept) for run, config in runs], dtype=object)
    table.attrs["swept"] = swept
    return table


def _block(runs: pd.DataFrame, source: str, setting: str, swept: list[str]) -> str:
    """Methods down and classes or tables across, each with the published row below it."""
    name = runs["label"].fillna(runs["model"])
    method = name
    for key in swept:
        if key != "data.name" and runs[key].astype(str).nunique() > 1:
            method = method + (f" {key}=" + runs[key].map(str)).where(runs[key].notna(), "")
    runs = runs.assign(method=method, name=name, case=runs["case"].fillna(""))
    cases = sorted(dict.fromkeys(runs["case"]), key=lambda case: int(case) if case.isdecimal() else 0)
    comparable = source != "classes" or set(runs["classes"].iloc[0]) == set(CIFAR_CLASSES)
    paper, rows = "paper" if source == "mnist" else "poster", []
    for label, own in runs.groupby("method", sort=False):
        auroc = own["auroc"].astype(float).groupby(own["case"]).mean().reindex(cases)
        rates = own[["false_anomaly_rate", "detection_rate"]].astype(float).groupby(own["case"]).mean().mean()
        rows.append([label, *auroc, auroc.mean(), *rates])
        if len(
            theirs := pd.Series(published(source, setting, own["name"].iloc[0] if comparable else ""))
            .reindex(auroc.dropna().index)
            .dropna()
        ):
            rows.append([f"  {paper}", *theirs.reindex(cases), theirs.mean(), None, None])
    table = pd.DataFrame(rows, columns=["", *cases, "mean", "false anomalies", "detected"])
    table = table.iloc[:, 1:].astype(float).set_axis(table.iloc[:, 0].tolist())
    table = table.iloc[:, 1:].rename(columns={"mean": "AUROC"}) if cases == [""] else table
    seeds = runs["seed"].nunique()
    lines = [f"AUROC on {source}{f', {setting}' if setting else ''}{f', mean of {seeds} seeds' if seeds > 1 else ''}"]
    lines.append(table.to_string(float_format="{:.3f}".format, na_rep=""))
    if paper == "poster" and len(rows) > runs["method"].nunique():
        lines.append("The poster trains on all normal data; these runs hold some out to calibrate.")
        if source == "goldstein":
            lines.append("These runs also scale the columns, each as its model.scaling says.")
        if source == "classes":
            lines.append("The poster's figures are for CIFAR-10's original, lossless images.")
    return "\n".join(lines)


def tables(runs: pd.DataFrame) -> str:
    """The AUROC table of each data set and setting, with the mean false anomaly and detection rates."""
    blocks = runs.groupby([runs["data"], runs["setting"].fillna("")], sort=False)
    return "\n\n".join(_block(block, source, setting, runs.attrs["swept"]) for (source, setting), block in blocks)


def describe(metrics: dict[str, Any]) -> str:
    """One run's result in a few lines."""
    if not metrics["n_test"]:
        return "There are no test samples, so nothing was scored."
    kept = ", ".join(f"{key}={metrics[key]}" for key in ("alpha", "confidence", "fdr") if metrics.get(key))
    lines = [f"Flagged {metrics['n_flagged']} of {metrics['n_test']} at {kept}."]
    for key, name in (
        ("auroc", "AUROC"),
        ("average_precision", "average precision"),
        ("pixel_auroc", "pixel AUROC"),
        ("detection_rate", "detection rate"),
        ("false_anomaly_rate", "false anomaly rate"),
    ):
        if metrics.get(key) is not None:
            lines.append(f"  {name:<20}{metrics[key]:.4f}")
    if metrics["false_anomaly_range"]:
        lines[-1] += "  (chance allows {:.4f} to {:.4f} in 9 of 10 runs)".format(*metrics["false_anomaly_range"])
    if rates := metrics["rejection_rate"]:
        lines.append(
            f"  {'flagged by class':<20}" + "  ".join(f"{name}: {rate:.1%}" for name, rate in list(rates.items())[:20])
        )
    if (p := metrics["batch_p_value"]) is not None:
        verdict = "It holds anomalies" if p <= (metrics["alpha"] or metrics["fdr"]) else "No evidence of anomalies"
        lines.append(f"  {'batch as a whole':<20}{verdict} (p = {p:.2g})")
    return "\n".join(lines)
