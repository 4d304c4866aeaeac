"""A column of categories, of which there may be thousands."""

from dataclasses import replace

import numpy as np
import pandas as pd

from anodetect.data.tables.form import Column

ALWAYS_INDICATED, MOST_INDICATED, ROWS_FOR_EACH = 8, 32, 20
MOST_IN_PROFILE = 8
SMALLEST_SHARE = 0.05
"""Of a column's variance, which the categories must explain for it to be in their profile."""


def category_column(name: str, categories: np.ndarray, spelled: np.ndarray) -> Column:
    """A value that occurs once counts as one of all others. So a new value is as rare as those were."""
    _, first, counts = np.unique(pd.factorize(categories)[0], return_index=True, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[: max(1, (counts > 1).sum())]
    kept = first[commonest]
    note = f"{len(counts)} value{'s' * (len(counts) > 1)}"
    note += f"; {len(counts) - len(kept)} seen once count as new" * (len(kept) < len(counts))
    return Column(name, "category", categories=categories[kept].tolist(), spellings=spelled[kept].tolist(), note=note)


def has_many(column: Column, rows: int) -> bool:
    """Too many for an indicator each. Rare indicators would make every row far from all others."""
    return len(column.categories) > np.clip(rows / ROWS_FOR_EACH, ALWAYS_INDICATED, MOST_INDICATED)


def _explained(places: np.ndarray, values: np.ndarray) -> float:
    """The share of the variance of the values' ranks that lies between categories; 0 if chance could give it."""
    from scipy import special

    ranks, counts = pd.Series(values).rank().to_numpy() - (len(values) + 1) / 2, np.bincount(places)
    n, k = len(values), np.count_nonzero(counts)
    if k < 2 or n <= k or not ranks.any():
        return 0.0
    between = (np.bincount(places, ranks) ** 2 / counts.clip(min=1)).sum() / (ranks @ ranks)
    if special.betainc((k - 1) / 2, (n - k) / 2, min(between, 1.0)) < 0.999:
        return 0.0
    return float(1 - (1 - between) * (n - 1) / (n - k))


def with_profiles(column: Column, categories: np.ndarray, others: list[tuple[str, np.ndarray]]) -> Column:
    """Describe each category by its usual value in the other columns that depend on it.

    A row whose own values are far from its category's is then far from all training rows. A category with few rows is
    drawn towards the overall mean.
    """
    places, found = column.places.get_indexer(categories), []
    for name, values in others:
        known = (places >= 0) & ~np.isnan(values)
        if (share := _explained(places[known], values[known])) >= SMALLEST_SHARE:
            sums = np.bincount(places[known], values[known] - values[known].mean(), len(column.categories))
            counts = np.bincount(places[known], minlength=len(column.categories))
            found.append((share, name, sums / (counts + max(1e-6, (1 - share) / share))))
    best = sorted(found, key=lambda entry: -entry[0])[:MOST_IN_PROFILE]
    profiles = np.reshape([usual for _, _, usual in best], (len(best), len(column.categories))).T
    names = ", ".join(dict.fromkeys(name for _, name, _ in best))
    note = column.note + (f"; each is known by its usual {names}" if best else "; they say nothing of other columns")
    return replace(column, profiles=profiles.tolist(), note=note)
