"""The Goldstein tables that are in the data folder, and the toy arc."""

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from anodetect.config.keys import GOLDSTEIN
from anodetect.files import data_dir
from benchmarks.measure import OUT, run_parts, show, sweep


def at_hand() -> str:
    names = [name for name in GOLDSTEIN if (data_dir() / f"goldstein/{name}-unsupervised-ad.csv").exists()]
    return f"data.name={','.join(names or GOLDSTEIN)}"


def poster() -> None:
    sweep("tabular", "experiment=tabular", at_hand())


def auroc_without_development_third(run: str) -> float:
    scores = pd.read_csv(OUT / "tables" / run / "scores.csv")
    kept = scores.drop(np.flatnonzero(scores["is_anomaly"])[::3])
    return roc_auc_score(kept["is_anomaly"], kept["score"])


def seeds() -> None:
    models = "model=auto,knn,poster/nl_invs"
    runs = sweep("tables", "data=goldstein", at_hand(), models, "seed=range(5)", "logger=none")
    runs["rest"] = runs["run"].map(auroc_without_development_third)
    show("Five seeds", runs.groupby("model")[["auroc", "rest", "false_anomaly_rate"]].mean())


def toy() -> None:
    sweep("toy", "experiment=toy", "model=poster/mahalanobis,poster/nl_invs,nl_invs", "seed=range(5)", "logger=none")


if __name__ == "__main__":
    run_parts(poster, seeds, toy)
