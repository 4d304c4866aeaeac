"""The schemas of the commands' own keys. Those of `model` and `features` stand beside their classes."""

from collections.abc import Container
from typing import Annotated, Any, Literal, get_args

from pydantic import ConfigDict, Field

from anodetect.config.schema import Count, Fraction, Name, NotNegative, Positive, Schema, Whole, checked, rule
from anodetect.errors import AnodetectError, choices, listed

GoldsteinTable = Literal[
    "aloi", "annthyroid", "breast-cancer", "speech", "letter",
    "pen-global", "pen-local", "satellite", "shuttle", "kdd99"
]  # fmt: skip
GOLDSTEIN = list(get_args(GoldsteinTable))
OBJECTIVES = dict.fromkeys(
    ("auroc", "plain_auroc", "average_precision", "pixel_auroc", "aupro", "detection_rate"), "maximize"
)
OBJECTIVES |= dict.fromkeys(("validation_loss", "fit_seconds"), "minimize")
DEVICE_KEYS = ("accelerator", "devices", "jobs_per_gpu")
PASSED_TO_MEMBERS = (
    "max_steps",
    "max_epochs",
    "precision",
    "gradient_clip_val",
    "accumulate_grad_batches",
    "limit_train_batches",
)
"""The arguments of an ensemble's Trainer that those of its networks get."""
TABLE_KEYS = ("columns", "exclude", "missing", "sheet", "id", "time")
"""Those of `data=table` that are options of `fit` too."""
PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")
ONE_DEVICE = (
    "would spread one run over several devices. Lightning then repeats samples to fill each one's share, which "
    "falsifies the rates. Use one device; a sweep uses all GPUs by itself"
)


Contamination = Annotated[float, rule(lambda share: 0 <= share <= 0.5, "must be from 0 to 0.5, such as 0.05 for 5%")]


class Data(Schema):
    source: str
    development: bool
    contamination: Contamination | None = None


class PublicImages(Data):
    kind: Literal["grey", "colour"]
    setting: Literal[True]
    classes: list[Name]
    stratum: Name | None


class Goldstein(Data):
    kind: Literal["table"]
    name: GoldsteinTable


class Toy(Data):
    kind: Literal["table"]
    samples: Count
    test_samples: Count
    degrees: Positive
    noise: NotNegative


class Own(Data):
    path: Name | None
    group: Name | None
    stratum: Name | None
    exclude: list[Name] | Name | None = None


def _is_region(region: Any) -> bool:
    is_box = isinstance(region, list) and len(region) == 4 and all(type(side) in (int, float) for side in region)
    return region is None or is_box or (isinstance(region, str) and region != "")


class Folder(Own):
    kind: None
    size: Annotated[int, Field(ge=65, le=1024)]
    smallest_defect: Positive | None = None
    region: Annotated[Any, rule(_is_region, "must be [left,top,right,bottom], or the path of a mask file")] = None


class Classes(Folder):
    setting: Literal[True]


class Table(Own):
    kind: Literal["table"]
    label: Name | None
    normal: Name | None
    test_share: Fraction
    columns: Annotated[list[Name], Field(min_length=1)] | None
    missing: list[Name] | Name | None = None
    sheet: Name | None = None
    id: Name | None = None
    time: Annotated[list[Name], Field(min_length=1, max_length=2)] | Name | None = None


class Input(Schema):
    sheet: Name | None


class Logger(Schema):
    name: str


class Wandb(Logger):
    project: Annotated[Name, rule(lambda name: not set(str(name)) & set("/\\#?%:"), "must be a name without /\\#?%:")]
    entity: Name | None
    share_data: bool


def _is_one(devices: Any) -> bool:
    return devices in (1, "auto") or (isinstance(devices, list) and len(devices) == 1 and type(devices[0]) is int)


class Trainer(Schema):
    """All other keys are Lightning's, and are checked against its Trainer."""

    model_config = ConfigDict(extra="allow")
    accelerator: Literal["auto", "cpu", "gpu", "cuda"]
    jobs_per_gpu: Count
    devices: Annotated[Any, rule(_is_one, ONE_DEVICE)] = 1
    num_nodes: Annotated[Any, rule(lambda nodes: nodes == 1, ONE_DEVICE)] = 1
    strategy: Annotated[Any, rule(lambda name: name == "auto", ONE_DEVICE)] = "auto"
    limit_test_batches: Annotated[Any, rule(bool, "would leave the run without results")] = None
    limit_predict_batches: Annotated[Any, rule(lambda _: False, "would have no effect: a run does not predict")] = None
    logger: Annotated[Any, rule(lambda _: False, "is chosen by the group: logger=NAME")] = None
    callbacks: Annotated[Any, rule(lambda _: False, "are chosen by the group: callbacks=NAME")] = None


class Split(Schema):
    share: Fraction
    most: Count


class CalibrationSplit(Split):
    method: Literal["auto", "split", "cross"] = "auto"
    sizes: Annotated[list[Count], Field(min_length=1, max_length=20)] | None = None


class Validation(Split):
    share: Annotated[float, Field(gt=0, le=0.4)]


class Command(Schema):
    confidence: Fraction | None
    fdr: Fraction | None
    threshold: float | None = None
    out: Name | None
    report: bool
    model: Any
    logger: Any
    trainer: Any


def _names_classes(digit: Any) -> bool:
    names = digit if isinstance(digit, list) else [digit]
    return bool(names) and all(isinstance(name, str | int | float) and name != "" for name in names)


class Train(Command):
    alpha: Fraction
    digit: Annotated[Any, rule(_names_classes, "must be a class, or a list of them such as [1,7]")]
    setting: Literal["one_vs_all", "all_vs_one"]
    seed: Annotated[Whole, Field(lt=2**32)]
    tsne: bool
    ckpt_path: str | None
    objective: Annotated[
        str, rule(OBJECTIVES.__contains__, f"must be one of {listed(OBJECTIVES)}. A false anomaly rate is never tuned")
    ]
    calibration: Any
    validation: Any
    callbacks: Any
    features: Any
    data: Any


class Evaluate(Command):
    alpha: Fraction | None
    run: Name | None
    input: Name | None
    data: Input


class Fresh(Input):
    path: Name | None
    group: Name | None
    exclude: list[Name] | Name | None


class Upkeep(Command):
    alpha: Fraction | None
    recalibrate: Name | None
    update: Name | None
    data: Fresh


SOURCES: dict[str, type[Schema]] = dict.fromkeys(("mnist", "mnist_sample", "fashion_mnist", "cifar10"), PublicImages)
SOURCES |= {"goldstein": Goldstein, "toy": Toy, "folder": Folder, "classes": Classes, "table": Table}
LOGGERS: dict[str, type[Schema]] = {"wandb": Wandb, "csv": Logger, "tensorboard": Logger, "none": Logger}


def _class_named(digit: Any, names: list[Any]) -> str:
    """The class that `digit` stands for: by name, or else by index."""
    known = [str(name) for name in names]
    if str(digit) in known:
        return str(digit)
    if type(digit) is int and 0 <= digit < len(known):
        return known[digit]
    raise AnodetectError(f"digit={digit} is no class. Give one of {listed(known, 24)}, or an index below {len(known)}.")


def classes_named(digit: Any, names: list[Any]) -> list[str]:
    """The class or classes that `digit` stands for, in the order of `names`."""
    chosen = {_class_named(one, names) for one in (digit if isinstance(digit, list) else [digit])}
    if len(chosen) == len(names) > 1:
        raise AnodetectError(f"digit={digit} names every class, so none is left for the other side. Leave some out.")
    return [str(name) for name in names if str(name) in chosen]


def predicts_strata(config: dict[str, Any]) -> bool:
    return str(config["data"].get("stratum")).startswith("predicted")


def _check_option(config: dict[str, Any], group: str, key: str, schemas: dict[str, type[Schema]]) -> None:
    """A group whose keys depend on the option that its `key` names."""
    if (name := str(config[group].get(key))) not in schemas:
        raise AnodetectError(f"There is no {group}.{key} {name!r}. {choices(name, schemas)}")
    checked(schemas[name], config[group], f"{group}.")


def check_command(schema: type[Command], config: dict[str, Any]) -> None:
    checked(schema, config)
    for group in (key for key, field in schema.model_fields.items() if field.annotation is Any and not field.metadata):
        if not isinstance(config[group], dict):
            raise AnodetectError(f"{group} is a group of keys, and cannot be {config[group]}. See --help.")
    if config["confidence"] is not None and config["fdr"] is not None:
        raise AnodetectError("confidence and fdr cannot be used together: set only one of them.")
    if config.get("threshold") is not None and config["fdr"] is not None:
        raise AnodetectError("threshold and fdr cannot be used together: the bound of fdr needs all its alarms.")
    _check_option(config, "logger", "name", LOGGERS)
    checked(Trainer, {key: value for key, value in config["trainer"].items() if value is not None}, "trainer.")


def _check_callback(name: str, callback: Any) -> None:
    if not isinstance(callback, dict) or "_target_" not in callback:
        raise AnodetectError(f"callbacks.{name} has no _target_. Choose it with callbacks={name}, or name its class.")
    if str(monitor := callback.get("monitor")).startswith(("test", "calibration")):
        raise AnodetectError(
            f"callbacks.{name}.monitor={monitor} would choose the model by samples that must stay unseen: a model "
            "chosen by its calibration data no longer keeps the false anomaly rate. Monitor val/loss."
        )


def validate(config: dict[str, Any], others: Container[str] = ()) -> None:
    """Refuse a training config with a key or value that makes no sense, as far as that needs no torch.

    It may have `others` beside the known keys.
    """
    check_command(
        Train, {key: value for key, value in config.items() if key in Train.model_fields or key not in others}
    )
    _check_option(config, "data", "source", SOURCES)
    checked(CalibrationSplit, config["calibration"], "calibration.")
    checked(Validation, config["validation"], "validation.")
    for name, callback in config["callbacks"].items():
        _check_callback(name, callback)
    data = config["data"]
    of_split = {key: config[key] for key in ("confidence", "fdr")}
    of_split |= {
        "calibration.sizes": config["calibration"].get("sizes"),
        "data.contamination": data.get("contamination"),
    }
    if config["calibration"].get("method") == "cross" and (key := next(filter(of_split.get, of_split), None)):
        raise AnodetectError(f"{key} needs a calibration split. Leave calibration.method=cross out.")
    if data.get("classes"):
        classes_named(config["digit"], data["classes"])
    if data.get("normal") is not None and data["label"] is None:
        raise AnodetectError("data.normal is a value of the label column: name that column with data.label.")
