import io
import json
import logging
import os
import shutil
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

ROOT = Path(__file__).parent.parent
HOSTILE = "=1+1 <img src=x onerror=alert(1)> **$b_$** & 5% é"


@pytest.fixture(scope="session", autouse=True)
def sandbox(tmp_path_factory):
    """No test reads the user's data or cache, logs in to W&B, or reaches beyond this machine."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in (
            "ANODETECT_DATA_DIR",
            "ANODETECT_CACHE_DIR",
            "WANDB_DATA_DIR",
            "WANDB_CACHE_DIR",
            "WANDB_CONFIG_DIR",
        ):
            patch.setenv(name, str(home / name.lower()))
        for name in ("http_proxy", "https_proxy"):
            patch.setenv(name, "http://127.0.0.1:9")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setenv("WANDB_MODE", "offline")
        patch.setenv("HF_HUB_OFFLINE", "1")
        yield


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    """Files of the real architectures with seeded random weights, so that the tests need no download."""
    import timm
    import torch
    from safetensors.torch import save_file

    from anodetect.features.pretrained import ARCHITECTURES

    def file_of(name):
        path = folder / f"{name}.safetensors"
        if not path.exists():
            torch.manual_seed(0)
            options = (
                {"img_size": 56, "init_values": 0.5}
                if name == "dinov2"
                else {"zero_init_last": False}
                if "resnet" in name
                else {}
            )
            save_file(timm.create_model(ARCHITECTURES.get(name, name), num_classes=0, **options).state_dict(), path)
        return str(path)

    folder = tmp_path_factory.mktemp("weights")
    return file_of


@pytest.fixture(scope="session")
def both_weights(weights):
    """The folder that `features=grids` takes."""
    return str(Path(weights("resnet18") and weights("dinov2")).parent)


@pytest.fixture(scope="session")
def digits():
    """Real digits by class, as uint8 arrays."""
    from anodetect.data.public.sets import images

    source = images("mnist_sample", [])
    return {digit: source.images[source.classes == str(digit), 0].numpy() for digit in range(10)}


def run_command(name, *arguments):
    """Run a command in this process. Returns the exit code and all that it printed."""
    from anodetect.cli.plan import content_of

    content_of.cache_clear()
    code, printed = 0, io.StringIO()
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(printed), redirect_stderr(printed):
        patch.setattr(sys, "argv", [f"{name}.py", *map(str, arguments)])
        patch.setattr(logging.getLogger(), "handlers", [])
        try:
            import_module(f"anodetect.cli.{name}").main()
        except SystemExit as stop:
            code = stop.code
    return (1, printed.getvalue() + code) if isinstance(code, str) else (code or 0, printed.getvalue())


@pytest.fixture
def cli(monkeypatch, tmp_path):
    """`run_command` in a temporary folder."""
    monkeypatch.chdir(tmp_path)
    return run_command


def trained(out, *arguments):
    code, printed = run_command("train", *arguments, "logger=none", "hydra.launcher.n_jobs=1", f"out={out}")
    assert code == 0, printed
    return out


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A folder of finished work that tests must not change: a sweep, and runs in which every name is `HOSTILE`."""
    root, data = tmp_path_factory.mktemp("finished"), tmp_path_factory.mktemp("data")
    sweep = ["model=annex/vae,annex/deep_svdd", "setting=one_vs_all,all_vs_one", "digit=0,7", "seed=0,1"]
    trained(root / "sweep", "-m", "data=mnist_sample", *sweep, "model.steps=25")
    for part, seeds in (("train/good", range(40)), ("test/good", range(40, 50)), (f"test/{HOSTILE}", range(50, 55))):
        write_photos(data / "photos" / part, seeds, defect=HOSTILE in part, size=24)
    (data / "photos/test" / HOSTILE / "050.png").rename(data / "photos/test" / HOSTILE / f"{HOSTILE}.png")
    trained(root / HOSTILE, "data=folder", f"data.path={data / 'photos'}", "model=knn", "features=raw")
    rows = readings(600).rename(columns={"vibration": HOSTILE}).assign(state="NA")
    rows.loc[:9, [HOSTILE, "state"]] = 0.5, HOSTILE
    rows.to_csv(data / "rows.csv", index=False)
    trained(root / "rows", "data=table", f"data.path={data / 'rows.csv'}", "data.label=state", "data.normal=NA")
    rows = sensor_log(1500).rename(columns={"heat": HOSTILE}).assign(state="ok")
    rows.loc[1350:1419, [HOSTILE, "state"]] = rows[HOSTILE][1350:1420].add(8).to_frame().assign(state="hot")
    rows.to_csv(data / "log.csv", index=False)
    trained(root / "log", "data=table", f"data.path={data / 'log.csv'}", "data.label=state", "data.normal=ok")
    return root


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Neither Chromium nor Chrome is on the PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """A page that must run no injected script, raise no error, and ask no other computer for anything."""
    page, faults = browser.new_page(viewport={"width": 1280, "height": 900}), []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    own = ("file:", "data:", "blob:", "http://127.0.0.1:")
    page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
    yield page
    page.close()
    assert not faults


def clipped(page):
    """Text that leaves its chart, and anything that widens the page or needs scrolling sideways."""
    return page.evaluate("""() => {
        const outside = (inner, outer) => inner.width && (inner.left < outer.left - 1 || inner.right > outer.right + 1
            || inner.top < outer.top - 1 || inner.bottom > outer.bottom + 1);
        const texts = [...document.querySelectorAll(".js-plotly-plot text")].filter(
            text => outside(text.getBoundingClientRect(), text.closest(".js-plotly-plot").getBoundingClientRect()));
        const boxes = [...document.querySelectorAll("html, .wide, .cards figure")].filter(
            box => box.scrollWidth > box.clientWidth + 1);
        return [...texts, ...boxes].map(element => element.textContent.slice(0, 80));
    }""")


def spawn(script, *arguments, **options):
    command = [sys.executable, str(ROOT / script), *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=os.environ, **options
    )


def curve(n, rng):
    t = rng.uniform(-1, 1, (n, 1))
    return np.hstack([t, t**2, 100 * np.sin(3 * t), 0.01 * t, np.ones_like(t)]) * (1 + 0.02 * rng.normal(size=(n, 5)))


def quick_keys(name):
    """Those of a detector's keys that make it fit in a moment."""
    from anodetect.config.compose import shipped

    quick = {"steps": 60, "batch_size": 16, "search_steps": 2, "trees": 20}
    return {key: value for key, value in quick.items() if key in shipped("model", name)}


def taking(kind):
    """The detectors that work on this kind of data."""
    from anodetect.config.compose import shipped
    from anodetect.detectors import registered

    return [name for name in registered() if kind in shipped("model", name).get("default_features", [kind])]


def metrics_of(folder):
    return json.loads(Path(folder, "metrics.json").read_text())


def texture(seed, size=80, defect=False):
    """A photo of a part. Each seed is another part."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(90, 160, (20, 20, 3), dtype=np.uint8))
    pixels = np.array(coarse.resize((size, size), Image.BICUBIC))
    if defect:
        pixels[size // 8 : size // 2, size // 8 : size // 2] = 255, 0, 0
    return Image.fromarray(pixels)


def write_photos(folder, seeds, **options):
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        texture(seed, **options).save(folder / f"{seed:03}.png")
    return folder


def sensor_log(n, seed=0, start="2024-03-04", step="5min", memory=0.9):
    """A pump's rows in time order. Its flow follows its speed."""
    from scipy.signal import lfilter

    rng = np.random.default_rng(seed)
    slow = lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=(n + 50, 3)), axis=0)[50:]
    return pd.DataFrame(
        {
            "time": pd.date_range(start, periods=n, freq=step),
            "speed": (1500 + 20 * slow[:, 0]).round(2),
            "flow": (30 + 2 * slow[:, 0] + 0.2 * rng.normal(size=n)).round(3),
            "heat": (70 + slow[:, 1]).round(3),
            "shake": (0.1 + 0.01 * slow[:, 2]).round(5),
        }
    )


def readings(n, seed=0):
    """Sensor rows whose columns differ in scale, two of them correlated."""
    rng = np.random.default_rng(seed)
    load = rng.normal(size=n)
    return pd.DataFrame(
        {
            "temperature": (70 + 5 * load + rng.normal(size=n)).round(2),
            "pressure": (1500 + 200 * load + 40 * rng.normal(size=n)).round(1),
            "vibration": rng.gamma(4, 0.01, n).round(4),
            "line": rng.choice(["north", "south", "Süd-Ost"], n),
        }
    )
