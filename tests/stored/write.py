"""Pin what the anodetect on the path stores: `python tests/stored/write.py N.tar.xz [WORD...]`, once for each format.

The archive holds a run for every detector and kind of data, with the data and the scores of some new samples. With
words, it has only the runs whose names hold one, and those that the tests need besides.
"""

import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

import pandas as pd
import timm
import torch
from safetensors.torch import save_file

sys.path.append(str(Path(__file__).parent.parent))

from conftest import readings, run_command, sensor_log, texture

import anodetect
from anodetect.config.compose import defaults
from anodetect.detectors import registered

SMALL = {"steps": 20, "hidden": [6], "channels": [2, 2], "latent": 3, "trees": 4, "restarts": 1, "search_steps": 2}
SIDES = {"grey": 12, "colour": 12, "photo": 66}
GRADIENTS = ["features=gradients", "features.components=4", "features.cells=3", "features.directions=4"]
PIXELS = ["features=raw", "features.size=8"]
NETWORKS = {"resnet18": ("resnet18.tv_in1k", {}), "dinov2": ("vit_small_patch14_dinov2.lvd142m", {"img_size": 28})}


def write_data():
    parts = {"train/good": range(32), "test/good": range(32, 35), "test/bad": range(35, 37)}
    for kind, side in SIDES.items():
        for part, seeds in parts.items():
            (folder := Path("data", kind, part)).mkdir(parents=True)
            for seed in seeds:
                image = texture(seed, side, defect="bad" in part).convert("L" if kind == "grey" else "RGB")
                image.save(folder / f"{seed}.{'jpg' if kind == 'photo' else 'png'}")
    texture(0, 66, defect=True).split()[0].point(lambda value: 255 * (value < 255)).save("data/mask.png")
    rows = readings(200).assign(state=["bad"] * 4 + ["ok"] * 196, part=[i // 2 for i in range(200)])
    rows = rows.assign(serial=[f"S{i}" for i in range(200)], leak=1e-6, weight=[f"{i % 9}.5 kg" for i in range(200)])
    rows = rows.assign(maker=[f"M{i % 18}" for i in range(200)], gap=[-999 if i % 5 else i % 7 for i in range(200)])
    rows.assign(line=["north", "north", "Süd-Ost", "Süd-Ost"] * 50).to_csv("data/table.csv", index=False)
    rows[4:9].assign(vibration=0.5).to_csv("data/odd.csv", index=False)
    log = pd.concat(sensor_log(200, seed, step="1h").assign(pump=name) for seed, name in enumerate("ab"))
    log = log.assign(heat=log["heat"] + 9 * (log["time"].dt.hour > 11), state=["ok"] * 390 + ["bad"] * 10)
    log.assign(shake=log["shake"] + 0.1 * (log["state"] == "bad")).to_csv("data/log.csv", index=False)
    rows[4:44].assign(pressure=rows["pressure"] + 7).to_csv("data/fresh.csv", index=False)


def write_weights():
    """Weights that repeat, so that whole networks compress to almost nothing."""
    torch.manual_seed(0)
    pattern = torch.randn(1009)
    for name, (architecture, options) in NETWORKS.items():
        state = timm.create_model(architecture, num_classes=0, **options).state_dict()
        for key, value in state.items():
            if value.ndim > 1:
                repeated = pattern.repeat(1 + value.numel() // len(pattern))[: value.numel()]
                state[key] = repeated.view_as(value) * value[0].numel() ** -0.5
            elif key.endswith(("gamma", "bn2.weight")):
                value.fill_(0.5)
        save_file(state, f"{name}.safetensors")


def pretrained(name, precision="float32"):
    keys = {"weights": f"{name}.safetensors", "size": 28, "precision": precision, "cache": False}
    return [f"features={name}", *(f"features.{key}={value}" for key, value in keys.items())]


def data_of(kind):
    if kind == "log":
        return ["data=table", "data.path=data/log.csv", "data.label=state", "data.normal=ok"]
    if kind == "table":
        return ["data=table", "data.path=data/table.csv", "data.label=state", "data.normal=ok", "data.group=part"]
    return ["data=folder", f"data.path=data/{kind}", "data.size=66"]


def runs():
    for name in [*registered(), "auto"]:
        model = defaults(model=name)["model"]
        keys = [f"model={name}", *(f"model.{key}={value}" for key, value in SMALL.items() if key in model)]
        for kind in model.get("default_features", [*SIDES, "table"]):
            on_pixels = model.get("default_features", {}).get(kind) == "raw" or name == "knn"
            own = [key for key in keys if kind != "table" or not key.startswith("model.channels")]
            features = [] if kind in ("table", "log") else PIXELS if on_pixels else GRADIENTS
            if name == "inspector" or (name, kind) == ("auto", "photo"):
                features = ["features=grids", "features.weights=.", "features.precision=float32"]
                features += [
                    "model.most=50",
                    "model.search_components=8",
                    "data.region=data/mask.png",
                    "calibration.method=split",
                ] * (name != "auto")
            if name == "patch_knn":
                features = [*pretrained("resnet18"), "features.blocks=[1]", "model.most=50", "model.components=8"]
            yield f"{name}-{kind}", [*own, *data_of(kind), *features]
    yield "dinov2-colour", ["model=knn", *data_of("colour"), *pretrained("dinov2")]
    yield "bfloat16-colour", ["model=knn", *data_of("colour"), *pretrained("resnet18", "bfloat16")]
    few = ["model=patch_knn", "model.most=50", "model.components=8", "features.blocks=[0,1]"]
    yield "dinov2-photo", [*few, *data_of("photo"), *pretrained("dinov2")]
    yield "columns-table", [*data_of("table"), "data.id=serial", "data.missing=[-999]"]
    yield "strata-table", [*data_of("table"), "data.stratum=line", "alpha=0.2", "confidence=0.8"]
    yield "predicted-table", [*data_of("table"), "data.stratum=predicted:line", "fdr=0.2"]
    yield "split-table", [*data_of("table"), "calibration.method=split", "threshold=8"]
    yield (
        "committee-table",
        [*data_of("table"), "model=vae", "model.steps=5", "model.hidden=[6]", "calibration.method=cross"],
    )
    yield "vae-log", [*data_of("log"), "model=vae", "model.steps=5", "model.hidden=[6]"]
    yield "updated-table", ["update=runs/auto-table", "data.path=data/odd.csv"]
    yield "updated-photo", ["update=runs/patch_knn-photo", "data.path=data/photo/test/bad"]
    yield "updated-inspector-photo", ["update=runs/inspector-photo", "data.path=data/photo/test/bad"]
    yield "recalibrated-table", ["recalibrate=runs/updated-table", "data.path=data/fresh.csv", "data.group=none"]


def run(command, *arguments):
    code, printed = run_command(command, *arguments, "logger=none", "report=false")
    assert code == 0, printed


if __name__ == "__main__":
    archive = Path(sys.argv[1]).resolve()
    os.chdir(tempfile.mkdtemp())
    write_data()
    write_weights()
    scores = {}
    for name, arguments in runs():
        if sys.argv[2:] and not any(word in name for word in [*sys.argv[2:], "auto-table"]):
            continue
        run("train", *arguments, f"out=runs/{name}")
        kind = name.rpartition("-")[2]
        new = f"data/{kind}.csv" if kind in ("table", "log") else f"data/{kind}/test"
        model = anodetect.load(f"runs/{name}")
        scores[name] = {"input": new, "scores": model.score(new).tolist(), "flagged": model.flag(new).tolist()}
    Path("scores.json").write_text(json.dumps(scores))
    run("evaluate", "run=runs/auto-table", "input=data/table.csv", "out=evaluation")
    toy = ["data=toy", "data.samples=80", "data.test_samples=10", "hydra.launcher.n_jobs=1"]
    run("train", "-m", *toy, "model=knn,lof", "model.k=2,3", "out=sweep")
    with tarfile.open(archive, "w:xz") as tar:
        for name in ("data", "runs", "evaluation", "sweep", "scores.json"):
            tar.add(name)
