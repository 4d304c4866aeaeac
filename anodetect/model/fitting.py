"""`anodetect.fit`."""

import os
from typing import Any

from anodetect.config.compose import add_config_dir, configured
from anodetect.config.keys import TABLE_KEYS
from anodetect.config.schema import plain
from anodetect.data.datamodule import DataModule
from anodetect.data.inputs import kind_in
from anodetect.detectors.own import require_score
from anodetect.devices import device_for, seeded
from anodetect.errors import AnodetectError
from anodetect.model.calibrated import Model
from anodetect.model.checks import idle_keys, require_acting
from anodetect.model.training import module_for, train

OF_COMMANDS = (
    "out",
    "report",
    "tsne",
    "objective",
    "logger",
    "data.path",
    "data.development",
    "calibration.sizes",
    "trainer.jobs_per_gpu",
)


def fit(
    normal: Any,
    model: Any = None,
    seed: int | None = None,
    *,
    alpha: float | None = None,
    confidence: float | None = None,
    fdr: float | None = None,
    threshold: float | None = None,
    groups: Any = None,
    strata: Any = None,
    predict_strata: bool = False,
    columns: list[str] | None = None,
    exclude: Any = None,
    missing: list[Any] | None = None,
    sheet: str | None = None,
    id: str | None = None,
    time: str | list[str] | None = None,
    region: Any = None,
    smallest_defect: float | None = None,
    features: str | None = None,
    overrides: dict[str, Any] | None = None,
    config_dir: str | os.PathLike[str] | None = None,
) -> Model:
    """Fit a detector on normal samples, and calibrate it on scores of samples that it has not learned from.

    What is left at None has the default of the command line: `model="auto"`, `seed=0`, `alpha=0.05`.

    Args:
        normal: An array, tensor or DataFrame, a torch Dataset or DataLoader, a list of images or image files, or the
            path of a folder or table.
        model: A name, a detector such as `VAE(latent=8)`, or any LightningModule with `score(x)`.
        alpha, confidence, fdr: What `flag` keeps by default. The calibration split grows to what they need.
        threshold: A score above the calibrated one, below which nothing is flagged.
        groups: Which samples are of one object or machine: a value for each, a column, or a file-name pattern.
        strata: What to calibrate separately by: a value for each sample, a column, or "subfolder".
        predict_strata: Learn to predict the strata, which then need not be known at scoring time.
        columns: The columns of a table to use, in place of all but ids and timestamps.
        exclude: Columns, files or samples to leave out, as in `model.suspects["exclude"]`.
        missing, sheet, id, time: For a table, as the `data.` keys of these names.
        region, smallest_defect: For photos, likewise.
        overrides: Any other config keys, such as `{"model.k": 5}` with `model="knn"`, or `{"trainer.max_epochs": 3}`.
        config_dir: A folder of further configs, as for `--config-dir`. It stays known to later calls.
    """
    add_config_dir(None if config_dir is None else os.fspath(config_dir))
    keys = {"seed": seed, "alpha": alpha, "confidence": confidence, "fdr": fdr, "threshold": threshold} | (
        overrides or {}
    )
    of_photos = {"data.region": region, "data.smallest_defect": smallest_defect}
    keys = {key: plain(value) for key, value in of_photos.items() if value is not None} | keys
    of_table: dict[str, Any] = dict(zip(TABLE_KEYS, (columns, exclude, missing, sheet, id, time), strict=True))
    of_table = {key: keys.pop(f"data.{key}", value) for key, value in of_table.items()}
    module, name = (None, model) if isinstance(model, str | None) else (model, "own")
    if module is not None:
        require_score(module)
    given = [key for key, value in (keys | {"features": features}).items() if value is not None]
    for key in given:
        if key in OF_COMMANDS or key.startswith("logger."):
            raise AnodetectError(f"{key} is for train.py, and would have no effect here. Leave it out.")
        if module is not None and key.startswith(("model", "features")):
            raise AnodetectError(f"{key} would have no effect on a model that exists. Give it to its constructor.")
    callbacks = keys.pop("callbacks", None)
    if not all(isinstance(one, str | None) for one in (callbacks if isinstance(callbacks, list) else [callbacks])):
        raise AnodetectError(
            "callbacks takes names, such as 'early_stopping'. For instances, use a Trainer of your own."
        )
    name = name or ("own" if "model._target_" in keys else None)
    config = configured(keys, model=name, features=features, data="folder", callbacks=callbacks)
    data = DataModule.of(normal, data=config, groups=groups, strata=strata, predict_strata=predict_strata, **of_table)
    if module is None:
        require_acting([idle_keys(config, [kind_in(data.source)])])
    with seeded(config["seed"], device := device_for(config["trainer"])):
        module = module_for(data) if module is None else module
        data.serve(module, device)
        return train(module, data, device).model
