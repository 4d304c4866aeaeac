"""What every source of samples offers."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, Protocol

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anodetect.conformal.marks import Frame
from anodetect.conformal.sizes import Guarantee
from anodetect.console import progress
from anodetect.errors import AnodetectError

UNKNOWN = -1
ROW = "row:"
"""In `data.exclude`, this tells a table's rows from its columns."""
VALUES_PER_BATCH = 2**20
MOST_PER_BATCH = 4096


def digests_of(contents: Iterable[Any]) -> np.ndarray:
    return np.frombuffer(b"".join(hashlib.sha256(content).digest()[:8] for content in contents), np.int64)


def prints_of(batch: Tensor) -> np.ndarray:
    """Of the first 11 bits of each value's mantissa."""
    rounded = ((batch.cpu() + 0.0).flatten(1).contiguous().view(torch.int32) + 2**11 >> 12).numpy()
    hashes = pd.util.hash_array(rounded.ravel()).reshape(rounded.shape)
    return (hashes @ np.arange(1, 2 * rounded.shape[1], 2, dtype=np.uint64)).view(np.int64)


class Form(Protocol):
    """How raw samples become tensors. It is learned from the training split and saved with the model."""

    @property
    def kind(self) -> str:
        """grey or colour (small images), photo, table, or log."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def as_given(self, x: Tensor) -> Tensor:
        """A source's batch with the values that the user knows, which is how loaders and users' modules get it."""

    def from_given(self, x: Tensor) -> Tensor:
        """The inverse."""


class Source(ABC):
    """Samples with their ids and whatever else is known of them. Every array has one entry for each sample."""

    form: Form

    def __init__(self, name: str, ids: np.ndarray) -> None:
        self.name, self.ids = name, ids
        self.classes: np.ndarray | None = None
        self.is_anomaly = np.full(len(ids), UNKNOWN, dtype=np.int8)
        self.in_test = np.zeros(len(ids), dtype=bool)
        self.groups: np.ndarray | None = None
        self.strata: np.ndarray | None = None
        self.run_length = 1
        """Samples are split in runs of so many, where neighbours in the file share an origin that is not recorded."""
        self.origin_length = 1
        """One sample from each stretch of so many is about independent of the others."""
        self.in_time_order = False
        """Whether samples were found to depend on those before them. The latest groups are then the ones held out."""
        self.chosen_class: str | list[str] | None = None
        """The name of the class that the setting singles out, or those of several."""
        self.is_development = False
        """Whether `in_test` is the development split."""
        self.for_development: np.ndarray | None = None
        """The samples of a test set that are its development split too."""
        self.errors: dict[int, str] = {}
        """Why a sample could not be read, by index. `batch` gives zeros in its place."""

    def __len__(self) -> int:
        return len(self.ids)

    def names_of(self, indices: np.ndarray) -> dict[str, np.ndarray]:
        """The columns that name these samples in results, `id` among them."""
        return {"id": self.ids[indices]}

    def named(self, name: Any) -> np.ndarray:
        """The indices of the samples that an entry of `data.exclude` stands for."""
        if not (number := str(name).removeprefix(ROW)).isdecimal() or int(number) >= len(self):
            raise AnodetectError(f"{self.name} has no sample {name} to exclude. They count from 0 to {len(self) - 1}.")
        return np.array([int(number)])

    def entries_for(self, indices: np.ndarray) -> list[Any]:
        """The inverse."""
        return self.ids[indices].tolist()

    def exclude(self, names: Iterable[Any]) -> None:
        """These samples are neither learned from nor tested."""
        for indices in map(self.named, names):
            self.is_anomaly[indices], self.in_test[indices] = UNKNOWN, False

    def by_age(self, indices: np.ndarray) -> np.ndarray:
        """These samples with the latest last, if they are `in_time_order`."""
        return indices

    def require_suitable(self, guarantee: Guarantee, config: dict[str, Any]) -> None:  # noqa: B027
        """Refuse a training that cannot work on samples of this kind."""

    @abstractmethod
    def learn_form(self, indices: np.ndarray, to_cross: bool = False) -> Form:
        """The form that suits these samples. If they are `to_cross`-calibrate, it must hardly depend on any one."""

    def frames_of(self, indices: np.ndarray) -> list[Frame]:
        """Of images that have been in a batch: where a heat map lies in each."""
        return []

    def loses_by_crossing(self, indices: np.ndarray) -> bool:
        """Whether that form would lack something."""
        return False

    def at_own_size(self, form: Any) -> Form:
        """The form for a user's own module, which expects images of the size that it was given."""
        return form

    @abstractmethod
    def digests(self, indices: np.ndarray) -> np.ndarray:
        """A 64-bit hash of each sample's content, whatever its place and form."""

    def prints(self, indices: np.ndarray) -> np.ndarray:
        """A hash of each sample as a detector gets it, up to rounding: the same from a file, an array or a frame."""
        parts = np.array_split(indices, 1 + len(indices) * prod(self.form.shape) // VALUES_PER_BATCH)
        return np.concatenate([prints_of(self.batch(part)) for part in parts if len(part)])

    def conform(self, form: Any) -> None:
        """Give batches in this form from now on."""
        self.form = form

    @abstractmethod
    def batch(self, indices: np.ndarray) -> Tensor:
        """The samples as float32: (n, channels, height, width) between 0 and 1, or (n, columns)."""

    def infer_groups(self, indices: np.ndarray) -> np.ndarray | None:
        """A group for each of these samples, shared by copies and the like; None if all stand alone."""
        return None

    def groups_of(self, indices: np.ndarray) -> np.ndarray | None:
        return self.infer_groups(indices) if self.groups is None else self.groups[indices]

    def to(self, device: torch.device) -> None:  # noqa: B027
        """Move whatever is held in memory."""

    def require_readable(self, indices: np.ndarray) -> None:
        if self.errors and len(broken := indices[np.isin(indices, list(self.errors))]):
            raise AnodetectError(f"{self.name}: {self.errors[broken[0]]}")


@dataclass
class Samples:
    """Some of a source's samples, iterated in batches of bounded size."""

    source: Source
    indices: np.ndarray
    groups: np.ndarray | None = None
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    extracted: dict[Any, tuple[np.ndarray, Any]] = field(default_factory=dict)
    """Features that are already computed, with the indices of their samples. All subsets share this."""
    calibrate_too: bool = False
    """Whether these training samples are cross-calibrated. What is not refitted must hardly depend on them."""
    part_of: int = 0
    """For a refit without a fold, the number of all training samples. What grows with it must be as for those."""

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: np.ndarray | slice) -> "Samples":
        groups = None if self.groups is None else self.groups[rows]
        return replace(self, indices=self.indices[rows], groups=groups)

    @property
    def batch_size(self) -> int:
        return min(MOST_PER_BATCH, max(1, VALUES_PER_BATCH // prod(self.source.form.shape)))

    def at_most(self, n: int) -> "Samples":
        """A subset drawn with torch's random state."""
        return self if len(self) <= n else self[np.sort(torch.randperm(len(self))[:n].numpy())]

    def read(self, rows: np.ndarray | slice, strict: bool = True) -> Tensor:
        """With `strict`, a sample that cannot be read is an error."""
        x = self.source.batch(self.indices[rows])
        if strict:
            self.source.require_readable(self.indices[rows])
        return x

    def batches(self, description: str, strict: bool = True) -> Iterator[Tensor]:
        with progress(len(self), description) as bar:
            for start in range(0, len(self), self.batch_size):
                yield (x := self.read(slice(start, start + self.batch_size), strict).to(self.device))
                bar.update(len(x))
