"""torch's DataLoaders over samples or features, and the way back from a user's Dataset or DataLoader."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils import data
from torch.utils.data import DataLoader, Dataset, RandomSampler, SubsetRandomSampler

from anodetect.data.source import Samples
from anodetect.errors import AnodetectError


class SampleSet(Dataset[Tensor]):
    """Indexed by a whole batch at once, which is many times as fast as collating one. `guard` may forbid reading."""

    def __init__(self, samples: Samples, strict: bool = True, guard: Callable[[], None] | None = None) -> None:
        self.samples, self.strict, self.guard = samples, strict, guard

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, rows: Any) -> Tensor:
        if self.guard is not None:
            self.guard()
        batch = self.samples.read(np.atleast_1d(rows), self.strict)
        return batch if np.ndim(rows) else batch[0]


@dataclass
class _Batches:
    """The rows of each batch, as one array."""

    rows: np.ndarray
    size: int
    shuffle: bool
    drop_last: bool

    def __len__(self) -> int:
        return len(self.rows) // self.size if self.drop_last else -(-len(self.rows) // self.size)

    def __iter__(self) -> Iterator[np.ndarray]:
        rows = self.rows[torch.randperm(len(self.rows)).numpy()] if self.shuffle else self.rows
        return (rows[i * self.size : (i + 1) * self.size] for i in range(len(self)))


def loader(
    dataset: Any, size: int, shuffle: bool = False, drop_last: bool = False, rows: np.ndarray | None = None
) -> DataLoader[Tensor]:
    """Over a `SampleSet` or a tensor, or some of its `rows`. A batch is one tensor."""
    rows = np.arange(len(dataset)) if rows is None else rows
    return DataLoader(dataset, batch_size=None, sampler=_Batches(rows, size, shuffle, drop_last))


def samples_in(loader: Any) -> Samples | None:
    """What a loader of this module reads; None for any other."""
    return loader.dataset.samples if isinstance(getattr(loader, "dataset", None), SampleSet) else None


def input_of(item: Any) -> Any:
    """The sample or batch itself, without any label that comes with it."""
    if isinstance(item, Mapping):
        if (key := next((key for key in ("image", "x") if key in item), None)) is None and len(item) > 1:
            raise AnodetectError(f"The items have the keys {list(item)}. Name the sample's key 'image' or 'x'.")
        return item[key or next(iter(item))]
    return item[0] if isinstance(item, tuple | list) and not np.isscalar(item[0]) else item


def _in_order(given: DataLoader[Any]) -> DataLoader[Any]:
    """Results come in the order of the data set, and a seed fixes the split, so shuffling is undone."""
    if not isinstance(given.sampler, RandomSampler | SubsetRandomSampler) or given.batch_size is None:
        return given
    order = sorted(map(int, getattr(given.sampler, "indices", range(len(given.dataset)))))  # type: ignore[arg-type]
    return DataLoader(
        given.dataset, given.batch_size, sampler=order, num_workers=given.num_workers, collate_fn=given.collate_fn
    )


def unpacked(given: Dataset[Any] | DataLoader[Any]) -> Any:
    """All samples, read once: as one tensor, or as a list of PIL images."""
    if isinstance(given, DataLoader):
        parts, join = [input_of(batch) for batch in _in_order(given)], torch.cat
    else:
        items: Any = given if isinstance(given, data.IterableDataset) else map(given.__getitem__, range(len(given)))  # type: ignore[arg-type]
        parts, join = [input_of(item) for item in items], torch.stack
    if parts and isinstance(parts[0], Image.Image):
        return parts
    try:
        return join([torch.as_tensor(part) for part in parts])
    except (RuntimeError, TypeError, ValueError):
        raise AnodetectError(
            f"The {type(given).__name__} must give at least one sample, and all as tensors or arrays of one shape, or "
            "as PIL images."
        ) from None
