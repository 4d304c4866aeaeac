"""The base class of all detectors."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from inspect import get_annotations
from typing import Any, Literal, Self

import numpy as np
import torch
from lightning import LightningModule, Trainer
from torch import Tensor, nn

from anodetect.config.compose import shipped
from anodetect.config.resolve import TABULAR, Choice, detector_spec, option
from anodetect.config.schema import Scaling, Schema, Several, checked, plain
from anodetect.data.datamodule import DataModule
from anodetect.data.loaders import SampleSet, loader, to_score
from anodetect.data.source import Form, Samples
from anodetect.data.splits import folds_of
from anodetect.data.stored import form_from, stored_form
from anodetect.detectors.neighbours import Bank
from anodetect.detectors.registry import identity, name_of
from anodetect.devices import exactly
from anodetect.errors import AnodetectError
from anodetect.features import Features, build_features
from anodetect.features.raw import Raw
from anodetect.features.scaling import Scaler

FOLDS = 10


class DetectorConfig(Schema):
    scaling: Scaling = "none"
    most: Several | None = None


class Detector(LightningModule):
    """Learns from the features `z` of normal samples, and gives each sample a score that is higher for anomalies.

    A subclass implements `learn` and `score`, and keeps all that it learns in parameters and buffers. Buffers may
    change shape. Its annotation `config` is the schema of its keys, whose defaults are in conf/model/. The key
    `scaling` says how a table's columns are scaled, and `most` bounds the samples that it learns from.

    The shape of the features is known once the detector meets its data, which is when `build` is called. A subclass
    with a constructor of its own is handed its `features` ready-made instead.
    """

    config: Any
    features: Features
    differentiable = False
    """Whether the score's gradient may stand in for `explain` as the heat map of an image."""
    score_kind: Literal["plain", "improved"] | None = None
    """Of a paper's method: whether `score` is the paper's own, or improves on `plain_score`."""
    is_steady = False
    """Whether fits on nearly the same samples give nearly the same scores. Small sets are then cross-calibrated."""
    long_tail = 1.0
    """How much further than an exponential tail the scores of clean images reach. Suspects lie beyond that."""
    accepts_patches = False
    """Whether it takes an update itself: by `accept`, into a new entry of `accepted` that it can `make_room` for."""

    def __init__(
        self, features: Features | Choice = "auto", scaling: str | None = None, most: int | None = None, **keys: Any
    ) -> None:
        super().__init__()
        keys |= {key: value for key, value in (("scaling", scaling), ("most", most)) if value is not None}
        defaults = {key: value for key, value in self.inherited().items() if key in self.schema().model_fields}
        self.config = checked(self.schema(), defaults | plain(keys), "model.")
        if hasattr(self.config, "score") and type(self).plain_score is not Detector.plain_score:
            self.score_kind = "plain" if self.config.score == "plain" else "improved"
        self.most: int | None = getattr(self.config, "most", None)
        self.feature_choice: Choice = "auto" if isinstance(features, Features) else plain(features)
        self.form: Any = None
        self.has_learned, self.is_member = False, False
        self.learned_from: Tensor | None = None
        self.prepared: dict[str, Any] = {}
        """While it is being fitted: the loaders that the DataModule hands to the Trainer."""
        if isinstance(features, Features):
            self._take(features)
        if not self.has_own_constructor():
            self.save_hyperparameters(self.config.model_dump(exclude_unset=True) | {"features": self.feature_choice})

    # What a subclass implements.

    def build(self) -> None:
        """Create modules and buffers. `self.shape` and `self.width` are those of one sample's features."""

    def learn(self, z: Tensor, train: Samples) -> None:
        raise NotImplementedError

    def score(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def plain_score(self, z: Tensor) -> Tensor:
        """The paper's own score. Where `score` improves on it, runs report both."""
        return self.score(z)

    def embed(self, z: Tensor) -> Tensor | None:
        """The detector's own representation of each sample, if it has one."""
        return None

    def explain(self, z: Tensor) -> Tensor | None:
        """Each sample less the normal one that the detector would expect in its place; or a heat map (n, h, w)."""
        return None

    def assess(self, z: Tensor) -> dict[str, Tensor]:
        """The `score`, and a `heat` map whose maximum it is, if the detector has one."""
        return {"score": self.score(z)}

    # From keys to a detector for one form of data.

    @classmethod
    @cache
    def schema(cls) -> Any:
        declared = (get_annotations(parent, eval_str=True).get("config") for parent in cls.__mro__)
        return next((kind for kind in declared if isinstance(kind, type) and issubclass(kind, Schema)), DetectorConfig)

    @classmethod
    def has_own_constructor(cls) -> bool:
        return not cls.__init__.__module__.startswith("anodetect.")

    @classmethod
    def inherited(cls) -> dict[str, Any]:
        """The config of the nearest class that has a file in conf/model/."""
        return next(filter(None, (shipped("model", name_of(parent) or "") for parent in cls.__mro__)), {})

    @classmethod
    def option(cls, keys: dict[str, Any]) -> dict[str, Any]:
        """Its `model` config, with these keys."""
        inherited = cls.inherited()
        if cls.has_own_constructor():
            inherited = {key: inherited[key] for key in inherited.keys() & {"takes", "default_features"}}
        return inherited | {key: value for key, value in keys.items() if key != "_target_"} | identity(cls)

    def _take(self, features: Features) -> None:
        self.features, self.shape, self.width = features, features.shape, math.prod(features.shape)
        self.scaler = Scaler(getattr(self.config, "scaling", "none") if features.is_table else "none")

    def attach(self, form: Form, spec: dict[str, Any] | None = None, shared: dict[str, Features] | None = None) -> None:
        """Build the detector for input of this form. `spec` is its config with all defaults resolved."""
        if spec is None:
            model = self.option({key: value for key, value in self.hparams.items() if key != "features"})
            spec = detector_spec(model, option("features", self.feature_choice), form.kind)
        self.spec: dict[str, Any] = plain(spec)
        self.form, self.shared_features = form, {} if shared is None else shared
        if "members" in self.spec:  # each has its own features, so an ensemble passes raw input on
            self._take(Raw(form.shape, max(form.shape)))
        elif not hasattr(self, "features"):
            self._take(build_features(self.spec["features"], form.shape, self.shared_features))
        self.build()

    def form_for(self, offered: Form) -> Form:
        if self.form is None:
            self.attach(offered)
        elif self.form.kind != offered.kind and {self.form.kind, offered.kind} & set(TABULAR):
            raise AnodetectError(f"This detector was made for {self.form.kind} data. Use a new one.")
        return self.form

    # Fitting and scoring.

    def encode(self, x: Tensor) -> Tensor:
        return self.scaler(self.features(x))

    def scored(self, x: Tensor, with_plain: bool = False) -> dict[str, Tensor]:
        """Of a source's batch. `with_plain` adds the `plain` score, if it is another one."""
        with exactly(x.device):
            outputs = self.assess(z := self.encode(x.clone() if x.is_inference() else x))
            return outputs | ({"plain": self.plain_score(z)} if with_plain and self.score_kind == "improved" else {})

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        """Of a batch as the DataModule's loaders give it."""
        return self.scored(self.form.from_given(x))

    def fit(self, samples: Samples) -> None:
        self.features.fit(samples)
        z = self.features.extract(samples.at_most(self.most or len(samples)))
        self.learn(self.scaler.fit(z, samples.part_of)(z), samples)

    @property
    def fixed_features(self) -> dict[str, Features]:
        """Those that have learned nothing from the data, and so can serve any other detector."""
        return {key: features for key, features in self.shared_features.items() if features.is_fixed}

    def remembered(self) -> Tensor | None:
        """The training samples that it keeps, encoded and flat."""
        bank = getattr(self, "bank", None)
        return bank.stored() if isinstance(bank, Bank) and len(bank) and len(bank.centre) == self.width else None

    def refitted(self, samples: Samples) -> Self:
        """A copy with the same features that has learned from these samples alone."""
        twin = self.twin()
        twin.fit(samples)
        return twin

    def twin(self) -> Self:
        return copy.deepcopy(self, {id(part): part for part in (*self.shared_features.values(), self.features)})

    def scored_left_out(self, samples: Samples) -> dict[str, Tensor]:
        """As `scored`, for the samples that it has learned from: each by a refit without the fold of its group."""
        z = self.features.extract(samples)
        z = self.form.as_if_new(z) if self.form.kind == "table" else z

        def of_fold(others: np.ndarray) -> dict[str, Tensor]:
            twin = self.refitted(replace(samples[others], part_of=len(samples)))
            return twin.assess(twin.scaler(z[torch.from_numpy(~others)]))

        return fold_by_fold(of_fold, samples, FOLDS)

    def scored_own(self, samples: Samples) -> dict[str, Tensor]:
        """A quick stand-in for `scored_left_out`, which serves to find suspects but not to calibrate."""
        return joined([self.scored(x) for x in samples.batches("Looking for suspects")])

    # Lightning's hooks.

    @property
    def trainer(self) -> Trainer:
        return super().trainer

    @trainer.setter
    def trainer(self, trainer: Trainer | None) -> None:
        """Right after this, Lightning would put 1,000 epochs in place of an unset limit. A detector has its own."""
        LightningModule.trainer.fset(self, trainer)  # type: ignore[attr-defined]
        if trainer is not None and trainer.state.fn == "fit" and trainer.max_epochs is None:
            trainer.fit_loop.max_epochs = -1

    @property
    def datamodule(self) -> Any:
        return getattr(self.trainer, "datamodule", None)

    def setup(self, stage: str) -> None:
        if stage == "fit" and not self.is_member and not isinstance(self.datamodule, DataModule):
            raise AnodetectError("Fit a detector on an anodetect.DataModule, such as DataModule.of(your_loader).")
        for key, value in self.hparams.items() if not self.has_own_constructor() else ():
            if value != getattr(self.config, key, value):
                raise AnodetectError(f"Changing hparams.{key} has no effect. Make a new detector with {key}={value}.")
        if self.trainer.strategy.root_device.type == "mps":
            raise AnodetectError("Detectors need float64, which Apple's GPUs lack. Give the Trainer accelerator='cpu'.")

    def on_fit_start(self) -> None:
        """A detector without gradient steps learns here, from the whole training split."""
        splits = self.datamodule.splits
        with exactly(self.device):
            self.eval().fit(splits.train)
        self.has_learned, validation = True, splits.train[splits.is_validation]
        self.prepared = {
            "train": range(len(splits.train)),
            "validation": loader(SampleSet(validation), validation.batch_size),
        }

    def configure_optimizers(self) -> Any:
        return None

    def training_step(self, batch: Any, index: int) -> Any:
        """One empty step, since Lightning saves no checkpoint of a module that has taken none."""
        self.trainer.should_stop = True
        return torch.zeros((), device=self.device, requires_grad=True)

    def validation_step(self, x: Tensor) -> None:
        """The mean score stands in for a loss, so that callbacks which monitor one work with every detector."""
        self.log("val/loss", self(x)["score"].mean().float(), batch_size=len(x))

    def on_fit_end(self) -> None:
        self.prepared = {}

    def require_learned(self) -> None:
        if not self.has_learned:
            raise AnodetectError(f"This {type(self).__name__} is not fitted. Call trainer.fit, or load a checkpoint.")

    def test_step(self, x: Tensor) -> None:
        """`ConformalEvaluation` scores the batch, on the path that the saved model will take."""

    def predict_step(self, batch: Any, index: int) -> dict[str, Tensor]:
        self.require_learned()
        return self.scored(to_score(self.trainer.predict_dataloaders, batch, index, self.form, self.device)[1])

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["anodetect"] = {"spec": self.spec, "form": stored_form(self.form), "learned_from": self.learned_from}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if (stored := checkpoint.get("anodetect")) is None:
            raise AnodetectError(f"The checkpoint is not of a {type(self).__name__}.")
        if self.form is None:
            self.attach(form_from(stored["form"]), stored["spec"])
        for key in (self.spec.keys() | stored["spec"].keys()) - {"steps", "epochs"}:
            if self.spec.get(key) != (then := stored["spec"].get(key)):
                raise AnodetectError(f"The checkpoint is of a detector with {key}={then}. Give this one the same.")
        if self.form != form_from(stored["form"]):
            raise AnodetectError("The checkpoint is of other data or another split. Use load_from_checkpoint.")
        take_shapes(self.eval(), checkpoint["state_dict"])
        self.has_learned = True
        if self.learned_from is None and stored["learned_from"] is not None:
            self.learned_from = stored["learned_from"].cpu()


def take_shapes(module: nn.Module, state: dict[str, Tensor]) -> None:
    """Make ready to load a state whose buffers, such as memory banks, got their shapes in training."""
    for name, buffer in list(module.named_buffers(remove_duplicate=False)):
        if name in state:
            owner, _, leaf = name.rpartition(".")
            setattr(module.get_submodule(owner), leaf, state[name].to(buffer.device))


def fold_by_fold(outputs: Callable[[np.ndarray], dict[str, Tensor]], samples: Samples, count: int) -> dict[str, Tensor]:
    """`outputs` gets a mask of all but one fold of the groups, and gives those of that fold."""
    folds = folds_of(samples.groups, len(samples), count)
    parts = joined([outputs(folds != fold) for fold in range(folds.max() + 1)])
    return {name: value[folds.argsort(kind="stable").argsort()] for name, value in parts.items()}


def joined(parts: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def in_chunks(function: Callable[[Tensor], Tensor] | nn.Module, z: Tensor, size: int = 512) -> Tensor:
    """Apply a network to many samples without holding all its activations."""
    first = function(z[:size])
    if len(z) <= size:
        return first
    # Small results kept between the large temporaries would fragment the heap, so all go into one tensor.
    results = first.new_empty(len(z), *first.shape[1:])
    results[:size] = first
    for start in range(size, len(z), size):
        results[start : start + size] = function(z[start : start + size])
    return results
