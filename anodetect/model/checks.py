"""Every key acts or is refused. These are the checks beyond config/keys.py, which may need the classes themselves."""

from collections.abc import Container
from typing import Any

from anodetect.config.compose import flattened, shipped
from anodetect.config.keys import DEVICE_KEYS, PASSED_TO_MEMBERS
from anodetect.config.resolve import KINDS, TABULAR, Auto, auto_key, detector_spec, in_words, kinds_of, members_of
from anodetect.console import log
from anodetect.errors import AnodetectError

OF_TRAINER, LENGTHS = ("trainer.", "callbacks."), ("model.steps", "model.epochs")


def changed_keys(config: dict[str, Any]) -> set[str]:
    """Those that differ from the files in conf/ of the chosen options."""
    own = {group: shipped(group, str(config[group].get("name"))) for group in ("model", "features")}
    own["features"] = own["features"] or shipped("features", "timm")
    own |= {"trainer": shipped("trainer", "default"), "data": shipped("data", config["data"]["source"])}
    defaults = flattened(shipped("", "train") | {"setting": "one_vs_all"} | own)
    return {key for key, value in flattened(config).items() if defaults.get(key) != value and key != "model.label"}


def _overruled(config: dict[str, Any], spec: dict[str, Any], changed: set[str]) -> dict[str, str]:
    """Where the Trainer's keys and a detector's own have their say."""
    of_trainer = {
        key for key in changed if key.startswith(OF_TRAINER) and key.removeprefix("trainer.") not in DEVICE_KEYS
    }
    if not any("steps" in member for member in members_of(spec)):
        return dict.fromkeys(of_trainer, f"{in_words(spec)} takes no gradient steps")
    if "members" in spec:
        lost = {key for key in of_trainer if key.removeprefix("trainer.") not in PASSED_TO_MEMBERS}
        return dict.fromkeys(lost, "it does not reach the members of an ensemble")
    if any(config["trainer"][limit] not in (None, -1) for limit in ("max_steps", "max_epochs")):
        return dict.fromkeys(LENGTHS, "the Trainer's limit sets the length")
    return {}


def _idle_for(config: dict[str, Any], kind: str, changed: set[str]) -> dict[str, str]:
    """Shipped defaults are known to be right, which spares most commands the seconds of importing torch."""
    model, idle = config["model"], {}
    if any(key.startswith(("model.", "features.")) for key in changed):
        from anodetect.detectors.factory import check

        idle = {f"model.{key}": why for key, why in check(config, kind).items()}
    if "_target_" in model:
        return idle
    spec = detector_spec(model, config["features"], kind)
    idle |= _overruled(config, spec, changed)
    if not any(member["features"].get("blocks") for member in members_of(spec)):
        idle["features.blocks"] = "it is for patch_knn"
    if kind in TABULAR:
        idle["features.size"] = "it is for images"
    elif shipped("model", model["name"]):
        idle["model.scaling"] = "it is for tables"
    if model["name"] == "auto":
        others = Auto.model_fields.keys() - {"name", "label", chosen := auto_key(config["features"]["name"], kind)}
        idle |= {f"model.{key}": f"model.{chosen} decides on {KINDS[kind]}" for key in others}
    return idle


def idle_keys(config: dict[str, Any], kinds: list[str] | None = None) -> dict[str, str | None]:
    """For each changed key, why it has no effect, or None if it has. What cannot work at all is refused.

    The kind of the user's data is not known before it is read, so a key counts as acting if it does for any.
    """
    changed, data = changed_keys(config), config["data"]
    found, errors = [], []
    for kind in kinds or kinds_of(data):
        try:
            found.append(_idle_for(config, kind, changed))
        except AnodetectError as error:
            errors.append(error)
    if not found:
        raise errors[0]
    idle = {key: why for key, why in found[0].items() if all(key in other for other in found)}
    if not data.get("setting"):
        idle |= dict.fromkeys(("digit", "setting"), f"data={data['source']} has no classes")
    if not config["report"] or config["fdr"] or data.get("stratum"):
        idle["calibration.sizes"] = "it is for the report of a run without fdr or strata"
    if data.get("label") is None:
        idle["data.test_share"] = "without data.label there is no test split"
    if any(key.startswith(OF_TRAINER) for key in changed - {"trainer.accelerator", "trainer.jobs_per_gpu"}):
        from anodetect.model.training import check_trainer

        check_trainer(config)
    if config["ckpt_path"] == "last" and "Checkpoint" not in str(config["callbacks"]):
        idle["ckpt_path"] = "it needs callbacks=model_checkpoint"
    return {key: idle.get(key) or idle.get(".".join(key.split(".")[:2])) for key in changed}


def require_acting(jobs: list[dict[str, str | None]], swept: Container[str] = ()) -> None:
    """Of `idle_keys` for each job of a command. A sweep may have a key that acts in only some of its jobs.

    One Trainer setting may serve any detector, as under a user's own Trainer. But a sweep over it would show
    differences that are none.
    """
    acting = {key for job in jobs for key, why in job.items() if why is None}
    idle = {key: why for job in jobs for key, why in job.items() if key not in acting}
    for key, why in sorted(idle.items()):
        if not key.startswith(OF_TRAINER + LENGTHS) or key in swept or key.partition(".")[0] in swept:
            raise AnodetectError(f"{key} would have no effect: {why}. Leave it out.")
    for why in set(idle.values()):
        log.warning(f"Without effect, as {why}: {', '.join(key for key in sorted(idle) if idle[key] == why)}.")
