"""`predict`, pickling, `recalibrate`, `update`, `threshold` and `monitor`."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import curve, metrics_of, readings, texture, write_photos
from own_modules import Autoencoder

import anodetect
from anodetect import AnodetectError


@pytest.fixture(scope="module")
def model():
    return anodetect.fit(readings(1000))


@pytest.fixture(scope="module")
def photo_model(weights):
    small = {"features.weights": weights("resnet18"), "features.size": 80, "features.blocks": [1], "data.size": 80}
    return anodetect.fit([texture(seed) for seed in range(40)], features="resnet18", overrides=small)


def hotter(n, seed):
    """Another operating mode."""
    return (rows := readings(n, seed)).assign(temperature=rows["temperature"] + 40)


def test_a_prediction_has_errors_and_reasons_in_place(model):
    rows = readings(4, 1).astype({"pressure": object})
    rows.loc[1, "pressure"], rows.loc[2, "vibration"] = "OVER", 0.9
    result, readable = model.predict(rows), rows.drop(1)
    assert result.flagged.tolist() == [False, False, True, False] and "'OVER'" in result.error[1]
    assert np.array_equal(result.p_value[[0, 2, 3]], model.p_values(readable)) and np.isnan(result.score[1])
    assert (
        result.reasons[2].startswith("vibration is 0.9 (passes with") and result.reasons[0] is result.error[0] is None
    )
    assert list(result.to_frame()) == ["id", "score", "p_value", "flagged", "error", "reasons"] and result.mask is None


def test_a_prediction_marks_the_defect_of_a_photo(photo_model, tmp_path):
    write_photos(tmp_path, [50], defect=True)
    (tmp_path / "051.png").write_text("broken")
    texture(52).save(tmp_path / "052.png")
    result = pickle.loads(pickle.dumps(photo_model)).predict(tmp_path)
    assert result.id.tolist() == ["050.png", "051.png", "052.png"] and "not a readable image" in result.error[1]
    assert result.mask.any((1, 2)).tolist() == result.flagged.tolist() == [True, False, False]
    assert result.heat_map[0].max() == result.score[0] == photo_model.score(tmp_path / "050.png")[0]
    assert result.mask[0, :40, :40].sum() > result.mask[0, 40:, 40:].sum()


def test_arrays_of_several_sizes_are_read_as_their_images(photo_model):
    images = [texture(60 + i, 70 + 3 * i).crop((0, i, 70, 70)) for i in range(3)]
    assert photo_model.score([np.asarray(image) for image in images]) == pytest.approx(photo_model.score(images))
    with pytest.raises(AnodetectError, match="differ in type"):
        photo_model.score([np.asarray(images[0]), np.asarray(images[1]) / 255])


def test_three_grey_photos_are_three_samples(photo_model):
    grey = np.stack([np.asarray(texture(seed, 96).convert("L")) for seed in range(23)])
    model = pickle.loads(pickle.dumps(anodetect.fit(grey[3:], "knn", features="raw")))
    assert model.score(grey[:3]) == pytest.approx([model.score(one)[0] for one in grey[:3]])
    assert len(photo_model.score(grey[:3])) == 1 and len(photo_model.score(list(grey[:3]))) == 3


def test_a_module_of_ones_own_is_pickled_with_its_model():
    model = anodetect.fit(x := curve(60, np.random.default_rng(0)), Autoencoder(5), overrides={"trainer.max_steps": 2})
    assert np.array_equal(pickle.loads(pickle.dumps(model)).score(x), model.score(x))


def test_a_calibration_is_saved_without_its_function(tmp_path):
    scorer = anodetect.calibrate(np.abs, np.arange(80.0), strata=["a", "b"] * 40)
    scorer.save(file := tmp_path / "calibration.json")
    result = anodetect.load(file, np.abs).predict(np.array([-78.5, 78.5, np.nan]), strata=["a", "b", "a"])
    assert result.p_value[:2].tolist() == [1 / 41, 2 / 41] and result.error[2]
    with pytest.raises(AnodetectError, match="without its scorer"):
        anodetect.load(file)
    file.write_text(file.read_text()[:-30])
    with pytest.raises(AnodetectError, match="is damaged"):
        anodetect.load(file, np.abs)


def test_recalibrating_restores_the_rate_and_leaves_the_old_model(model):
    def noisier(n, seed):
        return (rows := readings(n, seed)).assign(
            pressure=rows["pressure"] + np.random.default_rng(seed + 9).normal(0, 90, n)
        )

    new, later = model.recalibrate(noisier(600, 1)), noisier(2000, 2)
    assert 0.03 < new.flag(later).mean() < 0.07 < 0.15 < model.flag(later).mean()
    assert np.array_equal(new.score(later), model.score(later))
    with pytest.raises(AnodetectError, match=r"has 10 fresh normal samples, but alpha=0\.05 needs 19"):
        model.recalibrate(noisier(10, 1))


def test_what_was_learned_or_picked_does_not_calibrate(model, caplog):
    fresh = readings(400, 3)
    alarms = model.flag(fresh)
    assert len(model.update(fresh[alarms]).recalibrate(fresh).calibration.scores) == 400 - alarms.sum()
    as_saved_otherwise = readings(1000).iloc[:, ::-1].astype({"pressure": "float32"}).assign(note="x")
    assert 200 <= len(model.recalibrate(as_saved_otherwise).calibration.scores) < 215
    caplog.clear()
    model.recalibrate(fresh[~alarms])
    assert "chosen because they passed" in caplog.text


def test_learned_photos_are_known_in_another_form_and_rows_that_repeat_by_chance_are_kept(photo_model, tmp_path):
    with pytest.raises(AnodetectError, match="has learned from all of it"):
        photo_model.recalibrate(write_photos(tmp_path, range(30)))
    rng = np.random.default_rng(0)
    assert len(anodetect.fit(rng.poisson(3, (300, 3))).recalibrate(rng.poisson(3, (200, 3))).calibration.scores) == 200


def test_groups_that_training_was_given_are_needed_again():
    model, fresh = anodetect.fit(readings(60), groups=np.arange(60) // 2), readings(60, 1)
    with pytest.raises(AnodetectError, match="fitted with groups="):
        pickle.loads(pickle.dumps(model)).recalibrate(fresh)
    assert model.recalibrate(fresh, groups=np.arange(60) // 3).calibration.sizes == {"": 20}
    with pytest.raises(AnodetectError, match="has no column 'part'"):
        anodetect.fit(readings(60).assign(part=np.arange(60) // 2), groups="part").recalibrate(fresh)


def test_a_later_update_raises_no_score_either(model, photo_model):
    first, rows = model.update(hotter(40, 1)).recalibrate(hotter(200, 2)), hotter(300, 3)
    second = pickle.loads(pickle.dumps(first.update(rows[first.flag(rows)])))
    assert (second.score(rows) <= first.score(rows)).all() and first.flag(rows).any() and not second.flag(rows).any()
    dark = [texture(seed).point(lambda value: value // 4) for seed in range(80, 84)]
    once, stained = photo_model.update(dark[0]), texture(85, defect=True)
    twice = pickle.loads(pickle.dumps(once.update(stained)))
    assert (twice.score(dark) <= once.score(dark)).all() and not twice.flag(stained).any()


def test_an_update_learns_a_new_mode_and_still_finds_faults_in_both(model):
    updated = model.update(hotter(300, 1))
    assert model.flag(hotter(500, 2)).all() and updated.flag(hotter(500, 2)).mean() < 0.12
    for rows in (readings(300, 3), hotter(300, 3)):
        assert updated.flag(rows.assign(vibration=0.3)).mean() > 0.95


def test_accepting_false_alarms_stops_them_and_costs_no_detection(model):
    fresh, faulty = readings(600, 4), (rows := readings(500, 5)).assign(pressure=rows["pressure"] + 300)
    updated = model.update(alarms := fresh[model.flag(fresh)])
    assert not updated.flag(alarms).any() and updated.flag(faulty).mean() > model.flag(faulty).mean() - 0.1
    assert np.array_equal(updated.calibration.scores, model.calibration.scores)


def test_an_accepted_photo_passes_under_any_guarantee_and_defects_do_not(photo_model):
    dark, stained = texture(70).point(lambda value: value // 4), [texture(seed, defect=True) for seed in range(71, 75)]
    updated = photo_model.update(dark)
    assert photo_model.flag(dark).all() and not updated.flag(dark).any() and updated.flag(stained).all()
    assert not updated.flag(dark, 0.2, confidence=0.8).any() and photo_model.flag(dark, 0.2, confidence=0.8).all()


def test_the_commands_make_new_runs_without_the_old_data(cli):
    for name, rows in {"old": readings(200), "hot": hotter(100, 1), "fresh": hotter(100, 2)}.items():
        rows.to_csv(f"{name}.csv", index=False)
    assert cli("train", "data=table", "data.path=old.csv", "logger=none", "report=false", "out=a")[0] == 0
    Path("old.csv").unlink()
    before = Path("a/model.ckpt").read_bytes()
    code, printed = cli("train", "update=a", "data.path=hot.csv", "out=b")
    assert (
        code == 0 and "They do not calibrate" in printed and "updated with hot.csv" in Path("b/report.html").read_text()
    )
    again = ["recalibrate=b", "data=table", "data.path=fresh.csv", "alpha=0.1", "report=false", "out=c"]
    assert cli("train", *again)[0] == 0 and "holds this run already" in cli("train", *again)[1]
    assert (metrics_of("c")["n_calibration"], metrics_of("c")["alpha"]) == (100, 0.1)
    assert anodetect.load("c").flag(hotter(500, 3)).mean() < 0.2 and Path("a/model.ckpt").read_bytes() == before
    refusals = {
        ("update=a", "data.path=hot.csv", "out=a"): "out=",
        ("update=a", "data.path=hot.csv", "model=knn"): "model would have no effect",
        ("update=a", "recalibrate=a", "data.path=hot.csv"): "Give recalibrate or update",
        ("recalibrate=b", "data.path=hot.csv"): "has learned from all of it",
        ("recalibrate=a",): "data.path=PATH",
    }
    for arguments, message in refusals.items():
        code, printed = cli("train", *arguments)
        assert code == 1 and message in printed, printed


def test_a_threshold_in_the_gap_keeps_only_the_defects(cli):
    rows = readings(900).assign(state="ok")
    rows.loc[:9, ["vibration", "state"]] = 3.0, "bad"
    rows.to_csv("rows.csv", index=False)
    code, printed = cli("train", "data=table", "data.path=rows.csv", "data.label=state", "logger=none", "out=run")
    key = printed[printed.index("threshold=") :].split()[0]
    assert (
        code == 0
        and metrics_of("run")["n_flagged"] > 10
        and "calibrated threshold" in Path("run/report.html").read_text()
    )
    assert cli("evaluate", "run=run", key, "out=strict")[0] == 0
    assert (metrics_of("strict")["n_flagged"], metrics_of("strict")["detection_rate"]) == (10, 1)
    code, printed = cli("evaluate", "run=run", "threshold=0", "out=lax", "report=false")
    assert "has no effect" in printed and metrics_of("lax")["n_flagged"] == metrics_of("run")["n_flagged"]
    assert "cannot be used together" in cli("evaluate", "run=run", key, "fdr=0.1")[1]


def test_a_model_keeps_its_threshold():
    model, new = pickle.loads(pickle.dumps(anodetect.fit(readings(100), threshold=50))), readings(200, 1)
    assert (
        not model.flag(new, 0.5).any()
        and model.flag(new, 0.5, threshold=0).any()
        and model.flag(hotter(1, 1).assign(vibration=9)).all()
    )


@pytest.mark.parametrize("draw", [lambda rng, n: rng.normal(size=n), lambda rng, n: rng.poisson(2.0, n) * 1.0])
def test_false_drift_alarms_are_rare_with_40_calibration_samples(draw):
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(100):
        (monitor := anodetect.calibrate(np.asarray, draw(rng, 40)).monitor()).step(draw(rng, 2000))
        alarms += monitor.drifted
    assert alarms <= 8


@pytest.mark.parametrize("start", [0, 1000])
def test_drift_is_found_soon(start):
    rng, delays = np.random.default_rng(0), []
    for _ in range(40):
        monitor = anodetect.calibrate(np.asarray, rng.normal(size=40)).monitor()
        monitor.step(rng.normal(size=start + 200) + np.r_[[0] * start, [4, 0] * 100])
        delays.append((monitor.drifted_at or 9999) - start)
    assert 0 < np.median(delays) <= 20


def test_a_stream_gives_the_same_whole_in_pieces_resumed_and_evaluated(model, cli):
    stream = pd.concat([readings(60, 1), hotter(40, 2)], ignore_index=True)
    (whole := model.monitor()).step(stream)
    monitor = model.monitor()
    for start, end in ((0, 1), (1, 50), (50, 61), (61, 100)):
        assert not monitor.drifted
        assert np.array_equal(monitor.step(stream[start:end]).flagged, model.flag(stream[start:end]))
        monitor.save("monitor.json")
        monitor = model.monitor("monitor.json")
    assert 60 < monitor.drifted_at == whole.drifted_at < 70
    model.save("model.ckpt")
    stream.to_csv("stream.csv", index=False)
    printed = cli("evaluate", "run=model.ckpt", "input=stream.csv", "out=out", "report=false")[1]
    assert metrics_of("out")["drifted_at"] == whole.drifted_at and f"By sample {whole.drifted_at + 1} of 100" in printed
    with pytest.raises(AnodetectError, match="monitor of another model"):
        model.recalibrate(readings(50, 7)).monitor("monitor.json")


def test_copies_in_a_stream_are_no_drift_for_a_model_that_had_them():
    rng = np.random.default_rng(0)
    monitor = anodetect.fit(rng.normal(size=(60, 5)).repeat(3, 0), "knn").monitor()
    for part in np.split(rng.normal(size=(100, 5)).repeat(10, 0), [1, 2, 3, 505]):
        monitor.step(part)
    assert not monitor.drifted


def test_many_samples_of_one_object_are_no_drift_and_the_state_is_bounded():
    scorer = anodetect.calibrate(np.asarray, np.arange(100.0))
    (named := scorer.monitor()).step(np.full(50, 200.0), groups=["one"] * 50)
    (unnamed := scorer.monitor()).step(np.full(50, 200.0))
    assert unnamed.drifted and not named.drifted
    named.step(np.random.default_rng(0).uniform(0, 99, 20_000), groups=np.arange(20_000))
    assert len(pickle.dumps(named.drift)) < 10_000
