"""Find rows of a table that are not independent: copies, and consecutive readings of a slow process."""

import numpy as np
import pandas as pd
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from anodetect.console import log

MOST_COPIES = 10
FEWEST_OBJECTS = 30
FURTHER, FADED, NEAR_COPIES = 5, 0.93, 0.1
FEWEST_DISTINCT = 30
WINDOW = 2000
ADJACENT_SHARE = 0.05
FEWEST_STRETCHES = 120


def copies(x: np.ndarray) -> np.ndarray | None:
    """Groups of rows whose measurements are so fine that they can only be equal by being copies.

    A block far larger than the others is a common state, such as an idle machine, whose rows each count.
    """
    rows = pd.DataFrame(x, copy=False)
    groups = pd.factorize(pd.util.hash_pandas_object(rows, index=False))[0]
    sizes = np.bincount(groups)
    common = sizes > max(MOST_COPIES, 5 * np.median(sizes))
    if not (sizes[~common] > 1).any() or len(sizes) < FEWEST_DISTINCT:
        return None
    # Discrete rows repeat by chance, but then many more differ in one column alone than are equal.
    distinct = rows.iloc[np.unique(groups, return_index=True)[1]]
    finest = distinct.nunique().idxmax()
    rest = distinct.drop(columns=finest)
    almost = rest.duplicated().mean() if rest.shape[1] else 1.0
    if almost > 0.05 and not (distinct[finest].nunique() > 0.95 * len(sizes) and (distinct[finest] % 1).any()):
        return None
    return np.where(common[groups], len(sizes) + np.arange(len(groups)), groups)


def by_ids(columns: list[np.ndarray]) -> list[np.ndarray]:
    """Those of these numbered id columns that name objects with several rows.

    Two such columns, as customers and products, may chain all rows into one group. Then only the finer one counts.
    """
    links: list[np.ndarray] = []
    for ids in sorted(columns, key=lambda ids: -ids.max()):
        if FEWEST_OBJECTS <= ids.max() + 1 <= 0.9 * (ids >= 0).sum():
            sizes = np.bincount(joined([*links, ids], len(ids)))  # type: ignore[arg-type]
            if not links or (len(sizes) >= FEWEST_OBJECTS and sizes.max() < len(ids) / 2):
                links.append(ids)
    return links


def _moves_gradually(distances: torch.Tensor) -> bool:
    """Neighbours in a table that is merely sorted or clustered are alike too.

    But they are no more alike than rows a little further apart, or they come in short runs with leaps between them.
    Runs of near copies do count: they are repeated measurements of one thing.
    """
    steps, unrelated = distances.diagonal(1), distances.median()
    fades = steps.quantile(0.25) < FADED * distances.diagonal(FURTHER).quantile(0.25)
    return bool(fades and (steps.quantile(0.9) < unrelated or steps.quantile(0.4) < NEAR_COPIES * unrelated))


def memory(x: np.ndarray, is_in_time_order: bool) -> int | None:
    """For how many rows the table stays alike, if the row most like a row tends to be the next one.

    Unless a timestamp shows that the rows are in time order, they must also move as a process does.
    """
    window = torch.tensor(x[max(0, (len(x) - WINDOW) // 2) :][:WINDOW])
    window = (window - window.nanmean(0)).nan_to_num()
    rises, falls = (window.diff(dim=0) > 0).sum(0), (window.diff(dim=0) < 0).sum(0)
    window = window[:, torch.minimum(rises, falls) > 0.1 * (rises + falls)]  # being sorted by a column is no dependence
    if (n := len(window)) < 2 * FEWEST_STRETCHES or not window.shape[1]:
        return None
    window = (window / window.std(0)).float()
    distances = torch.cdist(window, window).fill_diagonal_(torch.inf)
    (_, second), (nearest, _) = (found.T for found in distances.topk(2, largest=False))
    adjacent = ((nearest - torch.arange(n)).abs() <= 2) & (second > 1e-2)  # rows that often repeat prove nothing
    if adjacent.float().mean() < ADJACENT_SHARE + 12 / n:
        return None
    if not (is_in_time_order or _moves_gradually(distances)):
        return None
    unrelated = distances.median()
    return next((lag for lag in range(1, n // 2) if distances.diagonal(lag).median() > 0.8 * unrelated), n)


def warn_if_short(n: int, lag: int) -> None:
    if lag * FEWEST_STRETCHES > n:
        log.warning(
            f"Rows stay alike for about {lag} rows, so these {n} show only about {n // lag} independent states, and "
            f"the rate may be higher than stated. About {lag * FEWEST_STRETCHES} rows would be enough. "
            "As a sensor log it keeps the rate at any length: give it a time column, or set data.time=row."
        )


def stretches(n: int, memory: int) -> np.ndarray:
    """Groups of consecutive rows, several times as long as their memory, as far as enough groups remain."""
    return np.arange(n) // min(8 * memory, n // FEWEST_STRETCHES)


def joined(groupings: list[np.ndarray], n: int) -> np.ndarray | None:
    """The groups of n rows that all the groupings together make. A row with the group -1 is in none."""
    if not groupings:
        return None
    rows = np.concatenate([np.flatnonzero(groups >= 0) for groups in groupings])
    firsts = [
        pd.Series(np.arange(n)).groupby(groups).transform("first").to_numpy()[groups >= 0] for groups in groupings
    ]
    links = coo_array((np.ones(len(rows), dtype=bool), (rows, np.concatenate(firsts))), shape=(n, n))
    return connected_components(links, directed=False)[1]
