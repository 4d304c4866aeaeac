"""Files of the user, and finished work."""

import errno
import os
import resource
import signal
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from conftest import ROOT, readings, spawn, trained

import anodetect
from anodetect.runs.folder import RunFolder

TOY = ["data=toy", "model=knn", "logger=none", "hydra.launcher.n_jobs=1", "report=false"]


@pytest.mark.parametrize("name", ["summary.csv", "multirun.yaml", "optimization_results.yaml"])
@pytest.mark.parametrize("after_a_sweep", [False, True])
def test_a_sweep_leaves_a_users_file_of_its_own_name_alone(name, after_a_sweep, cli):
    if after_a_sweep:
        trained(".", "-m", *TOY)
    Path(name).write_text("mine")
    code, printed = cli("train", "-m", *TOY, "seed=1,2", "out=.")
    assert code == 1 and f"{name} is not anodetect's" in printed and Path(name).read_text() == "mine"


def test_a_sweep_does_not_train_on_the_summary_that_it_would_replace(cli):
    trained("runs", "-m", *TOY)
    before = Path("runs/summary.csv").read_bytes()
    assert (
        "where the results would be written"
        in cli("train", "-m", "data=table", "data.path=runs/summary.csv", "out=runs")[1]
    )
    assert Path("runs/summary.csv").read_bytes() == before


def test_a_second_sweep_in_one_folder_is_refused_while_the_first_runs(cli):
    with RunFolder(Path("runs")).claimed_for_sweep():
        code, printed = cli("train", "-m", *TOY, "out=runs")
        assert code == 1 and "Another command is at work" in printed and not list(Path("runs").glob("knn*"))
    assert cli("train", "-m", *TOY, "out=runs")[0] == 0


@pytest.mark.parametrize("mode", [[], ["-m"]])
@pytest.mark.parametrize("harm", [Path.unlink, lambda file: file.write_bytes(file.read_bytes()[:-100])])
def test_a_run_whose_model_is_damaged_is_trained_again(mode, harm, cli):
    trained("out", *mode, *TOY)
    (file,) = Path("out").rglob("model.ckpt")
    before = anodetect.load(file).calibration.scores
    harm(file)
    assert "its training command again" in cli("evaluate", f"run={file.parent}")[1]
    trained("out", *mode, *TOY)
    assert (anodetect.load(file).calibration.scores == before).all()


@pytest.mark.parametrize(("limit", "name"), [(20_000, "scores.csv"), (1_500_000, "model.ckpt")])
def test_a_write_that_fails_names_its_file(limit, name, tmp_path):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    keys = ["data=mnist_sample", "model=knn", "features=raw", "setting=all_vs_one", "logger=none", f"out={tmp_path}"]
    printed = spawn("train.py", *keys, preexec_fn=limit_files).communicate()[0]
    assert f"{name} could not be written: {os.strerror(errno.EFBIG)}" in printed and "Traceback" not in printed
    assert not list(tmp_path.glob("*.*"))


def test_saving_where_nothing_can_be_written_is_an_oserror_that_names_the_file(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match=r"file/model\.ckpt could not be written"):
        anodetect.fit(readings(60), "knn").save(tmp_path / "file/model.ckpt")


def test_a_job_that_runs_out_of_memory_is_tried_again_alone(cli):
    keys = ["data=toy", "model._target_=own_modules.Breaks", "model.how=memory", "model.marker=tried", "seed=0,1"]
    trained("runs", "-m", *keys, "report=false")
    assert Path("tried").exists() and pd.read_csv("runs/summary.csv")["seed"].tolist() == [0, 1]
    assert not list(Path("runs").rglob("error.txt"))


def test_an_unsupported_python_leaves_no_environment(tmp_path):
    (python := tmp_path / "python").write_text('#!/bin/sh\n[ "$1" = -m ] && mkdir .venv\nexit 1\n')
    python.chmod(0o755)
    (tmp_path / "pyproject.toml").touch()
    make = ["make", "-f", ROOT / "Makefile", "install", f"PYTHON={python}"]
    done = subprocess.run(make, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode and "Python 3.11 to 3.13" in done.stderr and not (tmp_path / ".venv").exists()
