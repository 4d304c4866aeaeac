"""The five rules of the guarantee, on every registered detector and every kind of input that it takes."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from conftest import curve, quick_keys, taking

import anodetect
from anodetect import AnodetectError
from anodetect.config.compose import defaults
from anodetect.model.evaluation import evaluate
from anodetect.runs.samples import write_samples

CASES = [(name, kind) for kind in ("grey", "colour", "table") for name in taking(kind)]


def samples_of(kind, digits):
    """Normal samples to fit on, new normal ones, and anomalies."""
    if kind == "table":
        rng = np.random.default_rng(0)
        return curve(150, rng), curve(40, rng), rng.normal(size=(20, 5)) * [2, 2, 200, 0.02, 0.1] + [0, 0, 0, 0, 1]
    sets = digits[1][:150], digits[1][150:190], digits[0][:20]
    if kind == "colour":  # of an odd size, too
        sets = [(images[:, 3:24, 5:23, None] * [1, 0.5, 0.2]).astype(np.uint8) for images in sets]
    return sets


def settings(name, kind, weights):
    model = defaults(model=name)["model"]
    overrides = {f"model.{key}": value for key, value in quick_keys(name).items()}
    if model.get("takes") == "patches":
        small = {"features.weights": weights("resnet18"), "features.size": 32, "features.blocks": [1, 2]}
        return "resnet18", overrides | small
    needs_download = kind == "colour" and model.get("default_features", {}).get(kind) != "raw"
    return "gradients" if needs_download else None, overrides


def fitted(name, kind, weights, normal, method="auto"):
    features, overrides = settings(name, kind, weights)
    return anodetect.fit(normal, name, features=features, overrides=overrides | {"calibration.method": method})


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def case(request, digits, weights):
    name, kind = request.param
    normal, new, anomalies = samples_of(kind, digits)
    model = fitted(name, kind, weights, normal)
    return {
        "name": name,
        "kind": kind,
        "model": model,
        "normal": normal,
        "x": np.concatenate([new, anomalies]),
    }


def assert_equal_up_to_rounding(model, scores, expected):
    np.testing.assert_allclose(scores, expected, rtol=model.calibration.rtol, atol=model.calibration.atol)


def test_only_the_training_split_is_learned_from_and_there_is_one_scoring_path(case, weights):
    name, kind, normal, x = (case[key] for key in ("name", "kind", "normal", "x"))
    model = fitted(name, kind, weights, normal, "split") if case["model"].calibration.is_cross else case["model"]
    held = anodetect.DataModule.of(normal).splits.calibration.indices
    assert np.array_equal(model.score(normal[held]), model.calibration.scores)
    evaluation = evaluate(model, model.samples(model.open(normal[held])), model.guarantee)
    assert np.array_equal(evaluation.scores["score"], model.calibration.scores)
    spoiled = normal.copy()
    spoiled[held] = x[-len(held) :]
    other = fitted(name, kind, weights, spoiled, "split")
    assert np.array_equal(other.score(x), model.score(x))
    assert not np.array_equal(other.calibration.scores, model.calibration.scores)


def test_calibration_samples_score_as_new_ones_do(case):
    model = case["model"]
    assert model.calibration.is_cross == model.scorer.detector.is_steady
    assert 0.3 < model.p_values(case["x"][:40]).mean() < 0.7


def test_an_update_passes_its_samples_and_raises_no_score(case):
    model, x = case["model"], case["x"]
    worst = x[np.argsort(model.score(x))[-2:]]
    if not model.scorer.detector.is_steady and model.scorer.detector.remembered() is None:
        with pytest.raises(AnodetectError, match="cannot be updated"):
            model.update(worst)
        return
    updated = pickle.loads(pickle.dumps(model.update(worst)))
    assert model.flag(worst).all() and not updated.flag(worst).any()
    assert (updated.score(x) <= model.score(x)).all()


def test_a_score_depends_on_its_sample_alone(case, tmp_path):
    model, x = case["model"], case["x"]
    scores, order = model.score(x), np.random.default_rng(0).permutation(len(x))[:37]
    assert_equal_up_to_rounding(model, model.score(x[order]), scores[order])
    assert_equal_up_to_rounding(model, [model.score(x[i])[0] for i in (0, 1, 2, -1)], scores[[0, 1, 2, -1]])
    model.save(tmp_path / "model.ckpt")
    with torch.inference_mode():
        assert np.array_equal(anodetect.load(tmp_path).score(x), scores)


def test_higher_is_more_anomalous(case):
    model, x = case["model"], case["x"]
    scores, calibration = model.score(x), model.calibration.scores
    assert (scores[40:, None] > scores[:40]).mean() > 0.75
    counted = (1 + (calibration >= scores[:, None]).sum(1)) / (len(calibration) + 1)
    assert (model.p_values(x) >= counted).all() and (model.p_values(x) == counted).mean() > 0.9
    assert np.array_equal(model.flag(x, alpha=0.1), model.p_values(x) <= 0.1)


def test_what_figures_need_can_be_kept(case, tmp_path):
    model = case["model"]
    samples = model.samples(model.open(case["x"]))
    write_samples(tmp_path, model, samples, evaluate(model, samples, model.guarantee), {"tsne": False})
    kept = np.load(tmp_path / "samples.npz")
    assert len(kept["thumbnail_rows"]) == 60 and all(np.isfinite(array).all() for array in kept.values())
    assert (tmp_path / "unusual.csv").exists() == (case["kind"] == "table") != ("thumbnails" in kept)


def test_there_is_no_quiet_nonsense(case):
    model, x = case["model"], case["x"][:3]
    broken = x / (1 if case["kind"] == "table" else 255)
    broken[1] = np.inf
    with pytest.raises(AnodetectError, match=r"(row|image) 1"):
        model.score(broken)
    with pytest.raises(AnodetectError, match="too few ever to flag"):
        model.flag(x, alpha=0.001)
    assert np.isfinite(model.score(np.zeros_like(x))).all()


@pytest.mark.parametrize("name", [name for name, kind in CASES if kind == "table"])
def test_a_block_of_repeated_rows_is_not_flagged_whole(name, weights):
    rng = np.random.default_rng(0)
    block = np.tile([0.9, -0.7, 31.4, 0.02, 1.1], (100, 1))
    model = fitted(name, "table", weights, rng.permutation(np.vstack([curve(150, rng), block])))
    assert not model.flag(block[:33]).any() and not model.flag(block[0]).any()


def test_a_collapsed_model_is_refused():
    with pytest.raises(AnodetectError, match="collapsed"):
        anodetect.fit(np.ones((60, 4)), "iforest")
    with pytest.raises(AnodetectError, match="Deep SVDD has collapsed"):
        anodetect.fit(np.ones((60, 4)), "deep_svdd")


def test_divergence_is_named():
    with pytest.raises(AnodetectError, match=r"diverged.*model\.lr"):
        anodetect.fit(np.random.default_rng(0).random((60, 4)), "vae", overrides={"model.lr": 1e12})


def test_a_seed_fixes_the_model_and_leaves_the_random_state_alone():
    x, before = curve(80, np.random.default_rng(0)), torch.get_rng_state()
    scores = [anodetect.fit(x, "vae", seed).score(x) for seed in (1, 1, 2)]
    assert np.array_equal(scores[0], scores[1]) and not np.array_equal(scores[0], scores[2])
    assert torch.equal(before, torch.get_rng_state())


def test_importing_is_lazy():
    check = "import sys, anodetect.cli.train, anodetect.cli.evaluate; print({'torch', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"
