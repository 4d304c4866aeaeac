import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import wandb
from conftest import metrics_of, readings, spawn, write_photos

import anodetect

QUICK = ["data=mnist_sample", "model=vae", "model.steps=30", "digit=1"]


def wandb_records(folder):
    (run,) = Path(folder).glob("wandb/offline-run-*")
    wandb.teardown()  # as at the end of a process: its service writes in the background
    return run, b"".join(path.read_bytes() for path in run.rglob("*") if path.is_file())


def wandb_summary(run):
    command = [sys.executable, "-m", "wandb", "leet", "inspect", "--summary", "--json", run]
    return subprocess.check_output(command, text=True)


def test_each_job_has_its_own_wandb_run(cli, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    monkeypatch.setenv("NETRC", os.devnull)
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
    code, printed = cli("train", "-m", *QUICK, "seed=0,1", "hydra.launcher.n_jobs=1", "out=sweep")
    assert code == 0 and "wandb sync sweep/*/wandb/offline-run-*" in printed
    groups = set()
    for folder in Path("sweep").glob("vae-*"):
        run, records = wandb_records(folder)
        summary = wandb_summary(run)
        assert str(json.loads((folder / "metrics.json").read_text())["auroc"])[:8] in summary
        assert all(name in summary for name in ("train/loss", "train/kl", "val/loss", "test/auroc"))
        assert len(list(run.rglob("most_anomalous*.png"))) == 12
        assert b"kl_weight" in records and folder.name.encode() in records
        drawn = [json.loads(path.read_text())["layout"] for path in run.rglob("*.plotly.json")]
        assert len(drawn) == 4 and any("anomaly: 8" in str(layout) for layout in drawn)
        assert len(json.loads(next(run.rglob("*.table.json")).read_text())["data"]) == 10
        groups.add(records[records.index(b"sweep-") :][:14])
    assert len(groups) == 1


def test_the_users_names_reach_wandb_only_when_shared(cli):
    rows = (
        readings(200)
        .rename(columns={"vibration": "MARKER_column"})
        .assign(MARKER_label=["MARKER_ok"] * 190 + ["MARKER_bad"] * 10)
    )
    rows.assign(MARKER_id=range(200)).to_csv("MARKER.csv", index=False)
    for part in ("train/MARKER_a", "test/MARKER_a", "test/MARKER_b"):
        write_photos(Path("MARKER_photos", part), range(30), size=16)
    table = ["data=table", "data.path=MARKER.csv", "data.label=MARKER_label", "data.normal=MARKER_ok"]
    process = spawn("train.py", *table, "out=table")  # a new process, so that its real command line has the marker
    assert "MARKER_id" in process.communicate()[0] and process.returncode == 0
    cli("train", "data=classes", "data.path=MARKER_photos", "digit=MARKER_a", "model=knn", "features=raw", "out=photos")
    cli("evaluate", "run=table", "input=MARKER.csv", "logger=wandb", "out=scored")
    for folder in ("table", "photos", "scored"):
        records = wandb_records(folder)[1]
        assert b"false_anomaly_rate" in records and b"MARKER" not in records and b"most_anomalous" not in records
    cli("train", *table, "logger.share_data=true", "out=shared")
    assert b"MARKER_bad" in wandb_records("shared")[1]


def test_a_users_own_values_are_logged_against_the_step_without_its_paths(cli):
    own = ["model._target_=own_modules.Autoencoder", "model.note=MARKER", "trainer.max_steps=40", "data=toy"]
    assert (
        cli("train", *own, "callbacks=model_checkpoint", "callbacks.model_checkpoint.dirpath=MARKER", "out=run")[0] == 0
    )
    run, records = wandb_records("run")
    printed = subprocess.check_output([sys.executable, "-m", "wandb", "leet", "inspect", "--json", run], text=True)
    lines = [line for line in printed.splitlines() if "my_loss" in line and "history" in line.lower()]
    assert len(lines) == 20 and all("trainer/global_step" in line for line in lines)
    assert any(
        "metric" in line.lower() and '"*"' in line and "trainer/global_step" in line for line in printed.splitlines()
    )
    assert b"MARKER" not in records


def test_wandb_offline_holds_for_a_user_who_is_logged_in(server, tmp_path):
    server.hangs_at = "never"
    subprocess.run([sys.executable, "-m", "wandb", "offline"], cwd=tmp_path, check=True, capture_output=True)
    spawn("train.py", "data=toy", "model=knn", "report=false", "out=run", cwd=tmp_path).communicate(timeout=120)
    assert metrics_of(tmp_path / "run")["wandb_url"] is None and list(tmp_path.glob("run/wandb/offline-run-*"))


def test_a_logger_that_fails_costs_the_run_nothing(cli, monkeypatch):
    monkeypatch.setattr("wandb.Run.log", lambda *_, **__: 1 / 0)
    code, printed = cli("train", *QUICK, "out=run")
    assert code == 0 and "ZeroDivisionError" in printed and anodetect.load("run")


@pytest.fixture
def server(monkeypatch):
    """Stands in for W&B on the loopback address. It stops answering at the stage that `hangs_at` names."""
    released = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def answer(self, stage, content):
            if ["probe", "start", "upload", "never"].index(httpd.hangs_at) <= stage:
                released.wait()
                return
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

        def do_GET(self):
            self.answer(0, {})

        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if "graphql" not in self.path:
                return self.answer(2, {})
            name = (json.loads(body).get("variables") or {}).get("name")
            run = {"id": "1", "name": name, "displayName": "run", "project": {"name": "p", "entity": {"name": "e"}}}
            self.answer(1, {"data": {"upsertBucket": {"bucket": run}, "viewer": {"id": "1", "entity": "e"}}})

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        monkeypatch.delenv("WANDB_MODE")
        monkeypatch.setenv("NETRC", os.devnull)
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{httpd.server_port}")
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        yield httpd
        released.set()
        httpd.shutdown()


@pytest.mark.parametrize("stage", ["probe", "start", "upload"])
def test_a_server_that_stops_answering_neither_hangs_a_job_nor_costs_its_model(stage, server, tmp_path):
    server.hangs_at = stage
    process = spawn("train.py", "data=toy", "model=knn", "report=false", f"out={tmp_path}")
    printed = process.communicate(timeout=120)[0]
    assert process.returncode == 0 and anodetect.load(tmp_path), printed
    if stage == "upload":
        assert "/e/p/runs/" in (url := metrics_of(tmp_path)["wandb_url"]) and f"W&B: {url}" in printed
        assert "wandb sync" in printed
    else:
        assert "W&B goes on offline" in printed and "wandb sync" in printed
