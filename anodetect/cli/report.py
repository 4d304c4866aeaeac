"""`anodetect-report`."""

import argparse
import sys
from pathlib import Path

from anodetect.cli.failures import reporting_errors
from anodetect.console import log
from anodetect.errors import AnodetectError, listed


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Print the result of a run or a sweep, and write report.html with its tables as CSV and LaTeX."
    )
    parser.add_argument("folder", type=Path, help="the run's or the sweep's out")
    parser.add_argument("--out", type=Path, help="the folder to write into, if not that one")
    given = parser.parse_args()
    with reporting_errors():
        from anodetect.cli.results import draw, show
        from anodetect.runs.folder import such_as
        from anodetect.runs.results import read_results

        results = read_results(folder := given.folder.expanduser())
        for name, why in results.missing.items():
            log.warning(f"{name} is left out: {why}")
        if not results.runs:
            raise AnodetectError(f"{folder} holds no finished run. Give the out of a run or a sweep{such_as(folder)}.")
        if results.others:
            log.warning(f"These have reports of their own, and are left out: {listed(results.others)}.")
        show(results)
        try:
            sys.exit(draw(results, (given.out or folder).expanduser()))
        except OSError as error:
            raise AnodetectError(f"The report cannot be written ({error}). Choose a folder with --out.") from None
