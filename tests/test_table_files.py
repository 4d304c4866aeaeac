"""Files as people save them give the clean file's scores, or a message that names the line."""

import numpy as np
import openpyxl
import pandas as pd
import polars
import pyarrow
import pytest
from conftest import readings

import anodetect
from anodetect import AnodetectError
from anodetect.data.tables import cells
from anodetect.data.tables.grid import Cells


@pytest.fixture(scope="module")
def model():
    return anodetect.fit(readings(1000), "knn")


def text(change, encoding="utf-8", **options):
    def write(frame, path):
        path.write_text(change(frame.to_csv(index=False, **options)), encoding=encoding, newline="")

    return write


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in [list(rows), *rows.to_numpy().tolist()] if isinstance(rows, pd.DataFrame) else rows:
            sheet.append(row)
    book.active = len(sheets) - 1
    book.save(path)
    return path


FORMS = {
    "plain.csv": text(str),
    "bom_crlf.CSV": text(lambda csv: "\ufeff" + csv.replace("\n", "\r\n")),
    "windows.csv": text(str, "cp1252", sep=";", decimal=","),
    "unicode.txt": text(str, "utf-16", sep="\t"),
    "title.csv": text(lambda csv: "Line report\nExported by plant 3,,,\n\n" + csv),
    "preamble.csv": text(lambda csv: "Report:,Line 3,Date:,2024-01-05\n# by logger, line 3, 2024\n" + csv),
    "empty_rows.csv": text(lambda csv: csv.replace("\n", "\n\n,,,\n", 3) + "\n \n"),
    "units.csv": text(lambda csv: csv.replace("\n", "\n°C,hPa,-,\n", 1)),
    "typed.csv": text(lambda csv: csv.replace("north", "North.", 3).replace("ü", "u\u0308", 3)),
    "padded.csv": text(lambda csv: csv.replace(",", ", ")),
    "trailing.csv": text(lambda csv: csv.replace("\n", ",\n")),
    "trailing_in_rows.csv": text(lambda csv: csv.replace("\n", ",\n").replace(",\n", "\n", 1)),
    "spaces.dat": text(lambda csv: csv.replace(",", "   ")),
    "headerless.csv": text(str, header=False),
    "indexed.csv": lambda frame, path: frame.to_csv(path),
    "from_r.txt": lambda frame, path: frame.to_csv(path, index_label=False),
    "quoted_commas.csv": text(str, decimal=","),
    "thousands.csv": lambda frame, path: text(str)(frame.assign(pressure=frame["pressure"].map("{:,}".format)), path),
    "tabs.tsv": text(str, sep="\t"),
    "reordered.csv": lambda frame, path: frame.assign(extra=1).iloc[:, ::-1].to_csv(path, index=False),
    "table.parquet": lambda frame, path: frame.to_parquet(path),
    "sheet.xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1),
    "hidden.xlsx": lambda frame, path: workbook(path, hidden=readings(99, 5), notes=[["By the day shift"]], day=frame),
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
    "make", [polars.from_pandas, pyarrow.table, lambda f: f.to_dict("records"), lambda f: f.rename(columns=str.upper)]
)
def test_frames_of_any_kind_are_matched_by_name(make, model):
    rows = readings(20, seed=1)
    assert model.score(make(rows.iloc[:, ::-1])) == pytest.approx(model.score(rows))


@pytest.mark.parametrize(
    ("cell", "decimal", "value"),
    [
        *[("3,3", ".", 3.3), ("3.303", ".", 3.303), ("3.303", ",", 3303), ("3,303", ".", 3303), ("0,303", ".", 0.303)],
        *[("1.234,5", ".", 1234.5), ("1 234 567,5", ",", 1234567.5), ("1'234.5", ".", 1234.5), ("3.3", ",", 3.3)],
        *[("$1,234.50", ".", 1234.5), ("(12.5)", ".", -12.5), ("\u22124", ".", -4), ("50 %", ".", 0.5)],
        *[("1E-3", ",", 0.001), ("<0.5", ".", 0.5), ("TRUE", ".", 1), ("12 kg", ".", 12), ("n/a", ".", np.nan)],
        *[(wrong, ".", None) for wrong in ("10 5", "3x", "1,2,3", "12 g", "inf", "#DIV/0!")],
    ],
)
def test_a_cell_is_read_alike_whatever_stands_beside_it(cell, decimal, value):
    for others in ([], ["1"], ["2,5", "7.25", "oops"]):
        found = cells.numbers([Cells.of_objects([cell, *others])], decimal, "kg")
        assert found.wrong[0, 0] == (value is None)
        assert found.values[0, 0] == pytest.approx(np.nan if value is None else value, nan_ok=True)


def volts(n, seed, path, **options):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"volt": rng.normal(3.3, 0.03, n).round(3), "rpm": rng.integers(900, 1100, n)})
    frame.to_csv(path, index=False, float_format="%.3f", **options)
    return frame


def with_line(path, number, line):
    lines = path.read_text().splitlines()
    path.write_text("\n".join([*lines[: number - 1], line, *lines[number:]]) + "\n")
    return path


def test_one_odd_cell_changes_no_other_row(tmp_path):
    volts(200, 0, train := tmp_path / "train.csv")
    model = anodetect.fit(with_line(train, 9, '"3,3",1000'), "knn")
    clean = model.score(volts(20, 1, new := tmp_path / "new.csv"))
    assert model.scorer.form.columns[0].median == pytest.approx(3.3, abs=0.01)
    assert model.score(with_line(new, 2, '"3,3",1000'))[1:] == pytest.approx(clean[1:])
    assert model.score(new)[0] == model.score({"volt": 3.3, "rpm": 1000})
    volts(20, 1, new, sep=";", decimal=",")
    assert model.score(new) == pytest.approx(clean)
    volts(20, 1, new, sep="\t", decimal=",")
    with pytest.raises(AnodetectError, match=r"line 2: '3,\d+' in column 'volt' may have decimals or thousands"):
        model.score(new)


NUMBERS = b"".join(b"%d.5,%d\n" % (i * i % 37, i % 7) for i in range(50))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (bytes(range(256)), "no encoding that is read"),
        (b"", "holds no table"),
        (b"a,b\n", "no rows"),
        (b"a,b,c\n1,2,3\n7,8\n4,5,6\n", "line 3 has 2 cells"),
        (b"a,b\n1,2\n3,3,4\n" + NUMBERS, "line 3 has 3 cells"),
        (b'a,b,c\n1,2,ok\n1,2,"rework\n9,2,ok\n', "quote on line 3"),
        (b'a,b,c\n1,2,"rework\n9,2,ok\n1,2,"ok"\n', "quote on line 2"),
        (b'a,b,c\n1,2,"rework\n9,2,ok\n1,2,pipe 5"\n', "quote on line 2"),
        (b"a,a\n1,2\n", "more than one column named 'a'"),
        (b"a,b\n" + b'"1,234",1\n"2,345",2\n' * 20, "may mark decimals or thousands"),
        (b"rpm;load\n" + b"991;1\n1.036;2\n" * 20, "may mark decimals or thousands"),
        (b"a,b\n" + NUMBERS + b"ERR,1\n", "line 52: 'ERR' in column 'a'"),
        (b"a,b\n\n1.5,3x\n" + NUMBERS, "line 3: '3x' in column 'b'"),
        (b"a,b\nE01,E01\n" + NUMBERS, "line 2: 'E01'"),
        (b"rpm\tload\n" + b"991\t1\n1.036\t2\n" * 20, "may mark decimals or thousands"),
        (b"heat\n" + b"50,12\n48,7\n" * 20, "one name stands above values with commas"),
        (b"a,b\n" + b"".join(b"%d.5,1,2\n" % i for i in range(50)), "line 2 has 3 cells"),
        (b"c" + b",c" * 5000 + b"\n", "over the limit of 4,096"),
    ],
    ids=range(18),
)
def test_an_unusable_file_is_refused_with_the_cause(content, message, tmp_path):
    (tmp_path / "rows.csv").write_bytes(content)
    with pytest.raises(AnodetectError, match=f"rows.csv.*{message}"):
        anodetect.fit(tmp_path / "rows.csv", "knn")


@pytest.mark.parametrize(
    "footer", ["Total,{a},{b}\n", ",{a},{b}\n", "Total,1,2\nStd dev,1,1\n\nChecked by the day shift\n"]
)
def test_totals_and_notes_are_named_and_not_learned(footer, tmp_path, caplog):
    frame = readings(100)[["line", "temperature", "pressure"]]
    (tmp_path / "rows.csv").write_text(
        frame.to_csv(index=False) + footer.format(a=frame["temperature"].sum(), b=frame["pressure"].sum())
    )
    assert anodetect.fit(tmp_path / "rows.csv", "knn").score(frame) == pytest.approx(
        anodetect.fit(frame, "knn").score(frame)
    )
    assert "Line 102 is not learned from" in caplog.text


def test_a_row_is_no_total_by_its_name_alone(tmp_path):
    frame = readings(100)[["line", "temperature", "pressure"]].set_axis(["who", "2022", "2023"], axis=1)
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    model = anodetect.fit(path)
    path.write_text(path.read_text() + "Max,900,1500\n")
    assert model.scorer.form.header == list(frame) and model.flag(path)[100]


def test_scoring_drops_no_row_and_names_each_by_its_line(model, cli):
    model.save("model.ckpt")
    good = "70,1500,0.04,north"
    lines = [
        "E01,E01,E01,E01",
        good,
        "",
        "70,5,1500,0.04,north",
        '70,1500,0.04,"north\n"',
        "70,1500",
        good,
        "Total,1,2,",
    ]
    with open("new.csv", "w") as file:  # noqa: PTH123
        file.write("\n".join(["temperature,pressure,vibration,line", *lines]))
    assert cli("evaluate", "run=model.ckpt", "input=new.csv", "out=new", "report=false")[0] == 1
    scores = pd.read_csv("new/scores.csv")
    assert scores["line"].tolist() == [2, 3, 5, 6, 8, 9, 10] and scores["id"].tolist() == list(range(7))
    assert scores["line"][scores["error"].isna()].tolist() == [3, 6, 9] and scores["score"].nunique() == 1


def test_sheets_are_chosen_by_the_user_and_their_error_cells_are_errors(model, cli, tmp_path):
    today = readings(3, 1).astype(object)
    today.loc[1, "pressure"] = "#DIV/0!"
    path = workbook(tmp_path / "both.xlsx", today=today, history=readings(80))
    for use in (model.score, anodetect.fit):
        with pytest.raises(AnodetectError, match=r"sheets 'today', 'history'.*data\.sheet"):
            use(path)
    with pytest.raises(AnodetectError, match="Did you mean 'history'"):
        anodetect.fit(path, sheet="History")
    anodetect.fit(path, "knn", sheet="history").save("model.ckpt")
    assert cli("evaluate", "run=model.ckpt", f"input={path}", "data.sheet=today", "out=new", "report=false")[0] == 1
    errors = pd.read_csv("new/scores.csv")["error"]
    assert errors.isna().tolist() == [True, False, True] and errors[1].startswith("line 3: '#DIV/0!' in column")
