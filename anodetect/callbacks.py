"""The conformal callback."""

import time
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden

from anodetect.config.compose import default_alpha
from anodetect.conformal.sizes import Guarantee
from anodetect.data.datamodule import SEALED, DataModule
from anodetect.data.loaders import samples_in, to_score
from anodetect.detectors.base import Detector
from anodetect.detectors.own import require_score
from anodetect.errors import AnodetectError
from anodetect.model.calibrated import Model
from anodetect.model.calibrating import calibrated
from anodetect.model.evaluation import Evaluation, Evaluator
from anodetect.model.scorer import Assessment

LOGGED = (
    "auroc",
    "plain_auroc",
    "average_precision",
    "pixel_auroc",
    "aupro",
    "false_anomaly_rate",
    "detection_rate",
    "batch_p_value",
    "n_flagged",
)


class ConformalEvaluation(Callback):
    """Calibrates the Trainer's module on the DataModule's calibration split, before each test and each prediction.

    The test loop logs `test/auroc`, `test/false_anomaly_rate` and the like, and leaves each sample's p-value in
    `result.scores`. Each batch of predictions is a dictionary of `score`, `p_value` and `flagged`, and for a log
    `shifted`. Without `alpha`,
    `confidence`, `fdr` and `threshold`, those of the DataModule apply.
    """

    def __init__(
        self,
        alpha: float | None = None,
        confidence: float | None = None,
        fdr: float | None = None,
        threshold: float | None = None,
    ) -> None:
        is_given = (alpha, confidence, fdr, threshold) != (None,) * 4
        self.guarantee = Guarantee(default_alpha()).changed(alpha, confidence, fdr, threshold) if is_given else None
        self.data: DataModule | None = None
        self.result: Evaluation | None = None
        self._model: Model | None = None

    @property
    def model(self) -> Model:
        """The module with its calibration, as `anodetect.fit` returns it: it can flag new samples, and be saved."""
        if self.data is None:
            raise AnodetectError(
                "There is nothing to calibrate on yet. Run the Trainer once with an anodetect.DataModule."
            )
        self.data.require_not_fitting()
        if self._model is None:
            start = time.perf_counter()
            self._model = calibrated(self.module, self.data, self.guarantee or self.data.guarantee, self.device)
            self.calibration_seconds = time.perf_counter() - start
        return self._model

    def watch(self, module: LightningModule, data: DataModule | None, device: torch.device) -> None:
        """Forget the calibration, as the module may change."""
        require_score(module)
        self.module, self.data, self.device, self._model = module, data or self.data, device, None

    def _on_attach(self, log: Any) -> None:
        """Lightning wants a module to have these steps, though it is this callback that scores.

        All that it does with a callback before it looks for them is to give it the module's `log`.
        """
        self.__dict__["log"], module = log, log.__self__
        for step in ("test_step", "predict_step"):
            if not is_overridden(step, module):
                setattr(module, step, _no_step)

    log = property(lambda self: self.__dict__.get("log"), _on_attach)

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        data = getattr(trainer, "datamodule", None)
        self.watch(module, data if isinstance(data, DataModule) else None, trainer.strategy.root_device)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        for loaders in (trainer.train_dataloader, trainer.val_dataloaders):
            for loader in loaders if isinstance(loaders, list) else [loaders]:
                if getattr(getattr(loader, "dataset", None), "guard", None):
                    raise AnodetectError(SEALED)

    def on_test_start(self, trainer: Trainer, module: LightningModule) -> None:
        if (samples := samples_in(trainer.test_dataloaders)) is None:
            raise AnodetectError(
                "Test on an anodetect.DataModule, which knows the anomalies. For other data, use predict."
            )
        self.evaluator = Evaluator(self.model, samples, self.model.guarantee)

    def on_test_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, index: int, *_: Any
    ) -> None:
        self.evaluator.add(to_score(trainer.test_dataloaders, batch, index, self.model.scorer.form, self.device)[1])

    def on_test_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.result = self.evaluator.result()
        metrics = self.result.metrics
        module.log_dict({f"test/{name}": float(metrics[name]) for name in LOGGED if metrics.get(name) is not None})

    def on_predict_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.predicted: list[Any] = []

    def on_predict_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, index: int, *_: Any
    ) -> None:
        if not isinstance(outputs, dict):  # the module predicts something else
            return
        scorer = self.model.scorer
        samples, x = to_score(trainer.predict_dataloaders, batch, index, scorer.form, self.device)
        is_scored = (
            isinstance(module, Detector)
            and scorer.classifier is None
            and not scorer.committee
            and not self.model.guarantee.needs_split
        )
        self.predicted.append(scorer.gather(samples, [{"score": outputs["score"].cpu()} if is_scored else scorer(x)]))

    def on_predict_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Decisions wait for all scores, since with `fdr` each depends on the others."""
        if not self.predicted:
            return
        scores = np.concatenate([part.scores for part in self.predicted])
        strata = None if self.predicted[0].strata is None else np.concatenate([part.strata for part in self.predicted])
        decision = self.model.calibration.decide(scores, self.model.guarantee, strata)
        values = {"score": scores, "p_value": decision.p_values, "flagged": decision.flagged}
        if self.model.is_of_log and (samples := samples_in(trainer.predict_dataloaders)) is not None:
            judged: Any = self.model.judge(
                samples[: len(scores)], Assessment(scores, strata, None), self.model.guarantee
            )
            values |= {"flagged": judged.flagged, "shifted": judged.shifted}
        start = 0
        for prediction, part in zip(trainer.predict_loop.predictions, self.predicted, strict=False):
            rows, start = slice(start, start + len(part.scores)), start + len(part.scores)
            prediction |= {name: torch.from_numpy(array[rows]) for name, array in values.items()}


def _no_step(*_: Any) -> dict[str, Any]:
    return {}
