"""From a config or a stored spec to a detector."""

from inspect import signature
from pkgutil import resolve_name
from typing import Any

from hydra.utils import instantiate

from anodetect.config.resolve import TABULAR, arguments_in, detector_spec, members_of
from anodetect.config.schema import check_arguments, checked
from anodetect.data.source import Form
from anodetect.detectors.base import Detector, Schedule, Trained
from anodetect.detectors.own import Own, require_score
from anodetect.detectors.registry import registered
from anodetect.errors import AnodetectError, listed, one_line
from anodetect.features import Features, build_features, check_features


def class_at(target: Any, key: str = "model") -> Any:
    """The class that the user names by its import path."""
    if target is None:
        raise AnodetectError(f"{key}._target_ is missing. Name a class, such as my_module.MyClass.")
    try:
        found = resolve_name(str(target))
    except (ImportError, AttributeError, ValueError) as error:
        raise AnodetectError(f"{key}._target_={target} cannot be imported: {one_line(error)}") from None
    if not isinstance(found, type):
        raise AnodetectError(f"{key}._target_={target} is no class. Name one, such as my_module.MyClass.")
    return found


def class_of(spec: dict[str, Any]) -> Any:
    """Only an entry point is looked up: a stored model must not choose which code is imported."""
    if "_target_" in spec:
        raise AnodetectError(
            f"Its class {spec['_target_']} is run only if you name it: anodetect.load(path, model=THE_CLASS), "
            f"or model._target_={spec['_target_']} for evaluate.py."
        )
    if (name := spec["name"]) not in registered():
        raise AnodetectError(
            f"No detector {name!r} is installed, only {listed(registered(), 24)}. Install its package."
        )
    return registered()[name].load()


def _arguments(own: Any, spec: dict[str, Any]) -> dict[str, Any]:
    """What the constructor takes besides features, checked against its schema or else its signature."""
    arguments = {key: value for key, value in arguments_in(spec).items() if key != "features"}
    if not own.has_own_constructor():
        # A stored spec may lack keys that came later. Those get the schema's defaults, and not today's from conf/.
        return dict(checked(own.schema(), arguments, "model."))
    if issubclass(own, Trained) and "schedule" in signature(own).parameters:
        schedule = {key: arguments.pop(key) for key in Schedule.model_fields if key in arguments}
        arguments["schedule"] = checked(Schedule, schedule, "model.")
    check_arguments(own, arguments, "model.", given=["features"], typed=False)
    return arguments


def _detector(own: Any, spec: dict[str, Any], form: Form, shared: dict[str, Features]) -> Detector:
    arguments = _arguments(own, spec)
    if own.has_own_constructor() and "features" in signature(own).parameters:
        arguments["features"] = build_features(spec["features"], form.shape, shared)
    return own(**arguments)


def build(spec: dict[str, Any], form: Form, shared: dict[str, Features] | None = None, own: Any = None) -> Detector:
    """An untrained detector for input of this form. `own` is the class or instance, if the user gives one."""
    shared, own = {} if shared is None else shared, class_of(spec) if own is None else own
    if not isinstance(own, type):
        module = own
    elif issubclass(own, Detector):
        module = _detector(own, spec, form, shared)
    else:  # its hyperparameters may hold those of a parent class too
        takes = signature(own).parameters
        takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in takes.values())
        module = own(**{key: value for key, value in spec["arguments"].items() if takes_any or key in takes})
    if not isinstance(module, Detector):
        return Own(module, form)
    if module.form is None:
        module.attach(form, spec, shared)
    return module


def class_and_spec(config: dict[str, Any], kind: str) -> tuple[Any, dict[str, Any] | None]:
    """A plain module has no spec before it exists."""
    model = config["model"]
    if "_target_" in model:
        own = class_at(model["_target_"])
        model = own.option(model) if issubclass(own, Detector) else model
    else:
        own = None if model["name"] == "auto" else class_of(model)
    if own is None or issubclass(own, Detector):
        return own, detector_spec(model, config["features"], kind)
    if config["features"] != {"name": "auto"}:
        raise AnodetectError(f"{own.__name__} gets the input itself, so features has no effect. Leave it out.")
    check_arguments(own, arguments_in(model), "model.", typed=False)
    return own, None


def is_steady(config: dict[str, Any], kind: str) -> bool | None:
    """That of the detector which a config describes, before it exists. None for a plain module."""
    own, spec = class_and_spec(config, kind)
    if spec is None:
        return None
    return all((class_of(m) if m is not spec or own is None else own).is_steady is True for m in members_of(spec))


def create(config: dict[str, Any], form: Form) -> Any:
    """The module that a training config describes."""
    own, spec = class_and_spec(config, form.kind)
    if spec is not None:
        return build(spec, form, own=own)
    return _plain_module(own, arguments_in(config["model"]))


def _plain_module(own: Any, arguments: dict[str, Any]) -> Any:
    """Hydra makes any argument that has a `_target_` itself, such as a network or a partial optimiser."""
    module = instantiate({"_target_": own, **arguments}, _convert_="all")
    require_score(module)
    if hasattr(module, "hparams") and not module.hparams:
        module.hparams.update(arguments)  # with which the saved model is built again
    return module


def to_load_into(model: dict[str, Any]) -> Any:
    """The class or instance that evaluate.py's `model` keys describe, if any."""
    own = model["_target_"] and class_at(model["_target_"])
    return _plain_module(own, arguments_in(model)) if arguments_in(model) and not issubclass(own, Detector) else own


def check(config: dict[str, Any], kind: str) -> dict[str, str]:
    """Refuse what `create` would, without building anything. Returns the model's keys that have no effect."""
    own, spec = class_and_spec(config, kind)
    return {} if spec is None else _check(spec, own or class_of(spec), kind in TABULAR)


def _check(spec: dict[str, Any], own: Any, is_table: bool) -> dict[str, str]:
    arguments = _arguments(own, spec)
    for member in spec.get("members", []):
        _check(member, class_of(member), is_table)
    if "features" in spec:
        check_features(spec["features"])
    return {} if own.has_own_constructor() else own.schema()(**arguments).idle(is_table)
