import os
import shlex
import signal
import time
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest
from conftest import spawn

from anodetect.cli import devices
from anodetect.cli.arguments import Arguments
from anodetect.cli.plan import make_plan
from anodetect.report.published import published

HERE = ["logger=none", "hydra.launcher.n_jobs=1", "out=sweep"]


@pytest.mark.parametrize(
    ("arguments", "jobs"), [("paper", 120), ("paper digit=3 model=vae", 2), ("cifar10", 70), ("tabular", 70)]
)
def test_experiments_have_the_papers_runs(arguments, jobs, monkeypatch):
    monkeypatch.setattr("sys.argv", ["train.py", "-m", *f"experiment={arguments}".split()])
    plan = make_plan(Arguments("train"))
    assert len({job.folder for job in plan.jobs}) == jobs
    for config in (job.config for job in plan.jobs):
        data, model = config["data"], config["model"]
        theirs = published(
            data["source"], config["setting"] if data.get("setting") else "", model.get("label") or model["name"]
        )
        assert len(theirs) == 10 or (data["source"], model["name"]) == ("mnist", "nl_invs")


def test_a_failed_job_is_named_and_the_others_finish(cli):
    code, printed = cli("train", "-m", "data=mnist_sample", "model=knn,lof", "model.k=3", "alpha=0.1,0.001", *HERE)
    assert (
        code == 1 and "knn-mnist_sample-one_vs_all-0-seed0-alpha_0.001" in printed and "needs at least 999" in printed
    )
    summary = pd.read_csv("sweep/summary.csv")
    assert list(summary)[:6] == ["model", "data", "setting", "digit", "seed", "alpha"]
    assert summary["model"].tolist() == ["knn", "lof"] and f"{summary['auroc'][1]:.3f}" in printed
    assert "AUROC on mnist_sample, one_vs_all" in cli("report", "sweep")[1]


def test_a_sweep_can_be_extended_but_not_changed(cli):
    cli("train", "-m", "data=toy", "model=knn", "seed=0,1", *HERE)
    written = {path: path.stat().st_mtime_ns for path in Path("sweep").glob("knn-*/*")}
    assert cli("train", "-m", "data=toy", "model=knn,lof", "seed=0,1", *HERE)[0] == 0
    assert "holds a finished run with alpha=0.05" in cli("train", "-m", "data=toy", "model=knn", "alpha=0.1", *HERE)[1]
    assert len(pd.read_csv("sweep/summary.csv")) == 4 and written == {path: path.stat().st_mtime_ns for path in written}


def test_runs_with_other_settings_are_not_averaged_or_mixed_in(cli):
    cli("train", "-m", "data=toy", "model=knn", *HERE)
    printed = cli("train", "-m", "data=toy", "model=knn", "seed=1", "model.k=9", "tsne=true", *HERE)[1]
    assert "knn model.k=1" in printed and "knn model.k=9" in printed and "tsne=False" not in printed
    assert "lof alpha=0.1" in cli("train", "-m", "data=toy", "model=lof", "alpha=0.1", *HERE)[1]
    assert "holds a sweep" in cli("train", "data=toy", "out=sweep")[1]


def test_a_narrowed_experiment_launches_each_job_once(cli, monkeypatch):
    launched = []
    monkeypatch.setattr("anodetect.cli.job.train_job", lambda *_, job, **record: launched.append(job))
    cli("train", "experiment=paper", "data=mnist_sample", "model=vae,drocc", "digit=3", "model.steps=1", *HERE)
    assert launched == [0, 1, 2, 3]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


@pytest.mark.parametrize("how", ["ctrl-c", "kill -9"])
def test_the_printed_command_finishes_an_interrupted_sweep(how, cli):
    arguments = [
        "-m",
        "data=toy",
        "model=vae",
        "model.steps=130",
        "seed=range(6)",
        "logger=none",
        "hydra.launcher.n_jobs=2",
    ]
    process = spawn("train.py", *arguments, start_new_session=True)
    done = wait_for(lambda: list(Path("outputs").glob("*/*/metrics.json")))[0]
    os.killpg(process.pid, signal.SIGINT) if how == "ctrl-c" else process.kill()
    printed = process.communicate(timeout=60)[0]  # returns only once the workers, which share the pipe, have ended
    assert process.returncode != 0 and len(list(Path("outputs").glob("*/*/metrics.json"))) < 6
    assert how == "kill -9" or "Traceback" not in printed
    written = done.stat().st_mtime_ns
    assert cli("train", *shlex.split(printed.splitlines()[1])[2:], "hydra.launcher.n_jobs=1")[0] == 0
    assert pd.read_csv(done.parent.parent / "summary.csv")["seed"].tolist() == list(range(6))
    assert done.stat().st_mtime_ns == written


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="finds the workers through /proc")
def test_the_sweep_outlives_a_killed_worker(tmp_path):
    arguments = [
        "-m",
        "data=toy",
        "model=vae",
        "model.steps=320",
        "seed=range(3)",
        "logger=none",
        "hydra.launcher.n_jobs=2",
    ]
    process = spawn("train.py", *arguments, f"out={tmp_path}")
    wait_for(lambda: list(tmp_path.glob("*/config.yaml")))
    children = [
        pid for file in Path(f"/proc/{process.pid}/task").glob("*/children") for pid in file.read_text().split()
    ]
    os.kill(
        next(int(pid) for pid in children if b"LokyProcess" in Path(f"/proc/{pid}/cmdline").read_bytes()),
        signal.SIGKILL,
    )
    assert "Traceback" not in process.communicate(timeout=200)[0] and process.returncode == 0
    assert pd.read_csv(tmp_path / "summary.csv")["seed"].tolist() == [0, 1, 2]


def test_gpu_slots_fill_evenly_and_a_freed_one_is_taken_next(tmp_path):
    jobs = [ExitStack() for _ in range(7)]
    assert [job.enter_context(devices.gpu_slot([0, 1, 2], 2, tmp_path)) for job in jobs[:6]] == [0, 1, 2, 0, 1, 2]
    jobs[4].close()
    assert jobs[6].enter_context(devices.gpu_slot([0, 1, 2], 2, tmp_path)) == 1
    for job in jobs:
        job.close()


@pytest.mark.parametrize(
    ("gpus", "accelerator", "jobs"), [(0, "auto", 16), (1, "auto", 4), (3, "auto", 12), (8, "auto", 16), (3, "cpu", 16)]
)
def test_a_sweep_uses_the_whole_machine(gpus, accelerator, jobs, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: gpus)
    monkeypatch.setattr("torch.cuda.is_available", lambda: gpus > 0)
    monkeypatch.setattr(devices, "cpu_count", lambda: 16)
    assert devices.parallel_jobs({"accelerator": accelerator, "devices": 1, "jobs_per_gpu": 4}) == jobs
