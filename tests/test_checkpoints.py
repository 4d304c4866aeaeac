import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import readings

import anodetect
from anodetect import AnodetectError


@pytest.fixture
def saved(tmp_path):
    anodetect.fit(readings(200), "knn", alpha=np.float64(0.1), confidence=0.8, strata="line").save(
        tmp_path / "saved.ckpt"
    )
    return tmp_path / "saved.ckpt"


class Trap:
    def __init__(self, marker):
        self.marker = str(marker)

    def __reduce__(self):
        return os.mkdir, (self.marker,)


def test_a_model_keeps_its_guarantee_and_strata(saved):
    model = anodetect.load(saved)
    assert str(model.guarantee) == "alpha=0.1 with confidence=0.8" and len(model.calibration.sizes) == 3
    assert torch.load(saved, weights_only=True)["version"] == 4


@pytest.mark.parametrize("save", [torch.save, lambda content, path: Path(path).write_bytes(pickle.dumps(content))])
def test_a_foreign_checkpoint_runs_no_code(save, tmp_path):
    save({"format": "anodetect", "version": 1, "state": Trap(tmp_path / "ran")}, tmp_path / "foreign.ckpt")
    with pytest.raises(AnodetectError, match="not an anodetect checkpoint"):
        anodetect.load(tmp_path / "foreign.ckpt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content["spec"]["detector"].update(name="os.system"), "No detector 'os.system' is installed"),
        (
            lambda content: content["spec"]["detector"].update(_target_="os.getcwd"),
            "only if you name it",
        ),
        (lambda content: content["state"].popitem(), "damaged"),
        (lambda content: content.update(version=5), "Upgrade anodetect"),
    ],
)
def test_altered_content_is_refused(saved, change, message):
    content = torch.load(saved, weights_only=True)
    change(content)
    torch.save(content, saved)
    with pytest.raises(AnodetectError, match=message):
        anodetect.load(saved)


def test_a_flipped_bit_or_a_cut_is_noticed(saved):
    data = saved.read_bytes()
    at = data.index(anodetect.load(saved).calibration.scores[:4].tobytes())
    for damaged in (data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], data[:-100], b""):
        saved.write_bytes(damaged)
        with pytest.raises(AnodetectError, match=r"saved\.ckpt is damaged"):
            anodetect.load(saved)
