"""`anodetect-report`."""

import argparse
from pathlib import Path

from anodetect.cli.arguments import reporting_errors
from anodetect.errors import AnodetectError
from anodetect.report.folder import RunFolder, finished_runs


def main() -> None:
    parser = argparse.ArgumentParser(description="Print the result of a run or a sweep again.")
    parser.add_argument("folder", type=Path, help="the run's or the sweep's out")
    folder = parser.parse_args().folder
    with reporting_errors():
        from anodetect.report.summary import describe, summary, tables

        if not finished_runs(folder):
            raise AnodetectError(f"{folder} holds no finished run. Give the out of a run or a sweep.")
        if RunFolder(folder).finished:
            print(describe(RunFolder(folder).metrics()))
        elif len(runs := summary(folder)):
            print(tables(runs))
