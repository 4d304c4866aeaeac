import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from conftest import HOSTILE, clipped, readings, sensor_log, texture
from PIL import Image, ImageOps
from playwright.sync_api import expect

import anodetect

pytestmark = pytest.mark.xdist_group("finished")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The real command on an empty folder, against settings that would open it up."""
    root = tmp_path_factory.mktemp("explored")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    careless = {"STREAMLIT_SERVER_ADDRESS": "127.0.0.2", "STREAMLIT_BROWSER_GATHER_USAGE_STATS": "true"}
    command = [Path(sys.executable).with_name("anodetect-explore"), root, f"--port={port}"]
    environment = os.environ | careless | {"PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        assert any("URL" in line for line in process.stdout)
        yield root, port
        process.send_signal(signal.SIGINT)
        try:
            process.communicate(timeout=30)
        finally:
            process.kill()


@pytest.fixture
def explore(server, page, finished):
    """Open the page on copies of these finished folders."""
    root, port = server

    def visit(*names):
        for name in names:
            shutil.copytree(finished / name, root / name)
        page.goto(f"http://127.0.0.1:{port}")
        expect(page.get_by_role("button", name="Look for new runs")).to_be_visible()
        settled(page)
        return root

    yield visit
    assert not page.get_by_test_id("stException").count()
    for folder in root.iterdir():
        shutil.rmtree(folder)


def settled(page):
    """Streamlit may replace a widget while its script runs."""
    expect(page.get_by_test_id("stApp")).to_have_attribute("data-test-script-state", "notRunning")


def choose(page, name, option):
    settled(page)
    page.get_by_role("combobox", name=name).click()
    page.get_by_role("option", name=option, exact=True).click()


def upload(page, file):
    page.get_by_role("tab", name="Try a sample").click()
    expect(page.locator(".headline")).to_have_count(0)
    settled(page)
    page.locator("input[type=file]").set_input_files(file)


def test_it_listens_on_localhost_only(server):
    socket.create_connection(("127.0.0.1", server[1])).close()
    with pytest.raises(OSError):
        socket.create_connection(("127.0.0.2", server[1]), timeout=2)


def test_rates_and_samples_follow_the_choices_and_the_slider(explore, page):
    root = explore("sweep")
    choose(page, "Setting", "mnist_sample, all_vs_one")
    expect(page.locator("caption")).to_contain_text("0 is the anomaly")
    choose(page, "Digit", "7")
    expect(page.locator("caption")).to_contain_text("7 is the anomaly")
    page.get_by_role("button", name="Remove deep_svdd_32d").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    before = page.locator("figcaption").all_inner_texts()
    page.get_by_role("slider").press("End")
    expect(page.locator("caption")).to_contain_text("alpha=0.5")

    seeds = [pd.read_csv(file) for file in sorted(root.glob("sweep/vae_2d-*all_vs_one-7-*/scores.csv"))]
    rates = pd.concat(seeds).eval("flagged = p_value <= 0.5").groupby("class")["flagged"].mean()
    assert [float(cell.split("%")[0]) for cell in page.locator("tbody td").all_inner_texts()] == pytest.approx(
        100 * rates, abs=0.051
    )
    expect(
        page.get_by_text(f"False alarms: {len(seeds[0].query('p_value <= 0.5 and is_anomaly == 0'))}")
    ).to_be_visible()
    assert page.locator("figcaption").all_inner_texts() != before and not clipped(page)
    page.get_by_role("slider").press("Home")
    expect(page.get_by_text("too few ever to flag at alpha=0.001")).to_be_visible()

    for tab, text in (("AUROC", "detection rate"), ("Guarantee", "anomaly: 7"), ("Latent space", "latent 1")):
        page.get_by_role("tab", name=tab).click()
        expect(page.locator(".js-plotly-plot text", has_text=text).first).to_be_visible()
        assert not clipped(page)


def test_a_dropped_image_gets_the_models_p_value(explore, page, digits, tmp_path):
    root = explore("sweep")
    Image.fromarray(digits[0][4]).resize((84, 84)).save(tmp_path / "zero.png")
    ImageOps.invert(Image.open(tmp_path / "zero.png")).save(tmp_path / "on paper.png")
    (p,) = anodetect.load(root / "sweep/vae_2d-mnist_sample-one_vs_all-0-seed0").p_values(tmp_path / "zero.png")
    upload(page, tmp_path / "zero.png")
    expect(page.locator("figcaption").first).to_have_text(f"passed, p={p:.3g}zero.png")
    upload(page, tmp_path / "on paper.png")
    expect(page.locator("figcaption").first).to_contain_text("flagged")
    page.get_by_text("Swap black and white").click()
    expect(page.locator("figcaption").first).to_have_text(f"passed, p={p:.3g}on paper.png")
    page.get_by_role("slider").press("Home")
    expect(page.get_by_text("too few ever to flag").first).to_be_visible()
    expect(page.locator("figcaption").first).to_contain_text(f"p={p:.3g}")
    upload(page, {"name": "notes.png", "mimeType": "image/png", "buffer": b"no image"})
    expect(page.get_by_text("notes.png: not a readable image")).to_be_visible()


def test_names_stay_text(explore, page, tmp_path):
    explore(HOSTILE, "rows")
    choose(page, "Folder", HOSTILE)
    expect(page.locator("h1")).to_have_text(HOSTILE)
    expect(page.locator("figcaption", has_text=f"{HOSTILE}.png")).to_be_visible()
    texture(1, 24, defect=True).save(tmp_path / f"{HOSTILE}.png")
    upload(page, tmp_path / f"{HOSTILE}.png")
    expect(page.get_by_text(re.compile(f"^flagged, p=[.0-9]+{re.escape(HOSTILE)}.png$"))).to_be_visible()
    choose(page, "Folder", "rows")
    expect(page.get_by_text(f"{HOSTILE}.png: it does not suit this model")).to_be_visible()
    readings(3, 1).drop(columns="vibration").assign(**{HOSTILE: [9, "oops", 0.04]}).to_csv(
        tmp_path / "new.csv", index=False
    )
    upload(page, tmp_path / "new.csv")
    expect(page.locator(".rows td", has_text=f"{HOSTILE} is 9")).to_be_visible()
    expect(page.get_by_text("line 3: 'oops'")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download all decisions").click()
    assert pd.read_csv(download.value.path())["id"].tolist() == [0, 2]
    assert not page.locator("img[src=x]").count()


def test_a_logs_events_follow_the_slider_and_an_upload_gets_its_own(explore, page, tmp_path):
    root = explore("log")
    expect(page.locator(".rows td", has_text=f"{HOSTILE} is high").first).to_be_visible()
    expect(page.locator(".annotation-text", has_text="shake").first).to_be_visible()
    page.get_by_role("slider").press("End")
    expect(page.locator(".headline")).to_contain_text("alpha=0.5")
    rows = sensor_log(300, 1).rename(columns={"heat": HOSTILE})
    rows.assign(flow=rows["flow"].where(rows.index < 200, 30.0)).to_csv(tmp_path / "new.csv", index=False)
    upload(page, tmp_path / "new.csv")
    expect(page.locator(".rows td", has_text="flow is stuck").first).to_be_visible()
    settled(page)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download all events").click()
    expected = anodetect.load(root / "log").predict(tmp_path / "new.csv", alpha=0.5).events
    assert pd.read_csv(download.value.path())["first_id"].tolist() == expected["first_id"].tolist()


def test_an_empty_folder_and_a_running_sweep_get_a_helpful_page(explore, page, finished):
    root = explore()
    expect(page.get_by_text("No run has finished here yet")).to_be_visible()
    shutil.copytree(
        finished / "sweep", root / "sweep", ignore=shutil.ignore_patterns("*seed1", "deep*-7-*", "model.ckpt")
    )
    failed = root / "sweep/deep_svdd_32d-mnist_sample-all_vs_one-0-seed0"
    (failed / "metrics.json").unlink()
    (failed / "error.txt").write_text("Out of memory.")
    (root / "sweep/vae_2d-mnist_sample-one_vs_all-7-seed0/scores.csv").unlink()
    page.get_by_role("button", name="Look for new runs").click()
    expect(page.get_by_text("5 of 16 runs are finished")).to_be_visible()
    expect(page.get_by_text(f"{failed.name}: Out of memory.")).to_be_visible()
    metrics = json.loads((root / "sweep/vae_2d-mnist_sample-one_vs_all-0-seed0/metrics.json").read_text())
    expect(page.locator(".headline").first).to_have_text(f"Flagged {metrics['n_flagged']} of 1000 at alpha=0.05.")
    upload(page, {"name": "any.png", "mimeType": "image/png", "buffer": b"unread"})
    expect(page.get_by_text("model.ckpt does not exist")).to_have_count(2)
    page.get_by_role("tab", name="Alarms").click()
    expect(page.locator(".headline")).to_have_count(2)
    page.get_by_role("tab", name="AUROC").click()
    expect(page.locator("caption", has_text="AUROC on")).to_be_visible()


def test_a_missing_folder_or_extra_is_named(cli, monkeypatch):
    assert "nowhere is not a folder" in cli("explore", "nowhere")[1]
    monkeypatch.setitem(sys.modules, "streamlit", None)
    assert "pip install '.[explore]'" in cli("explore", ".")[1]
