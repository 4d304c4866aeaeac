"""Score a file that the user drops in. It takes the path of all other input, and is deleted afterwards."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import streamlit as st

from anodetect.errors import AnodetectError
from anodetect.explorer.widgets import reporting_errors, show
from anodetect.report.gallery import Card, Gallery, columns_by_id, pictures_of
from anodetect.report.run import Run

MOST_ROWS = 50


@dataclass(frozen=True)
class Upload:
    name: str
    content: bytes
    inverted: bool
    stratum: str | None


@st.cache_resource(max_entries=12, show_spinner="Loading the model")
def _model(checkpoint: Path, written: int) -> Any:
    from anodetect.pipeline import load

    return load(checkpoint)


def _model_of(run: Run) -> Any:
    from anodetect.pipeline import checkpoint_file

    file = checkpoint_file(run.checkpoint)
    return _model(file, file.stat().st_mtime_ns if file.exists() else 0)


def _open(model: Any, upload: Upload) -> Any:
    """The upload as samples, read into memory."""
    from anodetect.data.images import read_image

    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, f"upload{Path(upload.name).suffix[:10]}")).write_bytes(upload.content)
        try:
            if model.scorer.form.kind == "table":
                source = model.open(file)
                source.name = upload.name
                return model.samples(source)
            image = read_image(file)[None]
        except AnodetectError as error:
            raise AnodetectError(
                f"{upload.name}: {str(error).removeprefix(f'{file}: ').replace(str(file), 'it')}"
            ) from None
    source = model.open(1 - image if upload.inverted else image, with_strata=False)
    source.strata = None if upload.stratum is None else np.array([upload.stratum], dtype=object)
    return model.samples(source)


@st.cache_resource(max_entries=24, show_spinner="Scoring")
def _assess(_model: Any, key: int, upload: Upload) -> tuple[Any, list[dict[str, Any]]]:
    """The scores, and what the cards of the most anomalous samples show. None of it depends on alpha."""
    from anodetect.data.images import thumbnails
    from anodetect.explaining import pictures, unusual_columns

    scorer, samples = _model.scorer, _open(_model, upload)
    assessment = scorer.assess(samples)
    if scorer.form.kind == "table":
        rows = np.argsort(-assessment.scores)[:MOST_ROWS]
        columns = columns_by_id(unusual_columns(scorer, samples[rows], assessment.scores[rows]))
        return assessment, [{"row": i, "id": str(i), "pictures": {}, "columns": columns.get(str(i), [])} for i in rows]
    image = next(samples.batches("Reading"))
    explained = pictures(scorer, image) if assessment.heat is None else assessment.heat
    drawn = pictures_of(thumbnails(image)[0].numpy(), None if explained is None else np.asarray(explained[0]))
    return assessment, [{"row": 0, "id": upload.name, "pictures": drawn, "columns": None}]


def _gallery(run: Run, model: Any, upload: Upload, alpha: float) -> Gallery:
    assessment, shown = _assess(model, id(model), upload)
    decision = model.calibration.decide(assessment.scores, model.guarantee_for(alpha, None, None), assessment.strata)
    p, flagged = decision.p_values, decision.flagged
    cards = [Card(s["id"], "", p[s["row"]], flagged[s["row"]], s["pictures"], s["columns"]) for s in shown]
    counted = f": flagged {flagged.sum()} of {len(p)} rows. The most anomalous" if len(p) > 1 else ""
    return Gallery(run.method + counted, None, cards)


def try_upload(runs: list[Run], alpha: float) -> None:
    form = (first := _model_of(runs[0])).scorer.form
    kind = "a table of new rows" if form.kind == "table" else "an image"
    file = st.file_uploader(f"Drop in {kind} to get its p-value. It stays on this computer.")
    inverted = form.kind == "grey" and st.checkbox("Swap black and white (MNIST's digits are white on black)")
    by_folder = form.kind != "table" and first.calibration.strata is not None and first.scorer.classifier is None
    stratum = st.selectbox("Its stratum", first.calibration.sizes, width=400) if by_folder else None
    if file is None:
        return
    upload = Upload(file.name, file.getvalue(), inverted, stratum)
    with st.container(horizontal=form.kind != "table", gap="medium"):
        for run in runs:
            with st.container(width="stretch" if form.kind == "table" else 270), reporting_errors():
                show("gallery", _gallery(run, _model_of(run), upload, alpha))
