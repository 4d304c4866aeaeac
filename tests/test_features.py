import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import anodetect
from anodetect import AnodetectError
from anodetect.features.cache import cached, caching
from anodetect.features.gradients import alignment, sampled
from anodetect.features.pretrained import Pretrained


def test_alignment_undoes_a_shift_and_a_slant(digits):
    upright = torch.zeros(1, 1, 28, 28)
    upright[..., 6:22, 12:16] = 1
    slanted = torch.stack([upright[0, 0, row].roll(3 + (row - 14) // 3) for row in range(28)])[None, None]
    assert (sampled(slanted, alignment(slanted)[0]) - sampled(upright, alignment(upright)[0])).abs().sum() < 0.25 * (
        slanted - upright
    ).abs().sum()


def test_auto_finds_a_new_digit_among_nine_others(digits, caplog):
    model = anodetect.fit(np.concatenate([digits[d][:300] for d in range(10) if d != 1]))
    assert "auto chose an ensemble" in caplog.text
    assert model.flag(digits[1]).mean() > 0.5
    assert 0.025 < model.flag(np.concatenate([digits[d][300:] for d in range(10) if d != 1])).mean() < 0.075


def test_gradient_features_see_noise_and_position(digits):
    model, new = anodetect.fit(digits[0][:300]), digits[0][300:350]
    noisy = (new + np.random.default_rng(0).normal(0, 60, new.shape)).clip(0, 255).astype(np.uint8)
    assert model.flag(noisy).mean() > 0.9 and model.flag(np.roll(new, 4, axis=2)).mean() > 0.9


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["resnet18", "dinov2"])
def test_a_saved_model_scores_raw_images_without_the_weights_file(name, precision, digits, weights, tmp_path):
    file = shutil.copy(weights(name), tmp_path)
    keys = {"features.weights": file, "features.size": 112, "features.precision": precision}
    model = anodetect.fit(digits[1][:30], "knn", features=name, overrides=keys)
    model.save(tmp_path)
    (tmp_path / f"{name}.safetensors").unlink()
    scores = model.score(digits[0][:3])
    assert anodetect.load(tmp_path).score(digits[0][1]) == pytest.approx(scores[1], rel=1e-5)
    assert scores.min() > np.median(model.calibration.scores)


def test_missing_weights_are_explained(digits):
    with pytest.raises(AnodetectError, match=r"features\.weights=nowhere\.pt does not exist"):
        anodetect.fit(digits[1][:30], "knn", features="resnet18", overrides={"features.weights": "nowhere.pt"})


def test_the_weights_of_another_network_are_refused(digits, weights):
    with pytest.raises(AnodetectError, match=r"it has no conv1\.weight"):
        anodetect.fit(
            digits[1][:30], "knn", features="resnet18", overrides={"features.weights": Path(weights("dinov2"))}
        )


def test_features_are_cached_by_content_and_settings(digits, weights, monkeypatch):
    calls, compute = [], Pretrained._compute
    monkeypatch.setattr(Pretrained, "_compute", lambda self, x: calls.append(len(x)) or compute(self, x))

    def extractions(images, size=96):
        calls.clear()
        keys = {"features.weights": weights("resnet18"), "features.size": size}
        with caching():
            model = anodetect.fit(images, "knn", features="resnet18", overrides=keys)
        return len(calls), model

    (first, fresh), (second, reused) = extractions(digits[2][:30]), extractions(digits[2][:30].copy())
    assert first > 0 == second and np.array_equal(fresh.calibration.scores, reused.calibration.scores)
    assert extractions(digits[2][1:31])[0] > 0 and extractions(digits[2][:30], size=100)[0] > 0


def test_parallel_workers_extract_each_sample_once():
    x, computed = torch.rand(200, 5), []

    def double(rows):
        computed.append(len(rows))
        return 2 * rows

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: cached(double, x, "doubled", 5), range(4)))
    assert sum(computed) == 200 and all(result.equal(2 * x) for result in results)
