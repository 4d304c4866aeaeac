"""The one DataModule: train, validation, calibration and test splits of any source."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule, Trainer
from torch import Tensor
from torch.utils.data import DataLoader

from anodetect.config.compose import configured, shipped
from anodetect.config.keys import ONE_DEVICE, PRECISIONS, TABLE_KEYS, predicts_strata
from anodetect.config.schema import plain
from anodetect.conformal.calibration import require_one_each
from anodetect.conformal.labels import as_labels
from anodetect.conformal.sizes import Guarantee
from anodetect.console import log
from anodetect.data.contamination import contaminated
from anodetect.data.inputs import annotate, open_source, source_of
from anodetect.data.loaders import SampleSet, loader
from anodetect.data.source import Form, Samples, Source
from anodetect.data.splits import Pool, hold_out, shuffled_groups, shuffled_in_runs
from anodetect.data.tables.survey import Choices
from anodetect.errors import AnodetectError, listed

BATCH_SIZE = 64
COMMAND_KEYS = ("setting", "digit", "seed", "alpha", "confidence", "fdr", "threshold")
SEALED = (
    "The calibration data was asked for while the Trainer was at work. A model that has learned from it, or was "
    "stopped or chosen by it, no longer keeps the false anomaly rate. Use the validation data."
)


FEW_GROUPS, FEW_SAMPLES, WASTEFUL = 500, 2000, 0.75
"""With more, refits cost much and a split little, unless it takes more than that share of a stratum."""


@dataclass(frozen=True)
class Splits:
    train: Samples
    is_validation: np.ndarray
    """The samples of `train` that no gradient step sees."""
    calibration: Samples
    """Under cross-calibration, these are samples of `train`."""
    test: Samples
    form: Form
    """Learned from `train`."""

    @property
    def is_cross(self) -> bool:
        return self.train.calibrate_too


class DataModule(LightningDataModule):
    """Splits the normal samples outside the test set into training, validation and calibration data.

    For a detector that is cross-calibrated, all of them train.

    Args:
        data: An option of the config group `data`, such as "mnist_sample" or "table"; or a whole training config.
        batch_size: Of the training batches; by default the module's own `batch_size`, or 64.
        keys: `setting`, `digit`, `seed`, `alpha`, `confidence`, `fdr`, `threshold`, and those of `data`, like `path`.
    """

    def __init__(self, data: str | dict[str, Any] = "mnist", *, batch_size: int | None = None, **keys: Any) -> None:
        super().__init__()
        values = {key if key in COMMAND_KEYS or "." in key else f"data.{key}": value for key, value in keys.items()}
        self.config = configured(values, data=data) if isinstance(data, str) else data
        self.guarantee = Guarantee.of(self.config)
        self.batch_size = batch_size
        self._is_cross: bool | None = None
        """Whether the module being served is cross-calibrated. Each way has its own `Splits`, made once."""
        self._splits: dict[bool, Splits] = {}
        self._known_digests: dict[int, Tensor] = {}

    @classmethod
    def of(
        cls,
        normal: Any,
        *,
        groups: Any = None,
        strata: Any = None,
        predict_strata: bool = False,
        **options: Any,
    ) -> "DataModule":
        """From whatever `anodetect.fit` takes, with its options and those of the constructor."""
        chosen = Choices.of({key: options.pop(key, None) for key in TABLE_KEYS})
        self = cls(options.pop("data", "folder"), **options)
        data = self.config["data"]
        source = source_of(normal, chosen)
        for name, key, value in (("groups", "group", groups), ("strata", "stratum", strata)):
            if isinstance(value, str):
                data[key] = value
            elif value is not None:
                setattr(source, name, as_labels(value, name))
                require_one_each(name, getattr(source, name), len(source))
        if predict_strata:
            data["stratum"] = f"predicted:{strata}" if isinstance(strata, str) else "predicted"
        self.source = source = annotate(source, data, self.config["seed"])
        source.exclude(chosen.exclude or [])
        data["exclude"] = plain(chosen.exclude)
        return self

    @cached_property
    def source(self) -> Source:
        return open_source(self.config)

    @cached_property
    def _normal(self) -> Samples:
        source = self.source
        normal = np.flatnonzero(~source.in_test & (source.is_anomaly == 0))
        if not len(normal):
            raise AnodetectError(f"{source.name} has no normal samples to train on.")
        groups = source.groups_of(normal := source.by_age(normal))
        source.require_readable(normal)
        if groups is not None and source.groups is None:
            log.info(f"Some samples are copies or closely related: {len(normal)} make {len(set(groups))} groups.")
        return Samples(source, normal, groups)

    def _rng(self) -> np.random.Generator | None:
        return None if self.source.in_time_order else np.random.default_rng([self.config["seed"], 1])

    def _pool(self, rng: np.random.Generator | None) -> Pool:
        source, indices, groups = self.source, self._normal.indices, self._normal.groups
        source.require_suitable(self.guarantee, self.config)
        is_in_runs = groups is None and source.run_length > 1
        return Pool(
            shuffled_in_runs(indices, source.run_length, rng)
            if groups is None
            else shuffled_groups(groups, len(indices), rng),
            None if source.strata is None else source.strata[indices],
            self.guarantee,
            are_strata_predicted=predicts_strata(self.config),
            are_groups_inferred=groups is not None and source.groups is None,
            is_in_runs=is_in_runs,
        )

    @cached_property
    def pool(self) -> Pool:
        _ = self._normal  # which finds out whether the samples are in time order
        return self._pool(self._rng())

    def _crosses(self, is_steady: bool | None) -> bool:
        """`is_steady` is that of the detector, and None for a module that cannot be refitted."""
        calibration, pool = self.config["calibration"], self.pool
        if (method := calibration.get("method", "auto")) != "auto":
            return method == "cross" and not self.guarantee.needs_split
        is_study = self.config["data"].get("contamination") is not None or calibration["sizes"]
        if is_study or self.guarantee.needs_split or self.source.in_time_order:
            return False
        if not pool.can_be_split:
            return True
        usual = shipped("", "train")["calibration"]
        if is_steady is None or any(calibration[key] != usual[key] for key in ("share", "most")):
            return False
        is_small = pool.groups <= FEW_GROUPS and len(pool.place) <= FEW_SAMPLES
        gains = pool.least_share > WASTEFUL or (is_steady and is_small)
        return gains and not self._loses_by_crossing

    @cached_property
    def _loses_by_crossing(self) -> bool:
        return self.source.loses_by_crossing(self._normal.indices)

    def expect(self, is_steady: bool | None) -> None:
        """Choose between a split and cross-calibration, for a module that has learned nothing yet."""
        self._is_cross = self._crosses(is_steady)

    @property
    def splits(self) -> Splits:
        if self._is_cross is None:
            self.expect(None)
        return self.divided(bool(self._is_cross))

    def divided(self, is_cross: bool) -> Splits:
        if is_cross not in self._splits:
            self._splits[is_cross] = self._divided(is_cross)
        return self._splits[is_cross]

    def _divided(self, is_cross: bool) -> Splits:
        source, config, samples = self.source, self.config, self._normal
        pool, test = self._pool(rng := self._rng()), Samples(source, np.flatnonzero(source.in_test))
        if is_cross:
            train, calibration = replace(samples, calibrate_too=True), samples[pool.crossed()]
        else:
            trains, calibrates = pool.split(config["calibration"]["share"], config["calibration"]["most"])
            train, calibration = samples[trains], samples[calibrates]
            if share := config["data"].get("contamination"):
                train = contaminated(train, np.append(samples.indices[~trains], test.indices), share, config["seed"])
                source.require_readable(train.indices)
        is_validation = _validation_mask(train, rng, **config["validation"])
        return Splits(train, is_validation, calibration, test, source.learn_form(train.indices, is_cross))

    def setup(self, stage: str | None = None) -> None:
        """Split the data, and bring it to the form and the device that the Trainer's module needs."""
        if (trainer := self.trainer) is None or trainer.state.status != "running":
            self.expect(None)  # the loaders may train anything
            return self._conform(getattr(self.source, "form", None) or self.source.at_own_size(self.splits.form))
        require_suitable(trainer)
        # Until it is drawn, the calibration split grows to what the conformal callback needs.
        if all(splits.is_cross for splits in self._splits.values()):
            asked = (getattr(callback, "guarantee", None) for callback in trainer.callbacks)  # type: ignore[attr-defined]
            self.guarantee = next((wish for wish in asked if isinstance(wish, Guarantee)), self.guarantee)
            vars(self).pop("pool", None)
        module = trainer.lightning_module
        self.serve(module, trainer.strategy.root_device)
        if stage == "fit":
            self._note_learned(self.training_digests)

    def _suit(self, module: Any) -> None:
        """A detector that has learned from exactly these samples can only be cross-calibrated, and any other not."""
        is_detector, learned_from = hasattr(module, "form_for"), getattr(module, "learned_from", None)
        self.expect(module.is_steady if is_detector else None)
        if learned_from is not None and is_detector:
            self._is_cross = len(learned_from) == len(self._normal) and self._digests(self._normal).equal(learned_from)
        elif self._is_cross and not is_detector:
            if self.pool.can_be_split:
                raise AnodetectError("calibration.method=cross needs a detector, which can be refitted. Leave it out.")
            self._is_cross = False

    def serve(self, module: Any, device: torch.device) -> None:
        """A detector keeps the form that it first learned in. Any other module gets images at their own size."""
        self._suit(module)
        splits = self.splits
        self.require_unseen(getattr(module, "learned_from", None))
        self._conform(
            module.form_for(splits.form) if hasattr(module, "form_for") else self.source.at_own_size(splits.form)
        )
        self.source.to(device)
        for samples in (splits.train, splits.calibration, splits.test):
            samples.device = device

    def _conform(self, form: Form) -> None:
        if getattr(self.source, "form", None) != form:
            self.source.conform(form)
        self.source.require_readable(np.append(self.splits.train.indices, self.splits.calibration.indices))

    def _digests(self, samples: Samples) -> Tensor:
        """Of all normal samples, or of a training split: their numbers tell those apart."""
        if len(samples) not in self._known_digests:
            self._known_digests[len(samples)] = torch.tensor(self.source.digests(samples.indices))
        return self._known_digests[len(samples)]

    @property
    def training_digests(self) -> Tensor:
        return self._digests(self.splits.train)

    def _note_learned(self, digests: Tensor) -> None:
        """The module keeps a hash of each sample that it has ever learned from, as `learned_from`."""
        module: Any = self.trainer and self.trainer.lightning_module
        before = getattr(module, "learned_from", None)
        module.learned_from = (
            digests if before is None or before.equal(digests) else torch.cat([before, digests]).unique()
        )

    def require_unseen(self, learned_from: Tensor | None) -> None:
        """Equal samples in this training and calibration split are no leak: new data will repeat them as well."""
        if learned_from is None or learned_from.cpu().equal(self.training_digests):
            return
        if self.splits.is_cross:
            raise AnodetectError(
                "The model has learned from other data. To calibrate it on this, set calibration.method=split."
            )
        elsewhere = np.setdiff1d(learned_from.cpu(), self.training_digests)
        if seen := np.isin(self.source.digests(self.splits.calibration.indices), elsewhere).sum():
            raise AnodetectError(
                f"The model has learned from {seen} of these calibration samples, so it would not keep the false "
                "anomaly rate. Use the data, seed and alpha of its training, or a new model."
            )

    def state_dict(self) -> dict[str, Any]:
        return {"learned_from": getattr(self.trainer and self.trainer.lightning_module, "learned_from", None)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if (learned_from := state["learned_from"]) is None:
            return
        self.require_unseen(learned_from)
        if self._at_work() == "fit" and not np.isin(self.training_digests, learned_from.cpu()).all():
            raise AnodetectError("The checkpoint is of a training on other data, which cannot go on with this data.")
        self._note_learned(learned_from.cpu())

    def _at_work(self) -> str | None:
        """What the Trainer is doing, if anything."""
        return self.trainer.state.fn if self.trainer and self.trainer.state.status == "running" else None

    def require_not_fitting(self) -> None:
        if self._at_work() == "fit":
            raise AnodetectError(SEALED)

    @property
    def _served(self) -> Splits:
        if not self._at_work():
            self.setup()
        return self.splits

    def _training_loader(self, name: str) -> Any:
        module: Any = self.trainer.lightning_module if self.trainer and self._at_work() else None
        if prepared := getattr(module, "prepared", None):  # a detector has computed its features once
            return prepared[name]
        splits, size = self._served, self.batch_size or setting_of(module, "batch_size") or BATCH_SIZE
        samples = splits.train[splits.is_validation == (name == "validation")]
        return loader(SampleSet(samples), size, shuffle=name == "train")

    def train_dataloader(self) -> DataLoader[Tensor]:
        return self._training_loader("train")

    def val_dataloader(self) -> DataLoader[Tensor]:
        return self._training_loader("validation")

    def calibration_dataloader(self) -> DataLoader[Tensor]:
        if self._at_work():
            raise AnodetectError(SEALED)
        return _loader(self._served.calibration, guard=self.require_not_fitting)

    def test_dataloader(self) -> DataLoader[Tensor]:
        """A sample that cannot be read comes as zeros, and gets an `error` in the results."""
        return _loader(self._served.test, strict=False)

    def predict_dataloader(self) -> DataLoader[Tensor]:
        return _loader(self._served.test)


def _loader(samples: Samples, **options: Any) -> DataLoader[Tensor]:
    return loader(SampleSet(samples, **options), samples.batch_size)


def require_suitable(trainer: Trainer) -> None:
    if trainer.world_size > 1:
        raise AnodetectError(f"This Trainer {ONE_DEVICE}. Give it devices=1.")
    if trainer.precision not in PRECISIONS:
        raise AnodetectError(
            f"precision={trainer.precision} would change the weights that score. Use {listed(PRECISIONS)}."
        )


def setting_of(module: Any, name: str) -> int | None:
    """A whole number that a plain LightningModule holds as an attribute or a hyperparameter."""
    value = getattr(module, name, getattr(module, "hparams", {}).get(name))
    return value if type(value) is int else None


def _validation_mask(train: Samples, rng: np.random.Generator | None, share: float, most: int) -> np.ndarray:
    """Whole groups, unless those that are drawn would take too much from the gradient steps."""
    held = hold_out(len(train), train.groups, min(share, most / len(train)), most, rng)
    return held if held.mean() <= 2 * share else hold_out(len(train), None, share, most, rng)
