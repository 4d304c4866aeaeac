"""From a config, a path or a Python object to a source."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from anodetect.config.resolve import TABULAR, kinds_of
from anodetect.conformal.labels import spell
from anodetect.console import log, quietly
from anodetect.data.contamination import spare_anomalies
from anodetect.data.datasets import unpacked
from anodetect.data.development import third_of_test, use_sixth_of_training, use_third_of_test
from anodetect.data.images import folder
from anodetect.data.images.arrays import ImageArray
from anodetect.data.images.form import Framing
from anodetect.data.images.source import Images
from anodetect.data.logs.finding import log_or_table
from anodetect.data.logs.log import Log, LogForm
from anodetect.data.public import sets
from anodetect.data.settings import apply_setting
from anodetect.data.source import UNKNOWN, Form, Source
from anodetect.data.splits import hold_out
from anodetect.data.tables.files import read_table
from anodetect.data.tables.form import TableForm
from anodetect.data.tables.grid import Grid
from anodetect.data.tables.survey import Choices
from anodetect.data.tables.table import Table
from anodetect.errors import AnodetectError, listed
from anodetect.files import existing


def is_path(x: Any) -> bool:
    return isinstance(x, str | os.PathLike)


def _as_frame(x: Any, is_to_score: bool) -> Any:
    """A DataFrame, if x is any kind of table with names."""
    if isinstance(x, pd.Series) and not is_to_score:
        return x.to_frame()
    if isinstance(x, dict | pd.Series):
        return pd.DataFrame([x]) if np.ndim(next(iter(dict(x).values()), 0)) == 0 else pd.DataFrame(x)
    if isinstance(x, list) and x and all(isinstance(row, dict) for row in x):
        return pd.DataFrame(x)
    if type(x).__name__ == "LazyFrame":
        x = x.collect()
    if hasattr(x, "__arrow_c_stream__") and hasattr(x, "columns") and not isinstance(x, pd.DataFrame):
        return pa.table(x).to_pandas()  # from Polars, Arrow or DuckDB
    return x


def _table(name: str, x: pd.DataFrame | Grid, chosen: Choices | None) -> Table:
    try:
        grid = x if isinstance(x, Grid) else Grid.of(x)
    except AnodetectError as error:
        raise AnodetectError(f"{name}: {error}") from None
    return Table(name, grid, chosen)


def _in_memory(x: Any, name: str, chosen: Choices | None = None, form: Form | None = None) -> Source:
    if isinstance(x, Dataset | DataLoader):
        x = unpacked(x)
    if isinstance(x, list | tuple) and x and all(is_path(i) or isinstance(i, Image.Image) for i in x):
        files = [existing(i) if is_path(i) else i for i in x]
        ids = [file.as_posix() if isinstance(file, Path) else f"image {i}" for i, file in enumerate(files)]
        return folder.ImageFiles(name, files, ids)
    if isinstance(x := _as_frame(x, is_to_score=form is not None), pd.DataFrame | Grid):
        return _table(name, x, chosen)
    try:
        array = _as_array(x)
    except ValueError:
        return ImageArray(name, _images_of_several_sizes(x, name))
    if array.dtype.names:
        return _table(name, pd.DataFrame(array), chosen)
    is_list_of_images = isinstance(x, list | tuple) and array.ndim > 2 and hasattr(x[0], "shape")
    if form is not None and not is_list_of_images and _is_one_sample(array.shape, form):
        array = array[None]
    if array.ndim in (1, 2) and array.dtype.kind != "c":
        return _table(name, pd.DataFrame(array), chosen)
    if array.ndim not in (3, 4) or array.dtype.kind not in "biuf" or not len(array):
        raise AnodetectError(
            f"{name} is {type(x).__name__} of shape {array.shape}. Give rows (n, columns), images (n, height, width) "
            "with or without channels, a DataFrame, a torch Dataset or DataLoader, or the path of a folder or table."
        )
    return ImageArray(name, _as_tensor(array))


def _as_array(x: Any) -> np.ndarray:
    if isinstance(x, torch.Tensor):
        x = x.detach().cpu().float() if x.dtype == torch.bfloat16 else x.detach().cpu()
    return np.asarray(x)


def _as_tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))


def _images_of_several_sizes(x: Any, name: str) -> list[torch.Tensor]:
    arrays = [_as_array(item) if hasattr(item, "shape") else np.zeros(0) for item in x]
    if not all(array.ndim in (2, 3) and array.dtype.kind in "biuf" for array in arrays):
        raise AnodetectError(f"The samples of {name} differ in shape. Give rows of one length, or arrays of images.")
    return [_as_tensor(array) for array in arrays]


def _is_one_sample(shape: tuple[int, ...], form: Any) -> bool:
    if form.kind in TABULAR:
        return len(shape) == 1 and len(form.header) > 1
    is_colour = form.channels == form.given_channels == 3
    return len(shape) == 2 or (len(shape) == 3 and (shape[2] in (1, 3, 4) or (shape[0] == 3 and is_colour)))


def _all_normal(source: Source) -> Source:
    source.is_anomaly[:] = 0
    if isinstance(source, Table):  # an empty row of a DataFrame keeps its number, but is no sample
        source.is_anomaly[source.blank_rows()] = UNKNOWN
    return source


def source_of(x: Any, chosen: Choices) -> Source:
    """The user's normal samples."""
    if not is_path(x):
        if chosen.sheet is not None:
            raise AnodetectError("sheet= is for the path of a spreadsheet. Leave it out.")
        source = _all_normal(_in_memory(x, "The data", chosen))
    elif (path := existing(x)).is_dir():
        source = folder.training_folder(path)
    else:
        source = _all_normal(_in_memory(read_table(path, chosen.sheet), str(x), chosen))
    if not isinstance(source, Table) and replace(chosen, exclude=None) != Choices():
        raise AnodetectError(f"{source.name} holds images, so it takes no columns, missing, id or time.")
    return source


def source_to_score(x: Any, form: Form, sheet: Any = None, is_normal: bool = False) -> Source:
    """New samples, in the form that a model was fitted on. A folder that `is_normal` is read as for training."""
    source: Source
    if sheet is not None and not (is_path(x) and isinstance(form, TableForm)):
        raise AnodetectError("data.sheet is for the path of a spreadsheet. Leave it out.")
    if not is_path(x):
        source = _in_memory([x] if isinstance(x, Image.Image) else x, "The input", form=form)
    elif (path := existing(x)).is_dir() or path.suffix.lower() in folder.SUFFIXES:
        source = folder.training_folder(path) if is_normal and path.is_dir() else folder.input_images(path)
    else:
        source = _in_memory(read_table(path, sheet, form if isinstance(form, TableForm) else None), str(x), form=form)
    if isinstance(source, Table) != (form.kind in TABULAR):
        wanted = "a table: give rows" if form.kind in TABULAR else "images: give images"
        raise AnodetectError(f"{source.name} does not suit this model, which was fitted on {wanted}.")
    if isinstance(source, Table) and isinstance(form, LogForm):
        source = Log(source, form.clock, form.machine)
    source.conform(form)
    return source


def annotation(source: Source, value: Any, key: str, feature: bool = False) -> np.ndarray:
    """The groups or strata that a column name, a file-name pattern or the word `subfolder` stands for."""
    if isinstance(source, Table):
        return source.labels(value, key, feature)
    if isinstance(source, folder.ImageFiles) and (key == "data.group" or value == "subfolder"):
        return source.matches(str(value)) if key == "data.group" else source.subfolders(key)
    raise AnodetectError(
        f"{key}={value} means nothing for {source.name}: a table has columns, a folder has 'subfolder'."
    )


def annotate(source: Source, data: dict[str, Any], seed: int) -> Source:
    """Apply the keys of `data` that say what its samples are. The user's own table may turn out a log."""
    if isinstance(source, Images):
        source.framing = Framing.of(data)
    elif keys := [key for key in ("region", "smallest_defect") if data.get(key) is not None]:
        raise AnodetectError(f"{source.name} is a table, so it takes no {keys[0]}.")
    if (group := data.get("group")) is not None:
        source.groups = np.arange(len(source)) if group == "none" else annotation(source, group, "data.group")
    if (stratum := data.get("stratum")) is not None:
        predicted, _, column = str(stratum).partition(":")
        if predicted != "predicted":
            source.strata = annotation(source, stratum, "data.stratum", feature=True)
        elif not column and data.get("setting"):
            source.strata = source.classes
        elif column or source.strata is None:
            source.strata = annotation(source, column or "subfolder", "data.stratum")
    if data.get("label") is not None:
        data["normal"] = _label_rows(source, data["label"], data["normal"])
    if isinstance(source, Table) and "path" in data:
        source = log_or_table(source, group)
    if data.get("label") is not None:
        normal = source.by_age(np.flatnonzero(source.is_anomaly == 0))
        groups = source.groups_of(normal)
        rng = None if source.in_time_order else np.random.default_rng([seed, 0])
        source.in_test[:] = True
        source.in_test[normal] = hold_out(len(normal), groups, data["test_share"], len(normal), rng)
    return source


def _label_rows(source: Source, label: Any, normal: Any) -> str:
    """Take classes from a column. Returns the normal value, by default that of most rows."""
    source.classes = annotation(source, label, "data.label")
    folded = pd.Series(source.classes).str.casefold()
    shares = folded.value_counts(normalize=True)
    if normal is None:
        if shares.iloc[0] < 2 / 3:
            raise AnodetectError(f"Set data.normal to the normal value of {label!r}: one of {listed(shares.index)}.")
        log.warning(f"Taking {label}={shares.index[0]} ({shares.iloc[0]:.0%} of rows) as normal; see data.normal.")
    if (normal := str(shares.index[0]) if normal is None else spell(normal).casefold()) not in shares:
        raise AnodetectError(f"data.normal={normal} is in no row of {label!r}, which holds {listed(shares.index)}.")
    source.is_anomaly = (folded != normal).to_numpy(np.int8)
    return normal


def label_if_present(source: Source, label: Any, normal: str | None) -> None:
    """New rows may come with the label column, wholly or partly filled, or without it."""
    if label is not None and isinstance(source, Table) and (name := source.grid.find(label)) is not None:
        source.classes = source.grid.columns[name].spelled()
        source.is_anomaly = np.where(
            source.classes == "", UNKNOWN, pd.Series(source.classes).str.casefold() != normal
        ).astype(np.int8)


def kind_of(config: dict[str, Any]) -> str:
    """The kind of data, judged by a few samples if the config does not say."""
    kinds = kinds_of(config["data"])
    return kinds[0] if len(kinds) == 1 else kind_in(open_source(config))


def kind_in(source: Source) -> str:
    if isinstance(source, Table):
        return source.kind
    with quietly():
        return source.learn_form(np.flatnonzero(~source.in_test)[:: 1 + len(source) // 20]).kind


def open_source(config: dict[str, Any]) -> Source:
    """The source that the `data` group of a config describes."""
    data, seed = config["data"], config["seed"]
    source: Source
    if "path" in data and data["path"] is None:
        raise AnodetectError(f"data={data['source']} needs data.path, the place of your data.")
    match data["source"]:
        case "folder":
            source = folder.training_folder(existing(data["path"]))
        case "table":
            source = _in_memory(
                read_table(existing(data["path"]), data.get("sheet")), data["path"], chosen=Choices.of(data)
            )
            if not isinstance(source, Table):
                raise AnodetectError(f"{data['path']} holds images. Give it to anodetect.fit, or save them as files.")
            _all_normal(source)
        case "goldstein":
            source = sets.goldstein(data["name"], seed, data["development"])
        case "toy":
            source = sets.toy(data, seed)
        case "classes":
            source = folder.class_folders(existing(data["path"]))
        case name:
            source = sets.images(name, data["classes"])
    if data.get("setting"):
        apply_setting(source, config["setting"], config["digit"], data.get("classes"))
    source = annotate(source, data, seed)
    source.exclude(Choices.of(data).exclude or [])
    _set_development_apart(source, data)
    if data.get("contamination") is not None:
        spare_anomalies(source, seed)
    return source


def _set_development_apart(source: Source, data: dict[str, Any]) -> None:
    source.is_development = data["development"]
    if source.is_development:
        log.info("This run is tested on the development split, which is for tuning.")
    if data.get("setting"):
        if source.is_development:
            use_sixth_of_training(source)
    elif data["source"] != "goldstein":  # which draws its own
        if source.is_development:
            use_third_of_test(source)
        elif data["source"] != "toy" and (source.is_anomaly == 1).any():
            source.for_development = third_of_test(source)
