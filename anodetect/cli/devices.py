"""Share the machine's GPUs and cores among the jobs of a sweep."""

import gc
import hashlib
import os
import socket
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from joblib import cpu_count

from anodetect.devices import device_for, gpus_for
from anodetect.files import cache_dir


def parallel_jobs(trainer: dict[str, Any]) -> int:
    """Several jobs on each GPU, as one small model leaves it idle; without one, a job on each core."""
    gpus = len(gpus_for(trainer))
    return max(gpus, min(gpus * trainer["jobs_per_gpu"], cpu_count())) if gpus else cpu_count()


@contextmanager
def gpu_slot(gpus: list[int], per_gpu: int, locks: Path, last: int | None = None) -> Iterator[int]:
    """Hold a place on the GPU that has the first free one. Jobs differ in length, so a fixed order would idle GPUs."""
    locks.mkdir(parents=True, exist_ok=True)
    # A worker returns to its `last` GPU if it can, since it keeps memory on every one that it has used.
    places = sorted(product(range(per_gpu), gpus), key=lambda place: place[1] != last)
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
def job_device(trainer: dict[str, Any]) -> Iterator[torch.device]:
    if not (gpus := gpus_for(trainer)):
        yield device_for(trainer)
        return
    # Device numbers mean something only on one host and under one list of visible devices.
    scope = f"{socket.gethostname()} {os.environ.get('CUDA_VISIBLE_DEVICES')} {os.environ.get('SLURM_JOB_ID')}"
    locks = cache_dir() / "slots" / hashlib.sha256(scope.encode()).hexdigest()[:12]
    last = max(gpus, key=torch.cuda.max_memory_reserved) if torch.cuda.is_initialized() else None
    with gpu_slot(gpus, trainer["jobs_per_gpu"], locks, last) as gpu, torch.cuda.device(gpu):
        try:
            yield device_for(trainer, gpu)
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # which hold the job's tensors
            raise
        finally:
            gc.collect()
            torch.cuda.empty_cache()
