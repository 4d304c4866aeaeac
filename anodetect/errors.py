"""The error that users can act on, and helpers for its wording."""

from collections.abc import Iterable
from difflib import get_close_matches


class AnodetectError(ValueError):
    """Bad input or an unusable model. The message names the cause and the fix."""


class WriteError(AnodetectError, OSError):
    """A file could not be written."""


def listed(names: Iterable[object], most: int = 12) -> str:
    """Quote the first few names and count the rest."""
    quoted = [repr(str(name)) for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")


def choices(wrong: object, known: Iterable[object]) -> str:
    """A sentence with the likely meaning of a misspelt name, or else the valid names."""
    names = [str(name) for name in known]
    close = get_close_matches(str(wrong), names, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from {listed(names, 24)}."


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split()) or type(error).__name__
