"""Errors as the commands report them."""

import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from hydra.errors import HydraException

from anodetect.errors import AnodetectError, one_line

OUT_OF_MEMORY = "Out of memory. Use smaller features or fewer parallel jobs (hydra.launcher.n_jobs)."
STOPPED = "It ran out of time, or the scheduler stopped it. Raise hydra.launcher.timeout_min or mem_gb."


def explain(error: BaseException) -> str | None:
    """The one line for an error that the user can act on. None for a bug."""
    if isinstance(error, AnodetectError | OSError | HydraException):
        return str(error) if isinstance(error, AnodetectError) else one_line(error)
    if isinstance(error, MemoryError) or re.search("out of memory|can't allocate memory|ALLOC_FAILED", str(error)):
        return OUT_OF_MEMORY
    return STOPPED if type(error).__name__ == "UncompletedJobError" else None  # submitit's, which is an extra


@contextmanager
def reporting_errors() -> Iterator[None]:
    warnings.filterwarnings("ignore", module="PIL")  # what matters about an image is reported with its name
    try:
        yield
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr)
        sys.exit(130)
    except BrokenPipeError:  # the reader, such as head, has had enough
        os._exit(1)
    except Exception as error:
        if (message := explain(error)) is None:
            raise
        sys.exit(f"error: {message}")
