"""What an earlier release stored must open whole. Add a folder for each new format version; never rewrite one."""

import json
from pathlib import Path

import pandas as pd
import pytest
from conftest import readings, texture

import anodetect

VERSIONS = sorted((Path(__file__).parent / "stored").iterdir())


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_stored_models_give_their_scores(folder):
    images = [texture(seed, 12) for seed in range(40, 43)]
    inputs = {"table": readings(3, 1), "gradients": [image.convert("L") for image in images], "cvae": images}
    for name, scores in json.loads((folder / "scores.json").read_text()).items():
        assert anodetect.load(folder / f"{name}.ckpt").score(inputs[name]) == pytest.approx(scores, rel=1e-3)


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_a_stored_run_can_be_evaluated_and_reported(folder, cli):
    assert cli("evaluate", f"run={folder / 'run'}", "out=again")[0] == 0
    assert pd.read_csv("again/scores.csv")["p_value"].equals(pd.read_csv(folder / "run" / "scores.csv")["p_value"])
    assert "AUROC" in cli("report", folder / "run", "--out", "drawn")[1]
    assert all(word in Path("drawn/report.html").read_text() for word in ("chance allows", "Misses: 2", "ROC curves"))
