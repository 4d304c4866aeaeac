import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import wandb
from conftest import readings, spawn, write_photos

from anodetect.config.compose import defaults, flattened, loader
from anodetect.config.rules import RULES, validate
from anodetect.detectors import registered

QUICK = ["data=mnist_sample", "model=vae", "model.steps=30", "digit=1"]
METRICS = "auroc average_precision false_anomaly_rate false_anomaly_range detection_rate rejection_rate batch_p_value alpha n_train n_calibration n_test fit_seconds"  # noqa: E501


@pytest.mark.parametrize(
    "group", ["model", "model/poster", "model/annex", "data", "features", "setting", "logger", "experiment"]
)
def test_every_option_composes_and_every_number_has_a_rule(group):
    name, _, folder = group.partition("/")
    for option in loader().get_group_options(group):
        config = defaults(**{name: f"{folder}/{option}" if folder else option})
        validate(config)
        assert {
            key for key, value in flattened(config).items() if type(value) in (int, float) and key.count(".") < 2
        } <= set(RULES)


def test_every_detector_has_a_config():
    assert set(loader().get_group_options("model")) == {*registered(), "auto"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("digit=11", "digit=11 is no class"),
        ("alpha=5", "alpha=5 must be a fraction"),
        ("aplha=0.1", "Did you mean 'alpha'?"),
        ("+aplha=0.1", "Did you mean 'alpha'?"),
        ("model=vea", "Did you mean 'vae'?"),
        ("model=vae model.step=3", "Did you mean 'steps'?"),
        ("model=vae model.steps=many", "must be a whole number"),
        ("model=deep_svdd model.objective=soft", "'soft_boundary'"),
        ("model=ensemble model.members=[knn,nope]", "no model 'nope'"),
        ("setting=one_vs_one", "Did you mean"),
        ("model=cvae data=toy", "cvae does not work on tables"),
        ("model=cvae features=gradients", "works on pixels"),
        ("data=toy features=dinov2", "needs images"),
        ("confidence=0.9 fdr=0.1", "cannot be used together"),
        ("data=folder", "needs data.path"),
        ("data=table data.path=nowhere.csv", "does not exist"),
        ("digit=1,2", "-m digit=1,2"),
        ("data=table data.columns=[größe,b]", """'data.columns=["größe","b"]'"""),
        ("-m model=vae,knn digit=range(11)", "digit=10 is no class"),
        ("-m model=vae,knn model.steps=5", "no key 'model.steps' with model=knn"),
        ("-m experiment=paper alpha=0.1,5", "alpha=5"),
        ("model=null", "model"),
        ("~alpha", "cannot be removed"),
        ("calibration=3", "is a group"),
        ("hydra/launcher=submitit_slurm", "Add -m"),
        ("-m seed=1,1", "twice"),
    ],
)
def test_a_typo_is_refused_in_one_line(arguments, message, cli, tmp_path):
    code, printed = cli("train", *arguments.split())
    assert code == 1 and message in printed and "\n" not in printed
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "word"), [("train", "deep_svdd"), ("evaluate", "input")])
def test_help(name, word, cli):
    code, printed = cli(name, "--help")
    assert code == 0 and word in printed


def test_a_run_its_files_and_its_evaluation_in_a_new_process(cli):
    code, printed = cli("train", *QUICK, "setting=all_vs_one", "logger=csv", "out=run")
    assert code == 0 and "chance allows" in printed
    metrics, scores = json.loads(Path("run/metrics.json").read_text()), pd.read_csv("run/scores.csv")
    assert set(METRICS.split()) <= set(metrics) and (metrics["n_train"], metrics["n_calibration"]) == (2880, 720)
    assert list(scores) == ["id", "class", "is_anomaly", "score", "p_value", "flagged", "error"]
    assert metrics["false_anomaly_rate"] == pytest.approx(scores["flagged"][scores["class"] != 1].mean())
    assert metrics["rejection_rate"]["8"] == pytest.approx(scores["flagged"][scores["class"] == 8].mean())
    assert not set(scores["id"]) & set(pd.read_csv("run/calibration.csv")["id"])
    assert np.load("run/samples.npz")["explanations"].shape == (64, 1, 28, 28)
    assert pd.read_csv("run/logs/metrics.csv")["train/loss"].dropna().diff().sum() < 0

    before = {path: path.read_bytes() for path in Path("run").glob("*.*")}
    process = spawn("evaluate.py", "run=run", "alpha=0.01", "out=strict")
    assert "at alpha=0.01" in process.communicate()[0] and process.returncode == 0
    strict = pd.read_csv("strict/scores.csv")
    assert strict["p_value"].equals(scores["p_value"]) and strict["flagged"].equals(
        (scores["p_value"] <= 0.01).astype(int)
    )
    assert "holds a training run" in cli("evaluate", "run=run", "out=run")[1]
    assert "holds a finished run with setting=all_vs_one" in cli("train", *QUICK, "out=run")[1]
    assert "holds this run already" in cli("train", *QUICK, "setting=all_vs_one", "out=run")[1]
    assert before == {path: path.read_bytes() for path in Path("run").glob("*.*")}
    assert "AUROC" in cli("report", "run")[1]


def test_the_development_split_never_touches_the_test_set(cli):
    cli("train", "data=mnist_sample", "model=knn", "data.development=true", "logger=tensorboard", "out=run")
    assert all((pd.read_csv(f"run/{name}.csv")["id"] % 5 != 4).all() for name in ("scores", "calibration"))
    assert list(Path("run/logs").glob("events.*"))


@pytest.mark.parametrize("name", ["config.yaml", "scores.csv"])
def test_files_of_the_user_are_not_overwritten(name, cli):
    Path(name).write_text("mine: true")
    assert cli("train", *QUICK, "out=.")[0] == 1 and Path(name).read_text() == "mine: true"


def wandb_records(folder):
    (run,) = Path(folder).glob("wandb/offline-run-*")
    wandb.teardown()  # as at the end of a process: its service writes in the background
    return run, b"".join(path.read_bytes() for path in run.rglob("*") if path.is_file())


def wandb_summary(run):
    command = [sys.executable, "-m", "wandb", "leet", "inspect", "--summary", "--json", run]
    return subprocess.check_output(command, text=True)


def test_each_job_has_its_own_wandb_run(cli, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    monkeypatch.setenv("NETRC", os.devnull)
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
    code, printed = cli("train", "-m", *QUICK, "seed=0,1", "hydra.launcher.n_jobs=1", "out=sweep")
    assert code == 0 and "wandb sync sweep/*/wandb/offline-run-*" in printed
    groups = set()
    for folder in Path("sweep").glob("vae-*"):
        run, records = wandb_records(folder)
        summary = wandb_summary(run)
        assert (
            str(json.loads((folder / "metrics.json").read_text())["auroc"])[:8] in summary and "train/loss" in summary
        )
        assert b"kl_weight" in records and folder.name.encode() in records
        drawn = [json.loads(path.read_text())["layout"] for path in run.rglob("*.plotly.json")]
        assert len(drawn) == 4 and any("anomaly: 8" in str(layout) for layout in drawn)
        assert len(json.loads(next(run.rglob("*.table.json")).read_text())["data"]) == 10
        groups.add(records[records.index(b"sweep-") :][:14])
    assert len(groups) == 1


def test_the_users_names_reach_wandb_only_when_shared(cli):
    rows = (
        readings(200)
        .rename(columns={"vibration": "MARKER_column"})
        .assign(MARKER_label=["MARKER_ok"] * 190 + ["MARKER_bad"] * 10)
    )
    rows.assign(MARKER_id=range(200)).to_csv("MARKER.csv", index=False)
    for part in ("train/MARKER_a", "test/MARKER_a", "test/MARKER_b"):
        write_photos(Path("MARKER_photos", part), range(30), size=16)
    table = ["data=table", "data.path=MARKER.csv", "data.label=MARKER_label", "data.normal=MARKER_ok"]
    process = spawn("train.py", *table, "out=table")  # a new process, so that its real command line has the marker
    assert "MARKER_id" in process.communicate()[0] and process.returncode == 0
    cli("train", "data=classes", "data.path=MARKER_photos", "digit=MARKER_a", "model=knn", "features=raw", "out=photos")
    cli("evaluate", "run=table", "input=MARKER.csv", "logger=wandb", "out=scored")
    for folder in ("table", "photos", "scored"):
        records = wandb_records(folder)[1]
        assert b"false_anomaly_rate" in records and b"MARKER" not in records
    cli("train", *table, "logger.share_data=true", "out=shared")
    assert b"MARKER_bad" in wandb_records("shared")[1]


def test_the_toy_experiment_draws_the_posters_figure(cli):
    code, printed = cli(
        "train", "experiment=toy", "data.samples=150", "logger=none", "hydra.launcher.n_jobs=1", "out=toy"
    )
    assert code == 0 and "NL-Invs" in printed and "Mahalanobis" in printed
    assert len(list(Path("toy").glob("NL-Invs*/figure.png"))) == 1
