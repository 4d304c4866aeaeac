"""Cross-calibration, the splits of strata, and suspects."""

import shlex
from pathlib import Path

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from conftest import curve, metrics_of, readings, texture, write_photos
from scipy.ndimage import gaussian_filter

import anodetect
from anodetect import AnodetectError, DataModule
from anodetect.conformal.calibration import Calibration
from anodetect.conformal.sizes import Guarantee
from anodetect.data.images.folder import ImageFiles
from anodetect.data.splits import Pool
from anodetect.model.training import module_for, train
from anodetect.report.summary import facts
from anodetect.runs.folder import RunFolder
from anodetect.runs.run import Run

SPLIT = {"calibration.method": "split"}


@pytest.mark.parametrize(("n", "alpha"), [(19, 0.05), (99, 0.01)])
def test_every_sample_trains_and_calibrates(n, alpha):
    model = anodetect.fit(readings(n), alpha=alpha)
    assert len(model.scorer.detector.bank) == len(model.calibration.scores) == n
    assert model.flag(readings(5, 1).assign(pressure=9000)).all()
    with pytest.raises(AnodetectError, match=f"{n - 1} normal samples, but alpha={alpha} needs at least {n}"):
        anodetect.fit(readings(n - 1), alpha=alpha)


@pytest.mark.parametrize("shots", [1, 3])
def test_the_rate_of_19_objects_is_near_alpha(shots):
    rates, groups = [], np.repeat(np.arange(19), shots)
    for seed in range(60):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(19, 6))[groups] + 0.01 * rng.normal(size=(len(groups), 6))
        rates.append(anodetect.fit(x, "knn", groups=groups).flag(rng.normal(size=(200, 6))).mean())
    assert 0.025 < np.mean(rates) < 0.065


@pytest.mark.parametrize("name", ["auto", "knn"])
def test_rare_events_in_many_columns_do_not_raise_the_rate(name):
    rng, rates = np.random.default_rng(0), []
    for _ in range(25):
        x = np.c_[rng.normal(size=(339, 3)), rng.random((339, 30)) < 0.01]
        rates.append(anodetect.fit(x[:39], name).flag(x[39:]).mean())
    assert np.mean(rates) < 0.065


def test_one_empty_cell_does_not_set_the_threshold():
    rows = readings(30)
    rows.loc[4, "vibration"] = np.nan
    assert anodetect.fit(rows).flag(readings(50, 1).assign(temperature=100)).all()


def test_profiles_of_many_categories_are_never_cross_calibrated():
    kinds = np.arange(200) % 40
    rows = readings(200).assign(kind=[f"k{kind}" for kind in kinds], temperature=lambda t: t["temperature"] + 9 * kinds)
    split, cross = (anodetect.fit(rows, overrides={"calibration.method": method}) for method in ("auto", "cross"))
    assert not split.calibration.is_cross and split.scorer.form.columns[-1].has_profiles
    assert cross.calibration.is_cross and not cross.scorer.form.columns[-1].has_profiles


def test_many_rows_of_few_groups_take_a_split():
    assert not anodetect.fit(readings(3000), "knn", groups=np.arange(3000) % 100).calibration.is_cross


def test_a_calibration_score_is_that_of_a_fit_without_the_group():
    x, groups = np.random.default_rng(0).normal(size=(30, 4)), np.arange(30) // 3
    model = anodetect.fit(x, "knn", alpha=0.1, groups=groups, overrides={"model.scaling": "none"})
    distances = np.linalg.norm(x[:, None] - x, axis=2) + 1e9 * (groups[:, None] == groups)
    assert model.calibration.scores == pytest.approx(distances.min(1), rel=1e-4)


def test_networks_are_crossed_only_where_a_split_fails_and_then_score_together(tmp_path):
    x, quick = curve(60, np.random.default_rng(0)), {"model.steps": 20}
    assert not anodetect.fit(x, "vae", overrides=quick).calibration.is_cross
    model = anodetect.fit(x[:19], "vae", overrides=quick)
    assert model.calibration.is_cross and len(model.scorer.committee) == 5 and model.flag(9 * x[:5]).all()
    model.save(tmp_path / "model.ckpt")
    assert np.array_equal(anodetect.load(tmp_path).score(x), model.score(x))


@pytest.mark.parametrize("asked", [{"confidence": 0.8}, {"fdr": 0.2}])
def test_confidence_and_fdr_are_those_of_a_split(asked, tmp_path):
    normal, new = readings(300), pd.concat([readings(60, 1), readings(40, 2).assign(pressure=3000)])
    model, split = anodetect.fit(normal), anodetect.fit(normal, overrides=SPLIT)
    normal["pressure"] = 0.0  # the split is fitted later, but of the data as it was
    model.save(tmp_path / "model.ckpt")
    for one in (model, anodetect.load(tmp_path)):
        result, kept = one.predict(new, **asked), one.under(Guarantee(0.05, **asked))
        assert not kept.calibration.is_cross
        assert len(kept.calibration.scores) == 60 and len(kept.scorer.detector.bank) == 240
        assert result.flagged[60:].all() and np.corrcoef(result.score, split.score(new))[0, 1] > 0.99
    assert not anodetect.fit(readings(300), **asked).calibration.is_cross
    with pytest.raises(AnodetectError, match="needs a calibration split"):
        anodetect.fit(readings(25)).flag(new, **asked)
    with pytest.raises(AnodetectError, match="needs a calibration split"):
        anodetect.fit(readings(300), **asked, overrides={"calibration.method": "cross"})


def test_loaders_outside_a_trainer_always_keep_calibration_samples_apart():
    data = DataModule.of(curve(100, np.random.default_rng(0)))
    lightning.Trainer(logger=False, enable_checkpointing=False, accelerator="cpu").fit(anodetect.detectors.KNN(), data)
    assert data.splits.is_cross
    assert len(data.train_dataloader().dataset) + len(data.calibration_dataloader().dataset) < 100


def shares_drawn(groups, strata, **options):
    places = (np.random.default_rng(seed).permutation(groups.max() + 1)[groups] for seed in range(300))
    splits = [Pool(place, strata, Guarantee(0.05), **options).split(0.2, 20_000) for place in places]
    assert not any(set(groups[trains]) & set(groups[calibrates]) for trains, calibrates in splits)
    return np.mean([calibrates for _, calibrates in splits], 0)


def test_a_stratum_calibrates_on_an_unbiased_draw_of_groups_that_span_strata():
    shares = shares_drawn(np.r_[:235, :30], np.array(["all"] * 235 + ["easy"] * 30))
    assert shares[:30].mean() == pytest.approx(shares[30:235].mean(), abs=0.01) and shares[235:].sum() == pytest.approx(
        19
    )


def test_predicted_strata_are_drawn_whatever_their_true_class():
    shares = shares_drawn(np.arange(1060), np.array(["common"] * 1000 + ["rare"] * 60), are_strata_predicted=True)
    assert shares[:1000].mean() == pytest.approx(shares[1000:].mean(), abs=0.01) and shares[1000:].sum() > 25


def test_few_calibration_samples_come_from_many_runs():
    trains, calibrates = Pool(np.arange(6000), None, Guarantee(0.05), is_in_runs=True).split(0.2, 200)
    assert trains.sum() == 4800 and calibrates.sum() == 200 and len(set(np.flatnonzero(calibrates) // 100)) == 12


def test_confidence_counts_samples_of_one_origin_once():
    (data := DataModule("mnist_sample")).source.origin_length = 2
    data.config["calibration"] |= {"method": "split", "share": 0.5}
    model = train(module_for(data), data, torch.device("cpu")).model
    origins = len(set(data.splits.calibration.indices // 2))
    assert model.under(Guarantee(0.05, 0.9)).calibration.sizes[""] == origins < model.calibration.sizes[""] == 200


def test_a_batch_with_a_surplus_of_alarms_is_seen_beside_low_scores():
    calibration = Calibration(np.arange(19.0))
    assert calibration.batch_p_value(np.r_[[30.0] * 43, [-1.0] * 49]) < 0.001
    rng = np.random.default_rng(0)
    assert (
        np.mean([Calibration(rng.normal(size=19)).batch_p_value(rng.normal(size=92)) <= 0.05 for _ in range(500)])
        < 0.06
    )


def test_the_verdict_on_a_batch_does_not_follow_alpha(finished):
    run = Run.read(RunFolder(finished / "rows"))
    run.metrics["batch_p_value"] = 0.03
    assert {facts(run.at(alpha))["batch as a whole"] for alpha in (0.01, 0.2)} == {"It holds anomalies (p = 0.03)"}


@pytest.mark.parametrize(("jitter", "noise"), [(2, 0.08), (0, 0.01)])
def test_frames_of_a_fixed_camera_are_no_copies_but_their_copies_are(jitter, noise):
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:120, :160]
    plates = [(abs(x - 80 - dx) < 45) & (abs(y - 60 - dy) < 28) for dx, dy in rng.normal(0, jitter, (60, 2))]
    frames = np.stack([22 + gaussian_filter(18.0 * plate, 2) + rng.normal(0, noise, x.shape) for plate in plates])
    assert DataModule.of(frames).source.infer_groups(np.arange(60)) is None
    groups = DataModule.of(np.concatenate([frames, frames[:2] + 1])).source.infer_groups(np.arange(62))
    assert len(set(groups)) == 60 and groups[60:].tolist() == groups[:2].tolist()


def with_wrong_rows(n, seed):
    rows, wrong = readings(n, seed), np.arange(7, n, 100)
    rows.loc[wrong[::2], "pressure"] += 700
    rows.loc[wrong[1::2], "vibration"] += 0.4
    return rows, wrong


@pytest.mark.parametrize("n", [300, 2000])
def test_wrong_rows_of_a_single_table_are_named_and_flagged(n):
    rows, wrong = with_wrong_rows(n, 0)
    model = anodetect.fit(rows)
    assert model.flag(rows)[wrong].all() and model.flag(rows).mean() < 0.08
    assert set(model.suspects["id"]) <= set(wrong) and len(model.suspects) >= 0.9 * len(wrong)
    assert (model.suspects.set_index("id")["column"].reindex(wrong[1::2]).dropna() == "vibration").all()
    assert anodetect.fit(rows, exclude=model.suspects["exclude"]).calibration.scores.max() < 100


def test_clean_tables_have_hardly_any_suspects():
    found = [len(anodetect.fit(readings(n, seed), "knn").suspects) for n in (40, 300, 3000) for seed in range(6)]
    assert sum(map(bool, found)) <= 1


def printed_key(printed):
    return shlex.split(printed[printed.index("'data.exclude=") :].partition("\n")[0])[0]


def test_the_printed_key_leaves_out_the_suspect_rows(cli):
    with_wrong_rows(300, 1)[0].assign(unwanted=1.5).to_csv("rows.csv", index=False)
    quick = ["data=table", "data.path=rows.csv", "logger=none"]
    code, printed = cli("train", *quick, "data.exclude=unwanted", "out=first")
    assert code == 0 and "other normal samples (3)" in printed and "line 109: vibration is" in printed
    assert "the other columns suggest" in Path("first/report.html").read_text()
    code, again = cli("train", *quick, printed_key(printed), "out=second", "report=false")
    assert code == 0 and "look anomalous" not in again and "4 of 5 columns" in again
    assert set(range(300)) - set(pd.read_csv("second/calibration.csv")["id"]) == {7, 107, 207}


@pytest.mark.parametrize("method", ["auto", "split"])
def test_stained_photos_are_named_and_the_printed_key_leaves_them_out(method, cli, weights):
    write_photos(Path("photos"), range(40))
    texture(100, defect=True).save("photos/it's [odd], 1.png")
    texture(101).point(lambda value: 255 * (value > 125)).save("photos/odd2.png")
    network = [
        "features=resnet18",
        f"features.weights={weights('resnet18')}",
        "features.size=80",
        "features.blocks=[1]",
    ]
    quick = ["data=folder", "data.path=photos", "data.size=80", "logger=none", f"calibration.method={method}", *network]
    code, printed = cli("train", *quick, "out=first")
    assert code == 0 and set(anodetect.load("first").suspects["id"]) == {"it's [odd], 1.png", "odd2.png"}
    assert Path("first/report.html").read_text().count('alt="heat map"') == 2
    assert method == "split" or "They raise the threshold from" in printed
    code, again = cli("train", *quick, printed_key(printed), "out=second", "report=false")
    assert code == 0 and metrics_of("second")["n_suspects"] == 0, again


def test_files_are_excluded_by_id_name_folder_or_pattern():
    ids = ["train/good/a.png", "train/good/night/b.png", "train/good/night/c.png", "train/good/d[1].png"]
    source = ImageFiles("photos", [Path("photos", id_).absolute() for id_ in ids], ids)
    named = {"a.png": [0], "night": [1, 2], "*/night/b*": [1], ids[3]: [3], "photos/train/good/a.png": [0]}
    assert {name: source.named(name).tolist() for name in named} == named
    with pytest.raises(AnodetectError, match=r"no image 'e\.png' for data\.exclude"):
        source.named("e.png")
