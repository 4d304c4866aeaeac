"""Keep what figures need of a job's samples, so that they can be drawn without the model or the data."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from anodetect.config.resolve import TABULAR
from anodetect.conformal.prediction import of_rows
from anodetect.conformal.sizes import Guarantee
from anodetect.data.images.pixels import thumbnails, to_unit
from anodetect.data.source import Samples
from anodetect.data.tables.form import TableForm
from anodetect.files import atomic, write_csv
from anodetect.model.calibrated import Model
from anodetect.model.evaluation import Evaluation
from anodetect.model.explaining import having, pictures
from anodetect.model.reasons import NEARLY_FLAGGED, reasons
from anodetect.model.scorer import Scorer
from anodetect.runs.embedding import tsne
from anodetect.runs.folder import is_evaluation
from anodetect.runs.outputs import dispensable
from anodetect.runs.selection import KEPT, evenly, ranking, telling_rows

EMBEDDED = 2000


def _pictures(scorer: Scorer, samples: Samples, evaluation: Evaluation, rows: np.ndarray) -> dict[str, Any]:
    if evaluation.thumbnails is None:
        small = torch.cat([thumbnails(x) for x in samples[rows].batches("Samples")])
    else:
        small = evaluation.thumbnails[rows]
    if (marks := evaluation.prediction.marks) is not None:
        return {"thumbnails": small, "explanations": marks.grids[rows]}
    return {"thumbnails": small, "explanations": pictures(scorer, to_unit(small).to(samples.device))}


def _of_suspects(model: Model, held: Samples | None) -> dict[str, Any]:
    if held is None or not len(model.suspects) or model.scorer.form.kind in TABULAR:
        return {}
    shown = Samples(held.source, model.found.indices[:KEPT])
    small = torch.cat([thumbnails(x) for x in shown.batches("Samples")])
    return {"suspect_thumbnails": small, "suspect_explanations": of_rows(model.found.heat, slice(KEPT))}


def _embeddings(scorer: Scorer, samples: Samples, rows: np.ndarray, mapped: bool) -> dict[str, Any]:
    arrays = {"embedding_is_anomaly": samples.source.is_anomaly[samples.indices[rows]]}
    if (detector := having("embed", scorer.detector)) is None:
        return arrays
    embed: Any = detector.embed
    embeddings = torch.cat([embed(detector.encode(x)).cpu() for x in samples[rows].batches("Samples")])
    centre = getattr(detector, "centre", None)
    centre = centre.cpu().numpy() if centre is not None and centre.shape == embeddings.shape[1:] else None
    projection = tsne(embeddings.numpy(), centre) if mapped else None
    return arrays | {"embeddings": embeddings, "centre": centre, "projection": projection}


def _residuals(scorer: Scorer, samples: Samples, rows: np.ndarray, embedded: np.ndarray) -> dict[str, Any]:
    """Of table rows. If these are points in a plane, also what the poster's figure needs."""
    form, detector = scorer.form, having("explain", scorer.detector)
    if detector is None or not isinstance(form, TableForm):
        return {}
    explain: Any = detector.explain
    arrays = {
        "explanations": explain(detector.encode(samples.source.batch(samples.indices[rows]).to(samples.device))).cpu()
    }
    if len(embedded) and len(form.columns) == form.shape[0] == 2:
        x = samples.source.batch(samples.indices[embedded])
        restored = detector.scaler.inverse((z := detector.encode(x)) - explain(z))
        arrays |= {"points": form.as_given(x.cpu()), "reconstructed_points": form.as_given(restored.cpu())}
    return arrays


def _to_examine(scores: pd.DataFrame, kept: np.ndarray, all_flagged: bool) -> pd.DataFrame:
    """Kept rows that are nearly flagged too, for when the explorer raises alpha."""
    flagged, is_kept = scores["flagged"].astype(bool), scores.index.isin(kept)
    chosen = scores[(flagged & (is_kept | all_flagged)) | (is_kept & (scores["p_value"] <= NEARLY_FLAGGED))]
    return chosen.iloc[ranking(chosen)]


def _unusual(model: Model, samples: Samples, examined: pd.DataFrame, guarantee: Guarantee) -> pd.DataFrame:
    rows = samples[examined.index.to_numpy()]
    found = reasons(model, rows, guarantee)
    about = examined.set_axis(rows.indices).loc[found.pop("row")].reset_index(drop=True)
    first = ["id", "column", "value", "expected", "p_value", "flagged", "option", "p_value_after"]
    return about.join(found)[[*first, *about.columns.intersection(["row", "name", "line"])]]


@dispensable("pictures and reasons for its samples")
@torch.no_grad()
def write_samples(
    folder: Path,
    model: Model,
    samples: Samples,
    evaluation: Evaluation,
    config: dict[str, Any],
    held: Samples | None = None,
) -> None:
    """samples.npz, whose rows refer to scores.csv, and for a table unusual.csv. An evaluation keeps no embeddings.

    `held` are the calibration samples, from whose source the suspects are.
    """
    scorer, scores = model.scorer, evaluation.scores.dropna(subset="score")
    rows = telling_rows(scores)
    embedded = rows[:0] if is_evaluation(config) else evenly(scores.index.to_numpy(), EMBEDDED)
    arrays: dict[str, Any] = {"thumbnail_rows": rows, "embedding_rows": embedded}
    arrays["thumbnail_scores"] = scores["score"][rows].to_numpy()
    arrays["calibration_scores"] = evenly(np.sort(model.calibration.scores), EMBEDDED)
    arrays |= _of_suspects(model, held)
    if len(embedded):
        arrays |= _embeddings(scorer, samples, embedded, config["tsne"])
    if len(rows) and scorer.form.kind not in TABULAR:
        arrays |= _pictures(scorer, samples, evaluation, rows)
    elif len(rows) and not model.is_of_log:
        arrays |= _residuals(scorer, samples, rows, embedded)
        examined = _to_examine(scores, rows, all_flagged=is_evaluation(config) and config["report"])
        write_csv(folder / "unusual.csv", _unusual(model, samples, examined, evaluation.guarantee))
    with atomic(folder / "samples.npz") as temporary:
        np.savez(temporary, allow_pickle=False, **{k: np.asarray(v) for k, v in arrays.items() if v is not None})
