"""Messages and progress bars. Raising the level of the `anodetect` logger silences both."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

log = logging.getLogger("anodetect")


class _AboveTheBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not logging.getLogger().handlers:  # otherwise the application's own handlers print it
            tqdm.write(self.format(record), file=sys.stderr if record.levelno > logging.INFO else sys.stdout)


log.addHandler(_AboveTheBars())
if log.level == logging.NOTSET:
    log.setLevel(logging.INFO)


@contextmanager
def quietly() -> Iterator[None]:
    """For work that repeats what has been reported."""
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


def progress(total: float, description: str, unit: str = "sample", **options: Any) -> tqdm:
    """A bar that appears once the work has taken two seconds, and redraws rarely in a log file."""
    quiet = not log.isEnabledFor(logging.INFO)
    options = {"delay": 2, "leave": False, "mininterval": 0.2 if sys.stderr.isatty() else 5} | options
    return tqdm(total=total, desc=description, unit=unit, disable=quiet, **options)
