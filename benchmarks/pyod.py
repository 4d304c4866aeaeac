"""anodetect beside PyOD with its defaults: MNIST digit 3 on the same split, and a large table. One core each."""

from importlib import import_module
from typing import Any

import pandas as pd

from benchmarks.measure import in_new_process, run_parts, show, timed

PEERS = {"knn": "KNN", "vae": "VAE", "deep_svdd": "DeepSVDD"}


def fit_and_score(tool: str, model: str, setting: str) -> dict[str, Any]:
    """Both fit on the training split and score the calibration and test splits. Imports and loading are not timed."""
    import torch
    from sklearn.metrics import roc_auc_score

    from anodetect.config.compose import defaults
    from anodetect.data.datamodule import DataModule
    from anodetect.detectors.factory import create
    from anodetect.model.training import train as train_ours

    torch.manual_seed(0)
    module = DataModule(config := defaults(model=model, setting=setting) | {"digit": 3})
    module.setup()
    data = module.splits
    if tool == "anodetect":

        def ours() -> Any:
            fitted = train_ours(create(config, data.form), module, torch.device("cpu")).model
            return fitted.scorer.assess(data.test).scores

        scores, seconds = timed(ours)
    else:
        train, held, test = (s.read(slice(None)).flatten(1).numpy() for s in (data.train, data.calibration, data.test))
        options = {"n_features": train.shape[1]} if model == "deep_svdd" else {}
        peer = getattr(import_module(f"pyod.models.{model}"), PEERS[model])(**options)
        _, fitting = timed(peer.fit, train)
        (_, scores), scoring = timed(lambda: [peer.decision_function(x) for x in (held, test)])
        seconds = fitting + scoring
    return {"auroc": roc_auc_score(module.source.is_anomaly[data.test.indices], scores), "seconds": seconds}


def compare(setting: str) -> None:
    cases = [(tool, model, setting) for model in PEERS for tool in ("anodetect", "pyod")]
    show("Fit and score", pd.DataFrame({case: in_new_process(fit_and_score, *case) for case in cases}).T)


def one_vs_all() -> None:
    compare("one_vs_all")


def all_vs_one() -> None:
    compare("all_vs_one")


def fit_and_score_rows(tool: str, columns: int) -> dict[str, Any]:
    """100,000 rows to fit on, and as many to score, of which one in 20 has a cell of another row."""
    import numpy as np
    from pyod.models.knn import KNN
    from sklearn.ensemble import IsolationForest  # noqa: F401  ours imports it late, and imports are not timed
    from sklearn.metrics import roc_auc_score

    from anodetect import fit
    from benchmarks.speed import rows

    train, test = (rows(100_000, seed, columns).to_numpy(copy=True) for seed in (1, 2))
    test[:5000, 0] = test[-5000:, 0]
    model, fitting = timed(fit if tool == "anodetect" else KNN().fit, train)
    scores, scoring = timed(model.score if tool == "anodetect" else model.decision_function, test)
    return {"auroc": roc_auc_score(np.arange(len(test)) < 5000, scores), "fit": fitting, "score": scoring}


def table() -> None:
    cases = [(tool, columns) for columns in (5, 10, 30) for tool in ("anodetect", "pyod")]
    show("Seconds", pd.DataFrame({case: in_new_process(fit_and_score_rows, *case) for case in cases}).T)


if __name__ == "__main__":
    run_parts(one_vs_all, all_vs_one, table)
