"""From `auto` and default features to one concrete detector for a kind of data."""

from typing import Any

from anodetect.config.compose import assign, defaults
from anodetect.config.rules import check_values
from anodetect.errors import AnodetectError

KINDS = {"grey": "small grey images", "colour": "small colour images", "photo": "photos", "table": "tables"}
NOT_ARGUMENTS = ("label", "takes", "default_features")


def _with(group: str, choice: str | dict[str, Any]) -> dict[str, Any]:
    """An option of a config group, given as its name or as a mapping of `name` and changed keys."""
    changes = dict(choice) if isinstance(choice, dict) else {"name": choice}
    config = defaults(**{group: changes.pop("name", "")})
    for key, value in changes.items():
        assign(config, f"{group}.{key}", value)
    check_values(config)
    return config[group]


def _features(model: dict[str, Any], chosen: dict[str, Any], kind: str) -> dict[str, Any]:
    name = model["name"]
    if kind not in model["default_features"]:
        raise AnodetectError(f"model={name} does not work on {KINDS[kind]}. Use model=auto or another model.")
    features = _with("features", model["default_features"][kind]) if chosen["name"] == "auto" else dict(chosen)
    if kind == "table" and features["name"] != "raw":
        raise AnodetectError(f"features={features['name']} needs images, not a table. Use features=raw.")
    if model["takes"] == "pixels" and features["name"] != "raw":
        raise AnodetectError(f"model={name} works on pixels, not on features={features['name']}. Use features=raw.")
    if "blocks" in features:
        if model["takes"] != "patches":
            features["blocks"] = None
    elif model["takes"] == "patches":
        raise AnodetectError(f"model={name} needs a pretrained network: use features=dinov2 or features=resnet18.")
    return features


def _spec(model: dict[str, Any], features: dict[str, Any], kind: str) -> dict[str, Any]:
    if model["name"] == "auto":
        choice = model[kind]
        if kind != "table" and features["name"] == "raw":
            choice = model["pixels"]
        elif features["name"] == "gradients":
            choice = model["grey"]
        return _spec(_with("model", choice), features, kind)
    spec = {key: value for key, value in model.items() if key not in NOT_ARGUMENTS}
    if "members" in model:
        members = [_spec(_with("model", member), features, kind) for member in model["members"]]
        return spec | {"members": members}
    return spec | {"features": _features(model, features, kind)}


def detector_spec(config: dict[str, Any], kind: str) -> dict[str, Any]:
    """The name and plain arguments of the detector and its features. A pairing that makes no sense is refused."""
    return _spec(config["model"], config["features"], kind)


def vector_features(config: dict[str, Any], kind: str) -> dict[str, Any]:
    """The features by which samples of this kind are compared as wholes."""
    return _features(defaults(model="knn")["model"], config["features"], kind)


def in_words(spec: dict[str, Any]) -> str:
    if "members" in spec:
        return f"an ensemble of {' and '.join(in_words(member) for member in spec['members'])}"
    return f"{spec['name']} on {spec['features']['name']} features"


def describe(config: dict[str, Any], spec: dict[str, Any], kind: str) -> str:
    return (
        f"For {KINDS[kind]}, auto chose {in_words(spec)}"
        if config["model"]["name"] == "auto"
        else f"Fitting {in_words(spec)}"
    )
