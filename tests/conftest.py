import logging
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

ROOT = Path(__file__).parent.parent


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

    from anodetect.features import FEATURES

    def file_of(name):
        path = folder / f"{name}.safetensors"
        if not path.exists():
            torch.manual_seed(0)
            options = {"img_size": 56, "init_values": 0.5} if name == "dinov2" else {"zero_init_last": False}
            save_file(timm.create_model(FEATURES[name].architecture, num_classes=0, **options).state_dict(), path)
        return str(path)

    folder = tmp_path_factory.mktemp("weights")
    return file_of


@pytest.fixture(scope="session")
def digits():
    """Real digits by class, as uint8 arrays."""
    from anodetect.data.public import images

    source = images("mnist_sample", [])
    return {digit: source.images[source.classes == str(digit), 0].numpy() for digit in range(10)}


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Run a command in this process, in a temporary folder. Returns the exit code and all that it printed."""
    from anodetect.cli.plan import content_of

    monkeypatch.chdir(tmp_path)

    def run(name, *arguments):
        content_of.cache_clear()
        monkeypatch.setattr(sys, "argv", [f"{name}.py", *map(str, arguments)])
        monkeypatch.setattr(logging.getLogger(), "handlers", [])
        capsys.readouterr()
        code = 0
        try:
            import_module(f"anodetect.cli.{name}").main()
        except SystemExit as stop:
            code = stop.code
        printed = "".join(capsys.readouterr())
        return (1, printed + code) if isinstance(code, str) else (code or 0, printed)

    return run


def spawn(script, *arguments, **options):
    command = [sys.executable, str(ROOT / script), *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=os.environ, **options
    )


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
