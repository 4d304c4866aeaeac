"""Hydra as its users know it."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml
from conftest import ROOT, metrics_of, readings, spawn, trained

TOY = ["data=toy", "data.samples=200", "data.test_samples=90", "report=false"]


def config_of(folder):
    return yaml.safe_load(Path(folder, "config.yaml").read_text())


def test_interpolations_follow_swept_keys(cli):
    trained("runs", "-m", *TOY, "model=vae", "model.steps=2", "model.latent=4,8", "model.hidden=[${model.latent}]")
    assert [config_of(run)["resolved"]["hidden"] for run in sorted(Path("runs").glob("vae-*"))] == [[4], [8]]


def test_the_config_holds_what_auto_resolved_to_and_the_device(cli):
    code, printed = cli("train", *TOY, "logger=none", "out=run")
    config = config_of("run")
    assert (config["resolved"]["name"], config["resolved"]["k"]) == ("blend", 10)
    assert code == 0 and "Device: cpu" in printed and config["record"]["device"] == metrics_of("run")["device"] == "cpu"


@pytest.mark.parametrize("sweep", [False, True])
def test_hydras_output_directory_is_the_runs_folder_and_can_be_the_working_one(sweep, cli):
    readings(100).to_csv("rows.csv", index=False)
    Path("touching.py").write_text(
        "import lightning\nclass Touch(lightning.Callback):\n"
        "    def on_fit_end(self, *_): open('was_here', 'w').close()"
    )
    keys = ["data=table", "data.path=rows.csv", "model=knn", "logger=none", "hydra.job.chdir=true", "report=false"]
    where = ["-m", "hydra.sweep.dir=runs", "hydra.sweep.subdir=${model.name}", "hydra.launcher.n_jobs=1"]
    where = where if sweep else ["hydra.run.dir=runs/${model.name}"]
    code, printed = cli("train", *keys, *where, "callbacks.touch._target_=touching.Touch")
    assert code == 0 and {"was_here", "model.ckpt"} <= set(os.listdir("runs/knn")), printed  # noqa: PTH208
    assert cli("evaluate", "run=runs/knn", "input=rows.csv", "hydra.run.dir=scored", "hydra.job.chdir=true")[0] == 0
    assert len(pd.read_csv("scored/scores.csv")) == 100 and not Path("outputs").exists()


@pytest.mark.parametrize("mode", [[], ["-m"]])
def test_a_path_is_not_interpolated(mode, cli):
    readings(100).to_csv("${seed} a.csv", index=False)
    trained("${alpha}", *mode, "data=table", "data.path=${seed} a.csv", "model=knn", "report=false")
    (run,) = (file.parent for file in Path("${alpha}").rglob("model.ckpt"))
    assert cli("evaluate", f"run={run}", "input=${seed} a.csv", "out=${fdr}", "report=false")[0] == 0
    assert sorted(path.name for path in Path().iterdir()) == ["${alpha}", "${fdr}", "${seed} a.csv"]


def test_runs_that_differ_in_trainer_keys_or_callbacks_are_told_apart(cli):
    keys = ["-m", *TOY, "model=vae", "model.steps=4", "logger=none", "hydra.launcher.n_jobs=1", "out=runs"]
    printed = cli("train", *keys, "callbacks=none,early_stopping")[1]
    assert "vae callbacks=none, " in printed and "vae callbacks=early_stopping, " in printed
    assert (
        "holds a finished run with trainer.gradient_clip_val=None"
        in cli("train", *keys, "callbacks=none,early_stopping", "trainer.gradient_clip_val=1")[1]
    )
    assert "trainer.gradient_clip_val=1" in cli("train", *keys, "seed=1", "trainer.gradient_clip_val=1")[1]


def test_a_key_may_act_in_only_some_jobs_of_a_sweep(cli):
    trained(
        "runs",
        "-m",
        *TOY,
        "model=deep_svdd",
        "model.steps=4",
        "model.objective=one_class,soft_boundary",
        "model.nu=0.3",
    )
    assert len(pd.read_csv("runs/summary.csv")) == 2


def test_a_search_runs_on_the_development_split_prints_the_winner_and_resumes(cli):
    search = ["-m", *TOY, "hydra/sweeper=optuna", "hydra.sweeper.n_trials=6", "model=knn", "model.k=range(1,60)"]
    search += ["alpha=0.1,0.001", "objective=average_precision", "logger=none", "hydra.launcher.n_jobs=1", "out=search"]
    code, printed = cli("train", *search)
    runs = pd.read_csv("search/summary.csv")
    best = runs.loc[runs["average_precision"].idxmax()]
    assert code == 0 and (runs["n_test"] == 60).all() and "needs at least 999" in printed, printed
    assert f"{best['average_precision']:.4f} on the development split: model.k={best['model.k']} alpha=0.1" in printed

    written = {path: path.stat().st_mtime_ns for path in Path("search").glob("*/model.ckpt")}
    assert cli("train", *search)[0] == 0
    assert written == {path: path.stat().st_mtime_ns for path in Path("search").glob("*/model.ckpt")}
    final = shlex.split(re.search("test it on the test set: (.*)", printed)[1])[2:]
    assert cli("train", *final, "out=final")[0] == 0 and metrics_of("final")["n_test"] == 180
    assert "No trial of the search succeeded" in cli("train", *search, "alpha=0.001", "out=hopeless")[1]


def test_fit_works_inside_another_hydra_application(tmp_path):
    (tmp_path / "app.py").write_text(
        "import hydra, numpy, anodetect\n"
        "@hydra.main(None, version_base='1.2')\n"
        "def main(config):\n"
        "    assert anodetect.detectors.KNN() and anodetect.config.compose.defaults(features='resnet34')\n"
        "    print(anodetect.fit(numpy.random.rand(50, 3), 'knn'), "
        "hydra.compose(overrides=['+own=1']), hydra.version.getbase())\n"
        "main()"
    )
    printed = subprocess.check_output([sys.executable, "app.py"], cwd=tmp_path, text=True)
    assert re.search(r"Model\(knn.* \{'own': 1\} 1\.2", printed)


def test_a_job_that_submitit_loses_fails_like_any_other(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    keys = ["-m", *TOY, "hydra/launcher=submitit_local", "model._target_=own_modules.Breaks", "model.how=killed,fine"]
    process = spawn("train.py", *keys, "logger=none", f"out={tmp_path}")
    printed = process.communicate(timeout=200)[0]
    assert process.returncode == 1 and "how_killed failed: It ran out of time" in printed and "Traceback" not in printed
    assert pd.read_csv(tmp_path / "summary.csv")["model.how"].tolist() == ["fine"]


def test_weights_are_fetched_before_jobs_are_submitted(cli, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))  # the user's may hold them
    code, printed = cli(
        "train", "-m", "data=mnist_sample", "features=resnet18", "hydra/launcher=submitit_slurm", "out=runs"
    )
    assert code == 1 and "The weights resnet18.tv_in1k could not be loaded" in printed and not Path("runs").exists()
