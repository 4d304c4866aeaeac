"""Configs from conf/, composed by Hydra's loader without its global state."""

import copy
import re
from functools import cache
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from anodetect.config.rules import validate
from anodetect.errors import AnodetectError, choices, one_line
from anodetect.files import project_file

CONF = project_file("conf")


@cache
def loader() -> ConfigLoaderImpl:
    setup_globals()
    return ConfigLoaderImpl(create_config_search_path(str(CONF)))


@cache
def add_config_dir(folder: str | None) -> None:
    if folder is None:
        return
    if not Path(folder).is_dir():
        raise AnodetectError(f"The config folder {folder} is not a folder. Check the path.")
    search_path = loader().get_search_path()
    search_path.prepend("command-line", f"file://{Path(folder).absolute()}", SearchPathQuery(provider="schema"))
    loader().repository.initialize_sources(search_path)


def is_group(key: str) -> bool:
    return loader().repository.group_exists(key)


def compose(name: str, overrides: list[str]) -> DictConfig:
    try:
        return loader().load_configuration(name, overrides, RunMode.RUN)
    except MissingConfigException as error:
        group, _, option = str(error.missing_cfg_file).partition("/")
        known = error.options or loader().get_group_options(group)
        advice = " It needs the extra: pip install '.[slurm]'." if "submitit" in option else ""
        raise AnodetectError(f"There is no {group} {option!r}. {choices(option, known)}{advice}") from None
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        if unknown := re.search(r"Could not override '([^']+)'", str(error)):
            groups = [override for override in overrides if is_group(override.partition("=")[0])]
            raise unknown_key(unknown[1], plain(compose(name, groups)) if groups != overrides else {}) from None
        raise AnodetectError(f"{one_line(error.__cause__ or error)} (in: {' '.join(overrides)})") from None


def flattened(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def unknown_key(key: str, config: dict[str, Any]) -> AnodetectError:
    group, _, leaf = key.rpartition(".")
    if not isinstance(chosen := config.get(group), dict):
        return AnodetectError(f"There is no key {key!r}. {choices(key, [*config, 'experiment', *flattened(config)])}")
    name = chosen.get("source") or chosen.get("name", "default")
    advice = f"Name the {group} too, as its keys depend on it." if name == "auto" else choices(leaf, chosen)
    return AnodetectError(f"There is no key {key!r} with {group}={name}. {advice}")


def plain(config: DictConfig) -> dict[str, Any]:
    """The job's part of a config, resolved into plain values."""
    try:
        job: Any = OmegaConf.to_container(
            OmegaConf.masked_copy(config, [str(k) for k in config if k != "hydra"]), resolve=True
        )
    except OmegaConfBaseException as error:
        raise AnodetectError(one_line(error)) from None
    return job


def assign(config: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key that must exist."""
    *parents, leaf = key.split(".")
    node = config
    for parent in parents:
        node = node.get(parent) if isinstance(node, dict) else None  # type: ignore[assignment]
    if not isinstance(node, dict) or leaf not in node:
        raise unknown_key(key, config)
    node[leaf] = value


@cache
def _defaults(*overrides: str) -> dict[str, Any]:
    return plain(compose("train", list(overrides)))


def defaults(**groups: str | None) -> dict[str, Any]:
    """The training config with these options chosen."""
    for group, option in groups.items():
        if option is not None and not re.fullmatch(r"[\w/-]+", str(option), re.ASCII):
            raise AnodetectError(
                f"There is no {group} {option!r}. {choices(option, loader().get_group_options(group))}"
            )
    return copy.deepcopy(_defaults(*(f"{group}={option}" for group, option in groups.items() if option is not None)))


def default_alpha() -> float:
    return float(OmegaConf.load(CONF / "train.yaml")["alpha"])  # type: ignore[index]


def compose_for_api(model: str | None, features: str | None, values: dict[str, Any]) -> dict[str, Any]:
    config = defaults(model=model, features=features, data="folder")
    for key, value in values.items():
        assign(config, key, value)
    validate(config)
    return config
