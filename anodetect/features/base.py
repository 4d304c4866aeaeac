"""What all features offer."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from anodetect.data.source import Samples


class Features(nn.Module):
    """Maps a batch of raw input to a batch of `shape`, which follows from the input's shape and the settings alone."""

    shape: tuple[int, ...]
    is_table = False
    fitted = False
    locates = False

    def _load_from_state_dict(self, *arguments: Any) -> None:
        super()._load_from_state_dict(*arguments)
        self.fitted = True

    def learn(self, train: Samples) -> None:
        """Learn whatever the mapping needs."""

    def fit(self, train: Samples) -> None:
        """Learn once, though several detectors may share these features."""
        if not self.fitted:
            self.learn(train)
            self.fitted = True

    def locate(self, x: Tensor, residual: Tensor) -> Tensor:
        """If vector features `locates`: a heat map of where in each image a difference between features lies."""
        raise NotImplementedError

    def extract(self, samples: Samples) -> Tensor:
        """The features of all these samples as one tensor."""
        if self not in samples.extracted:
            z = torch.empty(len(samples), *self.shape, device=samples.device)
            for part, x in zip(z.split(samples.batch_size), samples.batches("Features"), strict=True):
                part.copy_(self(x))
            samples.extracted[self] = z
        return samples.extracted[self]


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
