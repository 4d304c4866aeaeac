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


def features(model):
    return [column.name for column in model.scorer.form.columns]


def text(change):
    return lambda frame, path: path.write_text(change(frame.to_csv(index=False)), encoding="utf-8", newline="")


FORMS = {
    "plain.csv": text(str),
    "bom_crlf.CSV": text(lambda csv: "\ufeff" + csv.replace("\n", "\r\n")),
    "title.csv": text(lambda csv: "Line report\nExported by plant 3,,,\n\n" + csv),
    "empty_rows.csv": text(lambda csv: csv.replace("\n", "\n\n,,,\n", 3) + "\n \n"),
    "units.csv": text(lambda csv: csv.replace("\n", "\n°C,hPa,-,\n", 1)),
    "typed.csv": text(lambda csv: csv.replace("north", "North.", 3).replace("ü", "u\u0308", 3)),
    "padded.csv": text(lambda csv: csv.replace(",", ", ")),
    "trailing.csv": text(lambda csv: csv.replace("\n", ",\n")),
    "headerless.csv": lambda frame, path: frame.to_csv(path, index=False, header=False),
    "indexed.csv": lambda frame, path: frame.to_csv(path),
    "german.csv": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=","),
    "quoted_commas.csv": lambda frame, path: frame.to_csv(path, index=False, decimal=","),
    "thousands.csv": lambda frame, path: frame.assign(pressure=frame["pressure"].map("{:,}".format)).to_csv(
        path, index=False
    ),
    "tabs.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "reordered.csv": lambda frame, path: frame.assign(extra=1).iloc[:, ::-1].to_csv(path, index=False),
    "table.parquet": lambda frame, path: frame.to_parquet(path),
    "sheet.xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_file_as_people_save_it_gives_the_clean_scores(name, model, tmp_path):
    rows = readings(60, seed=1)
    FORMS[name](rows, tmp_path / name)
    assert model.score(tmp_path / name) == pytest.approx(model.score(rows), rel=1e-5)
    if name != "reordered.csv":
        assert anodetect.fit(tmp_path / name, "knn").score(tmp_path / name) == pytest.approx(
            anodetect.fit(rows, "knn").score(rows)
        )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n".encode("utf-16"), "UTF-8"),
        ("a,Größe\n1,2\n".encode("latin-1"), "UTF-8"),
        (b"", "holds no table"),
        (b"a,b\n", "no rows"),
        (b"a,b,c\n1,2,3\n4,5,6\n7,8\n", "line 4 has 2 cells"),
        (b"a,a\n1,2\n", "more than one column named 'a'"),
        (b"a,b\n" + b'"1,234",1\n"2,345",2\n' * 20, "may mark decimals or thousands"),
        (
            b"a,b\n" + b"".join(b"%d.5,%d\n" % (i * i % 37, i % 7) for i in range(50)) + b"ERR,1\n",
            "line 52: 'ERR' in column 'a'",
        ),
        (b"rpm;load\n" + b"991;1\n1.036;2\n" * 20, "may mark decimals or thousands"),
        (b"c" + b",c" * 5000 + b"\n", "over the limit of 4,096"),
    ],
    ids=range(10),
)
def test_an_unusable_file_is_refused_with_the_cause(content, message, tmp_path):
    (tmp_path / "rows.csv").write_bytes(content)
    with pytest.raises(AnodetectError, match=f"rows.csv.*{message}"):
        anodetect.fit(tmp_path / "rows.csv")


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
            "week": rows // 150,
            "energy": rng.gamma(2, size=n).cumsum() + seed * 2 * n,
            "cycle": np.where(rng.random(n) < 0.5, 50_000, 0) + rows // 2,
            "order": [f"W{row // 80}" for row in rows],
            "lot": [f"L{row // 100}" for row in rows],
        }
    )


def test_identifiers_are_left_out_and_the_user_can_overrule(caplog):
    model = anodetect.fit(with_identifiers(600, 0), "knn")
    assert features(model) == list(readings(1))
    assert "'part_id' (an id)" in caplog.text and "'when' (a timestamp)" in caplog.text
    assert model.flag(with_identifiers(600, 1)).mean() < 0.1
    chosen = anodetect.fit(with_identifiers(600, 0), "knn", columns=["#", "stamp", "vibration"])
    assert features(chosen) == ["#", "stamp", "vibration"] and chosen.flag(with_identifiers(600, 1)).mean() > 0.8


def test_measurements_that_look_like_identifiers_are_kept():
    rng = np.random.default_rng(0)
    extra = {"refractive_index": rng.normal(1.5, 0.01, 300), "batch_size": rng.integers(100, size=300)}
    extra |= {
        "cycle_time": rng.gamma(3, size=300),
        "NO2": rng.integers(90, size=300),
        "bytes": rng.integers(10**7, size=300),
    }
    frame = readings(300).assign(**extra).sort_values("temperature")
    assert features(anodetect.fit(frame, "knn")) == list(frame)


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
    tripled, new = pd.concat([readings(700)] * 3, ignore_index=True), readings(2000, seed=1)
    assert anodetect.fit(tripled, "knn").flag(new).mean() < 0.09
    assert anodetect.fit(tripled, "knn", groups="none").flag(new).mean() > 0.15


@pytest.mark.parametrize("kind", ["integers", "forward-filled", "repeated part"])
def test_other_related_rows_do_not_break_the_guarantee(kind):
    rng = np.random.default_rng(0)
    parts, new = (pd.DataFrame(rng.normal(0, 100, (n, 8)).round()).add_prefix("c") for n in (1500, 2000))
    rows = parts.loc[parts.index.repeat(12 if kind == "forward-filled" else 3)]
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
    assert len(anodetect.fit(readings(120), "knn", alpha=0.01).calibration.scores) == 99
    assert len(anodetect.fit(readings(100), "knn", confidence=0.9).calibration.scores) == 45
    with pytest.raises(AnodetectError, match=r"100 normal samples, but alpha=0\.01 needs at least 109"):
        anodetect.fit(readings(100), alpha=0.01)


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
