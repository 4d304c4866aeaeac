"""Write a job's results into its folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from anodetect.conformal.events import Events
from anodetect.console import log, progress
from anodetect.data.images.folder import ImageFiles
from anodetect.data.images.pixels import thumbnails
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
    if (prediction := evaluation.prediction).heat_map is None or prediction.mask is None:
        return
    flagged = prediction.flagged
    marked = zip(evaluation.indices[flagged], prediction.heat_map[flagged], prediction.mask[flagged], strict=True)
    with progress(flagged.sum(), "Heat maps") as bar:
        for index, heat, region in marked:
            image = source.read(index) if isinstance(source, ImageFiles) else source.batch(np.array([index]))[0].cpu()
            path = folder / "heatmaps" / f"{source.ids[index]}.png"
            too_long = len(path.name.encode()) > 255
            with atomic(path.with_name(f"{path.name[:50]}-{index}.png") if too_long else path) as temporary:
                photo = thumbnails(image[None], LARGEST_HEAT_MAP)[0].numpy()
                heat_map(photo, heat, region=region).save(temporary, compress_level=1)
            bar.update()
