"""The paper's two settings, which turn classes into normal samples and anomalies."""

from typing import Any

import numpy as np
import pandas as pd

from anodetect.config.keys import classes_named
from anodetect.data.source import Source


def apply_setting(source: Source, setting: str, digit: Any, order: list[str] | None) -> None:
    """one_vs_all: the class or classes in `digit` are normal. all_vs_one: they are the anomalies."""
    assert source.classes is not None
    names = classes_named(digit, order or sorted(set(source.classes)))
    source.chosen_class = names if len(names) > 1 else names[0]
    chosen = pd.Series(source.classes).isin(names).to_numpy()
    source.is_anomaly = (chosen if setting == "all_vs_one" else ~chosen).astype(np.int8)
