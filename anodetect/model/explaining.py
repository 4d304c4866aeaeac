"""Why a sample scores as it does: a picture for an image, and the columns at fault for a table row."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from anodetect.data.source import Samples
from anodetect.data.tables import cells
from anodetect.data.tables.table import SURVEYED, Table, TableForm
from anodetect.detectors.base import Detector, in_chunks
from anodetect.model.scorer import Scorer

HEADER = ["id", "column", "value", "expected"]
SHORTLIST, MOST_NAMED = 4, 3
SMALLEST_EFFECT = 0.25
"""A column is named if it lowers the score by this share of what the first one does."""
CATEGORY_LEAD = 2.0
"""Another category gives a row other neighbours, which often helps by luck. So it must help this much more."""
MOST_TRIALS, MOST_VALUES = 20_000, 2**25


def _with_members(detector: Detector) -> Iterator[Detector]:
    return (module for module in detector.modules() if isinstance(module, Detector))


def _implements(detector: Detector, method: str) -> bool:
    return getattr(type(detector), method) is not getattr(Detector, method)


def having(method: str, detector: Detector) -> Detector | None:
    """The detector, or else the first of its members, that implements this optional method."""
    return next((member for member in _with_members(detector) if _implements(member, method)), None)


def _saliency(detector: Detector, pixels: Tensor) -> Tensor:
    """How far the score would fall, to first order, if each pixel faded into the image's background."""
    with torch.enable_grad():
        (slope,) = torch.autograd.grad(detector.score(z := pixels.clone().requires_grad_()).sum(), z)
    contrast = pixels - pixels.flatten(2).median(2).values[..., None, None]
    return F.avg_pool2d((slope * contrast).sum(1, keepdim=True), 3, 1, 1)[:, 0].relu()


@torch.no_grad()
def pictures(scorer: Scorer, images: Tensor) -> Tensor | None:
    """For each image, what its reconstruction leaves over, or a heat map. None if the detector can give neither."""
    for detector in _with_members(scorer.detector):
        is_grid = len(detector.shape) == 3
        if _implements(detector, "explain") and (is_grid or detector.features.locates):
            residual = detector.explain(detector.encode(images))
            assert residual is not None
            return (residual if is_grid else detector.features.locate(images, residual)).cpu()
        if detector.differentiable and is_grid:
            return _saliency(detector, detector.encode(images)).cpu()
    return None


def _guesses(detector: Detector, x: Tensor, form: TableForm) -> Iterator[tuple[Tensor, np.ndarray]]:
    """Normal-looking versions of the rows, each with the columns of each row in which it is worth trying."""
    if (explainer := having("explain", detector)) is None:
        scaler = next((d for d in _with_members(detector) if d.scaler.kind != "none"), detector).scaler
        yield scaler.centre.expand_as(x), np.tile(np.arange(len(form.columns)), (len(x), 1))
        return
    z = explainer.encode(x)
    for gap in (explainer.explain(z), z):  # from what the detector expects, and from the typical row
        assert gap is not None
        by_column = np.add.reduceat(gap.square().cpu().numpy(), form.starts[:-1], axis=1)
        yield explainer.scaler.inverse(z - gap), by_column.argsort(1)[:, -SHORTLIST:]


def _trials(detector: Detector, x: Tensor, form: TableForm) -> tuple[Tensor, np.ndarray]:
    """Copies of each row with one column changed, as (rows, trials, features), and which column that is."""
    widths, changed, tried = [column.width for column in form.columns], [], []
    column_of_feature = np.repeat(np.arange(len(widths)), widths)
    for guess, shortlist in _guesses(detector, x, form):
        real = [column.nearest_cells(part) for column, part in zip(form.columns, guess.split(widths, 1), strict=True)]
        replaced = torch.from_numpy(shortlist[..., None] == column_of_feature).to(x.device)
        changed.append(torch.where(replaced, torch.cat(real, 1)[:, None], x[:, None]))
        tried.append(shortlist)
    return torch.cat(changed, 1), np.hstack(tried)


def _telling(falls: np.ndarray, tried: np.ndarray, is_category: np.ndarray) -> list[int]:
    """Of one row's trials, the best one for each column that is to be named."""
    of_category = is_category[tried]
    falls = np.where(of_category & (falls < CATEGORY_LEAD * falls[~of_category].max(initial=0)), 0, falls)
    best: dict[int, int] = {}
    for trial in np.argsort(-falls):
        if falls[trial] > 0 and falls[trial] >= SMALLEST_EFFECT * falls.max():
            best.setdefault(tried[trial], trial)
    return list(best.values())[:MOST_NAMED]


def _rows_within_limits(detector: Detector, form: TableForm) -> int:
    trials = len(form.columns) if having("explain", detector) is None else 2 * SHORTLIST
    return max(1, min(MOST_TRIALS, MOST_VALUES // form.shape[0]) // trials)


@torch.no_grad()
def unusual_columns(scorer: Scorer, rows: Samples, scores: np.ndarray) -> pd.DataFrame:
    """The columns in which a normal value would lower a row's score the most, for as many rows as the limits allow.

    A row in which no single column does has one line with an empty `column`.
    """
    table = rows.source
    assert isinstance(table, Table)
    form, starts, found = table.form, table.form.starts, []

    @cache
    def spellings(name: str) -> dict[str, str]:
        """The model knows categories in lower case only."""
        column = table.frame[name].head(SURVEYED)
        return dict(zip(cells.categories(column), column.map(str), strict=True))

    if not len(rows := rows[: _rows_within_limits(scorer.detector, form)]):
        return pd.DataFrame([], columns=HEADER)
    x = table.batch(rows.indices).to(rows.device)
    changed, tried = _trials(scorer.detector, x, form)
    lowered = in_chunks(lambda batch: scorer(batch)["score"], changed.flatten(0, 1), rows.batch_size)
    falls = np.nan_to_num(scores[: len(x), None] - lowered.view(tried.shape).numpy())
    is_category = np.array([column.type == "category" for column in form.columns])
    held = table.frame.iloc[rows.indices][[column.name for column in form.columns]].to_numpy(object)
    for row, (id_, own, versions) in enumerate(
        zip(table.ids[rows.indices], x.cpu().numpy(), changed.cpu().numpy(), strict=True)
    ):
        named = []
        for trial in _telling(falls[row], tried[row], is_category):
            column = form.columns[i := tried[row, trial]]
            expected = column.decode(versions[trial, starts[i] : starts[i + 1]], own[starts[i] : starts[i + 1]])
            expected = spellings(column.name).get(expected, expected) if is_category[i] else expected
            named.append([id_, column.name, "empty" if pd.isna(held[row, i]) else str(held[row, i]), expected])
        found += named or [[id_, "", "", ""]]
    return pd.DataFrame(found, columns=HEADER)
