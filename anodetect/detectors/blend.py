"""The default for tables: nearest neighbours, and the checks that see what those miss."""

import numpy as np
import torch
from torch import Tensor

from anodetect.config.schema import NotNegative, Positive, Scaling, Schema, Several
from anodetect.data.splits import folds_of
from anodetect.detectors.base import Detector, Train, in_chunks
from anodetect.detectors.forest import Forest
from anodetect.detectors.gaussian import linear_errors
from anodetect.detectors.hull import hull_distance
from anodetect.detectors.local_knn import spacing_of
from anodetect.detectors.marginals import Fence, Tails, drifting
from anodetect.detectors.neighbours import Bank, TreeBank

MOST_REFERENCE, FOLDS = 2000, 10
TREES, TREE_SAMPLES = 100, 256
CAP = 2.5
"""In standard deviations. Beyond it, the neighbours have said all that they can, and the other checks rank a row."""
RAMP = (0.985, 0.998)
"""Between these quantiles of the training rows, a check goes from saying nothing to saying all."""
ROWS_A_COLUMN, ROWS_FOR_SPACING = 8, 500
FEW_COLUMNS = 8
DRIFTING_WEIGHT = 0.1
MOST_WANDERING = 1.5
"""Wandering is the logarithm of how much further a row is from other groups than their rows are from each other."""
OUTSIDE = 100.0
"""More than all other terms can add up to."""


class BlendConfig(Schema):
    k: Several
    ridge: Positive
    most: Several
    forest_weight: NotNegative
    relation_weight: NotNegative
    tail_weight: NotNegative
    scaling: Scaling


class Blend(Detector):
    """A sum of five terms, each blind to something that another one sees.

    - Neighbours: the mean standardised logarithm of the scores of `hull` and `local_knn`, from one search. It ranks
      most rows, and finds broken relations of any shape.
    - An isolation forest, for rows at the edge of the data in several columns, where a hull reaches too far.
    - The largest error in predicting a column linearly from the others, which many columns would drown.
    - The rarest single value. It counts for less the more columns there are, since one of many is always rare.
    - A fence: a value far outside all training values puts its row above every row without one.

    The forest and the prediction count only where hardly any training row scores as high. But where rows lie much
    further from other groups than from their own, as in a process that wanders, neighbours say little about a new row.
    The forest then counts for every row. And a column that drifts has shown only a few of its levels, so it counts for
    little among the neighbours and not at all for its rare values. Otherwise later rows would break the rate.

    Cross-calibration refits it for each fold. It then does without the forest, which is slow to grow and adds nothing
    on so few rows, and without the prediction unless there are 8 rows for each column. The local spacing, which few
    rows measure badly, counts in full only from 500.
    """

    config: BlendConfig
    spacing: Tensor
    mean: Tensor
    errors: Tensor
    usual: Tensor
    ramps: Tensor
    steady: Tensor
    forest_slope: Tensor
    is_steady = True

    def build(self) -> None:
        self.bank, self.forest, self.tails, self.fence = TreeBank(), Forest(), Tails(), Fence()
        for name in ("spacing", "mean", "errors", "usual", "ramps", "forest_slope", "steady"):
            self.register_buffer(name, torch.zeros(0))

    def fit(self, samples: Train) -> None:
        """The fence sees every row, though the bank holds only `most`."""
        self.features.fit(samples)
        x = self.features.extract(samples).flatten(1)
        self.steady = ~drifting(x)
        rows = torch.randperm(len(x))[: self.config.most].sort().values
        reference = torch.randperm(len(rows))[:MOST_REFERENCE]
        self.forest.grow(x[rows[reference]], 0 if samples.calibrate_too else TREES, TREE_SAMPLES)
        points, kept, checks = self._measure(x, rows, reference, samples)

        distances = self._held_out_distances(points, kept, reference, samples[rows.numpy()].groups)
        unit = 0.1 * distances.mean(0) + 1e-6
        deviation, mean = torch.std_mean((distances / unit).asinh(), 0)
        self.usual = torch.stack([unit, mean, deviation.clamp(min=0.1)])
        wandering = distances[:, 1].median().log().clamp(0, MOST_WANDERING)
        self.forest_slope = 2 * wandering / checks[:, 0].std().clamp(min=0.01)

    def refitted(self, samples: Train) -> "Blend":
        """It keeps the scale of the distances, which takes most of the time and hardly changes."""
        twin, rows = self.twin(), torch.randperm(len(samples))[: self.config.most].sort().values
        reference = torch.randperm(len(rows))[:MOST_REFERENCE]
        twin._measure(self.features.extract(samples).flatten(1), rows, reference, samples)
        return twin

    @property
    def _weights(self) -> Tensor:
        return torch.where(self.steady, 1.0, DRIFTING_WEIGHT)

    def _measure(self, x: Tensor, rows: Tensor, reference: Tensor, samples: Train) -> tuple[Tensor, Tensor, Tensor]:
        """Learn from these `rows` of x. Returns their points, those that the bank kept, and the reference's checks."""
        total = samples.part_of or len(x)
        self.fence.fit(x)
        z = self.scaler.fit(x[rows], min(total, self.config.most))(x[rows])
        kept = self.bank.fit(points := z * self._weights, copies=self.config.k, skips_self=True)
        self.spacing = spacing_of(self.bank, points[kept], self.config.k)
        self.mean, self.errors = linear_errors(z)
        self.tails.fit((x := x[rows[reference]]) * self.steady, min(total, self.config.most, MOST_REFERENCE))

        checks = self._checks(z[reference], x)
        start, end = checks.quantile(checks.new_tensor(RAMP), 0)
        # Where few or equal values leave those quantiles close together, a ramp must not become a step.
        self.ramps = torch.stack([start, torch.maximum(end - start, 0.3 * checks.std(0)) + 1e-3 * start + 1e-6])
        if samples.calibrate_too:
            self.spacing = self.spacing ** min(1, total / ROWS_FOR_SPACING)
        if samples.calibrate_too and total < ROWS_A_COLUMN * self.width:
            self.ramps[0, 1] = torch.inf
        return points, kept, checks

    def _held_out_distances(self, z: Tensor, kept: Tensor, reference: Tensor, groups: np.ndarray | None) -> Tensor:
        """Those of the reference rows, each from the rows of other groups, as a new row's would be."""
        by_group = folds_of(groups, len(z), FOLDS)
        fold = torch.from_numpy(by_group if by_group.any() else np.arange(len(z)) % FOLDS)
        found = []
        for number in fold[reference].unique():
            others, bank = fold[kept.cpu()] != number, Bank()
            others |= not others.any()  # all rows are equal
            own = bank.fit(z[kept[others]], copies=self.config.k, skips_self=True)
            found.append(self._distances(z[reference[fold[reference] == number]], bank, self.spacing[others][own]))
        return torch.cat(found)

    def _distances(self, z: Tensor, bank: Bank, spacing: Tensor) -> Tensor:
        """To the neighbours' hull, and to the two nearest over the spacing around the five nearest."""
        distances, neighbours = bank.search_centred(queries := bank.centred(z), self.config.k)
        local = distances[:, :2].mean(1) / spacing[neighbours[:, :5]].mean(1)
        return torch.stack([hull_distance(queries, bank.points, neighbours, self.config.ridge), local], 1).double()

    def _checks(self, z: Tensor, x: Tensor) -> Tensor:
        """Two columns: the isolation of the unscaled rows `x`, and the largest error of a linear prediction."""
        relation = ((z - self.mean).double() @ self.errors.double()).abs().amax(1)
        return torch.stack([self.forest.isolation(x, TREE_SAMPLES), relation], 1)

    def _score(self, z: Tensor) -> Tensor:
        config, x = self.config, self.scaler.inverse(z)
        unit, mean, deviation = self.usual
        near = (((self._distances(z * self._weights, self.bank, self.spacing) / unit).asinh() - mean) / deviation).mean(
            1
        )
        checks, (start, length) = self._checks(z, x), self.ramps
        isolation = checks[:, 0]
        forest, relation = ((checks - start) / length).clamp(0, 1).T
        tail = self.tails(x * self.steady) * min(1, FEW_COLUMNS / self.width) ** 2
        outside = self.fence(x)
        return (
            CAP * (1 + (near / CAP).tanh())
            + 0.02 * near.asinh()  # which keeps the order beyond the cap
            + config.forest_weight * forest
            + self.forest_slope * isolation
            + config.relation_weight * relation
            + config.tail_weight * tail
            + torch.where(outside > 1, OUTSIDE + outside.log(), 0)
        )

    def score(self, z: Tensor) -> Tensor:
        return in_chunks(self._score, z.flatten(1), 2048)

    def remembered(self) -> Tensor:
        return self.bank.stored() / self._weights

    def explain(self, z: Tensor) -> Tensor:
        """The offset from the neighbours, less what the other columns' offsets account for."""
        offset = self.bank.offset(z.flatten(1) * self._weights, self.config.k) / self._weights
        return (offset @ (self.errors / self.errors.diag())).view_as(z)
