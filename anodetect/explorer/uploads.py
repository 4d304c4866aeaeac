"""Score a file that the user drops in. It takes the path of all other input, and is deleted afterwards."""

import logging
import tempfile
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import streamlit as st

from anodetect.config.resolve import TABULAR
from anodetect.conformal.events import Events
from anodetect.conformal.prediction import of_rows
from anodetect.conformal.sizes import Guarantee
from anodetect.console import log
from anodetect.errors import AnodetectError
from anodetect.explorer.logs import show_log
from anodetect.explorer.widgets import offer_csv, show, too_few
from anodetect.report.gallery import Card, Gallery, Reasons, pictures_of, reasons_by_id, titles
from anodetect.report.logs import LogView
from anodetect.runs.run import Run, by_count
from anodetect.runs.timeline import Timeline

MOST_ROWS = 50
Checkpoint = tuple[Path, int, Guarantee]
"""A model's file, when that was written, and what its run keeps."""


@dataclass(frozen=True)
class Upload:
    name: str
    content: bytes
    inverted: bool
    stratum: str | None


@dataclass
class Scored:
    """The samples of an upload that could be scored. None of it depends on alpha."""

    samples: Any
    names: pd.DataFrame
    assessment: Any
    problems: list[str]
    pixels: np.ndarray | None = None
    explanation: np.ndarray | None = None


def _checkpoint(run: Run) -> Checkpoint:
    from anodetect.model.storing import checkpoint_file

    file = checkpoint_file(run.checkpoint)
    return file, file.stat().st_mtime_ns if file.exists() else 0, run.guarantee


@st.cache_resource(max_entries=12, show_spinner="Loading the model")
def _model(checkpoint: Checkpoint) -> Any:
    from anodetect.model.storing import load

    return load(checkpoint[0]).under(checkpoint[2])


def _open(model: Any, upload: Upload) -> Any:
    """The upload as a source, read into memory."""
    from anodetect.data.images.pixels import to_unit
    from anodetect.data.images.reading import read_image

    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, f"upload{Path(upload.name).suffix[:10]}")).write_bytes(upload.content)
        try:
            if model.scorer.form.kind in TABULAR:
                return model.open(file)
            image = read_image(file)[None]
        except AnodetectError as error:
            cause = str(error).removeprefix(f"{file}: ").replace(str(file), "it").replace(folder, "it")
            raise AnodetectError(f"{upload.name}: {cause}") from None
    source = model.open(1 - to_unit(image) if upload.inverted else image, with_strata=False)
    source.ids = np.array([upload.name], dtype=object)
    source.strata = None if upload.stratum is None else np.array([upload.stratum], dtype=object)
    return source


@st.cache_resource(max_entries=24, show_spinner="Scoring")
def _score(checkpoint: Checkpoint, upload: Upload) -> Scored:
    from anodetect.data.images.pixels import thumbnails
    from anodetect.model.explaining import pictures
    from anodetect.model.scorer import Assessment

    model, heard = _model(checkpoint), BufferingHandler(1000)
    heard.setLevel(logging.WARNING)
    log.addHandler(heard)
    try:
        scorer, samples = model.scorer, model.samples(_open(model, upload))
    finally:
        log.removeHandler(heard)
    result = scorer.attempt(samples)
    samples = samples[readable := ~np.isnan(result.scores)]
    scored = Scored(
        samples,
        pd.DataFrame(samples.source.names_of(samples.indices)),
        Assessment(result.scores[readable], of_rows(result.strata, readable), None),
        [*(record.getMessage() for record in heard.buffer), *samples.source.errors.values()],
    )
    if scorer.form.kind not in TABULAR and len(samples):
        image = next(samples.batches("Reading"))
        explained = pictures(scorer, image) if result.heat is None else result.heat
        scored.pixels = thumbnails(image)[0].numpy()
        scored.explanation = None if explained is None else np.asarray(explained[0])
    return scored


def _reasons(model: Any, samples: Any, guarantee: Guarantee) -> list[Reasons | None]:
    from anodetect.model.reasons import reasons

    is_table = model.scorer.form.kind == "table"
    found = reasons_by_id(reasons(model, samples, guarantee).rename(columns={"row": "id"})) if is_table else {}
    return [found.get(str(index)) for index in samples.indices]


def _show_log(run: Run, model: Any, scored: Scored, prediction: Any) -> None:
    rows, course, samples = prediction.to_frame(), prediction.course, scored.samples
    timeline = Timeline.of(rows, course, Events.of(rows, course), samples.source, samples.indices, model.calibration)
    counts = f"flagged {prediction.flagged.sum()} of {len(rows)} rows, and {prediction.shifted.sum()} are shifted"
    show("heading", f"{run.method}: {counts}")
    show_log(LogView(rows, timeline), f"upload to {run.path}")
    offer_csv(rows.drop(columns="error").astype({"shifted": int}), run)


def _show_result(run: Run, upload: Upload, alpha: float | None) -> list[str]:
    """Returns what the user should know besides."""
    model, scored = _model(checkpoint := _checkpoint(run)), _score(checkpoint, upload)
    guarantee, problems = run.guarantee if alpha is None else run.guarantee_at(alpha), scored.problems
    if not len(scores := scored.assessment.scores):
        return problems
    strata = scored.assessment.strata
    fewest = min(model.calibration.sizes[name] for name in ({""} if strata is None else set(strata)))
    if caution := too_few(run.method, fewest, guarantee):
        problems = [caution, *problems]
        p, flagged = model.calibration.p_values(scores, strata), np.zeros(len(scores), dtype=bool)
    else:
        prediction = model.judge(scored.samples, scored.assessment, guarantee)
        p, flagged = prediction.p_value, prediction.flagged
        if model.is_of_log:
            _show_log(run, model, scored, prediction)
            return problems
    cards, top = [], np.argsort(-scores)[:MOST_ROWS]
    shown = titles(by_count(scored.names.iloc[top]))
    for i, title, why in zip(top, shown, _reasons(model, scored.samples[top], guarantee), strict=True):
        drawn = {} if scored.pixels is None else pictures_of(scored.pixels, scored.explanation, flagged[i])
        cards.append(Card(title, p[i], flagged[i], pictures=drawn, reasons=why))
    counted = f": flagged {flagged.sum()} of {len(p)} rows. The most anomalous" if len(p) > 1 else ""
    show("gallery", Gallery(run.method + counted, None, cards))
    if len(p) > 1:
        offer_csv(scored.names.assign(score=scores, p_value=p, flagged=flagged), run)
    return problems


def try_upload(file: Any, runs: list[Run], alpha: float | None) -> None:
    models, problems = {}, []
    for run in runs:
        try:
            models[run] = _model(_checkpoint(run))
        except AnodetectError as error:
            problems.append(str(error))
    if not models:
        show("notices", list(dict.fromkeys(problems)))
        return
    first = next(iter(models.values()))
    kind = first.scorer.form.kind
    inverted = kind == "grey" and st.checkbox("Swap black and white (MNIST's digits are white on black)")
    by_folder = kind not in TABULAR and first.calibration.strata is not None and first.scorer.classifier is None
    stratum = st.selectbox("Its stratum", first.calibration.sizes, width=400) if by_folder else None
    upload, notices = Upload(file.name, file.getvalue(), inverted, stratum), st.empty()
    with st.container(horizontal=True, gap="medium"):
        for run in models:
            with st.container(width="stretch" if kind in TABULAR else 290):
                try:
                    problems += _show_result(run, upload, alpha)
                except AnodetectError as error:
                    problems.append(str(error))
    with notices:
        show("notices", list(dict.fromkeys(problems)))
