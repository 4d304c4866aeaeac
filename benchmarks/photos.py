"""The default for photos: its accuracy, its rate, and its speed beside anomalib."""

import os
import re
import shutil
import tempfile
import zlib
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.metrics import roc_auc_score

import anodetect
from anodetect.console import quietly
from anodetect.files import data_dir
from benchmarks.measure import OUT, in_new_process, run_parts, show, timed

TILES = "magnetic-tile"
ALL_SETS = f"mvtec-screw visa-fryum loco-juice kolektor cookies mvtec-bottle {TILES}"
SETS = os.environ.get("PHOTO_SETS", ALL_SETS).split()
AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
LAMPS = {"as it is": (1, 1, 1), "20% dimmer": (0.8,) * 3, "warmer": (1.08, 1, 0.85), "50% dimmer": (0.5,) * 3}


def folder(name: str) -> Path:
    return data_dir() / "photos" / name


def object_of(file: Path) -> str:
    """Tiles and kolektors have several photos each, which their names tell."""
    return (re.match(r"g\d{3}|kos\d+", file.name) or [f"{file.parent.parent.name}/{file.parent.name}/{file.name}"])[0]


def is_development(name: str, file: Path) -> bool:
    """A fixed third of the test photos, in whole tiles."""
    key = object_of(file) if name == TILES else f"test/{file.parent.name}/{file.name}"
    return zlib.crc32(key.encode()) % 3 == 0


def model_of(name: str) -> Any:
    """With the defaults. It is kept, so that parts can share it and resume."""
    if not (file := OUT / "photos" / f"{name}.ckpt").exists():
        anodetect.fit(folder(name)).save(file)
    return anodetect.load(file)


def _accuracy(only_development: bool) -> None:
    from anodetect.model.evaluation import evaluate

    rows = {}
    for name in SETS:
        source = (model := model_of(name)).open(folder(name))
        is_third = np.array([is_development(name, file) for file in source.files])
        result = evaluate(model, model.samples(source)[is_third | (not only_development)], model.guarantee)
        keys = ("auroc", "detection_rate", "false_anomaly_rate", "pixel_auroc", "aupro")
        rows[name] = {key: result.metrics[key] for key in keys}
        if not only_development:
            rest = result.scores[~is_third].astype({"is_anomaly": bool})
            rows[name]["rest auroc"] = roc_auc_score(rest["is_anomaly"], rest["score"])
            rows[name]["rest found"] = rest["flagged"][rest["is_anomaly"]].mean()
    table = pd.DataFrame(rows, dtype=float)
    show("Photos", table.assign(mean=table.mean(axis=1)))


def development() -> None:
    _accuracy(only_development=True)


def accuracy() -> None:
    _accuracy(only_development=False)


def _drawn(detector: Any, good: Any, bad: Any, objects: int, rng: np.random.Generator) -> dict[str, float]:
    from anodetect.conformal.calibration import Calibration
    from anodetect.conformal.sizes import Guarantee
    from anodetect.data.splits import shuffled_groups

    trains = shuffled_groups(good.groups, len(good), rng) < objects
    (detector := detector.twin()).fit(train := good[trains])
    calibration = Calibration(detector.scored_left_out(train)["score"].double().numpy(), train.groups)

    def flagged(samples: Any) -> float:
        scores = np.concatenate([detector.score(z).double().numpy() for z in detector.features.batches(samples)])
        return calibration.decide(scores, Guarantee(0.05)).flagged.mean()

    return {"rate": flagged(good[~trains].at_most(100)), "found": flagged(bad.at_most(20))}


def rates() -> None:
    """Good photos are split anew, in whole objects: 19 of them train, or two thirds of up to 300 photos."""
    import torch

    from anodetect.config.compose import configured
    from anodetect.data.images.folder import ImageFiles
    from anodetect.data.source import Samples
    from anodetect.detectors.factory import create

    rows = []
    for name in SETS:
        files, rng = (
            sorted([*folder(name).glob("train/good/*"), *folder(name).glob("test/*/*")]),
            np.random.default_rng(0),
        )
        source, objects = ImageFiles(name, files, [file.name for file in files]), np.array([*map(object_of, files)])
        samples, is_good = (
            Samples(source, np.arange(len(files)), objects),
            np.array([f.parent.name == "good" for f in files]),
        )
        good = samples[is_good][np.argsort(pd.factorize(objects[is_good], sort=True)[0], kind="stable")[:300]]
        source.conform(source.learn_form(good.indices))
        detector, n = create(configured({}, data="folder"), source.form), len(set(good.groups))  # type: ignore[arg-type]
        with torch.no_grad(), quietly():
            torch.manual_seed(0)
            detector.features.fit(good)
            for part in (good, bad := samples[~is_good].at_most(40)):
                detector.features.keep(part)
            for size, count, draws in (("19", 19, 8), ("two thirds", max(19, 2 * n // 3), 4)):
                rows += [{"set": name, "size": size} | _drawn(detector, good, bad, count, rng) for _ in range(draws)]
    table = pd.DataFrame(rows)
    show("At 0.05", table.groupby(["set", "size"]).mean().unstack())
    show("All sets", table.drop(columns="set").groupby("size").agg(["mean", "sem"]))


def lamps() -> None:
    """The share of good test photos that are flagged under another lamp."""
    rows = {}
    for name in SETS[:3]:
        model, files = model_of(name), sorted(folder(name).glob("test/*/*"))
        good = [file for file in files if file.parent.name == "good"][:40]
        for lamp in (model.scorer.detector.features.lamp, 0):
            if not lamp:
                model = anodetect.fit(
                    sorted(folder(name).glob("train/good/*"))[::3], features="grids", overrides={"features.lamp": 0}
                )
            for light, gains in LAMPS.items():
                lit = [
                    (np.array(Image.open(file).convert("RGB")) * gains).clip(0, 255).astype(np.uint8) for file in good
                ]
                rows[f"features.lamp={lamp}", light, name] = model.flag(lit).mean()
    show("Flagged", pd.Series(rows).unstack())


def precision() -> None:
    """Models that were trained in bfloat16, as they score on a CPU that lacks it."""
    rows = []
    for name in SETS:
        good = sorted(folder(name).glob("test/good/*"))
        fast = model_of(name).predict(good)
        with patch("torch.cpu._is_avx512_bf16_supported", bool):
            plain = model_of(name).predict(good)
        rows.append(
            pd.DataFrame(
                {"bfloat16": fast.flagged, "float32": plain.flagged, "moved": abs(plain.score / fast.score - 1)}
            )
        )
    show("Good test photos", pd.concat(rows).astype(float).agg(["sum", "median", "max", "count"]))


def _subset(name: str, photos: int, tested: int, into: Path) -> None:
    """So many training photos, and test photos of each kind."""
    for part, pattern, n in (
        ("good", "train/good/*", photos),
        ("new", "test/good/*", tested),
        ("bad", "test/*/*", tested),
    ):
        files = [file for file in sorted(folder(name).glob(pattern)) if (file.parent.name == "good") == (part != "bad")]
        (into / part).mkdir()
        for i in np.random.default_rng(0).permutation(len(files))[:n]:
            shutil.copy(files[i], into / part / f"{i}{files[i].suffix}")


def _ours(root: Path) -> tuple[float, float, list[Path], np.ndarray]:
    import timm  # noqa: F401  (imports are timed for neither tool)

    with quietly():
        model, fitting = timed(anodetect.fit, root / "good")
    scores, scoring = timed(model.score, files := [*root.glob("new/*"), *root.glob("bad/*")])
    return fitting, scoring, files, scores


def _theirs(root: Path, method: str) -> tuple[float, float, list[Path], np.ndarray]:
    """anomalib's defaults, with its pictures, metrics and threshold search switched off."""
    from anomalib import models
    from anomalib.data import Folder
    from anomalib.engine import Engine

    splits: Any = {"abnormal_dir": root / "bad", "normal_test_dir": root / "new", "val_split_mode": "none"}
    data = Folder("photos", normal_dir=root / "good", num_workers=0, **splits)
    model = getattr(models, method)(visualizer=False, post_processor=False, evaluator=False)
    engine = Engine(default_root_dir=root, logger=False, enable_progress_bar=False, limit_val_batches=0)
    fitting = timed(engine.fit, model, datamodule=data)[1]
    batches, scoring = timed(engine.predict, model, datamodule=data)
    files = [Path(path) for batch in batches for path in batch.image_path]
    return fitting, scoring, files, np.concatenate([batch.pred_score.flatten().numpy() for batch in batches])


def measured(name: str, method: str, photos: int, tested: int, is_avx2: bool = False) -> dict[str, Any]:
    with (
        tempfile.TemporaryDirectory() as scratch,
        patch("torch.cpu._is_avx512_bf16_supported", bool) if is_avx2 else nullcontext(),
    ):
        _subset(name, photos, tested, root := Path(scratch))
        fitting, scoring, files, scores = _ours(root) if method == "anodetect" else _theirs(root, method)
    auroc = roc_auc_score([file.parent.name == "bad" for file in files], scores)
    return {"auroc": auroc, "fit seconds": fitting, "photos a second": len(files) / scoring}


def beside_anomalib() -> None:
    """Accuracy on 25 training photos of each set, since PatchCore's coreset takes quadratic time."""
    rows = {
        (method, name): in_new_process(measured, name, method, 25, 25)["auroc"]
        for name in SETS
        for method in ("anodetect", "Patchcore", "Padim")
    }
    table = pd.Series(rows).unstack()
    show("AUROC", table.assign(mean=table.mean(axis=1)))


def speed() -> None:
    """One core each."""
    rows = {
        method: in_new_process(measured, "mvtec-bottle", method, 80, 20)
        for method in ("anodetect", "Patchcore", "Padim")
    }
    with patch.dict(os.environ, AVX2):
        rows["anodetect, AVX2 alone"] = in_new_process(measured, "mvtec-bottle", "anodetect", 80, 20, True)
    show("80 bottles", pd.DataFrame(rows).T)


if __name__ == "__main__":
    run_parts(development, accuracy, rates, lamps, precision, beside_anomalib, speed)
