"""Codes such as -999 that stand for no value."""

import re

import numpy as np

NINES = re.compile(r"-?99+(\.9+)?")
FULL_REGISTERS = {255, 4095, 32767, 65535, 2**31 - 1, 2**32 - 1}
MOST_CODES = 3


def _is_code(value: float, count: int, rest: np.ndarray, known: set[float]) -> bool:
    """`value` lies beyond one end of the `rest`, which are distinct and sorted."""
    if len(rest) < 2:
        return False
    gap = max(rest[0] - value, value - rest[-1])
    is_nines = any(NINES.fullmatch(f"{value:.{digits}g}") for digits in (7, 15))  # in single or double precision
    looks_like_one = is_nines or value in FULL_REGISTERS or (value < 0 and value == round(value))
    ranges_away = 5 if abs(value) < 100 and value != -99 else 1  # a small number may well be a measurement
    if gap > ranges_away * (rest[-1] - rest[0]) and looks_like_one and (count >= 3 or is_nines or value in known):
        return True
    # Values that are never negative may well spread further than their code lies from them.
    nearest = rest[min(len(rest) - 1, max(2, len(rest) // 20))] - rest[0]
    return (
        value < 0 <= rest[0] and looks_like_one and (value in known or (count >= 3 and gap > nearest and len(rest) > 5))
    )


def _codes_of(values: np.ndarray, known: set[float]) -> list[float]:
    """A column may have several, such as -999 and -998 or 999, so each end is tried against all but a few values."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    for n in range(min(MOST_CODES, len(distinct)), 0, -1):
        for low in range(n + 1):
            rest = distinct[low : len(distinct) - (n - low)]
            ends = [*range(low), *range(len(distinct) - (n - low), len(distinct))]
            if all(_is_code(distinct[i], counts[i], rest, known) for i in ends):
                return distinct[ends].tolist()
    return []


def codes_in(columns: dict[str, np.ndarray]) -> dict[str, list[float]]:
    """For each column, the values that look like codes and stand far from all its others.

    What is plainly a code in one column needs less proof in the next.
    """
    plain = {name: _codes_of(values, set()) for name, values in columns.items()}
    known = {code for codes in plain.values() for code in codes}
    return {name: _codes_of(values, known) for name, values in columns.items()} if known else plain
