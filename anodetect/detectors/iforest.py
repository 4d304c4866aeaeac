"""Isolation forest."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from anodetect.config.schema import Count, Scaling, Schema, Several
from anodetect.detectors.base import Detector, Train


def expected_depth(n: np.ndarray) -> np.ndarray:
    """The mean path length in a tree that isolates n samples."""
    return np.where(n <= 2, n - 1, 2 * (np.log(np.maximum(n - 1, 1)) + np.euler_gamma) - 2 * (n - 1) / n)


class IsolationForestConfig(Schema):
    trees: Count
    tree_samples: Several
    scaling: Scaling


class IsolationForest(Detector):
    """Samples that random splits isolate quickly are anomalies (Liu et al. 2008).

    scikit-learn grows the trees. They are kept as tensors, so that a saved model needs no pickle.
    """

    config: IsolationForestConfig
    column: Tensor
    threshold: Tensor
    left: Tensor
    right: Tensor
    depth: Tensor

    def build(self) -> None:
        for name in ("column", "threshold", "left", "right", "depth"):
            self.register_buffer(name, torch.zeros(0))

    def learn(self, z: Tensor, train: Train) -> None:
        from sklearn import ensemble

        size, seed = min(self.config.tree_samples, len(z)), torch.initial_seed() % 2**32
        forest = ensemble.IsolationForest(n_estimators=self.config.trees, max_samples=size, random_state=seed)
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

    def score(self, z: Tensor) -> Tensor:
        columns = z.flatten(1).T
        node = self.left.new_zeros(len(self.left), len(z))
        for _ in range((self.config.tree_samples - 1).bit_length()):
            goes_left = columns.gather(0, self.column.gather(1, node)) <= self.threshold.gather(1, node)
            node = torch.where(goes_left, self.left.gather(1, node), self.right.gather(1, node))
        return 2 ** -self.depth.gather(1, node).mean(0)
