"""`anodetect.fit`."""

import os
from typing import Any

import numpy as np

from anodetect.config.compose import add_config_dir, compose_for_api
from anodetect.conformal.calibration import require_one_each
from anodetect.conformal.labels import as_labels
from anodetect.data.datamodule import DataModule
from anodetect.data.inputs import annotate, source_of
from anodetect.model.calibrated import Model
from anodetect.model.fitting import fit_and_calibrate
from anodetect.trainer import default_device


def fit(
    normal: Any,
    model: str | None = None,
    seed: int | None = None,
    *,
    alpha: float | None = None,
    confidence: float | None = None,
    fdr: float | None = None,
    groups: Any = None,
    strata: Any = None,
    predict_strata: bool = False,
    columns: list[str] | None = None,
    features: str | None = None,
    overrides: dict[str, Any] | None = None,
    config_dir: str | os.PathLike[str] | None = None,
) -> Model:
    """Fit a detector on most of the normal samples, and calibrate it on the rest.

    What is left at None has the default of the command line: `model="auto"`, `seed=0`, `alpha=0.05`.

    Args:
        normal: An array, tensor or DataFrame, a list of images or image files, or the path of a folder or table.
        alpha, confidence, fdr: What `flag` keeps by default. The calibration split grows to what they need.
        groups: Which samples are of one object: a value for each, a column, or a file-name pattern.
        strata: What to calibrate separately by: a value for each sample, a column, or "subfolder".
        predict_strata: Learn to predict the strata, which then need not be known at scoring time.
        columns: The columns of a table to use, in place of all but ids and timestamps.
        overrides: Any other config keys, such as `{"model.k": 5}` with `model="knn"`.
        config_dir: A folder of further configs, as for `--config-dir`. It stays known to later calls.
    """
    add_config_dir(None if config_dir is None else os.fspath(config_dir))
    given = {"seed": seed, "alpha": alpha, "confidence": confidence, "fdr": fdr} | (overrides or {})
    config = compose_for_api(model, features, {key: _plain(value) for key, value in given.items() if value is not None})
    source = source_of(normal, config["data"]["size"], [columns] if isinstance(columns, str) else columns)
    for name, key, value in (("groups", "group", groups), ("strata", "stratum", strata)):
        if isinstance(value, str):
            config["data"][key] = value
        elif value is not None:
            setattr(source, name, as_labels(value, name))
            require_one_each(name, getattr(source, name), len(source))
    if predict_strata:
        config["data"]["stratum"] = f"predicted:{strata}" if isinstance(strata, str) else "predicted"
    annotate(source, config["data"], config["seed"])
    return fit_and_calibrate(DataModule(source, config, default_device(config["trainer"]["accelerator"])), config)


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) else value
