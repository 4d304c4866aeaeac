"""What the commands print and draw when they are done."""

import os
import shlex
from pathlib import Path

from anodetect.console import log
from anodetect.report.calibration_size import Study
from anodetect.report.formats import as_text
from anodetect.report.summary import describe
from anodetect.report.tables import auroc_table
from anodetect.runs.results import Results, read_results


def show(results: Results) -> None:
    if results.is_single:
        log.info(describe(results.runs[0]))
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
