"""What a release stored must open whole. stored/write.py adds an archive for a new format; never rewrite one."""

import json
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest
import yaml

import anodetect
from anodetect.detectors import registered


@pytest.fixture(scope="module", params=sorted((Path(__file__).parent / "stored").glob("*.xz")), ids=lambda p: p.name)
def stored(request, tmp_path_factory):
    """The unpacked archive, whose runs point to where its data now lies."""
    with tarfile.open(request.param) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("stored"), filter="data")
    for file in folder.glob("runs/*/config.yaml"):
        path = yaml.safe_load(file.read_text())["data"]["path"]
        file.write_text(file.read_text().replace(str(Path(path).parent), str(folder / "data")))
    yield folder
    shutil.rmtree(folder)


pytestmark = pytest.mark.xdist_group("stored")


def test_the_archives_have_every_detector():
    names = set()
    for file in (Path(__file__).parent / "stored").glob("*.xz"):
        with tarfile.open(file) as archive:
            names |= {name.split("/")[1].rpartition("-")[0] for name in archive.getnames() if name.startswith("runs/")}
    assert names >= set(registered())


def has(stored, name):
    if not (stored / name).exists():
        pytest.skip("This archive holds only what its format added.")


def test_stored_models_give_their_scores_and_decisions(stored):
    expected = json.loads((stored / "scores.json").read_text())
    for name, case in expected.items():
        model, new = anodetect.load(stored / "runs" / name), stored / case["input"]
        if name.startswith("bfloat16"):  # CPUs differ in how they compute it
            assert model.score(new) == pytest.approx(case["scores"], rel=0.1)
        else:
            assert model.score(new) == pytest.approx(case["scores"], rel=1e-3, abs=1e-5), name
            assert (model.flag(new) != case["flagged"]).sum() <= 0.01 * len(case["flagged"]), name


@pytest.mark.parametrize(
    "name", ["auto-table", "strata-table", "predicted-table", "vae-grey", "patch_knn-photo", "surprise-log"]
)
def test_a_stored_run_can_be_evaluated_again(name, stored, cli):
    has(stored, f"runs/{name}")
    code, printed = cli("evaluate", f"run={stored / 'runs' / name}", "out=again", "report=false")
    again, before = (pd.read_csv(folder / "scores.csv") for folder in (Path("again"), stored / "runs" / name))
    assert code == 0, printed
    assert again["id"].equals(before["id"]) and again["p_value"].equals(before["p_value"])


@pytest.mark.parametrize(("name", "samples"), [("auto-table", "table.csv"), ("patch_knn-photo", "photo/test")])
def test_a_stored_model_can_be_updated(name, samples, stored):
    has(stored, f"runs/{name}")
    model, new = anodetect.load(stored / "runs" / name), stored / "data" / samples
    worst = model.score(new).argmax()
    sample = (
        pd.read_csv(new)[worst : worst + 1].assign(state="ok") if "table" in name else new / model.open(new).ids[worst]
    )
    assert model.update(sample).score(sample) < model.score(sample)


@pytest.mark.parametrize("name", ["runs", "runs/strata-table", "evaluation", "sweep"])
def test_stored_folders_get_a_report(name, stored, cli):
    has(stored, name)
    code, printed = cli("report", stored / name, "--out", "drawn")
    assert code == 0 and "AUROC" in printed and "left out" not in printed
    assert all(word in Path("drawn/report.html").read_text() for word in ("chance allows", "Misses", "ROC curves"))


def test_a_stored_sweep_is_extended_and_not_repeated(stored, cli):
    shutil.copytree(stored / "sweep", "sweep")
    written = {path: path.stat().st_mtime_ns for path in Path("sweep").glob("*/model.ckpt")}
    toy = ["data=toy", "data.samples=80", "data.test_samples=10", "hydra.launcher.n_jobs=1", "logger=none"]
    code, printed = cli("train", "-m", *toy, "model=knn,lof", "model.k=2,3", "seed=0,1", "out=sweep")
    assert code == 0 and len(pd.read_csv("sweep/summary.csv")) == 8, printed
    assert printed.count("knn model.k=2") == 1 and written == {path: path.stat().st_mtime_ns for path in written}
