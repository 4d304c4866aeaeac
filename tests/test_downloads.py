import gzip
import hashlib
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from torchvision import datasets

from anodetect import AnodetectError
from anodetect.data.public import download, sets

TABLE = "".join(f'{i % 17}.5,{i % 5},"{"o" if i < 6 else "n"}"\n' for i in range(80)).encode()


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Serves `files` on the loopback address and notes the `requests`."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            self.send_header("Content-Length", str(len(httpd.files[self.path[1:]])))
            self.end_headers()

        def do_GET(self):
            httpd.requests.append(self.path[1:])
            self.do_HEAD()
            self.wfile.write(httpd.files[self.path[1:]])

        def log_message(self, *_):
            pass

    monkeypatch.setenv("ANODETECT_DATA_DIR", str(tmp_path / "data"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.files, httpd.requests, httpd.url = {}, [], f"http://127.0.0.1:{httpd.server_port}/"
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        yield httpd
        httpd.shutdown()


@pytest.mark.parametrize(("name", "dataset"), [("mnist", datasets.MNIST), ("fashion_mnist", datasets.FashionMNIST)])
def test_parallel_first_runs_download_once(name, dataset, server, monkeypatch, digits):
    images, labels = digits[7][:10], np.arange(10, dtype=np.uint8)
    for file in download.IDX_FILES:
        array = images if "images" in file else labels
        server.files[f"{file}.gz"] = gzip.compress(
            struct.pack(f">{1 + array.ndim}i", 2048 + array.ndim, *array.shape) + array.tobytes()
        )
    monkeypatch.setattr(dataset, "mirrors", [server.url])
    monkeypatch.setattr(
        dataset, "resources", [(file, hashlib.md5(data).hexdigest()) for file, data in server.files.items()]
    )
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(download.torchvision_files, [name] * 3))
    assert sorted(server.requests) == sorted(server.files)
    source = sets.images(name, list("abcdefghij"))
    assert np.array_equal(source.images[10:, 0], images) and "".join(source.classes[source.in_test]) == "abcdefghij"


def test_cifar10_is_read_through_torchvision(server, monkeypatch, tmp_path):
    import io
    import pickle
    import tarfile

    pixels = np.random.default_rng(0).integers(256, size=(2, 3072), dtype=np.uint8)
    members = {name: pickle.dumps({"data": pixels, "labels": [0, 1]}) for name in download.TORCHVISION["cifar10"][2]}
    members["batches.meta"] = pickle.dumps({"label_names": ["a", "b"]})
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz") as tar:
        for name, data in members.items():
            (info := tarfile.TarInfo(f"cifar-10-batches-py/{name}")).size = len(data)
            tar.addfile(info, io.BytesIO(data))
    server.files["cifar.tgz"] = archive.getvalue()
    sums = [[name, hashlib.md5(data).hexdigest()] for name, data in members.items()]
    changes = {"url": server.url + "cifar.tgz", "tgz_md5": None, "train_list": sums[:5], "test_list": sums[5:6]}
    for key, value in (changes | {"meta": datasets.CIFAR10.meta | {"md5": sums[6][1]}}).items():
        monkeypatch.setattr(datasets.CIFAR10, key, value)
    source = sets.images("cifar10", ["a", "b"])
    assert np.array_equal(source.images[source.in_test].reshape(2, -1), pixels) and len(source) == 12


@pytest.fixture
def letter(server, monkeypatch):
    monkeypatch.setattr(download, "DATAVERSE", server.url + "{}")
    monkeypatch.setitem(download.GOLDSTEIN, "letter", ("ID", hashlib.sha256(TABLE).hexdigest()))
    server.files["ID"] = TABLE
    return server


def test_a_goldstein_table_is_split_as_in_the_poster(letter):
    source = sets.goldstein("letter", seed=0, development=False)
    assert (
        np.bincount(source.is_anomaly[source.in_test]).tolist() == [6, 6]
        and not source.is_anomaly[~source.in_test].any()
    )
    assert sets.goldstein("letter", seed=0, development=True).in_test[:6].tolist() == [True, False, False] * 2
    assert letter.requests == ["ID"]


def test_a_wrong_download_is_not_kept(letter, tmp_path):
    letter.files["ID"] = TABLE[:-20]
    with pytest.raises(AnodetectError, match="checksum"):
        sets.goldstein("letter", seed=0, development=False)
    assert not list(tmp_path.rglob("*.csv"))


@pytest.mark.parametrize("sweep", [[], ["-m", "digit=1,2"]])
def test_without_network_and_files_the_way_out_is_named(sweep, cli, monkeypatch, tmp_path):
    monkeypatch.setattr(datasets.MNIST, "mirrors", ["http://127.0.0.1:9/"])
    code, printed = cli("train", *sweep)
    assert code == 1 and "MNIST/raw is missing" in printed and "data=mnist_sample" in printed
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("ranges", [True, False])
def test_a_download_that_breaks_off_is_resumed(ranges, letter, monkeypatch):
    """A server that cannot resume sends ever more of the whole file."""
    asked = []

    def do_get(handler):
        asked.append(start := int(handler.headers.get("Range", "bytes=0-")[6:-1]) if ranges else 0)
        handler.send_response(403 if "anodetect" not in handler.headers["User-Agent"] else 206 if start else 200)
        handler.send_header("Content-Length", str(len(TABLE) - start))
        handler.end_headers()
        handler.wfile.write(TABLE[start:][: 150 * (1 if ranges else len(asked))])

    monkeypatch.setattr(letter.RequestHandlerClass, "do_GET", do_get)
    assert download.goldstein_file("letter").read_bytes() == TABLE
    assert asked == [start * ranges for start in range(0, len(TABLE), 150)]
