"""Share the machine's GPUs and cores among the jobs of a sweep."""

import hashlib
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from joblib import cpu_count

from anodetect.files import cache_dir


def gpu_count(trainer: dict[str, Any]) -> int:
    if trainer["accelerator"] == "cpu":
        return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0  # a driver that is too old still counts them


def parallel_jobs(trainer: dict[str, Any]) -> int:
    """Several jobs on each GPU, as one small model leaves it idle; without one, a job on each core."""
    gpus = gpu_count(trainer)
    return max(gpus, min(gpus * trainer["jobs_per_gpu"], cpu_count())) if gpus else cpu_count()


@contextmanager
def gpu_slot(gpus: int, per_gpu: int, locks: Path, last: int | None = None) -> Iterator[int]:
    """Hold a place on the GPU that has the first free one. Jobs differ in length, so a fixed order would idle GPUs."""
    locks.mkdir(parents=True, exist_ok=True)
    # A worker returns to its `last` GPU if it can, since it keeps memory on every one that it has used.
    places = sorted(product(range(per_gpu), range(gpus)), key=lambda place: place[1] != last)
    while True:
        for place, gpu in places:
            try:
                held = FileLock(locks / f"{gpu}-{place}.lock").acquire(blocking=False)
            except Timeout:
                continue
            with held:
                yield gpu
            return
        time.sleep(0.2)


@contextmanager
def job_device(trainer: dict[str, Any]) -> Iterator[Any]:
    import torch

    from anodetect.trainer import default_device

    if not (gpus := gpu_count(trainer)):
        yield default_device(trainer["accelerator"])
        return
    # Device numbers mean something only on one host and under one list of visible devices.
    scope = f"{socket.gethostname()} {os.environ.get('CUDA_VISIBLE_DEVICES')} {os.environ.get('SLURM_JOB_ID')}"
    locks = cache_dir() / "slots" / hashlib.sha256(scope.encode()).hexdigest()[:12]
    last = (
        max(range(gpus), key=lambda gpu: torch.cuda.max_memory_reserved(gpu)) if torch.cuda.is_initialized() else None
    )
    with gpu_slot(gpus, trainer["jobs_per_gpu"], locks, last) as gpu, torch.cuda.device(gpu):
        yield torch.device("cuda", gpu)
        torch.cuda.empty_cache()
