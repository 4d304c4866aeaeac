"""Write a job's results into its folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from anodetect.conformal.events import Events
from anodetect.conformal.marks import Marks, boxes_of
from anodetect.console import log, progress
from anodetect.data.images.pixels import thumbnails
from anodetect.data.images.source import Images
from anodetect.data.source import Form, Samples, Source
from anodetect.data.tables.form import TableForm
from anodetect.errors import one_line
from anodetect.files import atomic, write_csv
from anodetect.model.calibrated import Model
from anodetect.model.evaluation import Evaluation
from anodetect.runs.pictures import heat_map
from anodetect.runs.timeline import Timeline

LARGEST_HEAT_MAP = 768


@contextmanager
def dispensable(what: str) -> Iterator[None]:
    """A trained model and its scores are worth more than their figures, so a failure in here does not undo the run."""
    try:
        yield
    except Exception as error:
        log.warning(f"The run goes on without {what}: {type(error).__name__}: {one_line(error)}")


def write_calibration(folder: Path, model: Model, samples: Samples | None) -> None:
    """An updated model no longer has the samples, so they are numbered."""
    calibration = model.calibration
    names = {"id": np.arange(len(calibration.scores))} if samples is None else samples.source.names_of(samples.indices)
    if len(model.suspects):
        write_csv(folder / "suspects.csv", model.suspects)
    columns = {"id": names.pop("id"), "score": calibration.scores}
    known = {"group": calibration.groups, "stratum": calibration.strata} | names
    write_csv(folder / "calibration.csv", pd.DataFrame(columns | {k: v for k, v in known.items() if v is not None}))


def write_columns(folder: Path, form: Form) -> None:
    if isinstance(form, TableForm):
        write_csv(folder / "columns.csv", form.uses())


def write_evaluation(folder: Path, model: Model, evaluation: Evaluation, source: Source) -> None:
    write_csv(folder / "scores.csv", evaluation.scores)
    if (course := evaluation.prediction.course) is not None:
        write_csv(folder / "events.csv", (events := Events.of(evaluation.scores, course)).table)
        timeline = Timeline.of(evaluation.scores, course, events, source, evaluation.indices, model.calibration)
        with atomic(folder / "log.npz") as temporary:
            np.savez(temporary, allow_pickle=False, **timeline.arrays())
    if evaluation.plain_scores is not None:
        write_csv(folder / "plain_scores.csv", evaluation.plain_scores)
    if evaluation.prediction.marks is not None and isinstance(source, Images):
        _write_marks(folder, evaluation.prediction.marks, evaluation, source)


def _write_marks(folder: Path, marks: Marks, evaluation: Evaluation, source: Images) -> None:
    """Of each flagged photo: a picture, and as data its heat map, mask and boxes."""
    flagged, boxes = np.flatnonzero(evaluation.prediction.flagged), []
    with progress(len(flagged), "Heat maps") as bar:
        for row, index in zip(flagged.tolist(), evaluation.indices[flagged], strict=True):
            name = Path(str(source.ids[index]))
            name = name.with_name(f"{name.name[:50]}-{index}") if len(name.name.encode()) > 250 else name
            mask = marks.frames[row].mask(heat := marks.heat_map(row), marks.levels[row])
            for left, top, right, bottom in boxes_of(mask).tolist():
                boxes.append([source.ids[index], left, top, right, bottom, heat[top:bottom, left:right].max()])
            with atomic(folder / "marks" / f"{name}.png") as temporary:
                Image.fromarray(mask).save(temporary)
            with atomic(folder / "marks" / f"{name}.npz") as temporary:
                np.savez_compressed(temporary, heat_map=heat.clip(max=6e4).astype(np.float16))
            with atomic(folder / "heatmaps" / f"{name}.png") as temporary:
                photo = thumbnails(source.picture(index, LARGEST_HEAT_MAP), LARGEST_HEAT_MAP)[0].numpy()
                step = 1 + max(heat.shape) // (2 * LARGEST_HEAT_MAP)
                heat_map(photo, heat[::step, ::step], region=mask).save(temporary, compress_level=1)
            bar.update()
    write_csv(folder / "boxes.csv", pd.DataFrame(boxes, columns=["id", "left", "top", "right", "bottom", "score"]))
