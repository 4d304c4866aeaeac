"""The command line, on its way to Hydra."""

import argparse
import os
import shlex
import sys
import uuid
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

import hydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from anodetect.config.compose import CONF, add_config_dir, is_group, is_open, loader, offer_backbone, quoted
from anodetect.errors import AnodetectError, one_line

TEXT_KEYS = (
    "out",
    "run",
    "input",
    "recalibrate",
    "update",
    "ckpt_path",
    "data.label",
    "data.normal",
    "data.group",
    "data.stratum",
    "data.sheet",
    "data.id",
)
PATH_KEYS = ("data.path", "features.weights")
"""Text too, but a list of them may be swept."""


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
    if key not in (*TEXT_KEYS, *PATH_KEYS) or value in ("", "null"):
        return argument
    if value[0] == value[-1] in "'\"":
        return argument.replace("\\${", "${").replace("${", "\\${")
    if key in PATH_KEYS and multirun and not Path(value).exists() and not {"'", '"'} & set(value):
        return f"{key}={','.join(map(quoted, value.split(',')))}"
    return f"{key}={quoted(value)}"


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


def forced(override: Override) -> str:
    """So that Hydra sets the key whether or not the config has it."""
    line = str(override.input_line)
    return line if is_group(override.key_or_group) or override.is_hydra_override() or line[0] == "+" else f"++{line}"


def by_key(arguments: list[str]) -> dict[str, Override]:
    """Lightning's arguments and those of a user's class need no `+`, and any network of timm is a `features`."""
    found = {override.key_or_group: override for override in map(parse, arguments)}
    if (features := found.get("features")) is not None:
        for name in features.sweep_string_iterator() if features.is_discrete_sweep() else [features.value()]:
            offer_backbone(str(name))
    own = "model._target_" in found
    return {key: parse("++" + str(o.input_line).lstrip("+")) if is_open(key, own) else o for key, o in found.items()}


def _parser() -> argparse.ArgumentParser:
    """Hydra's options, as far as they must be told from overrides."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--config-dir", "-cd")
    parser.add_argument("--package", "-p")
    parser.add_argument("--run", "-r", "--resolve", action="store_true")
    parser.add_argument("--config-name", "-cn", "--config-path", "-cp", "--experimental-rerun", dest="refused")
    parser.add_argument("--cfg", "-c", "--info", "-i", dest="shows", nargs="?", const=True)
    parser.add_argument(
        "--help",
        "-h",
        "--hydra-help",
        "--version",
        "--shell-completion",
        "-sc",
        dest="shows",
        action="store_const",
        const=True,
    )
    return parser


class Arguments:
    """`overrides` are the keys that were typed; `flags` are Hydra's options, such as --config-dir."""

    def __init__(self, config_name: str) -> None:
        given, self.config_name = _parser().parse_intermixed_args(), config_name
        if given.refused:
            raise AnodetectError("Add configs with --config-dir, and choose a preset with experiment=NAME.")
        self.multirun, self.only_shows = bool(given.multirun), bool(given.shows)
        self.flags = [typed for typed in sys.argv[1:] if typed not in given.overrides]
        self.config_dir: str | None = given.config_dir and str(Path(given.config_dir).absolute())
        enter(Path.cwd(), self.config_dir)
        self.overrides = by_key([_literal(argument, given.multirun) for argument in given.overrides])
        if config_name == "train" and "model._target_" in self.overrides:
            self.overrides = {"model": parse("model=own")} | self.overrides

    @property
    def lines(self) -> list[str]:
        return [str(override.input_line) for override in self.overrides.values()]

    def out(self, config: DictConfig, is_sweep: bool) -> Path:
        """The output folder. `out` is short for Hydra's own key for it."""
        key, other = ("hydra.sweep.dir", "hydra.run.dir") if is_sweep else ("hydra.run.dir", "hydra.sweep.dir")
        if other in self.overrides and key not in self.overrides:
            raise AnodetectError(f"{other} would have no effect {'in' if is_sweep else 'outside'} a sweep. Use {key}.")
        try:
            out, own = (OmegaConf.select(config, name) for name in ("out", key))
        except OmegaConfBaseException as error:
            raise AnodetectError(one_line(error)) from None
        if key in self.overrides and "out" in self.overrides and out != own:
            raise AnodetectError(f"out={out} and {key}={own} name the same thing. Give only one.")
        out = own if key in self.overrides else out or own
        new = f"outputs/{datetime.now():%Y-%m-%d_%H-%M-%S}_{uuid.uuid4().hex[:4]}"
        return Path(str(out or new)).expanduser()

    def run_hydra(self, task: Callable[[DictConfig], Any], overrides: list[str]) -> None:
        typed, sys.argv = sys.argv, [sys.argv[0], *overrides, *self.flags]
        os.environ["HYDRA_FULL_ERROR"] = "1"  # errors reach `reporting_errors`, not Hydra's traceback printer
        try:
            hydra.main(str(CONF), self.config_name, version_base="1.3")(task)()
        finally:
            sys.argv = typed


def writing_to(out: Path) -> list[str]:
    """The overrides that make this Hydra's output directory, wherever a job runs."""
    return [
        f"out={quoted(str(out))}",
        *(f"hydra.{mode}.dir={quoted(str(out.absolute()))}" for mode in ("run", "sweep")),
    ]


def enter(cwd: Path, config_dir: str | None) -> None:
    """Let this process find the user's modules, configs and data, even once Hydra has changed directory."""
    add_config_dir(config_dir)
    if str(cwd) not in sys.path:
        sys.path.append(str(cwd))
    for name in ("ANODETECT_DATA_DIR", "ANODETECT_CACHE_DIR"):
        if folder := os.environ.get(name):
            os.environ[name] = str(cwd / Path(folder).expanduser())
