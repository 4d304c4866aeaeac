"""The manual's commands and examples, run as they are written on small stand-ins for the data."""

import os
import re
import shlex
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, readings, sensor_log, write_photos
from PIL import Image

import anodetect
from anodetect.config.compose import defaults

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(text):
    return [shlex.split(line, comments=True) for line in text.replace("\\\n", "").splitlines()]


@pytest.fixture
def small_mnist(digits, tmp_path, monkeypatch):
    monkeypatch.setenv("ANODETECT_DATA_DIR", str(tmp_path / "data"))
    (folder := tmp_path / "data/MNIST/raw").mkdir(parents=True)
    for part, rows in (("train", slice(0, 30)), ("t10k", slice(30, 40))):
        images = np.concatenate([digits[digit][rows] for digit in range(10)])
        labels = np.arange(10, dtype=np.uint8).repeat(len(images) // 10)
        for name, array in (("images-idx3", images), ("labels-idx1", labels)):
            header = struct.pack(f">{1 + array.ndim}i", 2048 + array.ndim, *array.shape)
            (folder / f"{part}-{name}-ubyte").write_bytes(header + array.tobytes())


def test_the_readmes_commands(cli, small_mnist, monkeypatch, tmp_path):
    for folder, seeds in (("good_photos", range(40)), ("today", range(40, 44))):
        for file in write_photos(tmp_path / folder, seeds, size=20).iterdir():
            Image.open(file).convert("L").save(file)  # colour would download a network
    readings(100).to_csv("normal_rows.csv", index=False)
    served, ran = [], []
    monkeypatch.setattr("streamlit.web.cli.main", served.append)  # test_explorer.py starts the real one
    monkeypatch.setattr("anodetect.detectors.base.Schedule.steps_for", lambda self, samples: 2)
    queue = commands("".join(blocks("README.md", "bash")))
    for program, *arguments in queue:
        if program == "make":
            recipe = subprocess.check_output(["make", "-sn", "-o", "install", *arguments], cwd=ROOT, text=True)
            queue += [line for line in commands(recipe) if arguments != ["test"] and line[0] != "mkdir"]
            continue
        name = Path(arguments.pop(0)).stem if program.endswith("python") else program.rpartition("anodetect-")[2]
        code, printed = cli(name, *arguments, *["hydra.launcher.n_jobs=1", "logger=none"] * ("-m" in arguments))
        assert code == 0, printed
        assert name == "explore" or Path(printed.rpartition("The report is in ")[2].strip()).is_file()
        ran.append(name)
    assert set(ran) == {"train", "evaluate", "report", "explore"}
    assert [Path(flags[-1]).name for flags in served] == ["runs", "outputs"]
    assert len(pd.read_csv("runs/compare/summary.csv")) == 20 and len(pd.read_csv("runs/today/scores.csv")) == 4
    assert len(pd.read_csv(next(Path("outputs").glob("*/summary.csv")))) == 14


def test_the_readmes_python(cli):
    (code,) = blocks("README.md", "python")
    exec(code, names := {"normal": readings(100), "new": readings(5, 1)})
    assert names["anodetect"].load("model.ckpt").score(names["new"]).shape == (5,)


@pytest.mark.filterwarnings("ignore:::lightning")
def test_the_lightning_page(cli):
    by_hand, module = blocks("docs/lightning.md", "python")
    exec(by_hand, names := {})
    (result,) = names["results"]
    assert result["test/auroc"] > 0.7 and 0.025 < result["test/false_anomaly_rate"] < 0.075
    assert names["trainer"].global_step == 400 and names["anodetect"].load("model.ckpt")
    Path("mine.py").write_text(module)
    for _, script, *arguments in commands(*blocks("docs/lightning.md", "bash")):
        code, printed = cli(Path(script).stem, *arguments, "logger=none")
        assert code == 0 and float(re.search(r"AUROC +(\S+)", printed)[1]) > 0.9, printed


def test_the_upkeep_page(cli):
    names = {"anodetect": anodetect, "normal": readings(100), "new": readings(5, 1)}
    exec("".join(blocks("docs/upkeep.md", "python")), names)
    assert names["monitor"].drift.seen == 5 and len(names["cleaned"].calibration.scores) == 100 - len(
        names["model"].suspects
    )
    for start, folder in enumerate(("good_photos", "false_alarms", "fresh_photos", "today")):
        write_photos(Path(folder), range(30 * start, 30 * start + 25), size=20)
    cli(
        "train", "data=folder", "data.path=good_photos", "features=raw", "logger=none", "report=false", "out=runs/parts"
    )
    for _, script, *arguments in commands("".join(blocks("docs/upkeep.md", "bash"))):
        code, printed = cli(Path(script).stem, *arguments, "report=false")
        assert code == 0, printed


def test_the_photos_page(cli, both_weights):
    write_photos(Path("good_photos"), range(20))
    write_photos(Path("today"), [20], defect=True)
    small = ["features=grids", f"features.weights={both_weights}", "data.size=80", "logger=none"]
    for _, script, *arguments in commands(*blocks("docs/photos.md", "bash")):
        code, printed = cli(Path(script).stem, *arguments, *small * (script == "train.py"), "report=false")
        assert code == 0, printed
    exec(*blocks("docs/photos.md", "python"), names := {"model": anodetect.load("runs/parts"), "photos": "today"})
    assert names["result"].boxes[0].tolist() == pd.read_csv("runs/today/boxes.csv").iloc[:, 1:5].values.tolist()


def test_the_logs_page(cli):
    names = {"anodetect": anodetect, "normal": sensor_log(500), "new": sensor_log(30, 1)}
    exec("".join(blocks("docs/logs.md", "python")), names)
    assert names["result"].score == pytest.approx(names["model"].score(names["new"])[-1:])
    for name, file in (("normal", "normal_week.csv"), ("new", "today.csv")):
        names[name].to_csv(file, index=False)
    for _, script, *arguments in commands(*blocks("docs/logs.md", "bash")):
        code, printed = cli(Path(script).stem, *arguments, "logger=none")
        assert code == 0, printed
    assert Path("runs/today/events.csv").is_file()


def test_the_example_preset(cli):
    Path("configs/experiment").mkdir(parents=True)
    Path("configs/experiment/line.yaml").write_text(*blocks("docs/configuration.md", "yaml"))
    readings(200).to_csv("normal_rows.csv", index=False)
    code, printed = cli("train", "--config-dir", "configs", "experiment=line", "logger=none")
    assert code == 0 and "Fitting knn on raw features: all 200 samples train and calibrate" in printed


WITH_CONSTRUCTOR = """    def __init__(self, features, scaling):
        super().__init__(features, scaling)
        self.register_buffer("middle", torch.zeros(0))
"""


@pytest.mark.parametrize("has_constructor", [False, True])
def test_the_example_detector_works_with_the_wheel_outside_the_checkout(has_constructor, tmp_path):
    text = (ROOT / "docs/extending.md").read_text()
    if has_constructor:
        text, found = re.subn(
            r"    config: CentroidConfig\n.*?self.shape\)\)\n", WITH_CONSTRUCTOR, text, flags=re.DOTALL
        )
        assert found == 1
    for name, content in re.findall(r"^`(centroid/\S+)`.*?```\w+\n(.*?)```", text, re.DOTALL | re.MULTILINE):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    site, (install, (train, *arguments)) = tmp_path / "site", commands(*blocks("docs/extending.md", "bash"))
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--target", site]
    subprocess.run([sys.executable, "-m", *install, ROOT, *offline], cwd=tmp_path, check=True, capture_output=True)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}

    printed = subprocess.check_output([site / "bin" / train, *arguments, "hydra.launcher.n_jobs=1"], **options)
    assert re.search(r"^centroid +0\.\d{3}", printed, re.MULTILINE)
    assert 'alt="reconstruction"' in (tmp_path / "runs/centroid/report.html").read_text()
    fit = re.search(r"`(anodetect\.fit.*?)`", text)[1]
    code = f"import anodetect, numpy; normal = numpy.random.rand(50, 3); print({fit}, anodetect.__file__)"
    printed = subprocess.check_output([sys.executable, "-c", code], **options)
    assert "Model(centroid" in printed and str(site) in printed


def test_the_stated_defaults_are_the_real_ones():
    stated = re.findall(r"^\| `(\w+)`[^|]*\| `([\w.]+)`", (ROOT / "docs/configuration.md").read_text(), re.MULTILINE)
    real = {
        key: value.get("name", value.get("source")) if isinstance(value, dict) else value
        for key, value in defaults().items()
    }
    assert len(stated) > 6 and stated == [(key, str(real[key]).lower()) for key, _ in stated]


def test_links_lead_somewhere():
    links = [
        (page, *link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert len(links) > 20
    for page, file, anchor in links:
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
