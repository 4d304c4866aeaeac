"""The command line, before Hydra sees it."""

import os
import shlex
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import hydra
from hydra._internal.utils import get_args_parser
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from anodetect.config.compose import CONF, add_config_dir, loader
from anodetect.errors import AnodetectError, one_line

TEXT_KEYS = ("out", "run", "input", "data.label", "data.normal", "data.group", "data.stratum")
PATH_KEYS = ("data.path", "features.weights")
"""Text too, but a list of them may be swept."""


def quoted(text: str) -> str:
    return QuotedString(text, Quote.double).with_quotes()


def command(arguments: list[str], name: str | None = None) -> str:
    """How to type this program, or its sibling `name`, with these arguments."""
    program = Path(sys.argv[0])
    if program.suffix == ".py":
        python = "python" if os.environ.get("VIRTUAL_ENV") else os.path.relpath(sys.executable)
        start = [sys.executable if python.startswith("..") else python, str(program.with_stem(name or program.stem))]
    else:
        start = [f"anodetect-{name}" if name else program.name]
    return shlex.join([*start, *arguments])


def _literal(argument: str, multirun: bool) -> str:
    """Quote values that are plain text, so that paths and patterns need no escaping for Hydra's grammar."""
    key, _, value = argument.partition("=")
    if value in ("", "null") or value[0] == value[-1] in "'\"":
        return argument
    if key in PATH_KEYS and multirun and not Path(value).exists() and not {"'", '"'} & set(value):
        return f"{key}={','.join(map(quoted, value.split(',')))}"
    return f"{key}={quoted(value)}" if key in (*TEXT_KEYS, *PATH_KEYS) else argument


def parse(argument: str) -> Override:
    if argument.startswith("~") and not argument.startswith("~hydra"):
        raise AnodetectError(f"{argument}: keys cannot be removed. Give it a value, or null.")
    try:
        return OverridesParser.create(loader()).parse_overrides([argument])[0]
    except HydraException:
        key, equals, value = argument.partition("=")
        if not equals:
            raise AnodetectError(f"{argument!r} is not key=value. Quote values with spaces: 'key=two words'.") from None
        items = f"[{','.join(quoted(item.strip()) for item in value[1:-1].split(','))}]"
        fixed = f"{key}={items if value[:1] + value[-1:] == '[]' else quoted(value)}"
        again = command([fixed if typed == argument else typed for typed in sys.argv[1:]])
        raise AnodetectError(f"Hydra cannot read {argument}. If it is meant as text, quote it: {again}") from None


class Arguments:
    """`overrides` are ready for Hydra; `flags` are its options, such as --config-dir."""

    def __init__(self) -> None:
        parser = get_args_parser()
        given = parser.parse_intermixed_args()
        self.multirun: bool = given.multirun
        self.overrides = [_literal(argument, given.multirun) for argument in given.overrides]
        self.flags = [typed for typed in sys.argv[1:] if typed not in given.overrides]
        self.only_shows = bool(given.help or given.hydra_help or given.cfg or given.info or given.shell_completion)
        if given.config_name or given.config_path or given.experimental_rerun:
            raise AnodetectError("Add configs with --config-dir, and choose a preset with experiment=NAME.")
        self.config_dir: str | None = given.config_dir and str(Path(given.config_dir).absolute())
        add_config_dir(self.config_dir)

    def run_hydra(self, config_name: str, task: Callable[[Any], Any], arguments: list[str]) -> None:
        typed, sys.argv = sys.argv, [sys.argv[0], *self.flags, *arguments]
        os.environ["HYDRA_FULL_ERROR"] = "1"  # errors reach `reporting_errors`, not Hydra's traceback printer
        try:
            hydra.main(str(CONF), config_name, version_base="1.3")(task)()
        finally:
            sys.argv = typed


def output_folder(out: Any) -> Path:
    return (
        Path(str(out)).expanduser()
        if out
        else Path("outputs", f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{uuid.uuid4().hex[:4]}")
    )


def explain(error: BaseException) -> str | None:
    """The one line for an error that the user can act on. None for a bug."""
    if isinstance(error, AnodetectError | OSError | HydraException):
        return str(error) if isinstance(error, AnodetectError) else one_line(error)
    if isinstance(error, MemoryError) or "out of memory" in str(error) or "can't allocate memory" in str(error):
        return "Out of memory. Use smaller features or fewer parallel jobs (hydra.launcher.n_jobs)."
    return None


@contextmanager
def reporting_errors() -> Iterator[None]:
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
