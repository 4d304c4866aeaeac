"""What each column says by itself: how rare a value is, and whether it is far outside all that training saw."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SAME = 1e-4
"""Values this close, as a share of their column's range, are equal up to rounding."""
RARELY = 0.01
FEWEST_STEPS, MOST_ROWS = 200, 50_000
HEAVY = 8
"""A column has heavy tails if its range is so many times that between its quartiles."""


def drifting(x: Tensor) -> Tensor:
    """Which columns drift slowly up and down from row to row, as a room's temperature does.

    A column that the table is sorted or clustered by changes slowly too, but only one way, or no more over eight rows
    than over one.
    """
    x = x[:MOST_ROWS]
    if len(x) < FEWEST_STEPS:
        return x.new_zeros(x.shape[1], dtype=torch.bool)
    steps = x.diff(dim=0)
    short, long = ((x[lag:] - x[:-lag]).abs().kthvalue(3 * len(x) // 4, 0).values for lag in (1, 8))
    rises, falls = (steps > 0).sum(0), (steps < 0).sum(0)
    is_slow, turns = steps.var(0) < 0.05 * x.var(0), torch.minimum(rises, falls) > 0.25 * (rises + falls)
    return is_slow & turns & (short < 0.7 * long)


class Tails(nn.Module):
    """The surprise, -log p, at the rarest value of a row. p is the share of training rows that have as rare a one."""

    columns: Tensor
    rarest: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("columns", "rarest"):
            self.register_buffer(name, torch.zeros(0))

    def fit(self, x: Tensor, part_of: int = 0) -> None:
        """If the rows are `part_of` more, the missing ones count as ordinary."""
        self.columns = x.T.sort().values.contiguous()
        self.rarest = F.pad(self._fewest_as_extreme(x).sort().values, (0, max(0, part_of - len(x))), value=len(x))

    def _fewest_as_extreme(self, x: Tensor) -> Tensor:
        values, slack = x.T.contiguous(), SAME * (self.columns[:, -1:] - self.columns[:, :1])
        up_to = torch.searchsorted(self.columns, values + slack, right=True)
        from_on = self.columns.shape[1] - torch.searchsorted(self.columns, values - slack)
        return torch.minimum(up_to, from_on).amin(0)

    def forward(self, x: Tensor) -> Tensor:
        as_rare = torch.searchsorted(self.rarest, self._fewest_as_extreme(x).clamp(min=1), right=True)
        return -((as_rare + 1) / (len(self.rarest) + 1)).log()


class Fence(nn.Module):
    """How far a row lies outside the training values, in margins. Above 1, it is far outside.

    A column's margin is as wide as its range, and that of a constant column is next to nothing. The margins of
    constant and heavy-tailed columns widen if more than 1 in 100 training rows would be outside those of the others.
    Such rows would use up the alarms.
    """

    low: Tensor
    high: Tensor
    margin: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("low", "high", "margin"):
            self.register_buffer(name, torch.zeros(0))

    def fit(self, x: Tensor) -> None:
        (highest, rows_of_highest), (lowest, rows_of_lowest) = x.topk(2, 0), x.topk(2, 0, largest=False)
        self.low, self.high = lowest[0], highest[0]
        # Only a column's highest and lowest row can be outside the others.
        rows = torch.cat([rows_of_highest[0], rows_of_lowest[0]])
        beyond = torch.cat([highest[0] - highest[1], lowest[1] - lowest[0]])
        range_of_others = torch.cat([highest[1] - lowest[0], highest[0] - lowest[1]])
        allowed, is_alone = max(1, int(RARELY * len(x))), range_of_others == 0

        def usual(excess: Tensor) -> Tensor:
            """What all but the allowed rows stay within."""
            return x.new_zeros(len(x)).scatter_reduce(0, rows, excess, "amax").topk(allowed + 1).values[-1]

        in_ranges = usual(torch.where(is_alone, 0, beyond / range_of_others)).clamp(min=1)
        some = x[:: 1 + len(x) // MOST_ROWS]
        first_quartile, third_quartile = (some.kthvalue(1 + n * len(some) // 4, 0).values for n in (1, 3))
        in_ranges = torch.where(self.high - self.low > HEAVY * (third_quartile - first_quartile), in_ranges, 1)
        off_a_constant = usual(torch.where(is_alone, beyond, 0)).clamp(min=1e-12)
        self.margin = torch.where(self.high > self.low, in_ranges * (self.high - self.low), 2 * off_a_constant)

    def forward(self, x: Tensor) -> Tensor:
        return (torch.maximum(x - self.high, self.low - x).double() / self.margin).amax(1)
