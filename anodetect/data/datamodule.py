"""The one DataModule: train, calibration and test splits of any source."""

from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule

from anodetect.conformal.sizes import Guarantee
from anodetect.console import log
from anodetect.data.source import Samples, Source
from anodetect.data.splits import calibration_mask, shuffled_groups, shuffled_in_runs
from anodetect.errors import AnodetectError


class DataModule(LightningDataModule):
    """Splits the normal samples outside the source's test set, and learns the form of the input from `train`."""

    def __init__(self, source: Source, config: dict[str, Any], device: torch.device) -> None:
        super().__init__()
        normal = np.flatnonzero(~source.in_test & (source.is_anomaly == 0))
        if not len(normal):
            raise AnodetectError(f"{source.name} has no normal samples to train on.")
        groups = source.groups_of(normal)
        source.require_readable(normal)
        if inferred := groups is not None and source.groups is None:
            log.info(f"Some samples are copies or closely related: {len(normal)} make {len(set(groups))} groups.")
        self.source, self.predicts_strata = source, str(config["data"].get("stratum")).startswith("predicted")
        self.guarantee = Guarantee(config["alpha"], config["confidence"], config["fdr"])
        rng = None if source.in_time_order else np.random.default_rng([config["seed"], 1])
        held = calibration_mask(
            shuffled_in_runs(normal, source.run_length, rng)
            if groups is None
            else shuffled_groups(groups, len(normal), rng),
            None if source.strata is None else source.strata[normal],
            self.guarantee,
            config["calibration"]["share"],
            config["calibration"]["most"],
            spare=1.5 if self.predicts_strata else 1.0,  # some samples will be predicted into another class
            inferred=inferred,
        )
        samples = Samples(source, normal, groups, device)
        self.train, self.calibration = samples[~held], samples[held]
        self.test = Samples(source, np.flatnonzero(source.in_test), device=device)
        source.conform(source.learn_form(self.train.indices))
        source.require_readable(normal)
        source.to(device)
