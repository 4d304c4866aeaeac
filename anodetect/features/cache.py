"""Features on disk, keyed by each sample's content, so that the jobs of a sweep extract them once."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor

from anodetect.errors import AnodetectError
from anodetect.files import cache_dir

SHARDS = 8
active = ContextVar("active", default=False)


@contextmanager
def caching() -> Iterator[None]:
    """Use the cache within this block. Outside it, a deployed model leaves no trace of what it scores."""
    token = active.set(True)
    try:
        yield
    finally:
        active.reset(token)


def cached(function: Callable[[Tensor], Tensor], x: Tensor, settings: str, width: int) -> Tensor:
    """`function(x)`, computed only for samples that are new. `settings` must identify the function.

    Each shard has a lock. Workers take free shards first, so they share out a batch that they all need.
    """
    keys = [hashlib.sha256(sample).digest() for sample in x.cpu().contiguous().numpy()]
    shard_of = np.array([key[0] % SHARDS for key in keys])
    folder, z = cache_dir() / "features" / settings, np.empty((len(x), width), dtype=np.float32)

    def fill(path: Path, rows: list[int]) -> None:
        with closing(sqlite3.connect(path)) as store, store:
            store.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, value BLOB)")
            missing = []
            for row in rows:
                if found := store.execute("SELECT value FROM features WHERE key = ?", (keys[row],)).fetchone():
                    z[row] = np.frombuffer(found[0], dtype=np.float32)
                else:
                    missing.append(row)
            if missing:
                z[missing] = function(x[missing]).cpu().numpy()
                store.executemany("REPLACE INTO features VALUES (?, ?)", ((keys[r], z[r].tobytes()) for r in missing))

    queue = [(shard, False) for shard in np.unique(shard_of)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for shard, wait in queue:
            try:
                with FileLock(folder / f"{shard}.lock", blocking=wait):
                    fill(folder / f"{shard}.sqlite", np.flatnonzero(shard_of == shard).tolist())
            except Timeout:
                queue.append((shard, True))
    except (OSError, sqlite3.Error) as error:
        raise AnodetectError(
            f"The feature cache {folder} cannot be used ({error}). Delete it, or set ANODETECT_CACHE_DIR to a "
            "writable folder, or set features.cache=false."
        ) from None
    return torch.from_numpy(z).to(x.device)
