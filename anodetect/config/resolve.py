"""From `auto` and default features to one concrete detector for a kind of data."""

from typing import Any, Literal

from anodetect.config.compose import assign, defaults
from anodetect.config.schema import Name, Schema, checked
from anodetect.errors import AnodetectError

KINDS = {
    "grey": "small grey images",
    "colour": "small colour images",
    "photo": "photos",
    "table": "tables",
    "log": "sensor logs",
}
TABULAR = ("table", "log")
Choice = str | dict[str, Any]
"""An option of a config group: its name, or a mapping of `name` and changed keys."""


class Option(Schema):
    """The keys of a model's config that are not arguments of its class."""

    label: Name | None = None
    takes: Literal["anything", "pixels", "patches", "grids"] = "anything"
    default_features: dict[Literal["grey", "colour", "photo", "table", "log"], Choice] = dict.fromkeys(KINDS, "raw")  # type: ignore[arg-type]


class Auto(Schema):
    name: str
    label: Name | None = None
    grey: Choice
    colour: Choice
    photo: Choice
    table: Choice
    log: Choice = "surprise"
    pixels: Choice
    network: Choice = "patch_knn"


def kinds_of(data: dict[str, Any]) -> list[str]:
    """Those that data may be of before it is read."""
    if data["source"] != "table" or (time := data.get("time")) == "none":
        return [data["kind"]] if data["kind"] else [kind for kind in KINDS if kind not in TABULAR]
    return list(TABULAR) if time is None else ["log"]


def option(group: str, choice: Choice) -> dict[str, Any]:
    changes = dict(choice) if isinstance(choice, dict) else {"name": choice}
    config = defaults(**{group: changes.pop("name", "")})
    for key, value in changes.items():
        assign(config, f"{group}.{key}", value)
    return config[group]


def arguments_in(model: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in model.items() if key not in ("name", "_target_", *Option.model_fields)}


def _features(model: dict[str, Any], chosen: dict[str, Any], kind: str) -> dict[str, Any]:
    name, own = model["name"], checked(Option, {k: v for k, v in model.items() if k in Option.model_fields}, "model.")
    kind = "table" if kind == "log" and "log" not in own.default_features else kind
    if kind not in own.default_features:
        raise AnodetectError(f"model={name} does not work on {KINDS[kind]}. Use model=auto or another model.")
    features = option("features", own.default_features[kind]) if chosen["name"] == "auto" else dict(chosen)  # type: ignore[index]
    if kind in TABULAR and features["name"] != "raw":
        raise AnodetectError(f"features={features['name']} needs images, not a table. Use features=raw.")
    if own.takes == "pixels" and features["name"] != "raw":
        raise AnodetectError(f"model={name} works on pixels, not on features={features['name']}. Use features=raw.")
    if (own.takes == "grids") != (features["name"] == "grids"):
        raise AnodetectError(
            "model=inspector and features=grids work only with each other. For one network, use model=patch_knn."
        )
    if "blocks" in features:
        if own.takes != "patches":
            features["blocks"] = None
    elif own.takes == "patches":
        raise AnodetectError(f"model={name} needs a pretrained network: use features=dinov2 or features=resnet18.")
    return features


def auto_key(features: str, kind: str) -> str:
    """The key of `model=auto` that decides."""
    if features == "raw" and kind not in TABULAR:
        return "pixels"
    if features == "gradients":
        return "grey"
    return "network" if kind == "photo" and features not in ("auto", "grids") else kind


def detector_spec(model: dict[str, Any], features: dict[str, Any], kind: str) -> dict[str, Any]:
    """The name and plain arguments of the detector and its features. A pairing that makes no sense is refused."""
    if features["name"] == "auto" and (others := features.keys() - {"name"}):
        raise AnodetectError(f"There is no key 'features.{min(others)}' with features=auto. Name the features too.")
    if model["name"] == "auto":
        choice = getattr(checked(Auto, model, "model."), auto_key(features["name"], kind))
        return detector_spec(option("model", choice), features, kind)
    spec = {key: value for key, value in model.items() if key not in Option.model_fields}
    if "members" not in model:
        return spec | {"features": _features(model, features, kind)}
    if not isinstance(model["members"], list) or not model["members"]:
        raise AnodetectError(f"model.members={model['members']} must be a list in [ ] of models' names or keys.")
    if others := model.keys() & {"takes", "default_features"}:
        raise AnodetectError(f"There is no key 'model.{min(others)}' with an ensemble. Set it for its members.")
    return spec | {"members": [detector_spec(option("model", member), features, kind) for member in model["members"]]}


def members_of(spec: dict[str, Any]) -> list[dict[str, Any]]:
    """The detectors in a spec that have features of their own."""
    return [leaf for member in spec["members"] for leaf in members_of(member)] if "members" in spec else [spec]


def vector_features(features: dict[str, Any], kind: str) -> dict[str, Any]:
    """The features by which samples of this kind are compared as wholes."""
    return _features(option("model", "knn"), {"name": "auto"} if features["name"] == "grids" else features, kind)


def in_words(spec: dict[str, Any]) -> str:
    if "members" in spec:
        return f"an ensemble of {' and '.join(in_words(member) for member in spec['members'])}"
    return f"{spec['name']} on {spec['features']['name']} features"
