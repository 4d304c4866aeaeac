"""Isolation trees (Liu et al. 2008). scikit-learn grows them; they are kept as tensors, so a model needs no pickle."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence


def expected_depth(n: np.ndarray) -> np.ndarray:
    """The mean path length in a tree that isolates n samples."""
    return np.where(n <= 2, n - 1, 2 * (np.log(np.maximum(n - 1, 1)) + np.euler_gamma) - 2 * (n - 1) / n)


class Forest(nn.Module):
    column: Tensor
    threshold: Tensor
    left: Tensor
    right: Tensor
    depth: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("column", "threshold", "left", "right", "depth"):
            self.register_buffer(name, torch.zeros(0))

    def grow(self, z: Tensor, count: int, samples: int) -> None:
        """So many trees, each from so many of the samples."""
        if not count:
            self.left = self.left[:0]
            return
        from sklearn import ensemble

        size, seed = min(samples, len(z)), torch.initial_seed() % 2**32
        forest = ensemble.IsolationForest(n_estimators=count, max_samples=size, random_state=seed)
        trees = [estimator.tree_ for estimator in forest.fit(z.flatten(1).cpu().numpy()).estimators_]

        def stacked(arrays: list[np.ndarray]) -> Tensor:
            return pad_sequence([torch.tensor(array) for array in arrays], batch_first=True).to(z.device)

        def staying_at_leaves(children: np.ndarray) -> np.ndarray:
            return np.where(children < 0, np.arange(len(children)), children)

        self.column = stacked([tree.feature.clip(min=0) for tree in trees])
        self.threshold = stacked([tree.threshold for tree in trees])
        self.left = stacked([staying_at_leaves(tree.children_left) for tree in trees])
        self.right = stacked([staying_at_leaves(tree.children_right) for tree in trees])
        depths = [tree.compute_node_depths() - 1 + expected_depth(tree.n_node_samples) for tree in trees]
        self.depth = stacked(depths) / max(1.0, float(expected_depth(np.array(size))))

    def isolation(self, z: Tensor, samples: int) -> Tensor:
        """From 0 to 1, and higher for what few splits isolate. `samples` is that of `grow`, and bounds the depth."""
        if not len(self.left):
            return z.new_zeros(len(z), dtype=torch.float64)
        columns, children = z.flatten(1).T.contiguous(), torch.stack([self.left, self.right], 2).flatten(1)
        node = self.left.new_zeros(len(self.left), len(z))
        for _ in range((samples - 1).bit_length()):
            goes_right = columns.gather(0, self.column.gather(1, node)) > self.threshold.gather(1, node)
            node = children.gather(1, node.mul_(2).add_(goes_right))
        return 2 ** -self.depth.gather(1, node).mean(0)
