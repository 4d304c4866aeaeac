"""Why a sample scores as it does: a picture for an image, and the columns at fault for a table row."""

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from anodetect.data.source import Samples
from anodetect.data.table import Table, TableForm
from anodetect.detectors.base import Detector, in_chunks
from anodetect.pipeline import Scorer

SHORTLIST = 4
MOST_COLUMNS = 3
SMALLEST_EFFECT = 0.25
"""A column is named if it lowers the score by this share of what the first one does."""
MOST_TRIALS, MOST_VALUES = 20_000, 2**25


def having(method: str, detector: Detector) -> Detector | None:
    """The detector, or else the first of its members, that implements this optional method."""
    detectors = (module for module in detector.modules() if isinstance(module, Detector))
    return next((d for d in detectors if getattr(type(d), method) is not getattr(Detector, method)), None)


def _saliency(detector: Detector, pixels: Tensor) -> Tensor:
    """How far the score would fall, to first order, if each pixel faded into the image's background."""
    with torch.enable_grad():
        (slope,) = torch.autograd.grad(detector.score(z := pixels.clone().requires_grad_()).sum(), z)
    contrast = pixels - pixels.flatten(2).median(2).values[..., None, None]
    return F.avg_pool2d((slope * contrast).sum(1, keepdim=True), 3, 1, 1)[:, 0].relu().cpu()


@torch.no_grad()
def pictures(scorer: Scorer, images: Tensor) -> Tensor | None:
    """For each image, what its reconstruction leaves over, or a heat map. None if the detector can give neither."""
    detector = having("explain", scorer.detector)
    if detector is None and scorer.detector.differentiable and len(scorer.detector.shape) == 3:
        return _saliency(scorer.detector, scorer.detector.encode(images))
    if detector is None or not detector.features.locates:
        return None
    residual = detector.explain(detector.encode(images))
    assert residual is not None
    return (residual if residual.ndim == 3 else detector.features.locate(images, residual)).cpu()


def _guesses(detector: Detector, x: Tensor, starts: np.ndarray) -> list[tuple[Tensor, np.ndarray]]:
    """Normal-looking versions of the rows, each with the columns of each row in which it is worth trying."""
    if (explainer := having("explain", detector)) is None:
        return [(detector.scaler.centre.expand_as(x), np.tile(np.arange(len(starts) - 1), (len(x), 1)))]
    z, guesses = explainer.encode(x), []
    for gap in (explainer.explain(z), z):  # from what the detector expects, and from the typical row
        assert gap is not None
        widest = np.add.reduceat(gap.square().cpu().numpy(), starts[:-1], axis=1).argsort(1)[:, -SHORTLIST:]
        guesses.append((explainer.scaler.inverse(z - gap), widest))
    return guesses


def _as_cells(x: Tensor, form: TableForm) -> Tensor:
    parts = x.split([column.width for column in form.columns], 1)
    return torch.cat([column.nearest_cells(part) for column, part in zip(form.columns, parts, strict=True)], 1)


@torch.no_grad()
def unusual_columns(scorer: Scorer, rows: Samples, scores: np.ndarray) -> pd.DataFrame:
    """The columns in which a normal value would lower a row's score the most, for as many rows as the limits allow."""
    table = rows.source
    assert isinstance(table, Table)
    columns, starts = table.form.columns, table.form.starts
    trials = len(columns) if having("explain", scorer.detector) is None else 2 * SHORTLIST
    rows = rows[: max(1, min(MOST_TRIALS, MOST_VALUES // starts[-1]) // trials)]
    x = table.batch(rows.indices).to(rows.device)
    owner = np.repeat(np.arange(len(columns)), np.diff(starts))
    guesses = [(_as_cells(guess, table.form), s) for guess, s in _guesses(scorer.detector, x, starts)]
    tried = np.hstack([shortlist for _, shortlist in guesses])
    changed = torch.cat(
        [torch.where(x.new_tensor(owner == s[..., None]).bool(), guess[:, None], x[:, None]) for guess, s in guesses], 1
    )
    lowered = in_chunks(lambda batch: scorer(batch)["score"], changed.flatten(0, 1), rows.batch_size)
    falls = scores[: len(x), None] - lowered.view(tried.shape).numpy()
    values, actual = changed.cpu().numpy(), x.cpu().numpy()

    found, cells = [], table.frame.iloc[rows.indices][[column.name for column in columns]].to_numpy(object)
    for row, fall in enumerate(falls):
        best: dict[int, int] = {}
        for trial in np.argsort(-fall):
            if fall[trial] > 0 and fall[trial] >= SMALLEST_EFFECT * np.nanmax(fall):
                best.setdefault(tried[row, trial], trial)
        for i, trial in list(best.items())[:MOST_COLUMNS]:
            value = "empty" if pd.isna(cells[row, i]) else str(cells[row, i])
            expected = columns[i].decode(values[row, trial, owner == i], actual[row, owner == i])
            found.append([table.ids[rows.indices[row]], columns[i].name, value, expected])
    return pd.DataFrame(found, columns=["id", "column", "value", "expected"])
