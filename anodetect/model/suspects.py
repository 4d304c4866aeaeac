"""Normal samples that look anomalous among the others. They are named, and left in until the user decides."""

import math
import shlex
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anodetect.config.compose import quoted
from anodetect.conformal.calibration import Calibration
from anodetect.conformal.prediction import of_rows
from anodetect.conformal.sizes import Guarantee
from anodetect.data.source import Samples
from anodetect.data.tables.table import Table
from anodetect.detectors.base import in_chunks
from anodetect.detectors.gaussian import linear_errors
from anodetect.errors import listed
from anodetect.features.scaling import Scaler
from anodetect.model.scorer import Scorer

CANDIDATES = 0.1
"""The oddest share of the samples. They are judged again without each other, since two alike would hide each other."""
HOTTEST = 0.02
LEAST_SLOPE = 0.04
MOST_IMAGES, MOST_TO_LEARN, MOST_RELATED, ROWS_A_COLUMN = 2000, 20_000, 500, 5


@dataclass(frozen=True)
class Suspects:
    rows: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=["id", "oddness", "exclude"]))
    """The oddest first. An `oddness` of 1 is the most that clean data explains."""
    indices: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=int))
    """In the source. Like the heat maps, these are not saved with a model."""
    heat: np.ndarray | None = None


def limit_of(values: np.ndarray) -> float:
    """The most that clean data explains: an exponential tail through the median and the 90% point, with a margin.

    The margin is wider for few values, whose quantiles are unsure.
    """
    middle, upper = np.quantile(values, [0.5, 0.9])
    slope = max((upper - middle) / math.log(5), LEAST_SLOPE * abs(middle), 1e-12)
    return float(middle + slope * (math.log(len(values) / 2) + 1 + 8 / math.sqrt(len(values))))


def _candidates(oddness: np.ndarray) -> np.ndarray:
    return np.argsort(-oddness)[: max(2, round(CANDIDATES * len(oddness)))]


def _found(samples: Samples, oddness: np.ndarray, limit: float) -> tuple[np.ndarray, pd.DataFrame]:
    """The places of the suspects among the samples, and their names."""
    places = (places := _candidates(oddness))[oddness[places] > limit]
    middle, source, indices = np.median(oddness), samples.source, samples.indices[places]
    about = {
        "oddness": ((oddness[places] - middle) / (limit - middle)).round(2),
        "exclude": source.entries_for(indices),
    }
    return places, pd.DataFrame(source.names_of(indices) | about)


def _among_rows(samples: Samples, table: Table) -> Suspects:
    """By each row's largest error in predicting a number from its other columns, whatever the detector.

    Distances to neighbours would not do: in clean data too, the outermost rows are many times as far as the others.
    """
    x, form = table.batch(samples.indices).cpu(), table.form
    usual = torch.randperm(len(x))[:MOST_TO_LEARN]
    first, third = (x[usual].kthvalue(1 + n * len(usual) // 4, 0).values for n in (1, 3))
    columns = [
        i for i, c in enumerate(form.columns) if c.type != "category" and third[form.starts[i]] > first[form.starts[i]]
    ]
    if not columns:
        return Suspects()
    features, scaler = form.starts[columns], Scaler("tempered").fit(x[usual])
    z = scaler(x)

    def errors_from(rows: Tensor) -> tuple[Tensor, Tensor]:
        """Each error in its column's deviations, and those deviations."""
        if z.shape[1] > min(MOST_RELATED, len(usual) / ROWS_A_COLUMN):
            deviation = z[rows][:, features].std(0).clamp(min=1e-6)
            return (z[:, features] - z[rows][:, features].mean(0)) / deviation, deviation
        mean, weights = linear_errors(z[rows])
        return in_chunks(lambda part: (part - mean) @ weights[:, features], z, 2**16), 1 / weights.diag()[features]

    oddness = errors_from(usual)[0].abs().amax(1)
    is_plain = oddness[usual] <= oddness[usual].quantile(1 - CANDIDATES)
    errors, deviation = errors_from(usual[is_plain | (oddness[usual] < limit_of(oddness.numpy()) / 1.5)])
    oddness, worst = errors.abs().max(1)
    places, rows = _found(samples, oddness.double().numpy(), limit_of(oddness.numpy()))

    expected, cells = z[places], []
    expected[range(len(places)), features[worst[places].numpy()]] -= (
        errors[places, worst[places]] * deviation[worst[places]]
    )
    for index, own, i in zip(
        samples.indices[places], scaler.inverse(expected).numpy(), worst[places].tolist(), strict=True
    ):
        column, (start, end) = form.columns[columns[i]], form.starts[columns[i] : columns[i] + 2]
        value = table.grid.columns[column.name][np.array([index])].spelled()[0]
        cells.append([column.name, value or "empty", column.decode(np.append(own[start], np.zeros(end - start - 1)))])
    return Suspects(rows.join(pd.DataFrame(cells, columns=["column", "value", "expected"])), samples.indices[places])


def _hottest(heat: np.ndarray) -> np.ndarray:
    """Steadier than the maximum, which one stray patch can set."""
    cells = np.sort(heat.reshape(len(heat), -1), 1)
    return cells[:, -max(1, round(HOTTEST * cells.shape[1])) :].mean(1)


def _among_images(
    scorer: Scorer, held: Samples, scores: np.ndarray, heat: np.ndarray | None, train: Samples | None
) -> Suspects:
    samples, detector = held, scorer.detector
    if train is not None:
        is_learned = detector.features.places_of(train) >= 0
        train = (train[is_learned] if is_learned.any() else train).at_most(MOST_IMAGES)
        own = {name: value.cpu().numpy() for name, value in detector.scored_own(train).items()}
        groups = None if held.groups is None or train.groups is None else np.append(held.groups, train.groups)
        samples = replace(held, indices=np.append(held.indices, train.indices), groups=groups)
        scores, heat = np.append(scores, own["score"]), None if heat is None else np.concatenate([heat, own["heat"]])
    if heat is not None:
        groups = samples.indices if samples.groups is None else samples.groups
        again, heat = np.isin(groups, groups[_candidates(_hottest(heat))]), heat.copy()
        heat[again] = detector.scored_own(replace(samples[again], groups=np.zeros(again.sum())))["heat"].cpu().numpy()
    oddness = scores if heat is None else _hottest(heat)
    # A detector may score what it has learned lower than what it has not, which must not make all of those suspects.
    limit = limit_of(oddness) if heat is not None else max(limit_of(oddness), limit_of(oddness[: len(held)]))
    places, rows = _found(samples, oddness, limit)
    return Suspects(rows, samples.indices[places], of_rows(heat, places))


def find_suspects(
    scorer: Scorer, held: Samples, scores: np.ndarray, heat: np.ndarray | None, train: Samples | None = None
) -> Suspects:
    """Among the calibration samples, whose scores and heat maps these are, and any other training samples."""
    if isinstance(table := held.source, Table):
        return _among_rows(held if train is None else Samples(table, np.union1d(held.indices, train.indices)), table)
    return _among_images(scorer, held, scores, heat, train)


def _cost(suspects: Suspects, held: Samples, calibration: Calibration, guarantee: Guarantee) -> str:
    is_suspect, guarantee = np.isin(held.indices, suspects.indices), Guarantee(guarantee.alpha)
    if not is_suspect.any():
        return "They were learned as normal, so anomalies like them may pass."
    # With ordinary scores in their place, there are as many samples as before.
    tamed = replace(calibration, scores=np.where(is_suspect, np.median(calibration.scores), calibration.scores))
    now, without = calibration.thresholds(guarantee), tamed.thresholds(guarantee)
    name = max(now, key=lambda name: now[name] - without[name], default=None)
    if name is None or f"{now[name]:.3g}" == f"{without[name]:.3g}":
        return "They hardly move the threshold, but anomalies like them may pass."
    where = f" of {name!r}" if name else ""
    return f"They raise the threshold{where} from {without[name]:.3g} to {now[name]:.3g}, so more anomalies pass."


def in_words(
    suspects: Suspects, held: Samples, calibration: Calibration, guarantee: Guarantee, data: dict[str, Any]
) -> str:
    """Who they are, what they cost, and how to leave them out. `data` is that group of the config."""
    rows, entries = (
        suspects.rows,
        [*np.ravel(np.array(data.get("exclude") or [], dtype=object)), *suspects.rows["exclude"]],
    )
    names = rows["name" if "name" in rows else "id"].astype(str)
    if "column" in rows:
        names = (
            names
            if "name" in rows or "row" in rows
            else "line " + rows["line"].astype(str)
            if "line" in rows
            else "row " + names
        )
        names += ": " + rows["column"] + " is " + rows["value"]
    key = shlex.quote(f"data.exclude=[{','.join(quoted(str(entry)) for entry in entries)}]")
    return (
        f"{len(rows)} of the normal samples look{'s' * (len(rows) == 1)} anomalous among the others: "
        f"{listed(names, 8)}. {_cost(suspects, held, calibration, guarantee)} Look at them. To leave out those that "
        f"are not normal: {key if data.get('path') else f'exclude={entries}'}"
    )
