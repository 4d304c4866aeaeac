"""A user's torch Dataset or DataLoader."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset, RandomSampler, SubsetRandomSampler

from anodetect.errors import AnodetectError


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
    """All samples, read once: as one tensor, or as a list of images."""
    if isinstance(given, DataLoader):
        parts, join = [input_of(batch) for batch in _in_order(given)], torch.cat
    else:
        items: Any = given if isinstance(given, IterableDataset) else map(given.__getitem__, range(len(given)))  # type: ignore[arg-type]
        parts, join = [input_of(item) for item in items], torch.stack
    if parts and isinstance(parts[0], Image.Image):
        return parts
    try:
        tensors = [torch.as_tensor(part) for part in parts]
        samples = [sample for batch in tensors for sample in batch] if join is torch.cat else tensors
        return samples if len({sample.shape for sample in samples}) > 1 else join(tensors)
    except (RuntimeError, TypeError, ValueError):
        raise AnodetectError(
            f"The {type(given).__name__} must give at least one sample, and all as tensors, arrays or PIL images."
        ) from None
