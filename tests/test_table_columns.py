"""What training makes of a table's columns."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import readings

import anodetect
from anodetect import AnodetectError


def features(model):
    return [column.name for column in model.scorer.form.columns]


def with_identifiers(n, seed):
    rng, rows = np.random.default_rng(seed), np.arange(n) + seed * n
    return readings(n, seed).assign(
        **{
            "#": rows,
            "shuffled": rng.permutation(rows),
            "part_id": rng.integers(10**6, size=n) + seed * 10**6,
            "code": [f"P-{row}" for row in rows],
            "when": pd.to_datetime(rows, unit="h").strftime("%d.%m.%Y %H:%M"),
            "stamp": pd.to_datetime(rows, unit="D"),
            "unix": 1.7e9 + rng.permutation(rows) * 60.5,
            "elapsed": rng.exponential(size=n).cumsum() + seed * n,
            "run": rows // 20,
            "week": rows // 100,
            "energy": rng.gamma(2, size=n).cumsum() + seed * 2 * n,
            "order": [f"W{row // 80}" for row in rows],
            "lot": [f"L{row // 100}" for row in rows],
        }
    )


def test_identifiers_are_left_out_and_the_user_can_overrule():
    model = anodetect.fit(with_identifiers(600, 0), "knn")
    notes = model.scorer.form.uses().set_index("column")["note"]
    assert features(model) == list(readings(1)) and notes[["part_id", "when"]].tolist() == ["an id", "a timestamp"]
    assert model.flag(with_identifiers(600, 1)).mean() < 0.1
    chosen = anodetect.fit(with_identifiers(600, 0), "knn", columns=["#", "stamp", "vibration"])
    assert features(chosen) == ["#", "stamp", "vibration"] and chosen.flag(with_identifiers(600, 1)).mean() > 0.8


def measurements():
    rng = np.random.default_rng(0)
    extra = {"refractive_index": rng.normal(1.5, 0.01, 300), "batch_size": rng.integers(100, size=300)}
    extra |= {"cycle_time": rng.gamma(3, size=300), "age": rng.integers(18, 80, 300), "level": rng.random(300)}
    extra |= {"bytes": rng.integers(10**7, size=300), "cycles": rng.normal(1e9, 2e7, 300).round()}
    return readings(300).assign(**extra, site=rng.choice(list("ABCDEFG"), 300))


@pytest.mark.parametrize("by", list(measurements()))
def test_row_order_alone_removes_no_column_and_makes_no_log(by):
    frame = measurements().sort_values(by)
    splits = anodetect.DataModule.of(frame).splits
    assert [column.name for column in splits.form.columns] == list(frame) and splits.train.groups is None


def test_a_clustered_table_is_no_log():
    rng = np.random.default_rng(0)
    rows = rng.normal(0, 20, (40, 4)).repeat(40, 0) + rng.normal(size=(1600, 4))
    assert anodetect.DataModule.of(rows).splits.train.groups is None


def test_two_id_columns_do_not_chain_all_rows():
    rng = np.random.default_rng(0)
    frame = readings(800).assign(customer_id=rng.integers(200, size=800), product_id=rng.integers(50, size=800))
    splits = anodetect.DataModule.of(frame).splits
    assert not set(frame["customer_id"][splits.train.indices]) & set(frame["customer_id"][splits.calibration.indices])


@pytest.mark.parametrize(("code", "column"), [(-999, "temperature"), (-200, "pressure"), (999999.99, "temperature")])
def test_a_code_for_no_value_is_an_empty_cell(code, column, caplog):
    rows, new, gaps = readings(900), readings(50, 1), np.random.default_rng(0).random(900) < 0.3
    coded, empty = (anodetect.fit(rows.assign(**{column: rows[column].mask(gaps, v)}), "knn") for v in (code, np.nan))
    assert f"In {column!r}, {code} stood far" in caplog.text
    assert coded.score(new) == pytest.approx(empty.score(new))
    assert coded.score(new.assign(**{column: code})) == pytest.approx(empty.score(new.assign(**{column: np.nan})))


def test_real_values_are_no_codes_and_the_user_can_name_others():
    rng = np.random.default_rng(0)
    idle = rng.random(400) < 0.2
    rows = pd.DataFrame({"rpm": np.where(idle, 0, rng.normal(1500, 9, 400)), "sign": rng.integers(-1, 4, 400)})
    rows = rows.assign(bar=np.where(idle, -999, rng.normal(size=400)), cold=rng.normal(0, 9, 400).round())

    def codes(frame, **keys):
        return [column.missing for column in anodetect.DataModule.of(frame, **keys).splits.form.columns]

    assert codes(rows) == [[], [], [-999], []] and codes(rows, missing=[]) == [[]] * 4
    model = anodetect.fit(rows.astype(object).mask(rows == -999, "Off"), "knn", missing=["OFF", 0])
    assert model.score(rows.assign(bar="off", rpm=0)) == pytest.approx(model.score(rows.assign(bar=None, rpm=None)))


def test_numbers_keep_their_unit():
    weights = np.random.default_rng(0).normal(20, 1, 300)
    model = anodetect.fit(readings(300).assign(weight=[f"{weight:.1f} kg" for weight in weights]))
    row = {"temperature": 70, "pressure": 1500, "vibration": 0.04, "line": "north"}
    assert model.flag([row | {"weight": weight} for weight in ("900 kg", "20.07kg", 20)]).tolist() == [1, 0, 0]
    with pytest.raises(AnodetectError, match="'20 g' in column 'weight' is not a number in kg"):
        model.flag(row | {"weight": "20 g"})


@pytest.mark.parametrize("name", ["auto", "knn"])
def test_any_change_of_a_small_constant_stands_out_but_rounding(name):
    model, new = anodetect.fit(readings(200).assign(leak=1e-6, gain=0.1), name), readings(40, 1).assign(gain=0.1)
    assert model.flag(new.assign(leak=0.001)).all()
    assert model.score(new.assign(leak=1e-6, gain=np.float32(0.1))) == pytest.approx(model.score(new.assign(leak=1e-6)))


def test_hundreds_of_categories_keep_their_meaning():
    rng = np.random.default_rng(0)
    usual = rng.choice([5, 20, 80], 300)

    def rows(n):
        account = rng.integers(300, size=n)
        return pd.DataFrame({"account": [f"n{a}" for a in account], "opened": rng.poisson(usual[account])}), account

    model, (new, account) = anodetect.fit(rows(6000)[0].assign(other=rng.normal(size=6000))), rows(1000)
    new["other"] = rng.normal(size=1000)
    quiet = new[usual[account] == 5]
    assert model.scorer.form.shape[0] < 10 and 0.025 < model.flag(new).mean() < 0.075
    assert model.flag(quiet.assign(opened=80)).mean() > 0.95 and model.flag(new.assign(account="stranger")).all()


def test_numbers_of_a_categorical_type_are_categories():
    rows = readings(400).assign(account=pd.Categorical(np.arange(400) % 20 * 2))
    model = anodetect.fit(rows)
    assert model.flag(rows.assign(account=7)).all() and model.flag(readings(99, 1).assign(account=8)).mean() < 0.15


def test_rare_categories_do_not_hide_a_wild_value():
    supplier = [f"s{i}" for i in np.random.default_rng(0).zipf(1.4, 200) % 70]
    model, new = anodetect.fit(readings(200).assign(supplier=supplier)), readings(40, 1).assign(supplier="s1")
    assert model.flag(new.assign(vibration=0.25)).all()


def test_the_columns_are_told_and_rows_go_by_their_own_names(cli):
    def write(path, frame):
        frame.assign(serial=[f"S{i // 2}" if path == "new.csv" else f"S{i}" for i in range(len(frame))]).to_csv(path)

    write("rows.csv", readings(200).assign(shift=1))
    write("new.csv", readings(4, 1).assign(pressure=[1500, 1500, 1500, 9000]).drop(columns="vibration"))
    table = ["data=table", "data.path=rows.csv", "data.exclude=[vibration,Shift]", "logger=none"]
    code, printed = cli("train", *table, "data.id=serial", "out=run")
    uses = pd.read_csv("run/columns.csv", index_col="column")
    assert code == 0 and printed.count("3 of 7 columns are used") == 1 and "left out  data.exclude" in printed
    assert uses["use"][["pressure", "line", "shift"]].tolist() == ["number", "category", "left out"]
    assert "<td>vibration</td><td>left out</td>" in Path("run/report.html").read_text()
    assert cli("evaluate", "run=run", "input=new.csv", "out=given")[0] == 0
    scores, unusual = pd.read_csv("given/scores.csv"), pd.read_csv("given/unusual.csv")
    assert scores["id"].tolist() == ["S0", "S0", "S1", "S1"] and scores["row"].tolist() == [0, 1, 2, 3]
    assert unusual.loc[0, ["id", "line", "column"]].tolist() == ["S1", 5, "pressure"]
    assert "S1 (line 5)" in Path("given/report.html").read_text()

    assert cli("train", *table, "out=plain", "report=false")[0] == 0
    assert cli("evaluate", "run=plain", "input=new.csv", "out=found", "report=false")[0] == 0
    assert pd.read_csv("found/scores.csv").loc[3, ["id", "name", "line"]].tolist() == [3, "S1", 5]
    assert "no column 'seriel' for data.id. Did you mean 'serial'?" in cli("train", *table, "data.id=seriel")[1]
