"""Modules, data sets and backbones that users bring."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import curve, metrics_of, trained
from own_modules import Autoencoder, Norm
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

import anodetect
from anodetect import AnodetectError
from anodetect.detectors import VAE, Detector

RNG = np.random.default_rng(0)
LINE = 5 + RNG.normal(size=(1500, 1)) * [1, 2, -1] + 0.05 * RNG.normal(size=(1500, 3))


def test_a_plain_module_is_trained_on_the_numbers_as_given_and_keeps_the_rate():
    torch.manual_seed(0)
    model = anodetect.fit(
        LINE[:1000], model=(module := Autoencoder(3)), alpha=0.1, overrides={"trainer.max_steps": 300}
    )
    assert model.score(LINE[:9]) == pytest.approx(
        module.score(torch.tensor(LINE[:9]).float()).detach().numpy(), rel=1e-2
    )
    assert 0.05 < model.flag(LINE[1000:]).mean() < 0.15 and model.flag(LINE[1000:] + np.array([2, 0, 2])).mean() > 0.95


def test_a_plain_module_gets_images_at_their_size_and_empty_cells_as_typical():
    images = RNG.integers(256, size=(40, 3, 70, 90), dtype=np.uint8)
    assert anodetect.fit(images, Norm()).score(images[:2]) == pytest.approx(
        np.linalg.norm(images[:2].reshape(2, -1) / 255, axis=1), rel=1e-4
    )
    assert anodetect.fit(LINE, Norm()).score([[0, np.nan, 0]]) == pytest.approx(5, abs=0.3)


def test_a_stored_class_runs_only_if_it_is_named_and_is_the_same(tmp_path):
    model = anodetect.fit(LINE[:200], Autoencoder(3), overrides={"trainer.max_steps": 5})
    model.save(tmp_path)
    with pytest.raises(AnodetectError, match=r"own_modules\.Autoencoder is run only if you name it"):
        anodetect.load(tmp_path)
    assert np.array_equal(anodetect.load(tmp_path, model=Autoencoder(3)).p_values(LINE), model.p_values(LINE))
    changed = type("Changed", (Autoencoder,), {"score": lambda self, x: 2 * Autoencoder.score(self, x)})
    for other in (Autoencoder, changed(3)):
        with pytest.raises(AnodetectError, match="does not fit"):
            anodetect.load(tmp_path, model=other)


@pytest.mark.parametrize(
    ("score", "message"),
    [
        (lambda self, x: (x - x.mean(0)).norm(dim=1), "other samples of the batch"),
        (lambda self, x: torch.rand(len(x)), "random numbers"),
        (lambda self, x: x.norm(), r"gave shape \(\)"),
        (None, "with a method score"),
    ],
)
def test_a_score_that_cannot_be_calibrated_is_refused(score, message):
    with pytest.raises(AnodetectError, match=message):
        anodetect.fit(LINE[:200], type("Mine", (Norm,), {"score": score})())


def test_a_class_by_target_through_both_commands(cli):
    Path("beside_the_data.py").write_text("from own_modules import Autoencoder\nclass Mine(Autoencoder): pass")
    own = ["data=toy", "model._target_=beside_the_data.Mine", "trainer.max_steps=20"]
    trained("runs", "-m", *own, "model.latent=1,2", "hydra.job.chdir=true")
    assert pd.read_csv("runs/summary.csv")[["model", "model.latent", "steps"]].to_numpy().tolist() == [
        ["Mine", 1, 20],
        ["Mine", 2, 20],
    ]
    run = "runs/Mine-toy-seed0-latent_2"
    assert "model._target_=beside_the_data.Mine" in cli("evaluate", f"run={run}")[1]
    assert cli("evaluate", f"run={run}", own[1], "out=again")[0] == 0
    assert metrics_of("again")["auroc"] == metrics_of(run)["auroc"] and len(pd.read_csv("again/unusual.csv"))
    assert "Did you mean 'latent'" in cli("train", *own, "model.latnt=2")[1]


def test_a_network_with_a_constructor_of_its_own_is_handed_features_and_schedule(cli):
    Path("configs/model").mkdir(parents=True)
    Path("configs/model/mine.yaml").write_text(
        "{_target_: own_modules.WithConstructor, latent: 4, scaling: standard, steps: 50, epochs: 9, batch_size: 32, "
        "lr: 0.01, weight_decay: 0.0, takes: anything, default_features: {grey: raw}}"
    )
    metrics = metrics_of(trained("run", "--config-dir", "configs", "model=mine", "data=mnist_sample", "digit=1"))
    assert metrics["steps"] == 50 and metrics["auroc"] > 0.95
    assert anodetect.load("run", "own_modules.WithConstructor").score(np.zeros((28, 28))).shape == (1,)


def test_detectors_as_instances(tmp_path):
    class Centroid(Detector):
        def build(self):
            self.register_buffer("middle", torch.zeros(self.shape))

        def learn(self, z, train):
            self.middle = z.mean(0)

        def score(self, z):
            return (z - self.middle).norm(dim=1)

    x = curve(100, RNG)
    for detector, own in ((VAE(latent=2, steps=5), None), (Centroid(scaling="standard"), Centroid)):
        (model := anodetect.fit(x, detector)).save(tmp_path)
        assert np.array_equal(anodetect.load(tmp_path, own).score(x), model.score(x))
    assert np.array_equal(
        anodetect.fit(x, VAE(steps=5)).score(x), anodetect.fit(x, "vae", overrides={"model.steps": 5}).score(x)
    )


def test_a_dataset_or_loader_gives_what_its_tensor_gives(digits):
    class Pictures(torch.utils.data.Dataset):
        def __len__(self):
            return len(x)

        def __getitem__(self, i):
            return {"image": Image.fromarray(digits[1][i]), "label": 1}

    x = torch.tensor(digits[1][:60, None]) / 255
    pairs, expected = TensorDataset(x, torch.ones(60)), anodetect.fit(x, "knn", features="raw").score(x)
    for given in (pairs, DataLoader(pairs, 7, shuffle=True, drop_last=True), DataLoader(x, 16), Pictures()):
        assert anodetect.fit(given, "knn", features="raw").score(given) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "size"),
    [("mobilenetv3_small_050", 32), ("test_convnext", 64), ("test_vit", 64), ("swin_tiny_patch4_window7_224", 64)],
)
def test_a_timm_backbone_gives_timms_own_features(name, size, weights, digits, tmp_path):
    import timm

    keys = {"features.weights": weights(name), "features.size": size, "features.precision": "float32"}
    anodetect.fit(digits[1][:30], "knn", features=name, overrides=keys).save(tmp_path)
    options = {"img_size": size} if "vit" in name or "swin" in name else {}
    theirs = timm.create_model(
        name, True, pretrained_cfg_overlay={"file": weights(name)}, num_classes=0, **options
    ).eval()
    x, (mean, deviation) = (
        torch.rand(2, 3, size, size),
        (torch.tensor(theirs.pretrained_cfg[k])[:, None, None] for k in ("mean", "std")),
    )
    expected = torch.nn.functional.normalize(theirs((x - mean) / deviation))
    assert torch.allclose(anodetect.load(tmp_path).scorer.detector.features(x), expected, atol=1e-4)
    patches = anodetect.fit(digits[1][:30], "patch_knn", features=name, overrides=keys)
    assert np.isfinite(patches.score(digits[0][:2])).all()


@pytest.mark.parametrize("model", ["knn", "patch_knn"])
def test_the_weights_of_a_deeper_network_are_refused(model, weights, digits):
    with pytest.raises(AnodetectError, match=r"another network: resnet18\S* has no layer1\.2"):
        anodetect.fit(digits[1][:30], model, features="resnet18", overrides={"features.weights": weights("resnet34")})


def test_backbones_can_be_swept_by_name(cli, weights):
    keys = ["data=mnist_sample", "model=knn", f"features.weights={weights('test_vit')}", "features.size=32"]
    trained("runs", "-m", *keys, "features=test_vit,timm/test_vit.r160_in1k")
    assert pd.read_csv("runs/summary.csv")["features"].tolist() == ["test_vit", "test_vit.r160_in1k"]


def test_a_plain_module_gets_normalised_images_as_they_were_given():
    images = torch.tensor(RNG.normal(0.5, 2, size=(40, 1, 8, 8)), dtype=torch.float32)
    assert anodetect.fit(images, Norm()).score(images) == pytest.approx(Norm().score(images).numpy(), rel=1e-5)


def test_a_run_of_a_class_that_was_edited_since_is_not_taken_for_this_one(cli):
    (file := Path("edited_later.py")).write_text("from own_modules import Norm\nclass Mine(Norm): pass\n")
    keys = ["data=toy", "+rows=300", "data.samples=${rows}", "model._target_=edited_later.Mine", "report=false"]
    assert metrics_of(trained("run", *keys))["n_train"] == 240
    assert "holds this run already" in cli("train", *keys, "out=run")[1]
    file.write_text(file.read_text() + "Mine.score = None")
    assert "files that have changed since" in cli("train", *keys, "out=run")[1]


def test_a_module_is_not_resumed_with_other_arguments(cli):
    keys = ["data=toy", "model._target_=own_modules.Autoencoder", "trainer.max_steps=4", "report=false", "logger=none"]
    trained("first", *keys, "model.note=a", "callbacks=model_checkpoint")
    assert "with note=a" in cli("train", *keys, "model.note=b", "ckpt_path=first/checkpoints/last.ckpt")[1]


def test_a_loss_may_take_gradients_and_a_score_may_not_be_random():
    class Contractive(VAE):
        def loss(self, z):
            return torch.autograd.grad(self.embed(z.requires_grad_()).sum(), z, create_graph=True)[0].square().mean()

    class Sampling(VAE):
        def score(self, z):
            return super().score(z + torch.randn_like(z))

    assert anodetect.fit(LINE[:100], Contractive(steps=3))
    with pytest.raises(AnodetectError, match="random numbers"):
        anodetect.fit(LINE[:100], Sampling(steps=3))
