"""Which samples a run keeps pictures of."""

import numpy as np
import pandas as pd

KEPT = 64
FEWEST_ON_TOP = 12
"""So many of the very highest scores are always among them."""


def evenly(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int)]


def ranking(scores: pd.DataFrame) -> np.ndarray:
    """Positions, most anomalous first. Not by p-value, whose floor would put the largest stratum before all others."""
    return np.lexsort((-scores["score"].to_numpy(), ~scores["flagged"].to_numpy(bool)))


def telling_rows(scores: pd.DataFrame) -> np.ndarray:
    """The highest scores, the highest normal ones and the lowest anomalous ones, most anomalous first.

    Ever sparser ones follow each of those, so that some lie on both sides of any threshold.
    """
    ranked = scores.iloc[ranking(scores)]
    order, labels = ranked.index.to_numpy(), ranked["is_anomaly"].fillna(-1).to_numpy(int)
    kinds = [rows for rows in (order[labels == 0], order[labels == 1][::-1], order[labels < 0]) if len(rows)]
    highest = FEWEST_ON_TOP if len(kinds) > 1 else KEPT // 2
    chosen = list(order[:highest])
    for rows in kinds:
        chosen += list(rows[np.geomspace(1, len(rows), (KEPT - highest) // len(kinds)).round().astype(int) - 1])
    return order[np.isin(order, list(dict.fromkeys([*chosen, *order[:KEPT]]))[:KEPT])]
