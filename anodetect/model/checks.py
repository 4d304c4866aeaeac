"""Every key acts or is refused. These are the checks beyond config/keys.py, which may need the classes themselves."""

from typing import Any

from anodetect.config.compose import flattened, shipped
from anodetect.config.resolve import KINDS, Auto, auto_key, detector_spec, members_of
from anodetect.errors import AnodetectError

IMAGES = ["grey", "colour", "photo"]


def changed_keys(config: dict[str, Any]) -> set[str]:
    """Those that differ from the files in conf/ of the chosen options."""
    own = {group: shipped(group, str(config[group].get("name"))) for group in ("model", "features")}
    own["features"] = own["features"] or shipped("features", "timm")
    own |= {"trainer": shipped("trainer", "default"), "data": shipped("data", config["data"]["source"])}
    defaults = flattened(shipped("", "train") | {"setting": "one_vs_all"} | own)
    return {key for key, value in flattened(config).items() if defaults.get(key) != value and key != "model.label"}


def _idle_for(config: dict[str, Any], kind: str, changed: set[str]) -> dict[str, str]:
    """Shipped defaults are known to be right, which spares most commands the seconds of importing torch."""
    model, idle = config["model"], {}
    if any(key.startswith(("model.", "features.")) for key in changed):
        from anodetect.detectors.factory import check

        idle = {f"model.{key}": why for key, why in check(config, kind).items()}
    if "_target_" in model:
        return idle
    features = [member["features"] for member in members_of(detector_spec(model, config["features"], kind))]
    if not any(own.get("blocks") for own in features):
        idle["features.blocks"] = "it is for patch_knn"
    if kind == "table":
        idle["features.size"] = "it is for images"
    elif shipped("model", model["name"]):
        idle["model.scaling"] = "it is for tables"
    if model["name"] == "auto":
        others = Auto.model_fields.keys() - {"name", "label", chosen := auto_key(config["features"]["name"], kind)}
        idle |= {f"model.{key}": f"model.{chosen} decides on {KINDS[kind]}" for key in others}
    return idle


def idle_keys(config: dict[str, Any], kinds: list[str] | None = None) -> dict[str, str | None]:
    """For each changed key, why it has no effect, or None if it has. What cannot work at all is refused.

    A folder's kind is not known before it is read, so a key counts as acting if it does for any kind of image.
    """
    changed, data = changed_keys(config), config["data"]
    found, errors = [], []
    for kind in kinds or ([data["kind"]] if data["kind"] else IMAGES):
        try:
            found.append(_idle_for(config, kind, changed))
        except AnodetectError as error:
            errors.append(error)
    if not found:
        raise errors[0]
    idle = {key: why for key, why in found[0].items() if all(key in other for other in found)}
    if not data.get("setting"):
        idle |= dict.fromkeys(("digit", "setting"), f"data={data['source']} has no classes")
    if data.get("label") is None:
        idle["data.test_share"] = "without data.label there is no test split"
    if any(
        key.startswith(("trainer.", "callbacks.")) for key in changed - {"trainer.accelerator", "trainer.jobs_per_gpu"}
    ):
        from anodetect.model.training import check_trainer

        check_trainer(config)
    if config["ckpt_path"] == "last" and "Checkpoint" not in str(config["callbacks"]):
        idle["ckpt_path"] = "it needs callbacks=model_checkpoint"
    return {key: idle.get(key) or idle.get(".".join(key.split(".")[:2])) for key in changed}


def require_acting(jobs: list[dict[str, str | None]]) -> None:
    """Of `idle_keys` for each job of a command. A sweep may have a key that acts in only some of its jobs."""
    acting = {key for job in jobs for key, why in job.items() if why is None}
    for key, why in sorted((key, why) for job in jobs for key, why in job.items() if why and key not in acting):
        raise AnodetectError(f"{key} would have no effect: {why}. Leave it out.")
