"""anodetect beside PyOD with its defaults: MNIST digit 3, the same split, one core each."""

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


if __name__ == "__main__":
    run_parts(one_vs_all, all_vs_one)
