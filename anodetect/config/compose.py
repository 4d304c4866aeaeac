"""Configs from conf/, composed by Hydra."""

import copy
import re
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import yaml
from hydra import initialize_config_dir
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from anodetect.config.keys import validate
from anodetect.config.schema import plain
from anodetect.errors import AnodetectError, choices, one_line
from anodetect.files import project_file

CONF = project_file("conf")
EXTRAS = {"submitit": "slurm", "optuna": "optuna"}
_config_dirs: list[str] = []


@lru_cache(maxsize=1)
def _loader_on(store: ConfigStore) -> ConfigLoader:
    """The caller may be a Hydra application itself, so its state is put back."""
    theirs, base, job = GlobalHydra.instance().hydra, VersionBase.instance().getbase(), JobRuntime().conf.copy()
    GlobalHydra.instance().clear()
    with initialize_config_dir(str(CONF), version_base="1.3"):
        own = GlobalHydra.instance().config_loader()
    if theirs is not None:
        GlobalHydra.instance().initialize(theirs)
        VersionBase.instance().version_base, JobRuntime().conf = base, job
    return own


def loader() -> ConfigLoader:
    """Hydra's loader for conf/. It holds on to a config store, which launchers replace."""
    return _loader_on(ConfigStore.instance())


def add_config_dir(folder: str | None) -> None:
    if folder is not None and (address := quoted(f"file://{Path(folder).absolute()}")) not in _config_dirs:
        if not Path(folder).is_dir():
            raise AnodetectError(f"The config folder {folder} is not a folder. Check the path.")
        _config_dirs.append(address)


def quoted(text: str) -> str:
    """As the value of an override that Hydra takes letter by letter, even `${...}`."""
    escaped = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
    return QuotedString(escaped, Quote.double).with_quotes()


def is_group(key: str) -> bool:
    return (CONF / key).is_dir() or key in ("hydra/launcher", "hydra/sweeper")


@cache
def _shipped(group: str, name: str) -> dict[str, Any]:
    file = CONF / group / f"{name}.yaml"
    return yaml.safe_load(file.read_text(encoding="utf-8")) if file.is_file() else {}


def shipped(group: str, name: str) -> dict[str, Any]:
    """The keys in one file of conf/, or none if there is no such file."""
    return copy.deepcopy(_shipped(group, name))


def offer_backbone(name: str) -> None:
    """Let `features=NAME` stand for timm's network of that name. An option in a file comes first."""
    if re.fullmatch(r"(timm/)?[\w.-]+", name) and not shipped("features", name):
        group, _, leaf = f"features/{name}".rpartition("/")
        ConfigStore.instance().store(leaf, shipped("features", "timm") | {"name": leaf}, group, package="features")


def compose(name: str, overrides: list[str]) -> DictConfig:
    search_path = [f"hydra.searchpath=[{','.join(_config_dirs)}]"] if _config_dirs else []
    try:
        return loader().load_configuration(name, [*search_path, *overrides], RunMode.RUN)
    except MissingConfigException as error:
        group, _, option = str(error.missing_cfg_file).rpartition("/")
        known = error.options or loader().get_group_options(group := group.partition("/")[0])
        advice = [f"It needs the extra: pip install '.[{extra}]'." for word, extra in EXTRAS.items() if word in option]
        raise AnodetectError(
            " ".join([f"There is no {group} {option!r}.", *(advice or [choices(option, known)])])
        ) from None
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        if unknown := re.search(r"Could not override '([^']+)'", str(error)):
            groups = [override for override in overrides if is_group(override.partition("=")[0])]
            raise unknown_key(unknown[1], resolved(compose(name, groups)) if groups != overrides else {}) from None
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


def resolved(config: DictConfig) -> dict[str, Any]:
    """The job's part of a config, as plain values."""
    try:
        job: Any = OmegaConf.to_container(
            OmegaConf.masked_copy(config, [str(k) for k in config if k != "hydra"]), resolve=True, throw_on_missing=True
        )
    except OmegaConfBaseException as error:
        raise AnodetectError(one_line(error)) from None
    return job


def is_open(key: str, own_model: bool) -> bool:
    """Whether a key is an argument of a class that conf/ cannot list: Lightning's, or the user's."""
    return key.startswith(("trainer.", "callbacks.")) or (own_model and key.startswith("model."))


def assign(config: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key, which must exist unless it is open."""
    *parents, leaf = key.split(".")
    node, may_add = config, is_open(key, "_target_" in config["model"])
    for parent in parents:
        node = node.setdefault(parent, {}) if may_add else node.get(parent)  # type: ignore[assignment]
        if not isinstance(node, dict):
            raise unknown_key(key, config)
    if leaf not in node and not may_add:
        raise unknown_key(key, config)
    node[leaf] = plain(value)


@cache
def _defaults(*overrides: str) -> dict[str, Any]:
    return resolved(compose("train", list(overrides)))


def defaults(**groups: Any) -> dict[str, Any]:
    """The training config with these options chosen."""
    overrides = []
    for group, option in groups.items():
        names = option if isinstance(option, list) else [] if option is None else [option]
        for name in names:
            if not re.fullmatch(r"[\w./-]+", str(name), re.ASCII):
                raise AnodetectError(
                    f"There is no {group} {name!r}. {choices(name, loader().get_group_options(group))}"
                )
            if group == "features":
                offer_backbone(name)
        overrides += [f"{group}={names if isinstance(option, list) else option}"] if names else []
    return copy.deepcopy(_defaults(*overrides))


def default_alpha() -> float:
    return float(shipped("", "train")["alpha"])


def configured(values: dict[str, Any], **groups: Any) -> dict[str, Any]:
    """The training config for callers in Python: options of groups, and values of dotted keys. None means unset."""
    config = defaults(**groups)
    for key, value in values.items():
        if value is not None:
            assign(config, key, value)
    validate(config)
    return config
