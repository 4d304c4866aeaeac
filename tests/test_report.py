import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import HOSTILE, clipped, readings, trained

from anodetect.report import figures
from anodetect.report.formats import as_frame
from anodetect.report.gallery import galleries
from anodetect.report.tables import auroc_table, rejection_table
from anodetect.runs.results import Block, read_results

pytestmark = pytest.mark.xdist_group("finished")


def test_tables_hold_the_mean_and_spread_of_the_seeds(finished):
    runs = pd.read_csv(finished / "sweep/summary.csv").query("setting == 'all_vs_one' and label == 'vae_2d'")
    tables = finished / "sweep/report-tables"
    row = pd.read_csv(tables / "auroc-mnist_sample-all_vs_one.csv", index_col="method").loc["vae_2d"]
    seven, by_seed = runs[runs["digit"] == 7], runs.groupby("seed")["auroc"].mean()
    expected = [seven["auroc"].mean(), seven["auroc"].std(), by_seed.mean(), by_seed.std()]
    assert row[["7", "7 spread", "mean", "mean spread"]].tolist() == pytest.approx(expected)
    latex = (tables / "auroc-mnist_sample-all_vs_one.tex").read_text()
    assert r"{vae\_2d, paper's method}" in latex and f"& {expected[0]:.3f} & {expected[2]:.3f} &" in latex
    assert re.search(rf"pm\$}} & \S+ & {expected[1]:.3f} & {expected[3]:.3f} &", latex)

    scores = pd.concat(pd.read_csv(finished / "sweep" / name / "scores.csv") for name in seven["run"])
    row = pd.read_csv(tables / "rejection-mnist_sample-all_vs_one-7.csv", index_col="method").loc["vae_2d"]
    assert row[list("0123456789")].tolist() == pytest.approx(scores.groupby("class")["flagged"].mean().tolist())


def test_published_figures_stand_only_beside_comparable_runs(finished):
    def theirs(table):
        return as_frame(table).query("source == 'paper'")

    def on_mnist(**data):
        config = run.config | {"data": run.data | {"source": "mnist"} | data, "model": {"name": "vae"}}
        return replace(run, config=config)

    run = next(run for run in read_results(finished / "sweep").runs if (run.setting, run.case) == ("all_vs_one", "7"))
    assert theirs(auroc_table(Block([on_mnist()])))[["7", "mean"]].to_numpy().tolist() == [[0.664, 0.664]]
    assert theirs(rejection_table(Block([on_mnist()]), "7"))["7"].tolist() == [0.121]
    assert theirs(rejection_table(Block([on_mnist().at(0.1)]), "7")).empty
    for_tuning = replace(on_mnist(), metrics=run.metrics | {"development": True})
    assert theirs(auroc_table(Block([for_tuning]))).empty and theirs(auroc_table(Block([run]))).empty


@pytest.mark.parametrize("keys", [[], ["confidence=0.8", "data.stratum=line"], ["data.group=unit"]])
def test_another_alpha_gives_what_evaluate_gives(keys, cli):
    rows = readings(3000).assign(state=["bad"] * 60 + ["ok"] * 2940, unit=np.arange(3000) % 700)
    rows.loc[:59, "vibration"] *= 3
    rows.to_csv("rows.csv", index=False)
    trained("run", "data=table", "data.path=rows.csv", "data.label=state", "model=knn", *keys)
    cli("evaluate", "run=run", "alpha=0.1", "out=again")
    (run,), (again,) = (read_results(Path(name)).runs for name in ("run", "again"))
    unknown = {"chosen_class": 0, "calibrated_thresholds": None}
    assert json.loads(json.dumps(run.at(0.1).metrics)) | unknown == again.metrics | unknown
    assert run.at(0.1).scores["flagged"].equals(again.scores["flagged"]) and run.metrics["alpha"] == 0.05

    band, _, curve, _ = figures.guarantee_figures(Block([run]), [run.method])[0].spec["data"]
    edges = [rate for alpha, rate in zip(band["x"], band["y"], strict=True) if alpha == 0.1]
    assert edges == pytest.approx(again.metrics["false_anomaly_range"], abs=1e-4)
    assert curve["y"][curve["x"].index(0.1)] == pytest.approx(again.metrics["false_anomaly_rate"], abs=1e-4)
    unusual = pd.read_csv("again/unusual.csv", dtype={"id": str})
    assert set(again.scores.query("flagged")["id"]) == set(unusual.query("flagged == 1")["id"])
    assert unusual["flagged"].is_monotonic_decreasing and unusual["p_value"].max() <= 0.2
    assert galleries(again, 8)[0].cards[0].title == f"line {again.scores['line'][again.scores['score'].idxmax()]}"
    if "stratum" in again.scores:
        by_stratum = again.scores.query("is_anomaly == 0").groupby("stratum")["flagged"].mean()
        table = pd.read_csv("again/report-tables/strata.csv", index_col="stratum")
        assert table["false anomalies"].to_dict() == pytest.approx(by_stratum.to_dict())


def test_the_first_bar_of_a_histogram_is_the_rejection_rate(finished):
    run = next(run for run in read_results(finished / "sweep").runs if run.setting == "all_vs_one")
    bars = [trace["y"] for trace in figures.histogram_figure(run).spec["data"] if trace["type"] == "bar"]
    assert [shares[0] for shares in bars] == pytest.approx(list(run.metrics["rejection_rate"].values()), abs=1e-4)
    assert np.sum(bars, 1) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("alpha", [0.05, 0.3])
def test_galleries_hold_what_their_titles_say(alpha, finished):
    run = read_results(finished / "sweep").runs[0].at(alpha)
    scores = run.scores.set_index("id")
    top, false, missed = galleries(run, 8)
    assert [card.title for card in top.cards] == list(scores["score"].nlargest(8).index)
    for gallery, query in ((false, "flagged and is_anomaly == 0"), (missed, "not flagged and is_anomaly == 1")):
        assert gallery.total == len(members := scores.query(query)) and len(gallery.cards) >= min(len(members), 5)
        assert all(
            card.title in members.index and list(card.pictures) == ["sample", "reconstruction"]
            for card in gallery.cards
        )


def test_the_latent_experiment_marks_the_centre_among_the_normal_samples(cli, page, monkeypatch):
    monkeypatch.setattr("anodetect.runs.samples.EMBEDDED", 200)
    out = trained(Path("latent").resolve(), "experiment=latent", "data=mnist_sample", "digit=0", "model.steps=150")
    samples = np.load(out / "deep_svdd_32d-mnist_sample-one_vs_all-0-seed0/samples.npz")
    nearest = np.linalg.norm(samples["projection"][:-1] - samples["projection"][-1], axis=1).argsort()[:5]
    assert samples["embedding_is_anomaly"][nearest].sum() <= 1
    page.goto((out / "report.html").as_uri())
    assert page.locator("h4:text('Latent space of vae_2d')").count() == 2
    assert page.locator("figure:has(h4:text('t-SNE')) .legendtext:text('centre')").count() == 2


def test_a_sweeps_page_draws_every_figure_unclipped(finished, page, tmp_path):
    page.goto(Path(shutil.copy(finished / "sweep/report.html", tmp_path)).as_uri())
    assert page.locator(".chart:visible").count() == page.locator(".chart.js-plotly-plot").count() == 12
    last = page.locator("details").last
    last.locator("summary").click()
    last.locator(".bars .point").first.wait_for(state="attached")
    assert last.locator("img").count() > 16 and page.evaluate("[...document.images].every(image => image.naturalWidth)")
    assert not clipped(page)


@pytest.mark.parametrize("name", [HOSTILE, "rows"], ids=["photos", "rows"])
def test_names_stay_text(name, finished, page):
    page.goto((finished / name / "report.html").as_uri())
    assert page.locator("th", has_text=HOSTILE).count() == 1 and not page.locator("img[src=x]").count()
    assert page.locator(".cards figcaption, .rows b", has_text=HOSTILE).count() >= 5
    assert page.locator(".annotation-text", has_text="=1+1 <img src=x").count() == 1 and not clipped(page)
    table = next((finished / name).glob("report-tables/rejection*.csv"))
    assert f"'{HOSTILE}" in pd.read_csv(table)
    assert r"\textgreater{} **\$b\_\$** \& 5\% é" in table.with_suffix(".tex").read_text()


def test_a_logs_page_draws_its_sensors_with_the_events_marked(finished, page):
    page.goto((finished / "log/report.html").as_uri())
    assert page.locator(".rows tbody tr").first.locator("td").nth(2).inner_text() == f"{HOSTILE} is high"
    overview = page.locator("figure:has(h4:text('Over time'))")
    names = overview.locator(".annotation-text").all_text_contents()
    assert names[:2] == ["score", HOSTILE] and set(names[2:]) == {"speed", "flow", "shake"}
    layout = overview.locator(".chart").evaluate("chart => chart.layout")
    worst = pd.read_csv(finished / "log/events.csv").sort_values("n_shifted").iloc[-1]
    assert [worst["start"], worst["end"]] in [
        [shape[end].replace("T", " ") for end in ("x0", "x1")]
        for shape in layout["shapes"]
        if shape["yref"] == "y2 domain"
    ]
    assert not page.locator("img[src=x]").count() and not clipped(page)


def test_a_half_finished_or_damaged_sweep_is_reported_as_far_as_it_goes(finished, cli):
    sweep = Path(shutil.copytree(finished / "sweep", "sweep"))
    gone, running, broken, cut = sorted(sweep.glob("vae_2d-*-0-seed*"))
    shutil.rmtree(gone)
    (running / "metrics.json").unlink()
    (broken / "metrics.json").write_text("{}")
    (cut / "scores.csv").write_text("".join((cut / "scores.csv").read_text().splitlines(True)[:50]))
    code, printed = cli("report", "sweep")
    assert code == 1 and all(folder.name in printed for folder in (running, broken, cut)) and "Blank cells" in printed
    text = (sweep / "report.html").read_text()
    assert "13 of 16 runs are finished" in text and text.count("samples and p-values") == 12


def test_one_job_of_a_sweep_has_a_report_of_its_own(finished, cli):
    assert cli("report", next((finished / "sweep").glob("vae*")), "--out", ".")[0] == 0
    assert "runs are finished" not in Path("report.html").read_text()


def test_runs_on_changed_files_are_not_averaged_and_what_is_left_out_is_named(cli):
    for day, seed in (("monday", 0), ("tuesday", 1)):
        readings(200, seed).assign(state=["bad"] * 9 + ["ok"] * 191).to_csv("rows.csv", index=False)
        trained(f"runs/{day}", "data=table", "data.path=rows.csv", "data.label=state", "model=knn", f"seed={seed}")
    cli("evaluate", "run=runs/tuesday", "out=runs/again")
    printed = cli("report", "runs")[1]
    assert all(text in printed for text in ("knn (monday)", "knn (tuesday)", "left out: 'again'"))

    scores = pd.read_csv("runs/monday/scores.csv")
    for edited in (scores.sort_values("score"), scores.drop(columns="class")):
        edited.to_csv("runs/monday/scores.csv", index=False)
        Path("runs/report.html").unlink()
        assert "monday/scores.csv is missing, damaged or edited" in cli("report", "runs")[1]
        assert Path("runs/report.html").read_text().count("samples and p-values") == 1


def test_a_failure_to_explain_costs_neither_model_nor_scores(cli, monkeypatch):
    monkeypatch.setattr("anodetect.detectors.knn.KNN.explain", lambda self, z: 1 / 0)
    for arguments in (["train", "data=toy", "model=knn", "logger=none", "out=a"], ["evaluate", "run=a", "out=b"]):
        code, printed = cli(*arguments)
        assert code == 0 and "ZeroDivisionError" in printed and "The report is in" in printed


def test_rows_beyond_the_limit_are_not_said_to_have_no_unusual_column(cli, monkeypatch):
    monkeypatch.setattr("anodetect.model.reasons.MOST_TRIALS", 18)
    text = (trained(Path("run"), "data=toy", "model=knn") / "report.html").read_text()
    assert pd.read_csv("run/unusual.csv")["id"].nunique() == 3 and "not examined" in text and "as a whole:" not in text


def test_a_folder_without_runs_or_with_anothers_report_is_refused(finished, cli):
    assert "is not a folder" in cli("report", "nowhere")[1] and "holds no finished run" in cli("report", ".")[1]
    Path("report.html").write_text("mine")
    assert "is not anodetect's" in cli("report", finished / "rows", "--out", ".")[1]
    assert Path("report.html").read_text() == "mine"


def test_the_report_can_be_turned_off_and_drawn_later_without_model_or_torch(cli):
    trained("run", "data=toy", "model=knn", "report=false")
    assert not Path("run/report.html").exists()
    Path("run/model.ckpt").unlink()
    code = "import sys; sys.modules['torch'] = None; from anodetect.cli.report import main; main()"
    assert re.search(
        "The report is in run.report.html\n$", subprocess.check_output([sys.executable, "-c", code, "run"], text=True)
    )
