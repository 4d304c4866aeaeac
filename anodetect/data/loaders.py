"""torch's DataLoaders over samples or features."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from anodetect.config.resolve import TABULAR
from anodetect.data.datasets import input_of
from anodetect.data.inputs import source_to_score
from anodetect.data.source import Form, Samples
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
        batch = self.samples.source.form.as_given(self.samples.read(np.atleast_1d(rows), self.strict))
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


def to_score(loader: Any, batch: Any, index: int, form: Form, device: torch.device) -> tuple[Samples, Tensor]:
    """The samples of a loader's batch, and that batch as a source gives it. The loader may be a user's."""
    if (samples := samples_in(loader)) is None:
        if form.kind == "log":
            raise AnodetectError(
                "Batches cut a log apart. Score it with the callback's model.predict or model.monitor."
            )
        source = source_to_score(input_of(batch), form)
        samples = Samples(source, np.arange(len(source)), device=device)
        return samples, samples.read(slice(None)).to(device)
    samples = samples[index * loader.sampler.size :][: len(batch)]
    if form.kind in TABULAR:  # read again, since the values as given have lost their last digits
        return samples, samples.read(slice(None), strict=False).to(device)
    return samples, form.from_given(batch)
