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
from anodetect.data.tables.form import TableForm
from anodetect.data.tables.survey import Choices
from anodetect.data.tables.table import Table
from anodetect.detectors.base import in_chunks
from anodetect.detectors.gaussian import linear_errors
from anodetect.errors import listed
from anodetect.features.scaling import Scaler
from anodetect.model.scorer import Scorer

CANDIDATES = 0.1
"""The oddest share of the samples. Photos among them are judged again without each other, which they would hide."""
HOTTEST = 0.02
LEAST_SLOPE, UNSURE_OF_IMAGES, UNSURE_OF_ROWS = 0.04, 8, 22
NEARLY = 0.9
"""Rows beyond this share of the limit are kept out of the prediction."""
MOST_PRINTED = 200
MOST_IMAGES, MOST_TO_LEARN, MOST_RELATED, ROWS_A_COLUMN = 2000, 20_000, 500, 5


@dataclass(frozen=True)
class Suspects:
    rows: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=["id", "oddness", "exclude"]))
    """The oddest first. An `oddness` of 1 is the most that clean data explains."""
    indices: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=int))
    """In the source. Like the heat maps, these are not saved with a model."""
    heat: np.ndarray | None = None


def limit_of(values: np.ndarray, unsure: float = UNSURE_OF_IMAGES) -> float:
    """The most that clean data explains: an exponential tail through the median and the 90% point, with a margin.

    The margin is wider for few values, whose quantiles are unsure.
    """
    middle, upper = np.quantile(values, [0.5, 0.9])
    slope = max((upper - middle) / math.log(5), LEAST_SLOPE * abs(middle), 1e-12)
    return float(middle + slope * (math.log(len(values) / 2) + 1 + unsure / math.sqrt(len(values))))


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


def _varying_columns(x: Tensor, form: TableForm) -> list[int]:
    """The columns of numbers that are not mostly one value. In the others, a rare value need not be wrong."""
    first, third = (x.kthvalue(1 + n * len(x) // 4, 0).values for n in (1, 3))
    return [i for i, column in enumerate(form.columns) if column.type != "category" and (third > first)[form.starts[i]]]


def _errors(z: Tensor, learned: Tensor, features: np.ndarray) -> tuple[Tensor, Tensor]:
    """Of predicting these features from the others, in deviations; and those. Too few rows predict just the mean."""
    if z.shape[1] > min(MOST_RELATED, len(learned) / ROWS_A_COLUMN):
        deviation, mean = torch.std_mean(learned[:, features], 0)
        return (z[:, features] - mean) / deviation.clamp(min=1e-6), deviation
    mean, weights = linear_errors(learned)
    return in_chunks(lambda part: (part - mean) @ weights[:, features], z, 2**16), 1 / weights.diag()[features]


def _among_rows(samples: Samples, table: Table) -> Suspects:
    """By each row's largest error in predicting a number from its other columns, whatever the detector.

    Distances to neighbours would not do: in clean data too, the outermost rows are many times as far as the others.
    """
    x, form, some = table.cells_of(samples.indices), table.form, torch.randperm(len(samples))[:MOST_TO_LEARN]
    if not (columns := _varying_columns(x[some], form)):
        return Suspects()
    features, scaler = form.starts[columns], Scaler("tempered").fit(x[some])
    z = scaler(x)
    oddness = _errors(z[some], z[some], features)[0].abs().amax(1)
    errors, deviations = _errors(z, z[some[oddness < NEARLY * limit_of(oddness.numpy(), UNSURE_OF_ROWS)]], features)
    oddness, worst = errors.abs().max(1)
    places, rows = _found(samples, oddness.double().numpy(), limit_of(oddness.numpy(), UNSURE_OF_ROWS))

    cells = []
    for place, i in zip(places, worst[places].tolist(), strict=True):
        column, expected = form.columns[columns[i]], z[place].clone()
        expected[features[i]] -= errors[place, i] * deviations[i]
        value = table.grid.columns[column.name][samples.indices[[place]]].spelled()[0] or "empty"
        cells.append([column.name, value, column.decode(np.array([scaler.inverse(expected)[features[i]], 0]))])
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
        train = detector.features.known_among(train).at_most(MOST_IMAGES)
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
    limit += (detector.long_tail - 1) * (limit - float(np.median(oddness)))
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


def _names(rows: pd.DataFrame) -> list[str]:
    """A table's rows go by their own id, or else their line or number, and the cell that stands out."""
    if "column" not in rows:
        return rows["id"].tolist()
    key = next(key for key in ("row", "name", "line", "id") if key in rows)
    template = {"row": "{id}", "name": "{name}", "line": "line {line}", "id": "row {id}"}[key] + ": {column} is {value}"
    return [template.format_map(row) for row in rows.to_dict("records")]


def in_words(
    suspects: Suspects, held: Samples, calibration: Calibration, guarantee: Guarantee, data: dict[str, Any]
) -> str:
    """Who they are, what they cost, and how to leave them out. `data` is that group of the config."""
    rows = suspects.rows
    entries = [*(Choices.of(data).exclude or []), *rows["exclude"][:MOST_PRINTED]]
    key = shlex.quote(f"data.exclude=[{','.join(quoted(str(entry)) for entry in entries)}]")
    which = f"the first {MOST_PRINTED}" if len(rows) > MOST_PRINTED else "them"
    return (
        f"Suspects, which look anomalous among the other normal samples ({len(rows)}): "
        f"{listed(_names(rows), 8)}. {_cost(suspects, held, calibration, guarantee)} Look at them, and keep those that "
        f"are normal. This leaves {which} out: {key if data.get('path') else f'exclude={entries}'}"
    )
