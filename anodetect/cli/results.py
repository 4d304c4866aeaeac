"""What the commands print and draw when they are done."""

import os
import shlex
from pathlib import Path

from anodetect.console import log
from anodetect.report.calibration_size import Study
from anodetect.report.formats import as_text
from anodetect.report.logs import LogView
from anodetect.report.summary import describe
from anodetect.report.tables import auroc_table
from anodetect.runs.results import Results, read_results
from anodetect.runs.run import Run

MOST_PRINTED = 10


def _show_events(run: Run) -> None:
    if events := LogView(run.log_rows, run.timeline).listed[:MOST_PRINTED]:
        which = "The events" if len(events) == run.metrics["n_events"] else f"The {len(events)} worst events"
        log.info(f"{which}, of which {run.path / 'events.csv'} has all:")
    for event in events:
        machine = f"{event['machine']}: " if "machine" in event else ""
        counts = f"{event['n_flagged']} flagged, {event['n_shifted']} shifted"
        log.info(f"  {event['start']} to {event['end']}  {machine}{event['reasons']} ({counts})")


def show(results: Results) -> None:
    if results.is_single:
        log.info(describe(results.runs[0]))
        if results.runs[0].is_of_log:
            _show_events(results.runs[0])
        if study := Study.of(results.runs[0]):
            log.info(f"\n{as_text(study.table)}\n")
    else:
        for table in filter(None, map(auroc_table, results.blocks)):
            log.info(f"\n{as_text(table)}")
        log.info("")


def draw(results: Results, out: Path) -> int:
    """Write the report and say where it is. Returns the exit code."""
    from anodetect.report.page import write_report

    page, damaged = write_report(results, out)
    for error in damaged:
        log.error(f"error: {error}")
    log.info(f"The report is in {page}")
    return int(bool(damaged))


def announce(out: Path, report: bool, *advice: str) -> int:
    """Print a finished run's result, and return the exit code."""
    show(results := read_results(out))
    log.info("\n".join([f"The files are in {out}", *advice]))
    how_to_sync(out)
    if unscored := results.runs[0].metrics["n_unscored"]:
        log.error(f"error: {unscored} could not be scored: see the error column of {out / 'scores.csv'}")
    if report:
        draw(results, out)
    return int(unscored > 0)


def how_to_sync(out: Path) -> None:
    for pattern in ("wandb/offline-run-*", "*/wandb/offline-run-*"):
        if any(out.glob(pattern)):
            return log.info(
                f"W&B ran offline. To upload: wandb login && wandb sync {shlex.quote(str(out))}{os.sep}{pattern}"
            )
