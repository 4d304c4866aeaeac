"""What can be checked of GPUs without one, and with one."""

import json
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import ROOT, metrics_of, quick_keys, readings, run_command, sensor_log, taking, write_photos
from PIL import Image

import anodetect
from anodetect import AnodetectError, devices

CASES = [f"{name}-{data}" for data, kind in (("images", "grey"), ("table", "table")) for name in taking(kind)]
CASES += [
    "dinov2-images",
    "strata-table",
    "own-table",
    "checkpoints-table",
    "committee-table",
    "surprise-log",
    "inspector-photos",
]
CROSSED = ("blend-table", "ensemble-images", "patch_knn-images", "strata-table", "committee-table", "inspector-photos")
"""The others take a split, which is quicker."""
UPKEEP = {"update-table": "blend-table", "update-images": "patch_knn-images", "recalibrate-table": "update-table"}
CASES += UPKEEP


def keys_of(case, folder, weights):
    name, kind = case.split("-")
    data = ["data=folder", f"data.path={folder / kind}"]
    rows = folder / ("log.csv" if kind == "log" else "rows.csv")
    data = data if kind in ("images", "photos") else ["data=table", f"data.path={rows}", "data.label=state"]
    if case in UPKEEP:
        fresh = folder / ("images/test/bad" if kind == "images" else f"{name}.csv")
        return [f"{name}={folder / UPKEEP[case]}", f"data.path={fresh}", "report=false"]
    data.append(f"calibration.method={'cross' if case in CROSSED else 'split'}")
    quick = [f"model.{key}={min(value, 6)}" for key, value in quick_keys(name).items()]
    special = {
        "patch_knn": [
            "model=patch_knn",
            "features=resnet18",
            f"features.weights={weights('resnet18')}",
            "features.size=32",
        ],
        "inspector": ["features=grids", f"features.weights={Path(weights('dinov2')).parent}", "data.size=66"],
        "dinov2": ["model=knn", "features=dinov2", f"features.weights={weights('dinov2')}", "features.size=28"],
        "strata": ["data.stratum=predicted:line", "alpha=0.2"],
        "own": ["model._target_=own_modules.Autoencoder", "model.width=7", "trainer.max_steps=6"],
        "committee": ["model=vae", "model.steps=2"],
        "checkpoints": ["model=vae", "model.steps=6", "callbacks=[early_stopping,model_checkpoint]"],
    }
    return [*data, *special.get(name, [f"model={name}", *quick]), "logger=none", "report=false"]


@pytest.fixture(scope="module", params=["pretend", "cuda"])
def runs(request, tmp_path_factory, weights):
    """Each case trained on the device, and evaluated on it and on the CPU."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("There is no GPU.")
    if not hasattr(torch.utils.backend_registration, "_setup_privateuseone_for_python_backend"):
        pytest.skip("This torch is too old for the stand-in device.")
    folder = tmp_path_factory.mktemp("devices")
    for part, seeds in (("train/good", range(40)), ("test/good", range(40, 46)), ("test/bad", range(46, 50))):
        for file in write_photos(folder / "images" / part, seeds, defect="bad" in part, size=16).iterdir():
            Image.open(file).convert("L").save(file)
    for part, seeds in (("train/good", range(20)), ("test/good", [20]), ("test/bad", [21])):
        write_photos(folder / "photos" / part, seeds, defect="bad" in part)
    readings(200).assign(state=["bad"] * 5 + ["ok"] * 195).to_csv(folder / "rows.csv", index=False)
    sensor_log(200).assign(state=["ok"] * 195 + ["bad"] * 5).to_csv(folder / "log.csv", index=False)
    readings(5, 1).assign(vibration=0.5).to_csv(folder / "update.csv", index=False)
    readings(40, 2).to_csv(folder / "recalibrate.csv", index=False)
    commands = {}
    for case in CASES:
        keys = keys_of(case, folder, weights)
        commands[case, "train"] = ["train", *keys, f"out={folder / case}"]
        for where in ("auto", "cpu"):
            again = [f"run={folder / case}", *(key for key in keys if "_target_" in key), "report=false"]
            again += [f"input={folder / ('rows.csv' if 'table' in case else 'images')}"] * (case in UPKEEP)
            commands[case, where] = ["evaluate", *again, f"trainer.accelerator={where}", f"out={folder / case}-{where}"]
    if request.param == "cuda":
        results = [run_command(*command) for command in commands.values()]
    else:
        script = [sys.executable, ROOT / "tests/standin.py", json.dumps(list(commands.values()))]
        results = json.loads(subprocess.check_output(script, text=True).splitlines()[-1])
    return request.param, folder, dict(zip(commands, results, strict=True))


@pytest.mark.xdist_group("devices")
@pytest.mark.parametrize("case", CASES)
def test_a_model_trains_on_a_device_and_scores_the_same_there_and_on_the_cpu(case, runs):
    device, folder, results = runs
    for step in ("train", "auto", "cpu"):
        code, printed = results[case, step]
        assert code == 0 and "goes on without" not in printed, printed
        assert f"Device: {'cpu' if step == 'cpu' else device}" in printed
    assert metrics_of(folder / case)["device"].startswith(device)
    ends = ("-auto", "-cpu") if case in UPKEEP else ("", "-auto", "-cpu")
    first, *others = (pd.read_csv(f"{folder / case}{end}/scores.csv")["score"] for end in ends)
    assert all(np.allclose(scores, first, rtol=1e-3, atol=1e-5) for scores in others)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that cannot compute on a GPU")
def test_a_card_that_torch_cannot_compute_on_is_passed_over(monkeypatch, caplog):
    def no_kernels(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(devices, "gpus_for", lambda trainer: [0])
    monkeypatch.setattr(torch, "ones", no_kernels)
    assert devices.device_for({"accelerator": "auto"}).type == "cpu" and "no kernel image" in caplog.text
    with pytest.raises(AnodetectError, match="Install a torch for that card"):
        devices.device_for({"accelerator": "gpu"})


@pytest.mark.parametrize(
    "choice", ["torch.set_float32_matmul_precision('medium')", "torch.backends.fp32_precision = 'tf32'"]
)
def test_a_programs_own_precision_neither_reaches_scores_nor_is_changed(choice):
    code = f"""
import warnings, numpy, torch, anodetect
from concurrent.futures import ThreadPoolExecutor
x = numpy.random.default_rng(0).random((300, 16, 16))
expected = anodetect.fit(x, "mixture").score(x)
{choice}
b = torch.backends
operations = b.cuda.matmul, b.cudnn.conv, b.mkldnn.matmul
state = lambda: [*(o.fp32_precision for o in operations), b.cudnn.deterministic, *warnings.filters]
before, model = state(), anodetect.fit(x, "mixture")
assert all(numpy.array_equal(scores, expected) for scores in ThreadPoolExecutor(4).map(model.score, [x] * 20))
assert state() == before
with anodetect.devices.exactly(torch.device('cpu')):
    assert not b.cudnn.allow_tf32 and b.cudnn.rnn.fp32_precision == 'ieee'
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_scoring_files_from_threads_leaves_the_warning_filters_alone(tmp_path):
    model = anodetect.fit(write_photos(tmp_path, range(30), size=16), "knn", features="raw")
    before = list(warnings.filters)
    list(ThreadPoolExecutor(4).map(model.score, [Path(tmp_path)] * 12))
    assert warnings.filters == before


def test_weights_in_bfloat16_are_computed_with_in_float32_where_that_is_faster(weights, digits, tmp_path, monkeypatch):
    def dtype(model):
        return next(model.scorer.detector.features.parameters()).dtype

    monkeypatch.setattr("anodetect.features.pretrained.has_fast_bfloat16", lambda device: True)
    keys = {"features.weights": weights("resnet18"), "features.size": 32}
    (model := anodetect.fit(digits[1][:30], "knn", features="resnet18", overrides=keys)).save(tmp_path)
    monkeypatch.setattr("anodetect.features.pretrained.has_fast_bfloat16", lambda device: False)
    elsewhere = anodetect.load(tmp_path)
    assert (dtype(model), dtype(elsewhere)) == (torch.bfloat16, torch.float32)
    assert elsewhere.score(digits[0][:5]) == pytest.approx(model.score(digits[0][:5]), rel=0.05)
