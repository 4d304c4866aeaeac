import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import spawn

from anodetect.config.compose import defaults, loader
from anodetect.config.keys import validate
from anodetect.detectors import registered
from anodetect.detectors.factory import check
from anodetect.model.training import check_trainer

QUICK = ["data=mnist_sample", "model=vae", "model.steps=30", "digit=1"]
METRICS = "auroc average_precision false_anomaly_rate false_anomaly_range detection_rate rejection_rate batch_p_value alpha n_train n_calibration n_test fit_seconds"  # noqa: E501


@pytest.mark.parametrize(
    "group",
    ["model", "model/poster", "model/annex", "data", "features", "setting", "logger", "callbacks", "experiment"],
)
def test_every_option_composes_and_fits_its_schema(group):
    name, _, folder = group.partition("/")
    for option in loader().get_group_options(group):
        config = defaults(**{name: f"{folder}/{option}" if folder else option})
        validate(config)
        check_trainer(config)
        if option != "own":
            kind = config["data"]["kind"] if config["data"]["kind"] == "table" else "photo"
            check(config, "log" if option == "surprise" else kind)


def test_every_detector_has_a_config():
    assert set(loader().get_group_options("model")) == {*registered(), "auto", "own"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("digit=11", "digit=11 is no class"),
        ("alpha=5", "alpha=5 must be a fraction"),
        ("aplha=0.1", "Did you mean 'alpha'?"),
        ("+aplha=0.1", "Did you mean 'alpha'?"),
        ("model=vea", "Did you mean 'vae'?"),
        ("model=vae model.step=3", "Did you mean 'steps'?"),
        ("model=vae model.steps=many", "must be a valid integer"),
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
        ("+data.nonsense=1", "no key 'data.nonsense'"),
        ("+calibration.shar=0.1", "Did you mean 'share'?"),
        ("+logger.nonsense=1", "no key 'logger.nonsense'"),
        ("+features.size=8", "Name the features too"),
        ("features=raw +features.nonsense=1", "no key 'features.nonsense'"),
        ("features=gradients features.cells=1", "features.cells=1 must be greater than or equal to 2"),
        ("features=dino", "Did you mean 'dinov2'?"),
        ("+model.nonsense=1", "no key 'model.nonsense'"),
        ("+model.grey.nonsense=1", "no key 'model.nonsense'"),
        ("model=vae +model.nonsense.deep=1", "no key 'model.nonsense'"),
        ("model=vae model.hidden=[8,0]", "each of model.hidden=[8, 0] must be greater"),
        ("model=ensemble model.members=[{name:knn,k:0}]", "model.k=0 must be"),
        ("model=ensemble model.members=[{name:knn,kk:1}]", "no key 'model.kk'"),
        ("model._target_=no_module.Mine", "cannot be imported"),
        ("trainer.max_epoch=3", "Did you mean 'max_epochs'?"),
        ("trainer.max_epochs=many", "trainer.max_epochs=many must be"),
        ("trainer.max_steps=-5", "Lightning refuses this"),
        ("trainer.precision=64", "would change the weights"),
        ("trainer.devices=2", "several devices"),
        ("trainer.strategy=ddp", "several devices"),
        ("callbacks.early_stopping.patience=1", "callbacks=early_stopping"),
        ("callbacks=early_stopping callbacks.early_stopping.patiense=1", "Did you mean 'patience'?"),
        ("callbacks=early_stopping callbacks.early_stopping.monitor=calibration/score", "no longer keeps"),
        ("data=toy digit=3", "digit would have no effect"),
        ("model=vae model.scaling=robust", "model.scaling would have no effect"),
        ("model=deep_svdd model.nu=0.3", "model.nu would have no effect"),
        ("model=knn features=resnet18 features.blocks=[1]", "features.blocks would have no effect"),
        ("model.photo=knn", "model.grey decides"),
        ("-m model=vae model.steps=10,200 trainer.max_epochs=1", "model.steps would have no effect"),
        ("-m model=knn trainer.max_steps=1,2", "takes no gradient steps"),
        ("-m model=ensemble model.members=[vae] callbacks=none,early_stopping", "does not reach the members"),
        ("ckpt_path=last", "needs callbacks=model_checkpoint"),
        ("objective=false_anomaly_rate", "never tuned"),
        ("-m hydra/sweeper=optuna seed=0,1 data.development=false", "test set"),
        ("-m model=vae model.lr=interval(0.1,1)", "hydra/sweeper=optuna"),
        ("out=a hydra.run.dir=b", "Give only one"),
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


def test_the_toy_experiment_draws_the_posters_figure(cli):
    code, printed = cli(
        "train", "experiment=toy", "data.samples=150", "logger=none", "hydra.launcher.n_jobs=1", "out=toy"
    )
    assert code == 0 and "NL-Invs" in printed and "Mahalanobis" in printed
    assert len(list(Path("toy").glob("NL-Invs*/figure.png"))) == 1
