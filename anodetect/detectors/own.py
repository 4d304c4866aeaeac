"""A user's plain LightningModule as a detector."""

import json
from typing import Any

from lightning import LightningModule
from torch import Tensor

from anodetect.config.schema import plain
from anodetect.data.source import Form
from anodetect.detectors.base import Detector
from anodetect.detectors.registry import identity
from anodetect.errors import AnodetectError


def require_score(module: Any) -> None:
    if not isinstance(module, LightningModule) or not callable(getattr(module, "score", None)):
        kind = module if isinstance(module, type) else type(module)
        raise AnodetectError(
            f"{kind.__name__} is no model: give a name, or an instance of a LightningModule with a method score(x)."
        )


class Own(Detector):
    """Wraps a module that is trained as it says, sees batches of input, and has `score(x)`."""

    def __init__(self, module: Any, form: Form) -> None:
        super().__init__()
        require_score(module)
        self.module = module
        hyperparameters = plain(dict(getattr(module, "hparams", {})))
        arguments = json.loads(json.dumps(hyperparameters, default=lambda _: None, skipkeys=True))
        features = {"name": "raw", "size": max(8, *form.shape)}
        self.attach(form, identity(type(module)) | {"arguments": arguments, "features": features})

    def score(self, z: Tensor) -> Tensor:
        scores = self.module.score(self.form.as_given(z))
        if not isinstance(scores, Tensor) or scores.shape not in ((len(z),), (len(z), 1)):
            found = f"shape {tuple(scores.shape)}" if isinstance(scores, Tensor) else type(scores).__name__
            raise AnodetectError(
                f"score(x) gave {found} for {len(z)} samples. It must give a tensor of one number each."
            )
        return scores.detach().flatten().double()
