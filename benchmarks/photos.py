"""`patch_knn` beside anomalib, and its false anomaly rate where one object has several photos."""

import logging
import shutil
import tempfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from anodetect.files import data_dir
from benchmarks.measure import in_new_process, run_parts, show, timed

TILES, TILE_NAME = "magnetic-tile", r"^g\d+"


def folder(name: str) -> Path:
    return data_dir() / "photos" / name


def accuracy(name: str, files: list[Path], scores: np.ndarray) -> dict[str, float]:
    """AUROC on all test photos, and on those outside the development third, which holds whole tiles."""
    from sklearn.metrics import roc_auc_score

    keys = [f.name[:4] if name == TILES else f"test/{f.parent.name}/{f.name}" for f in files]
    rest = np.array([zlib.crc32(key.encode()) % 3 != 0 for key in keys])
    defective = np.array([file.parent.name != "good" for file in files])
    return {"auroc": roc_auc_score(defective, scores), "rest": roc_auc_score(defective[rest], scores[rest])}


def ours(name: str) -> dict[str, Any]:
    import timm  # noqa: F401  (imports are timed for neither tool)

    from anodetect import fit

    model, fitting = timed(fit, folder(name))
    files = sorted(folder(name).glob("test/*/*"))
    scores, scoring = timed(model.score, files)
    return accuracy(name, files, scores) | {"fit seconds": fitting, "images/s": len(files) / scoring}


def theirs(name: str, method: str, photos: int | None, score: bool) -> dict[str, Any]:
    """anomalib's defaults on ResNet-18, with its pictures, metrics and threshold search switched off."""
    from anomalib import models
    from anomalib.data import Folder
    from anomalib.engine import Engine

    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / "good").mkdir()
        for file in np.random.default_rng(0).permutation(np.array(sorted(folder(name).glob("train/good/*"))))[:photos]:
            shutil.copy(file, Path(scratch) / "good")
        defects = [path for path in folder(name).glob("test/*") if path.name != "good"]
        splits = {"abnormal_dir": defects, "normal_test_dir": folder(name) / "test/good", "val_split_mode": "none"}
        data = Folder(name, normal_dir=Path(scratch) / "good", num_workers=0, **splits)
        model = getattr(models, method)(backbone="resnet18", visualizer=False, post_processor=False, evaluator=False)
        engine = Engine(default_root_dir=scratch, logger=False, enable_progress_bar=False, limit_val_batches=0)
        result = {"fit seconds": timed(engine.fit, model, datamodule=data)[1]}
        if score:
            batches, scoring = timed(engine.predict, model, datamodule=data)
            files = [Path(path) for batch in batches for path in batch.image_path]
            scores = np.concatenate([batch.pred_score.flatten().numpy() for batch in batches])
            result |= accuracy(name, files, scores) | {"images/s": len(files) / scoring}
    return result


def compare() -> None:
    """One core each. PatchCore's coreset takes quadratic time, so it gets 40 and 80 photos."""
    rows = {}
    for name in ("mvtec-bottle", TILES):
        rows[name, "anodetect"] = in_new_process(ours, name)
        rows[name, "PaDiM"] = in_new_process(theirs, name, "Padim", None, True)
        rows[name, "PatchCore, 40 photos"] = in_new_process(theirs, name, "Patchcore", 40, True)
    rows[TILES, "PatchCore, 80 photos"] = in_new_process(theirs, TILES, "Patchcore", 80, False)
    show("Photos", pd.DataFrame(rows).T)


def resplits() -> None:
    """Hold a fifth of the good tiles apart, split the rest as a training run does, and count alarms on the fifth."""
    import torch

    from anodetect.config.compose import configured
    from anodetect.config.resolve import detector_spec
    from anodetect.conformal.calibration import Calibration
    from anodetect.data.datamodule import DataModule
    from anodetect.data.images.folder import ImageFiles
    from anodetect.data.source import Samples
    from anodetect.data.splits import hold_out
    from anodetect.detectors.factory import build
    from anodetect.detectors.patch_knn import patches_of

    logging.getLogger("anodetect").setLevel(logging.WARNING)
    torch.set_grad_enabled(False)
    small = {"model.most": 1000, "model.components": 32, "model.search_components": 32, "model.k": 1}
    config = configured(small, model="patch_knn", data="folder")
    files = sorted(folder(TILES).glob("*/good/*"))
    everything = ImageFiles(TILES, files, [file.name for file in files], config["data"]["size"])
    tiles, samples = everything.matches(TILE_NAME), Samples(everything, np.arange(len(files)))
    everything.conform(everything.learn_form(samples.indices))
    detector: Any = build(detector_spec(config["model"], config["features"], "photo"), everything.form)
    detector.features.fit(samples)
    # Features are extracted once, and shrunk by a fixed random projection that has seen no data.
    projection = torch.randn(detector.shape[0], 64, generator=torch.Generator().manual_seed(0))
    z = (detector.features.extract(samples).permute(0, 2, 3, 1) @ projection).permute(0, 3, 1, 2)

    rates = []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        apart = hold_out(len(files), tiles, 0.2, len(files), rng)
        rows, rate = rng.permutation(np.flatnonzero(~apart)), {}
        for way, groups in {"data.group": tiles[rows], "inferred": None, "per photo": np.arange(len(rows))}.items():
            source = ImageFiles(TILES, [files[row] for row in rows], [f"{i}.png" for i in range(len(rows))], 224)
            source.is_anomaly[:], source.groups = 0, groups
            module = DataModule(config | {"seed": seed})
            module.source = source
            data = module.splits
            patches = patches_of(z[rows[data.train.indices]])
            detector.learn(patches[rng.choice(len(patches), small["model.most"], replace=False)], None)
            calibration = Calibration(
                detector.score(z[rows[data.calibration.indices]]).numpy(), data.calibration.groups
            )
            rate[way] = calibration.decide(detector.score(z[apart]).numpy(), module.guarantee).flagged.mean()
        rates.append(rate)
    show("False anomaly rate at 0.05 over 200 re-splits", pd.DataFrame(rates).agg(["mean", "sem"]))


if __name__ == "__main__":
    run_parts(compare, resplits)
