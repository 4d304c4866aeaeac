"""One spelling for categories, classes, groups and strata."""

import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from anodetect.errors import AnodetectError


def spell(value: Any) -> str:
    """The value as text, the same whether a file or a program held it as 7, 7.0 or ' 7'. Empty if it is missing."""
    text = "" if pd.isna(value) else unicodedata.normalize("NFC", str(value).strip())
    whole, point, decimals = text.partition(".")
    if point and whole.lstrip("-").isdecimal() and not decimals.strip("0"):
        return whole
    return text.lower() if text.lower() in ("true", "false") else text


def spell_all(values: Any) -> np.ndarray:
    codes, distinct = pd.factorize(pd.Series(values), use_na_sentinel=False)
    return np.array([spell(value) for value in distinct], dtype=object)[codes]


def as_labels(values: Any, name: str) -> np.ndarray | None:
    """Groups, strata or classes, of which none may be missing."""
    if values is None:
        return None
    if np.ndim(values) != 1:
        raise AnodetectError(f"{name} must be a list or array with one value for each sample.")
    labels = spell_all(values if isinstance(values, pd.Series) else np.asarray(values))
    if len(empty := np.flatnonzero(labels == "")):
        raise AnodetectError(f"{name} is empty for sample {empty[0]} (counting from 0): fill it in or drop the sample.")
    return labels
