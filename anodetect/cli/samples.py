"""Keep what figures need of a job's samples, so that they can be drawn without the model or the data."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from anodetect.callbacks import Evaluation
from anodetect.data.images import thumbnails, to_unit
from anodetect.data.source import Samples
from anodetect.data.table import TableForm
from anodetect.explaining import having, pictures, unusual_columns
from anodetect.files import atomic, write_csv
from anodetect.pipeline import Scorer
from anodetect.report.embedding import tsne
from anodetect.report.gallery import FEWEST_ON_TOP, evenly

SHOWN, EMBEDDED = 64, 2000


def telling_rows(scores: pd.DataFrame) -> np.ndarray:
    """The highest scores, the highest normal ones and the lowest anomalous ones, most anomalous first.

    Ever sparser ones follow each of those, so that some lie on both sides of any threshold.
    """
    ranked = scores.dropna(subset="score").sort_values(["p_value", "score"], ascending=[True, False], kind="stable")
    order, labels = ranked.index.to_numpy(), ranked["is_anomaly"].fillna(-1).to_numpy(int)
    kinds = [rows for rows in (order[labels == 0], order[labels == 1][::-1], order[labels < 0]) if len(rows)]
    highest = FEWEST_ON_TOP if len(kinds) > 1 else SHOWN // 2
    chosen = list(order[:highest])
    for rows in kinds:
        most = (SHOWN - highest) // len(kinds)
        chosen += list(rows[np.geomspace(1, len(rows), most).round().astype(int) - 1])
    return order[np.isin(order, list(dict.fromkeys([*chosen, *order[:SHOWN]]))[:SHOWN])]


def _pictures(scorer: Scorer, samples: Samples, evaluation: Evaluation, rows: np.ndarray) -> dict[str, Any]:
    if evaluation.thumbnails is None:
        small = torch.cat([thumbnails(x) for x in samples[rows].batches("Samples")])
    else:
        small = evaluation.thumbnails[rows]
    if evaluation.heat is not None:
        return {"thumbnails": small, "explanations": evaluation.heat[rows]}
    return {"thumbnails": small, "explanations": pictures(scorer, to_unit(small).to(samples.device))}


def _embeddings(scorer: Scorer, samples: Samples, rows: np.ndarray, mapped: bool) -> dict[str, Any]:
    arrays = {"embedding_rows": rows, "embedding_is_anomaly": samples.source.is_anomaly[samples.indices[rows]]}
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
        x, medians = samples.source.batch(samples.indices[embedded]), torch.tensor([c.median for c in form.columns])
        restored = detector.scaler.inverse((z := detector.encode(x)) - explain(z))
        arrays |= {"points": x.cpu() + medians, "reconstructed_points": restored.cpu() + medians}
    return arrays


@torch.no_grad()
def write_samples(
    folder: Path, scorer: Scorer, samples: Samples, evaluation: Evaluation, config: dict[str, Any]
) -> None:
    """samples.npz, whose rows refer to scores.csv, and for a table unusual.csv. An evaluation keeps no embeddings."""
    scores = evaluation.scores
    rows = telling_rows(scores)
    embedded = rows[:0] if "run" in config else evenly(scores["score"].dropna().index.to_numpy(), EMBEDDED)
    arrays: dict[str, Any] = {"thumbnail_rows": rows, "embedding_rows": embedded}
    if len(embedded):
        arrays |= _embeddings(scorer, samples, embedded, config["tsne"])
    if len(rows) and scorer.form.kind != "table":
        arrays |= _pictures(scorer, samples, evaluation, rows)
    elif len(rows):
        arrays |= _residuals(scorer, samples, rows, embedded)
        flagged = scores["score"][scores["flagged"].fillna(0) == 1].sort_values(ascending=False).index
        rows = pd.unique(np.append(rows, flagged)) if "run" in config else rows
        write_csv(folder / "unusual.csv", unusual_columns(scorer, samples[rows], scores["score"].to_numpy()[rows]))
    with atomic(folder / "samples.npz") as temporary:
        np.savez(temporary, allow_pickle=False, **{k: np.asarray(v) for k, v in arrays.items() if v is not None})
