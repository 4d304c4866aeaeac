"""Fetch a public data set once, whole, however many processes ask for it."""

import hashlib
import socket
import tempfile
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from filelock import FileLock

from anodetect.console import log
from anodetect.errors import AnodetectError, one_line
from anodetect.files import data_dir

TIMEOUT_SECONDS = 4
IDX_FILES = [f"{part}-{kind}-ubyte" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]
TORCHVISION = {
    "mnist": ("MNIST", "MNIST/raw", IDX_FILES),
    "fashion_mnist": ("FashionMNIST", "FashionMNIST/raw", IDX_FILES),
    "cifar10": (
        "CIFAR10",
        "cifar-10-batches-py",
        [*(f"data_batch_{i + 1}" for i in range(5)), "test_batch", "batches.meta"],
    ),
}
DATAVERSE = "https://dataverse.harvard.edu/api/access/datafile/:persistentId?persistentId=doi:10.7910/DVN/OPQMVF/{}&format=original"
GOLDSTEIN = {
    "aloi": ("7VDJBV", "deb3d5176eb6d50128ef2597662ea11cbb021070aecdfeae2dac08e9a5ba5a09"),
    "annthyroid": ("CJURKL", "45afe39d41e23f1409e5e2a6595cbde821f132ff5dc50ca781cfcb5bd8dbb1c4"),
    "breast-cancer": ("MTUJ5F", "512fa01f1c51f320bd8948c5c448770749acd7aa20151361209fb27e097300c2"),
    "kdd99": ("GIPF3O", "8adb36e93d5b49ca583c941e53ef790d2763b1e491944be0c1d3125a2163b3b0"),
    "letter": ("XF6JAS", "9e880ef3f51f27d6cd1a02968b0ade0534f52c4f80281c85fcfcb08fed725723"),
    "pen-global": ("KQYDN9", "f6601c21ddef6b42fa8c2d398c3d6aa2134148b7581547013d1c4ab0d7fec360"),
    "pen-local": ("CPRXQX", "11bdfb03073d90aa2e32d91384d4dd2c2635128baeacb2ba02ae4306d95d9d90"),
    "satellite": ("UNGQHH", "c160725691361755a386f474b0d8a4d7b43184d7589e2fb9869db3567a2a42d4"),
    "shuttle": ("VW8RDW", "5695ef235ba59ef98c6832dbd47f0b42e47aa0b9b8aa278866d5e8190a474ed9"),
    "speech": ("V62OCZ", None),
}
SPEECH = (3686, 401, 61)
"""Rows, columns and outliers of the one table whose checksum is not known."""


def ensure(name: str, present: Callable[[Path], bool], fetch: Callable[[Path], object], advice: str) -> Path:
    """The path `name` under the data folder. If it is not `present`, `fetch` creates it under a temporary root."""
    root = data_dir()
    target = root / name
    if present(target):
        return target
    timeout = socket.getdefaulttimeout()
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / f".{target.name}.lock"), tempfile.TemporaryDirectory(dir=root, prefix=".") as staging:
            if not present(target):
                log.info(f"Downloading {name} to {root}")
                socket.setdefaulttimeout(TIMEOUT_SECONDS)  # torchvision sets none
                fetch(Path(staging))
                for file in (file for file in Path(staging).rglob("*") if file.is_file()):
                    final = root / file.relative_to(staging)
                    final.parent.mkdir(parents=True, exist_ok=True)
                    file.replace(final)
    except Exception as error:  # network, disk and checksum errors of several libraries
        raise AnodetectError(f"{target} is missing and could not be downloaded ({one_line(error)}). {advice}") from None
    finally:
        socket.setdefaulttimeout(timeout)
    return target


def torchvision_files(name: str) -> Path:
    dataset, folder, needed = TORCHVISION[name]
    return ensure(
        folder,
        lambda target: all((target / file).is_file() for file in needed),
        lambda root: getattr(import_module("torchvision.datasets"), dataset)(root, download=True),
        f"Put {', '.join(needed)} there, unpacked, or set ANODETECT_DATA_DIR. data=mnist_sample needs no download.",
    )


def _verified(path: Path, name: str) -> Path:
    if (checksum := GOLDSTEIN[name][1]) is not None:
        intact = hashlib.sha256(path.read_bytes()).hexdigest() == checksum
    else:
        lines = path.read_bytes().splitlines() or [b""]
        intact = (len(lines), lines[-1].count(b",") + 1, sum(b'"o"' in line for line in lines)) == SPEECH
    if not intact:
        raise AnodetectError(
            f"{path} is not the published table: its checksum differs. Delete it to download it again."
        )
    return path


def goldstein_file(name: str) -> Path:
    file, url = f"goldstein/{name}-unsupervised-ad.csv", DATAVERSE.format(GOLDSTEIN[name][0])

    def fetch(root: Path) -> None:
        import pooch

        (root / file).parent.mkdir()
        pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)(url, str(root / file), None)
        _verified(root / file, name)

    return _verified(ensure(file, Path.is_file, fetch, f"Save {url} there, or set ANODETECT_DATA_DIR."), name)


def fetch_for(data: dict[str, Any]) -> None:
    """Make sure that the files of a `data` config are at hand."""
    if data["source"] in TORCHVISION:
        torchvision_files(data["source"])
    elif data["source"] == "goldstein":
        goldstein_file(data["name"])
