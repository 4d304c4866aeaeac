"""What all features offer."""

from collections.abc import Callable, Iterator
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from anodetect.console import progress
from anodetect.data.source import Samples


class Features(nn.Module):
    """Maps a batch of raw input to a batch of `shape`, which follows from the input's shape and the settings alone."""

    shape: tuple[int, ...]
    is_table = False
    fitted = False
    locates = False
    is_fixed = False
    """Whether they are the same for any training data."""
    identity: Any = None
    """Of what they have learned. A copy has the same, and so finds the features that its original computed."""

    def _load_from_state_dict(self, *arguments: Any) -> None:
        super()._load_from_state_dict(*arguments)
        self.fitted, self.identity = True, uuid4()

    def learn(self, train: Samples) -> None:
        """Learn whatever the mapping needs."""

    def fit(self, train: Samples) -> None:
        """Learn once, though several detectors may share these features."""
        if not self.fitted:
            self.learn(train)
            self.fitted, self.identity = True, uuid4()

    def locate(self, x: Tensor, residual: Tensor) -> Tensor:
        """If vector features `locates`: a heat map of where in each image a difference between features lies."""
        raise NotImplementedError

    def places_of(self, samples: Samples) -> np.ndarray:
        """Where each sample lies among those whose features are kept, or -1."""
        if self.identity not in samples.extracted:
            return np.full(len(samples), -1)
        return pd.Index(samples.extracted[self.identity][0]).get_indexer(samples.indices)

    def known_among(self, samples: Samples) -> Samples:
        """Those whose features a detector has extracted to learn from them; all, if that is not known."""
        is_kept = self.places_of(samples) >= 0
        return samples[is_kept] if is_kept.any() else samples

    def batches(self, samples: Samples, description: str = "Features") -> Iterator[Tensor]:
        """Those that `extract` has kept are not computed again."""
        places, size = self.places_of(samples), samples.batch_size
        with progress(len(samples), description) as bar:
            for rows in np.split(np.arange(len(samples)), range(size, len(samples), size)):
                z, is_kept = torch.empty(len(rows), *self.shape, device=samples.device), places[rows] >= 0
                if is_kept.any():
                    z[torch.from_numpy(is_kept)] = samples.extracted[self.identity][1][places[rows[is_kept]]].to(
                        z.device
                    )
                if not is_kept.all():
                    z[torch.from_numpy(~is_kept)] = self(samples.read(rows[~is_kept]).to(z.device))
                yield z
                bar.update(len(rows))

    def extract(self, samples: Samples) -> Tensor:
        """The features of all these samples as one tensor. The largest such tensor is kept with the samples."""
        indices, kept = samples.extracted.get(self.identity, (np.zeros(0), None))
        if kept is not None and (places := self.places_of(samples)).min(initial=0) >= 0:
            return (kept if np.array_equal(indices, samples.indices) else kept[places]).to(samples.device)
        z = torch.empty(len(samples), *self.shape, device=samples.device)
        for part, computed in zip(z.split(samples.batch_size), self.batches(samples), strict=True):
            part.copy_(computed)
        if len(samples) > len(indices) and self.fitted:
            samples.extracted[self.identity] = samples.indices, z
        return z


def in_equal_chunks(function: Callable[[Tensor], Tensor], x: Tensor, size: int) -> Tensor:
    """Apply a function to chunks of one size, padding the last.

    Kernels round differently for different batch sizes. Low precision or an iterative search would amplify that
    until a score depended on its batch.
    """
    results = []
    for chunk in x.split(size):
        padded = torch.cat([chunk, chunk.new_zeros(size - len(chunk), *chunk.shape[1:])])
        results.append(function(padded)[: len(chunk)])
    return torch.cat(results)
