import numpy as np
import pandas as pd
import pytest
from conftest import readings
from scipy.signal import lfilter

import anodetect
from anodetect import AnodetectError


@pytest.fixture(scope="module")
def model():
    return anodetect.fit(readings(1000))


def test_the_rate_holds_and_broken_relations_and_new_categories_are_found(model):
    rows = readings(3000, seed=1)
    assert 0.02 < model.flag(rows).mean() < 0.08
    assert model.flag(rows.assign(pressure=3000 - rows["pressure"])).mean() > 0.6
    assert model.flag(rows.assign(line="west")).all()


def test_a_missing_column_is_named(model):
    with pytest.raises(AnodetectError, match="lacks the column 'pressure'"):
        model.score(readings(5).drop(columns="pressure"))
    with pytest.raises(AnodetectError, match="has 3 columns, but the model was fitted on 4"):
        model.score(np.zeros((5, 3)))


def test_one_row_in_any_form(model):
    rows = readings(3, seed=1)
    for row in (rows.iloc[0], rows.iloc[0].to_dict(), rows.to_numpy()[0]):
        assert model.score(row) == pytest.approx(model.score(rows)[:1], rel=1e-5)


@pytest.mark.parametrize("kind", ["normal", "heavy tails", "sparse"])
def test_a_value_far_outside_training_is_flagged_whatever_the_other_columns_hold(kind):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(900, 200))
    rows = {"normal": rows, "heavy tails": np.exp(rows), "sparse": (rows > np.linspace(1, 4, 200)) * 1.0}[kind]
    model, new = anodetect.fit(rows[:600]), rows[600:]
    assert model.flag(new).mean() < 0.1
    column = rng.integers(200, size=300)
    new[np.arange(300), column] = 12 * np.maximum(1, rows[:600].max(0))[column]
    assert model.flag(new).all()


def test_empty_cells_constant_columns_and_large_offsets():
    def rows(seed):
        frame = readings(800, seed).assign(
            firmware=3.0, flag=True, position=lambda f: 1e11 + f["vibration"].to_numpy()[::-1]
        )
        return frame.mask(np.random.default_rng(seed).random(frame.shape) < [0.05, 0, 0, 0.05, 0, 0, 0])

    model = anodetect.fit(rows(0))
    assert 0.02 < model.flag(rows(1)).mean() < 0.09
    for change in ({"firmware": 4.0}, {"flag": False}, {"position": 1e11 + 1}):
        assert model.flag(rows(1).assign(**change)).all()


def test_copied_rows_do_not_break_the_guarantee():
    tripled, new = pd.concat([readings(700)] * 5, ignore_index=True), readings(2000, seed=1)
    assert anodetect.fit(tripled, "knn").flag(new).mean() < 0.09
    assert anodetect.fit(tripled, "knn", groups="none").flag(new).mean() > 0.15


@pytest.mark.parametrize("kind", ["integers", "forward-filled", "repeated part"])
def test_other_related_rows_do_not_break_the_guarantee(kind):
    rng = np.random.default_rng(0)
    parts, new = (pd.DataFrame(rng.normal(0, 100, (n, 8)).round()).add_prefix("c") for n in (1500, 2000))
    rows = parts.loc[parts.index.repeat(12 if kind == "forward-filled" else 5)]
    if kind == "repeated part":
        rows = (rows + rng.normal(size=rows.shape)).assign(part_id=rows.index)
    rows = rows if kind == "forward-filled" else rows.sample(frac=1, random_state=0)
    assert (
        anodetect.fit(rows, "knn").flag(new).mean()
        < 0.1
        < 0.3
        < anodetect.fit(rows, "knn", groups="none").flag(new).mean()
    )


def test_consecutive_readings_of_a_slow_process_do_not_break_the_guarantee():
    rng = np.random.default_rng(0)
    log = lfilter([np.sqrt(1 - 0.95**2)], [1, -0.95], rng.normal(size=(4000, 6)), axis=0)
    model, new = anodetect.fit(log, "knn"), rng.normal(size=(2000, 6))
    assert model.flag(new).mean() < 0.08 and model.flag(4 * new).mean() > 0.9
    assert anodetect.fit(log, "knn", groups="none").flag(new).mean() > 0.25
    assert anodetect.fit(readings(2000).sort_values("temperature"), "knn").calibration.groups is None


def test_a_column_that_drifts_raises_few_alarms_at_a_rare_level_and_a_sorted_one_keeps_its_say():
    def rows(n, seed):
        return readings(n, seed).assign(room=lfilter([0.05], [1, -0.999], np.random.default_rng(0).normal(size=n)))

    model, new = anodetect.fit(train := rows(3000, 0), groups="none"), rows(1000, 1)
    assert model.flag(new.assign(room=train["room"].max())).mean() < 0.15
    assert model.flag(new.assign(room=30)).all() and model.flag(new.assign(pressure=new["pressure"] + 300)).mean() > 0.8
    for table in (train.sample(frac=1, random_state=0).sort_values(by) for by in ("temperature", "room", "line")):
        assert anodetect.fit(table).scorer.detector.steady.all()


def test_rows_that_cannot_be_scored_are_not_passed_as_normal(model, tmp_path):
    with pytest.raises(AnodetectError, match="row 0: all its numbers are empty"):
        model.score(readings(1).assign(temperature=np.nan, pressure=np.nan, vibration=np.nan))
    (tmp_path / "new.csv").write_text(readings(5).to_csv(index=False).replace("\n", "\nOVER,OVER,OVER,north\n", 1))
    with pytest.raises(AnodetectError, match="line 2: 'OVER'"):
        model.score(tmp_path / "new.csv")


def test_spectra_percentages_and_odd_cells(tmp_path):
    spectra = pd.DataFrame(np.random.default_rng(0).random((50, 12)).round(2), columns=400.5 + np.arange(12) ** 1.5)
    (100 * spectra).map("{:.0f}%".format).to_csv(tmp_path / "spectra.csv", index=False)
    model = anodetect.fit(spectra.assign(tags=[[i] for i in range(50)]), "knn")
    assert model.score(tmp_path / "spectra.csv") == pytest.approx(model.score(spectra))


def test_rows_that_repeat_by_nature_count_one_by_one():
    rng = np.random.default_rng(0)
    model = anodetect.fit(rng.integers(3, size=(500, 2)) / 2)
    assert model.calibration.groups is None
    assert not model.flag(rng.integers(3, size=(100, 2)) / 2).any() and model.flag([[0.25, 2.0]]).all()


def test_the_calibration_split_grows_to_what_is_asked():
    split = {"calibration.method": "split"}
    assert len(anodetect.fit(readings(120), "knn", alpha=0.01, overrides=split).calibration.scores) == 99
    assert len(anodetect.fit(readings(100), "knn", confidence=0.9).calibration.scores) == 45
    with pytest.raises(AnodetectError, match=r"100 normal samples, but alpha=0\.01 needs at least 109"):
        anodetect.fit(readings(100), alpha=0.01, overrides=split)


def test_strata_by_column():
    model = anodetect.fit(readings(300), "knn", strata="line")
    assert set(model.calibration.sizes) == {"north", "south", "Süd-Ost"} and len(model.flag(readings(9, 1))) == 9
    with pytest.raises(AnodetectError, match="Stratum 'west' has no calibration samples"):
        model.flag(readings(9).assign(line="west"))
    with pytest.raises(AnodetectError, match="Stratum 'west' has 5 normal samples"):
        anodetect.fit(pd.concat([readings(300), readings(5, 1).assign(line="west")]), strata="line")


def test_the_memory_bank_is_bounded_and_seeded():
    banks = [anodetect.fit(readings(500), "knn", overrides={"model.most": 64}).scorer.detector.bank for _ in range(2)]
    assert len(banks[0]) == 64 and banks[0].points.equal(banks[1].points)


def test_labelled_table_through_both_commands(cli):
    rows = pd.concat([readings(500).assign(state="ok"), readings(20, 1).assign(state="=BAD()", vibration=0.5)])
    rows.assign(unit=np.arange(520) // 2).to_csv("rows.csv", index=False)
    table = ["data=table", "data.path=rows.csv", "data.label=state", "logger=none"]
    code, _ = cli("train", *table, "data.normal=ok", "data.group=unit", "out=run")
    scores, held = pd.read_csv("run/scores.csv"), pd.read_csv("run/calibration.csv")
    assert code == 0 and scores["is_anomaly"].sum() == 20 and set(scores["class"]) == {"ok", "'=BAD()"}
    assert scores["flagged"][scores["is_anomaly"] == 1].all() and not set(scores["id"] // 2) & set(held["group"])
    assert cli("evaluate", "run=run", "out=again")[0] == 0 and pd.read_csv("again/scores.csv").equals(scores)
    assert "data.normal=fine is in no row" in cli("train", *table, "data.normal=fine")[1]

    new = readings(4, 2).astype(object)
    new.loc[2, "pressure"] = "sensor off"
    new.to_csv("new.csv", index=False)
    assert cli("evaluate", "run=run", "input=new.csv", "out=new")[0] == 1
    scores = pd.read_csv("new/scores.csv")
    assert (
        scores["score"].notna().tolist() == [True, True, False, True] and "line 4: 'sensor off'" in scores["error"][2]
    )
    readings(4, 3).to_csv("new.csv", index=False)
    assert "files that have changed" in cli("evaluate", "run=run", "input=new.csv", "out=new")[1]
