"""`patch_knn` beside anomalib."""

import shutil
import tempfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from anodetect.files import data_dir
from benchmarks.measure import in_new_process, run_parts, show, timed

TILES = "magnetic-tile"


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
        splits: Any = {"abnormal_dir": defects, "normal_test_dir": folder(name) / "test/good", "val_split_mode": "none"}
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


if __name__ == "__main__":
    run_parts(compare)
