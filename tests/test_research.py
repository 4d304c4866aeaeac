"""Both scores of a paper's method, several classes, contamination, comparisons and development splits."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import clipped, metrics_of, readings, trained, write_photos
from sklearn.metrics import roc_auc_score

import anodetect
from anodetect.errors import AnodetectError
from anodetect.report.comparison import comparison_tables
from anodetect.report.figures import contamination_figure
from anodetect.report.formats import as_frame, as_latex, as_text
from anodetect.report.tables import auroc_table, rejection_table
from anodetect.runs.results import Block, read_results

SMALL = ["data=mnist_sample", "digit=3", "model.steps=20", "report=false"]
ACCURACY = ["auroc", "auroc_interval", "false_anomaly_rate", "detection_rate", "detection_interval", "rejection_rate"]


def history(path="rows.csv", n=1500, bad=300):
    """Five rows in a row are of one unit."""
    rows = readings(n).assign(state=["bad"] * bad + ["ok"] * (n - bad), unit=np.arange(n) // 5)
    rows.loc[: bad - 1, "vibration"] *= 3
    rows.to_csv(path, index=False)
    return {"path": str(path), "label": "state"}


@pytest.mark.parametrize("name", ["vae", "cvae", "deep_svdd", "f_anogan", "nl_invs"])
def test_the_plain_figures_are_those_of_a_run_with_the_plain_score(name, cli):
    both, plain = (
        metrics_of(trained(kind, *SMALL, f"model={name}", f"model.score={kind}")) for kind in ("default", "plain")
    )
    assert [both[f"plain_{key}"] for key in ACCURACY] == [plain[key] for key in ACCURACY]
    assert plain["plain_auroc"] == plain["auroc"] != both["auroc"] and not Path("plain/plain_scores.csv").exists()
    beside, alone = pd.read_csv("default/plain_scores.csv"), pd.read_csv("plain/scores.csv")
    pd.testing.assert_frame_equal(beside.drop(columns="p_value"), alone.drop(columns="p_value"))
    assert (beside["p_value"] == alone["p_value"]).mean() > 0.99  # their tolerances for ties differ a little


def test_a_papers_method_has_three_labelled_rows_and_both_rates(cli):
    (run,) = read_results(trained(Path("run"), *SMALL, "model=vae", "digit=7")).runs
    block = Block([replace(run, config=run.config | {"data": run.data | {"source": "mnist"}})])
    labels = ["vae, paper's method", "vae, published", "vae, our improved score"]
    for table in (auroc_table(block), rejection_table(block, "7")):
        assert [line.partition("  ")[0] for line in as_text(table).splitlines()[2:5]] == labels
        assert all(f"{{{label}}}" in as_latex(table) for label in labels)
    found = as_frame(auroc_table(block)).set_index("source")[["mean", "false anomalies", "detected"]]
    for source, prefix in (("plain", "plain_"), ("anodetect", "")):
        keys = ("auroc", "false_anomaly_rate", "detection_rate")
        assert found.loc[source].tolist() == [run.metrics[prefix + key] for key in keys]
    assert found["mean"]["paper"] == 0.969

    code, printed = cli("evaluate", "run=run", "alpha=0.2", "out=again", "report=false")
    assert code == 0 and f"paper's method        AUROC {run.metrics['plain_auroc']:.4f}" in printed
    moved, again = run.at(0.2).plain.metrics, metrics_of("again")
    assert [moved[key] for key in ACCURACY] == [again[f"plain_{key}"] for key in ACCURACY]
    assert moved["false_anomaly_rate"] > run.plain.metrics["false_anomaly_rate"]


@pytest.mark.parametrize(("name", "is_the_papers"), [("drocc", True), ("knn", False)])
def test_a_detector_with_one_score_has_one_row(name, is_the_papers, cli):
    keys = ["model.steps=5"] * is_the_papers
    (run,) = read_results(trained(Path("run"), "data=toy", f"model={name}", "report=false", *keys)).runs
    assert run.metrics["plain_auroc"] == (run.metrics["auroc"] if is_the_papers else None)
    assert [row.label for row in auroc_table(Block([run])).rows] == [name + ", paper's method" * is_the_papers]


def test_several_classes_can_be_normal_or_anomalous(cli):
    keys = ["data=mnist_sample", "model=mahalanobis", "features=raw", "features.size=8"]
    out = trained(Path("runs"), "-m", *keys, "setting=one_vs_all,all_vs_one", "digit=[7,1],3")
    for setting, chosen_are in (("one_vs_all", 0), ("all_vs_one", 1)):
        scores = pd.read_csv(out / f"mahalanobis-mnist_sample-{setting}-7_1-seed0/scores.csv")
        assert set(scores["class"][scores["is_anomaly"] == chosen_are]) == {1, 7}
        assert {"1+7", "3"} < set(pd.read_csv(out / f"report-tables/auroc-mnist_sample-{setting}.csv"))
    table = rejection_table(read_results(out).blocks[0], "1+7")
    assert [c.title for c in table.columns if c.normal] == ["1", "7"] and "1+7 are normal" in table.title
    assert len(anodetect.DataModule("mnist_sample", digit=[1, 7]).splits.train) == 640


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("digit=[]", "must be a class, or a list"),
        ("digit=[1,12]", "digit=12 is no class"),
        ("digit=[0,1,2,3,4,5,6,7,8,9]", "names every class"),
        ("data.contamination=5", "such as 0.05 for 5%"),
        ("calibration.sizes=[0]", "calibration.sizes"),
    ],
)
def test_wrong_values_are_refused(key, message, cli):
    code, printed = cli("train", "data=mnist_sample", key)
    assert code == 1 and message in printed


def test_contamination_enters_training_and_nothing_else():
    def splits(share):
        return anodetect.DataModule("mnist_sample", digit=3, contamination=share).splits

    clean, little, much = map(splits, (0, 0.05, 0.2))
    assert much.train.source.is_anomaly[much.train.indices].mean() == pytest.approx(0.2, abs=0.002)
    assert set(clean.train.indices) < set(little.train.indices) < set(much.train.indices)
    assert not much.train.source.in_test[much.train.indices].any()
    for name in ("calibration", "test"):
        assert np.array_equal(getattr(clean, name).indices, getattr(much, name).indices)
    with pytest.raises(AnodetectError, match=r"needs 2880 anomalies.*Use at most 0\.1219"):
        _ = anodetect.DataModule("mnist_sample", setting="all_vs_one", contamination=0.5).splits


def test_contamination_takes_whole_groups_from_a_test_set_that_has_all_anomalies(cli):
    keys = history()
    rows = pd.read_csv("rows.csv")
    rows.loc[:149, "unit"] += 100  # these units have normal rows too
    rows.to_csv("rows.csv", index=False)
    splits = anodetect.DataModule("table", **keys, group="unit", contamination=0.1).splits
    train, calibration, test = (rows.iloc[part.indices] for part in (splits.train, splits.calibration, splits.test))
    assert (train["state"] == "bad").mean() == pytest.approx(0.1, abs=0.002) and (test["state"] == "bad").sum() == 150
    assert not set(train["unit"][train["state"] == "bad"]) & {*calibration["unit"], *test["unit"]}
    with pytest.raises(AnodetectError, match="needs labelled anomalies"):
        anodetect.fit(readings(100), overrides={"data.contamination": 0.1})


def test_contamination_leaves_predicted_strata_to_the_normal_classes(cli):
    keys = ["digit=[1,7]", "data.stratum=predicted", "data.contamination=0.1", "model=knn", "features=raw"]
    assert set(metrics_of(trained("run", "data=mnist_sample", *keys, "report=false"))["sizes"]) == {"1", "7"}


def test_the_contamination_experiment_draws_both_rates(cli, page):
    keys = ["data=mnist_sample", "model=knn", "features=raw", "digit=0", "data.contamination=0.0,0.3", "seed=0,1"]
    out = trained(Path("runs").resolve(), "experiment=contamination", *keys)
    means = pd.read_csv(out / "summary.csv").groupby("data.contamination").mean(numeric_only=True)
    detected, _, false, _ = contamination_figure(read_results(out).blocks[0]).spec["data"]
    assert detected["x"] == [0, 0.3] and detected["y"] == pytest.approx(means["detection_rate"].tolist(), abs=1e-4)
    assert false["y"] == pytest.approx(means["false_anomaly_rate"].tolist(), abs=1e-4)
    assert detected["y"][1] < detected["y"][0] - 0.2 and max(false["y"]) < 0.11
    page.goto((out / "report.html").as_uri())
    assert page.locator("figure:has(h4:text('against contamination')) .point").count() == 4 and not clipped(page)


def test_every_share_of_contamination_has_the_same_test_set(cli):
    keys = ["data=toy", "data.samples=200", "model=knn", "data.contamination=0.0,0.1", "report=false"]
    first, second = read_results(trained(Path("runs"), "experiment=contamination", *keys)).runs
    assert first.scores["id"].equals(second.scores["id"]) and first.metrics["n_train"] < second.metrics["n_train"]


def test_the_calibration_size_experiment_narrows_as_the_beta_law_does(cli, page):
    keys = ["data=toy", "data.samples=20000", "model=mahalanobis", "calibration.sizes=[19,99,499,4999]"]
    code, printed = cli("train", "experiment=calibration_size", *keys, "logger=none", "out=run")
    assert code == 0 and "by calibration size" in printed and "Left out: 4999" in printed, printed
    table = pd.read_csv("run/report-tables/calibration_size.csv", index_col="size")
    assert list(table.index) == [19, 99, 499] and table["Beta mean"].eq(0.05).all()
    assert table["observed mean"].between(0.046, 0.054).all()
    observed, expected = (table[f"{side} to"] - table[f"{side} from"] for side in ("observed", "Beta"))
    assert observed.is_monotonic_decreasing and observed.tolist() == pytest.approx(expected.tolist(), rel=0.3)
    page.goto(Path("run/report.html").resolve().as_uri())
    assert page.locator("figure:has(h4:text('The rate narrows')) .errorbar").count() == 3 and not clipped(page)


def test_the_report_compares_methods_on_the_same_samples(cli):
    out = trained(Path("runs"), "-m", "data=toy", "model=mahalanobis,knn", "seed=0,1,2")
    runs = pd.read_csv(out / "summary.csv").pivot(index="seed", columns="model", values="auroc")
    (pair,) = pd.read_csv(out / "report-tables/pairs-toy.csv").to_dict("records")
    assert pair["pair"] == "knn vs mahalanobis" and pair["AUROC: the first is"] == "better"
    assert (
        pair["AUROC from"] < pair["AUROC gain"] == pytest.approx((runs["knn"] - runs["mahalanobis"]).mean(), abs=1e-5)
    )
    assert "Paired differences on toy" in (out / "report.html").read_text()

    knn = [run for run in read_results(out).runs if run.model == "knn"]
    twins = [replace(run, config=run.config | {"model": {"name": "twin"}}) for run in knn]
    (same,) = as_frame(comparison_tables(Block(knn + twins))[1]).to_dict("records")
    assert same["AUROC gain"] == 0 and same["AUROC: the first is"] == same["detected: the first is"] == "unclear"
    assert len(comparison_tables(Block([knn[0], twins[1]]))) == 1  # no seed in common


def test_copies_of_a_sample_do_not_narrow_the_intervals(cli):
    keys = history(n=600, bad=100)
    pd.read_csv("rows.csv").assign(unit=range(600)).loc[np.arange(600).repeat(9)].to_csv("rows.csv", index=False)
    trained(
        "runs",
        "-m",
        "data=table",
        *(f"data.{key}={value}" for key, value in keys.items()),
        "data.group=unit",
        "model=knn",
    )
    (run,) = read_results(Path("runs")).runs
    low, high = run.metrics["detection_interval"]
    assert high - low > 0.12  # of 100 anomalies; 900 would give a third of that
    (row,) = pd.read_csv("runs/report-tables/intervals-table.csv").to_dict("records")
    assert [row["AUROC from"], row["AUROC to"]] == pytest.approx(run.metrics["auroc_interval"], abs=1e-5)


def test_a_tables_development_third_keeps_groups_whole_and_the_rest_is_reported(cli):
    keys = ["data=table", *(f"data.{key}={value}" for key, value in history().items()), "data.group=unit", "model=knn"]
    tuning, final = (
        pd.read_csv(trained(Path(out), *keys, f"data.development={out}") / "scores.csv") for out in ("true", "false")
    )
    rest = final[~final["id"].isin(tuning["id"])]
    assert len(tuning) == len(final) / 3 and not set(tuning["id"] // 5) & set(rest["id"] // 5)
    assert metrics_of("false")["rest_auroc"] == pytest.approx(
        roc_auc_score(rest["is_anomaly"], rest["score"]), abs=1e-5
    )
    assert metrics_of("false")["rest_detection_rate"] == rest["flagged"][rest["is_anomaly"] == 1].mean()
    assert metrics_of("true")["rest_auroc"] is None and "rest of the test set" in Path("false/report.html").read_text()


def test_the_development_split_of_class_folders_keeps_an_objects_photos_together(tmp_path):
    for part, seeds in (("train/a", range(60)), ("train/b", range(60, 90)), ("test/a", [90]), ("test/b", [91])):
        for file in list(write_photos(tmp_path / part, seeds, size=20).iterdir()):
            shutil.copy(file, file.with_stem(f"{file.stem}_again"))
    splits = anodetect.DataModule("classes", path=tmp_path, development=True).splits
    train, test = (
        {Path(name).stem[:3] for name in part.source.ids[part.indices]} for part in (splits.train, splits.test)
    )
    assert len(test) == 15 and not test & {*train, "090", "091"}


def test_data_without_anomalies_has_no_development_split(cli):
    readings(100).to_csv("rows.csv", index=False)
    code, printed = cli("train", "data=table", "data.path=rows.csv", "data.development=true")
    assert code == 1 and "has no labelled anomalies" in printed


def test_results_from_a_development_split_say_so_everywhere(cli):
    keys = ["data=toy", "model=knn", "logger=none", "hydra.launcher.n_jobs=1"]
    printed = cli("train", "-m", *keys, "data.development=true,false", "out=runs")[1]
    assert "AUROC on toy (development split)\n" in printed and "AUROC on toy\n" in printed
    assert pd.read_csv("runs/summary.csv")["development"].tolist() == [True, False]
    for file in Path("runs/report-tables").glob("*.tex"):
        assert ("development" in file.name) == ("(development split)" in file.read_text())
    run = next(Path("runs").glob("*True"))
    assert "from the development split" in cli("evaluate", f"run={run}", "out=again")[1]
    assert "from the development split" in Path("again/report.html").read_text()
    assert json.loads(Path("again/metrics.json").read_text())["development"] is True
    pd.DataFrame({"0": [0.0, 1.0], "1": [1.0, 0.0]}).to_csv("new.csv", index=False)
    assert (
        "development"
        not in cli("evaluate", f"run={run}", "input=new.csv", "out=new")[1]
        .partition("Flagged")[2]
        .partition("The files")[0]
    )
