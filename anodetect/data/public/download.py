"""Fetch a public data set once, whole, however many processes ask for it."""

import hashlib
import shutil
import time
from collections.abc import Callable
from http import HTTPStatus
from itertools import cycle
from pathlib import Path
from typing import Any

import requests
import urllib3
from filelock import FileLock

from anodetect.console import log, progress
from anodetect.errors import AnodetectError, one_line
from anodetect.files import data_dir, safe_name

CONNECT_SECONDS, STALL_SECONDS, ATTEMPTS = 4, 30, 3
USER_AGENT = "anodetect (data set download)"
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


def _continue(url: str, part: Path) -> None:
    """Append what is still missing. Some hosts refuse the default User-Agent of Python's libraries."""
    have = part.stat().st_size
    headers = {"User-Agent": USER_AGENT, "Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with requests.get(url, headers=headers, stream=True, timeout=(CONNECT_SECONDS, STALL_SECONDS)) as response:
        if have and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return
        response.raise_for_status()
        resumes, size = (
            response.status_code == HTTPStatus.PARTIAL_CONTENT,
            int(response.headers.get("Content-Length", 0)),
        )
        with part.open("ab" if resumes else "wb") as file, progress(size, "Downloading", "B", unit_scale=True) as bar:
            while chunk := response.raw.read1(2**16):
                bar.update(file.write(chunk))


def download(urls: list[str], file: Path) -> None:
    """From any of the mirrors. It gives up after a few attempts in a row that gain nothing, and keeps what it has."""
    part, fruitless = file.with_name(f"{file.name}.part"), 0
    file.parent.mkdir(parents=True, exist_ok=True)
    part.touch()
    most = part.stat().st_size
    for url in cycle(urls):
        try:
            _continue(url, part)
            part.replace(file)
            return
        except (requests.RequestException, urllib3.exceptions.HTTPError):
            fruitless = 0 if part.stat().st_size > most else fruitless + 1
            most = max(most, part.stat().st_size)
            if fruitless >= ATTEMPTS * len(urls):
                raise
            time.sleep(0.2 * fruitless)


def ensure(name: str, present: Callable[[Path], bool], fetch: Callable[[Path], object], advice: str) -> Path:
    """The path `name` under the data folder. If it is not `present`, `fetch` creates it under another root."""
    root = data_dir()
    target, staging = root / name, root / f".{safe_name(name)}"
    if present(target):
        return target
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{staging}.lock"):
            if not present(target):
                log.info(f"Downloading {name} to {root}")
                try:
                    fetch(staging)
                except AnodetectError:  # a wrong checksum, so there is nothing to resume
                    shutil.rmtree(staging)
                    raise
                for file in [file for file in staging.rglob("*") if file.is_file()]:
                    (final := root / file.relative_to(staging)).parent.mkdir(parents=True, exist_ok=True)
                    file.replace(final)
                shutil.rmtree(staging)
    except Exception as error:  # network, disk and checksum errors of several libraries
        raise AnodetectError(f"{target} is missing and could not be downloaded ({one_line(error)}). {advice}") from None
    return target


def torchvision_files(name: str) -> Path:
    """torchvision has the addresses and the checksums, and unpacks what it finds in place."""
    class_name, folder, needed = TORCHVISION[name]

    def fetch(root: Path) -> None:
        from torchvision import datasets

        dataset = getattr(datasets, class_name)
        if hasattr(dataset, "mirrors"):
            archives = [
                ([url + file for url in dataset.mirrors], root / folder / file, md5) for file, md5 in dataset.resources
            ]
        else:
            archives = [([dataset.url], root / dataset.filename, dataset.tgz_md5)]
        for urls, file, md5 in archives:
            if not file.exists():
                download(urls, file)
            if not datasets.utils.check_integrity(file, md5):
                raise AnodetectError(f"the checksum of {file.name} differs")
            datasets.utils.extract_archive(file)

    return ensure(
        folder,
        lambda target: all((target / file).is_file() for file in needed),
        fetch,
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
        download([url], root / file)
        _verified(root / file, name)

    return _verified(ensure(file, Path.is_file, fetch, f"Save {url} there, or set ANODETECT_DATA_DIR."), name)


def fetch_for(data: dict[str, Any]) -> None:
    """Make sure that the files of a `data` config are at hand."""
    if data["source"] in TORCHVISION:
        torchvision_files(data["source"])
    elif data["source"] == "goldstein":
        goldstein_file(data["name"])
