"""Write a job's results into its folder."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from anodetect.callbacks import Evaluation
from anodetect.console import progress
from anodetect.data.folder import ImageFiles
from anodetect.data.images import reshape
from anodetect.data.source import Samples, Source
from anodetect.data.table import TableForm
from anodetect.detectors.base import Detector
from anodetect.features.raw import shrunk
from anodetect.files import atomic, write_csv
from anodetect.pipeline import Model

THUMBNAILS, THUMBNAIL_SIDE, EMBEDDINGS = 64, 64, 2000


def write_calibration(folder: Path, model: Model, samples: Samples) -> None:
    calibration = model.calibration
    columns = {"id": samples.source.ids[samples.indices], "score": calibration.scores}
    known = {"group": calibration.groups, "stratum": calibration.strata}
    write_csv(folder / "calibration.csv", pd.DataFrame(columns | {k: v for k, v in known.items() if v is not None}))


def write_evaluation(folder: Path, evaluation: Evaluation, source: Source) -> None:
    write_csv(folder / "scores.csv", evaluation.scores)
    if not evaluation.marked:
        return
    from anodetect.report.figures import save_heat_map

    with progress(len(evaluation.marked), "Heat maps") as bar:
        for index, (heat, region) in evaluation.marked.items():
            image = source.read(index) if isinstance(source, ImageFiles) else source.batch(np.array([index]))[0].cpu()
            path = folder / "heatmaps" / f"{source.ids[index]}.png"
            too_long = len(path.name.encode()) > 255
            save_heat_map(path.with_name(f"{path.name[:50]}-{index}.png") if too_long else path, image, heat, region)
            bar.update()


def _evenly(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int)]


def _applied(detector: Detector, method: str, samples: Samples) -> torch.Tensor | None:
    if not len(samples) or getattr(type(detector), method) is getattr(Detector, method):
        return None
    return torch.cat([getattr(detector, method)(detector.encode(x)).cpu() for x in samples.batches("Samples")])


@torch.no_grad()
def write_samples(folder: Path, model: Model, test: Samples, evaluation: Evaluation) -> None:
    """What figures need: test samples from the whole range of scores, and embeddings. Rows refer to scores.csv."""
    detector, form, scores = model.scorer.detector, model.scorer.form, evaluation.scores["score"].dropna()
    shown = _evenly(scores.sort_values(ascending=False).index.to_numpy(), THUMBNAILS)
    embedded = _evenly(scores.index.to_numpy(), EMBEDDINGS)
    arrays: dict[str, Any] = {"thumbnail_rows": shown, "embedding_rows": embedded}
    arrays["embedding_is_anomaly"] = test.source.is_anomaly[test.indices[embedded]]
    arrays["embeddings"] = _applied(detector, "embed", test[embedded])
    arrays["explanations"] = _applied(detector, "explain", test[shown])
    if len(shown) and form.kind != "table":
        small = [reshape(x.cpu(), shrunk(form.shape, THUMBNAIL_SIDE)) for x in test[shown].batches("Samples")]
        arrays["thumbnails"] = (255 * torch.cat(small)).round().byte()
    if isinstance(form, TableForm) and len(form.columns) == form.shape[0] == 2 and arrays["explanations"] is not None:
        arrays["points"] = test.source.batch(test.indices[embedded]).cpu() + torch.tensor(
            [c.median for c in form.columns]
        )
        residuals: Any = _applied(detector, "explain", test[embedded])
        arrays["reconstructed_points"] = arrays["points"] - residuals * detector.scaler.scale.cpu()
    with atomic(folder / "samples.npz") as temporary:
        np.savez(temporary, allow_pickle=False, **{k: np.asarray(v) for k, v in arrays.items() if v is not None})
