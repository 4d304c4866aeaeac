"""What the commands print when they are done."""

import os
import shlex
from pathlib import Path

from anodetect.console import log
from anodetect.report.folder import RunFolder
from anodetect.report.summary import describe


def announce(folder: RunFolder) -> int:
    """Print a finished run's result, and return the exit code."""
    metrics = folder.metrics()
    log.info(describe(metrics))
    log.info(f"The files are in {folder.path}")
    how_to_sync(folder.path)
    if metrics["n_unscored"]:
        log.error(
            f"error: {metrics['n_unscored']} could not be scored: see the error column of {folder.path / 'scores.csv'}"
        )
    return int(metrics["n_unscored"] > 0)


def how_to_sync(out: Path) -> None:
    for pattern in ("wandb/offline-run-*", "*/wandb/offline-run-*"):
        if any(out.glob(pattern)):
            return log.info(
                f"W&B ran offline. To upload: wandb login && wandb sync {shlex.quote(str(out))}{os.sep}{pattern}"
            )
