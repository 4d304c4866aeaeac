"""What values each config key may take. Keys that are not listed, such as a plug-in's, are not checked."""

import math
from collections.abc import Callable
from typing import Any

from anodetect.errors import AnodetectError, listed

Rule = tuple[Callable[[Any], bool], str]
GOLDSTEIN = [
    "aloi",
    "annthyroid",
    "breast-cancer",
    "speech",
    "letter",
    "pen-global",
    "pen-local",
    "satellite",
    "shuttle",
    "kdd99",
]


def _number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def whole(least: int, most: float = math.inf) -> Rule:
    limit = "" if most == math.inf else f" to {most}"
    return lambda value: type(value) is int and least <= value <= most, f"a whole number from {least}{limit}"


def one_of(*names: str) -> Rule:
    return lambda value: value in names, f"one of {listed(names)}"


def optional(rule: Rule) -> Rule:
    return lambda value: value is None or rule[0](value), f"{rule[1]}, or null"


def list_of(rule: Rule, fewest: int = 0) -> Rule:
    return lambda v: isinstance(v, list) and len(v) >= fewest and all(map(rule[0], v)), f"a list in [ ], each {rule[1]}"


FRACTION: Rule = lambda value: _number(value) and 0 < value < 1, "a fraction between 0 and 1, such as 0.05 for 5%"
POSITIVE: Rule = lambda value: _number(value) and value > 0, "a number above 0"
NOT_NEGATIVE: Rule = lambda value: _number(value) and value >= 0, "a number from 0"
SWITCH: Rule = lambda value: isinstance(value, bool), "true or false"
NAME: Rule = lambda value: isinstance(value, str | int | float) and value != "", "a name"

RULES: dict[str, Rule] = {
    "alpha": FRACTION,
    "seed": whole(0, 2**32 - 1),
    "digit": NAME,
    "data.name": one_of(*GOLDSTEIN),
    "data.source": one_of(
        "mnist", "mnist_sample", "fashion_mnist", "cifar10", "classes", "goldstein", "toy", "folder", "table"
    ),
    "setting": one_of("one_vs_all", "all_vs_one"),
    "logger.name": one_of("wandb", "csv", "tensorboard", "none"),
    "logger.project": (lambda value: NAME[0](value) and not set(str(value)) & set("/\\#?%:"), "a name without /\\#?%:"),
    "features.name": one_of("auto", "raw", "gradients", "resnet18", "dinov2"),
    "data.size": whole(65, 1024),
    "data.columns": optional(list_of(NAME, 1)),
    "trainer.accelerator": one_of("auto", "cpu", "gpu"),
    "model.score": one_of("default", "plain"),
    "model.scaling": one_of("standard", "root", "robust", "none"),
    "model.objective": one_of("one_class", "soft_boundary"),
    "model.takes": one_of("anything", "pixels", "patches"),
    "model.gamma": (lambda value: _number(value) and value >= 1, "a number from 1"),
    "model.pretraining": (lambda value: _number(value) and 0 <= value < 1, "a share from 0 to below 1"),
    "model.members": list_of((lambda value: isinstance(value, str | dict), "a model's name or keys"), 1),
    "features.blocks": list_of(whole(0), 1),
    "model.invariants": optional(whole(1)),
    "features.weights": optional((lambda value: isinstance(value, str), "the path of a file")),
    "features.size": whole(8, 1024),
    "features.precision": one_of("auto", "float32", "bfloat16"),
}
for rule, keys in (
    (FRACTION, "calibration.share data.test_share model.nu model.variance_share model.share model.encoder_share"),
    (optional(FRACTION), "confidence fdr"),
    (optional(NAME), "data.path data.label data.normal data.group data.stratum logger.entity"),
    (SWITCH, "report tsne data.development features.cache features.align logger.share_data"),
    (whole(0), "model.steps model.epochs model.couplings model.ascent_steps model.search_steps model.refinements"),
    (whole(0), "model.smoothing"),
    (whole(1), "calibration.most trainer.jobs_per_gpu data.samples data.test_samples"),
    (whole(1), "model.k model.latent model.trees model.rotated model.region model.clusters model.restarts"),
    (whole(1), "model.components model.search_components model.most_images"),
    (whole(2), "model.most model.batch_size model.tree_samples model.most_held_out"),
    (whole(2), "features.directions features.cells features.components"),
    (list_of(whole(1)), "model.hidden model.channels"),
    (POSITIVE, "model.lr model.radius model.ascent_rate model.sharpness model.ridge model.blur model.search_rate"),
    (POSITIVE, "data.degrees"),
    (NOT_NEGATIVE, "model.weight_decay model.shrinkage model.kl_weight model.feature_weight model.knn_weight"),
    (NOT_NEGATIVE, "model.adversarial_weight data.noise features.tone"),
):
    RULES |= dict.fromkeys(keys.split(), rule)


def class_named(digit: Any, names: list[Any]) -> str:
    """The class that `digit` stands for: by name, or else by index."""
    known = [str(name) for name in names]
    if str(digit) in known:
        return str(digit)
    if type(digit) is int and 0 <= digit < len(known):
        return known[digit]
    raise AnodetectError(f"digit={digit} is no class. Give one of {listed(known, 24)}, or an index below {len(known)}.")


def check_values(config: dict[str, Any], prefix: str = "") -> None:
    for leaf, value in config.items():
        if isinstance(value, dict) and not prefix:
            check_values(value, f"{leaf}.")
        elif (rule := RULES.get(prefix + leaf)) and not rule[0](value):
            raise AnodetectError(f"{prefix}{leaf}={'null' if value is None else value} must be {rule[1]}.")
    if config.get("confidence") is not None and config.get("fdr") is not None:
        raise AnodetectError("confidence and fdr cannot be used together: set only one of them.")


def validate(config: dict[str, Any]) -> None:
    """Refuse a training config with a value that makes no sense."""
    check_values(config)
    data = config["data"]
    if data.get("classes"):
        class_named(config["digit"], data["classes"])
    if data.get("normal") is not None and data["label"] is None:
        raise AnodetectError("data.normal is a value of the label column: name that column with data.label.")
