"""The parts under a Trainer that the user makes."""

from pathlib import Path

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from conftest import curve, metrics_of, quick_keys, readings, taking, trained
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from own_modules import Autoencoder
from torch.utils.data import DataLoader, TensorDataset

import anodetect
from anodetect import AnodetectError, ConformalEvaluation, DataModule
from anodetect.detectors import KNN, VAE, DeepSVDD, FAnoGAN, Trained, registered

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


def trainer(*callbacks, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    checkpoints = any(isinstance(callback, ModelCheckpoint) for callback in callbacks)
    return lightning.Trainer(callbacks=list(callbacks), enable_checkpointing=checkpoints, **quiet | options)


def ones(**keys):
    return DataModule("mnist_sample", **{"digit": 1} | keys)


def scores_of(predictions):
    return torch.cat([batch["score"] for batch in predictions]).numpy()


@pytest.mark.parametrize("name", taking("grey"))
def test_every_detector_fits_tests_predicts_and_comes_back_from_a_checkpoint(name, weights, tmp_path):
    small = {"name": "resnet18", "weights": weights("resnet18"), "size": 32, "blocks": [1], "precision": "float32"}
    keys = quick_keys(name) | ({"features": small, "most": 500} if name == "patch_knn" else {})
    kind, data = registered()[name].load(), ones()
    detector, conformal, saver = kind(**keys), ConformalEvaluation(alpha=0.1), ModelCheckpoint(tmp_path)
    fitter = trainer(conformal, saver, max_steps=30)
    fitter.fit(detector, data)
    assert fitter.global_step == (30 if isinstance(detector, Trained) else 1) and "val/loss" in fitter.callback_metrics
    (result,) = fitter.test(detector, data, verbose=False)
    rows = conformal.result.scores
    assert result["test/auroc"] > 0.75 and (rows["flagged"] == (rows["p_value"] <= 0.1)).all()
    assert result["test/false_anomaly_rate"] == pytest.approx(rows["flagged"][rows["class"] == "1"].mean())

    predictions = fitter.predict(detector, data)
    assert np.array_equal(torch.cat([batch["p_value"] for batch in predictions]), rows["p_value"])
    loaded = kind.load_from_checkpoint(saver.best_model_path, weights_only=True)
    assert np.corrcoef(scores_of(trainer().predict(loaded, ones())), rows["score"])[0, 1] > 0.999


def test_the_loaders_part_the_normal_data():
    data = DataModule.of(np.arange(1000.0).reshape(500, 2) ** 1.5, groups=np.arange(500) // 5, columns=["0", "1"])
    loaders = data.train_dataloader(), data.val_dataloader(), data.calibration_dataloader()
    rows = [(torch.cat(list(loader))[:, 0] ** (1 / 1.5) / 2).round().int().tolist() for loader in loaders]
    assert [len(part) for part in rows] == [380, 20, 100] and sorted(sum(rows, [])) == list(range(500))  # noqa: RUF017
    assert sum(len({row // 5 for row in part}) for part in rows) == 100


def test_no_gradient_step_sees_the_validation_data():
    x = curve(200, np.random.default_rng(0))
    data, seen = DataModule.of(x), []
    detector = VAE(scaling="none", batch_size=8)
    trainer(LambdaCallback(on_train_batch_start=lambda *a: seen.append(a[2])), max_epochs=4).fit(detector, data)
    train, is_validation = data.splits.train, data.splits.is_validation
    assert set(torch.cat(seen)[:, 0].tolist()) == set(train[~is_validation].read(slice(None))[:, 0].tolist())


@pytest.mark.parametrize("kind", [VAE, DeepSVDD, FAnoGAN])
def test_the_trainers_limit_sets_the_length_and_without_one_the_detector_does(kind):
    for options, steps in (({}, 12), ({"max_steps": 20}, 20), ({"max_epochs": 3}, 3 * (304 // 100))):
        (fitter := trainer(**options)).fit(kind(steps=12, batch_size=100), ones())
        assert fitter.global_step == steps


def test_the_command_the_function_and_the_parts_give_the_same_model(cli):
    (rows := readings(300)).to_csv("rows.csv", index=False)
    trained("run", "data=table", "data.path=rows.csv", "model=vae", "trainer.max_epochs=2", "report=false")
    expected = anodetect.load("run").p_values(rows)
    assert np.array_equal(anodetect.fit(rows, "vae", overrides={"trainer.max_epochs": 2}).p_values(rows), expected)
    torch.manual_seed(0)
    trainer(conformal := ConformalEvaluation(), max_epochs=2, num_sanity_val_steps=0).fit(VAE(), DataModule.of(rows))
    assert np.corrcoef(conformal.model.p_values(rows), expected)[0, 1] > 0.95 and metrics_of("run")["steps"] == 2


def test_a_saved_checkpoint_does_not_change_the_training(tmp_path):
    def scores(*callbacks):
        torch.manual_seed(0)
        (fitter := trainer(*callbacks, max_steps=20)).fit(detector := FAnoGAN(), data := ones())
        return scores_of(fitter.predict(detector, data))

    assert np.array_equal(scores(), scores(ModelCheckpoint(tmp_path)))


@pytest.mark.parametrize("name", ["vae", "deep_svdd", "f_anogan", "nl_invs"])
def test_training_resumes_from_a_checkpoint(name, cli):
    keys = ["data=mnist_sample", "digit=1", f"model={name}", "callbacks=model_checkpoint", "report=false", "logger=csv"]
    assert cli("train", *keys, "trainer.max_steps=40", "out=first")[0] == 0
    code, printed = cli("train", *keys, "trainer.max_steps=44", "ckpt_path=first/checkpoints/last.ckpt", "out=second")
    assert code == 0, printed
    steps = pd.read_csv("second/logs/metrics.csv").dropna(subset="val/loss")["step"]
    before, after = (pd.read_csv(f"{run}/scores.csv")["score"] for run in ("first", "second"))
    assert steps.min() >= 39 and metrics_of("second")["steps"] == 44
    assert before.corr(after, method="spearman") > 0.95 and not before.equals(after)


def test_a_checkpoint_of_another_model_or_split_is_refused(cli):
    keys = ["data=mnist_sample", "model=vae", "trainer.max_steps=5", "logger=none", "report=false"]
    cli("train", *keys, "callbacks=model_checkpoint", "out=first")
    keys.append("ckpt_path=first/checkpoints/last.ckpt")
    assert "other data" in cli("train", *keys, "digit=4")[1]
    assert "learned from" in cli("train", *keys, "seed=1")[1]
    assert "Lightning's checkpoint" in cli("evaluate", "run=first/checkpoints/last.ckpt")[1]
    assert "with latent=10" in cli("train", *keys, "model.latent=3")[1]
    assert "not from callbacks=model_checkpoint" in cli("train", *keys, "ckpt_path=first/model.ckpt")[1]


def test_early_stopping_ends_a_run_but_not_within_its_first_phase(cli):
    keys = ["data=toy", "model.steps=200", "callbacks=early_stopping", "callbacks.early_stopping.min_delta=1e6"]
    steps = [metrics_of(trained(name, *keys, f"model={name}"))["steps"] for name in ("vae", "deep_svdd")]
    assert steps == [10 + 3 * 10, 70 + 3 * 10]
    assert "Did you mean 'val/loss'" in cli("train", *keys, "model=vae", "callbacks.early_stopping.monitor=val_loss")[1]
    trainer(EarlyStopping("val/loss")).fit(KNN(), ones())


@pytest.mark.parametrize("name", ["vae", "f_anogan", "drocc", "deep_svdd", "nl_invs"])
def test_mixed_precision_trains_but_does_not_score(name, digits):
    keys = {"trainer.precision": "bf16-mixed", "trainer.max_steps": 10}
    keys |= {} if "gan" in name else {"trainer.gradient_clip_val": 1.0}
    model = anodetect.fit(digits[1][:100], name, overrides=keys, groups=np.arange(100))
    held = DataModule.of(digits[1][:100], groups=np.arange(100)).splits.calibration.indices
    assert np.array_equal(model.score(digits[1][held]), model.calibration.scores)


def test_trainer_keys_reach_the_members_of_an_ensemble():
    x, keys = curve(100, np.random.default_rng(0)), {"model.members": ["knn", {"name": "vae", "steps": 3}]}
    scores = [anodetect.fit(x, "ensemble", overrides=keys | {"trainer.max_steps": n}).score(x) for n in (None, 3, 30)]
    assert np.array_equal(scores[0], scores[1]) and not np.allclose(scores[0], scores[2])


def test_the_calibration_split_grows_to_what_the_callback_needs():
    trainer(conformal := ConformalEvaluation(alpha=0.005)).fit(VAE(steps=1), ones())
    assert len(conformal.model.calibration.scores) == 199


def test_a_users_loader_is_predicted_as_the_model_scores_it():
    x, conformal = curve(200, np.random.default_rng(0)) + 1000, ConformalEvaluation(fdr=0.2)
    (fitter := trainer(conformal)).fit(detector := KNN(), DataModule.of(x))
    new = np.vstack([x[:20], x[:20] + 5])
    predictions = fitter.predict(detector, DataLoader(TensorDataset(torch.tensor(new), torch.zeros(40)), batch_size=7))
    assert scores_of(predictions) == pytest.approx(conformal.model.score(new), abs=1e-4)
    flagged = torch.cat([batch["flagged"] for batch in predictions])
    assert np.array_equal(flagged, conformal.model.flag(new)) and flagged[20:].all()


def test_a_model_is_not_outdated_by_further_training():
    x, conformal, module = curve(200, np.random.default_rng(0)), ConformalEvaluation(), Autoencoder(5)
    trainer(conformal, max_steps=3).fit(module, data := DataModule.of(x))
    model, before = conformal.model, conformal.model.score(x)
    trainer(conformal, max_steps=30).fit(module, data)
    assert np.array_equal(model.score(x), before) and not np.allclose(conformal.model.score(x), before)


def test_what_would_break_the_guarantee_is_refused():
    data, conformal = ones(), ConformalEvaluation()
    early = data.calibration_dataloader()
    for peek in (lambda *_: data.calibration_dataloader(), lambda *_: next(iter(early)), lambda *_: conformal.model):
        with pytest.raises(AnodetectError, match="no longer keeps the false anomaly rate"):
            trainer(conformal, LambdaCallback(on_train_epoch_end=peek), max_steps=2).fit(VAE(), data)
    with pytest.raises(AnodetectError, match="no longer keeps the false anomaly rate"):
        other = ones()
        trainer(conformal, max_steps=2).fit(Autoencoder(784), other.train_dataloader(), other.calibration_dataloader())

    trainer().fit(detector := KNN(), ones(**{"calibration.method": "split"}))
    with pytest.raises(AnodetectError, match=r"has learned from \d+ of these calibration samples"):
        trainer(ConformalEvaluation()).test(detector, ones(seed=1))
    with pytest.raises(AnodetectError, match="is not fitted"):
        trainer(ConformalEvaluation()).test(KNN(), ones())

    several, data = trainer(devices=2, strategy="ddp"), ones()
    several.state.status, data.trainer = "running", several
    with pytest.raises(AnodetectError, match="several devices"):
        data.setup("fit")


def test_wrong_arguments_are_refused_at_once():
    with pytest.raises(AnodetectError, match="Did you mean 'latent'"):
        VAE(latnt=8)
    with pytest.raises(AnodetectError, match=r"model\.k=0"):
        KNN(k=0)
    with pytest.raises(AnodetectError, match=r"no key 'data\.digt'"):
        DataModule("mnist_sample", digt=1)
    for key in ("out", "logger.project", "model.scaling", "digit"):
        with pytest.raises(AnodetectError, match="no effect"):
            anodetect.fit(np.random.default_rng(0).random((40, 4, 4)), "knn", overrides={key: "root"})
    assert VAE(hidden=(np.int64(4),)).hparams["hidden"] == [4] and not Path("lightning_logs").exists()


@pytest.mark.parametrize("make", [lambda: VAE(steps=2), KNN, lambda: Autoencoder(5)])
def test_samples_that_a_module_has_learned_from_are_known_wherever_they_lie(make):
    x, unrelated = (curve(300, np.random.default_rng(seed)) for seed in (0, 1))
    for changed in (x[::-1], x[1:], np.vstack([x, unrelated[:10]])):
        trainer(max_steps=2).fit(module := make(), DataModule.of(x))
        trainer(max_steps=2).fit(module, DataModule.of(unrelated, seed=1))
        with pytest.raises(AnodetectError, match="has learned from"):
            trainer(max_steps=2).fit(module, DataModule.of(changed))


def test_a_plain_module_is_tested_from_its_checkpoint(tmp_path, caplog):
    (fitter := trainer(max_steps=30)).fit(Autoencoder(784), ones())
    fitter.save_checkpoint(file := tmp_path / "own.ckpt")
    (result,) = trainer(ConformalEvaluation()).test(Autoencoder(784), ones(), ckpt_path=file, verbose=False)
    assert result["test/auroc"] > 0.9 and "is not known" not in caplog.text
    with pytest.raises(AnodetectError, match="has learned from"):
        trainer(ConformalEvaluation()).test(Autoencoder(784), ones(seed=1), ckpt_path=file)
    predictions = trainer(ConformalEvaluation()).predict(Autoencoder.load_from_checkpoint(file, width=784), ones())
    assert len(predictions[0]["p_value"]) == 1000 and "is not known" in caplog.text


def test_a_detector_takes_a_tables_numbers_as_the_loaders_give_them():
    x, conformal = np.random.default_rng(0).normal(100, 5, (200, 3)), ConformalEvaluation()
    trainer(conformal).fit(detector := KNN(), data := DataModule.of(x))
    assert float(next(iter(data.train_dataloader())).mean()) == pytest.approx(100, abs=2)
    assert detector(torch.tensor(x + 1))["score"].numpy() == pytest.approx(conformal.model.score(x + 1), rel=1e-4)
    with pytest.raises(AnodetectError, match=r"DataModule\.of\(your_loader\)"):
        trainer().fit(VAE(), data.train_dataloader())


def test_a_monitored_checkpoint_becomes_the_runs_model(cli):
    keys = ["data=toy", "model=vae", "model.steps=40", "report=false", "callbacks=model_checkpoint"]
    worst = ["callbacks.model_checkpoint.monitor=val/loss", "callbacks.model_checkpoint.mode=max"]
    last, first = metrics_of(trained("last", *keys)), metrics_of(trained("first", *keys, *worst))
    (file,) = Path("first/checkpoints").glob("epoch*")
    weights = VAE.load_from_checkpoint(file).encoder.state_dict()
    assert all(
        weights[key].equal(value) for key, value in anodetect.load("first").scorer.detector.encoder.state_dict().items()
    )
    assert first["validation_loss"] > last["validation_loss"]
