"""Look back along a log. What each machine's last row leaves is kept, so a log may come in any pieces."""

import numpy as np

Memory = dict[str, dict[str, np.ndarray]]
"""By machine, and then by the name that each running value is given. Saved monitors hold these names."""
TINY = 1e-30
"""Keeps a fading mean from becoming a subnormal number, with which processors are slow."""


class Past:
    """The next rows of a log: machine after machine, each in time order. All values are (rows, columns)."""

    def __init__(self, memory: Memory, machines: np.ndarray) -> None:
        self.rows = np.arange(len(machines))
        self.is_first = np.append(True, machines[1:] != machines[:-1])
        self.firsts = np.flatnonzero(self.is_first)
        self.lasts = np.append(self.firsts[1:], len(machines)) - 1
        self.names: list[str] = machines[self.firsts].tolist()
        self.machine = self.is_first.cumsum() - 1
        """For each row, the place of its machine among the `names`."""
        self.kept = [memory.setdefault(name, {}) for name in self.names]
        here = (self.rows - self.firsts[self.machine])[:, None]
        self.number = self.carried("rows", here, 0.0)[self.machine] + here + 1
        """Of each row among all that its machine has had, from 1."""
        self.keep("rows", self.number)

    def carried(self, name: str, x: np.ndarray, otherwise: float) -> np.ndarray:
        """What each machine's last row before these has left, as wide as `x`."""
        return np.array([own[name] if name in own else np.full(x.shape[1], otherwise) for own in self.kept])

    def keep(self, name: str, x: np.ndarray) -> None:
        for own, last in zip(self.kept, x[self.lasts], strict=True):
            own[name] = last

    def previous(self, name: str, x: np.ndarray, otherwise: float = 0.0) -> np.ndarray:
        """The row before each row."""
        before = np.empty_like(x)
        before[1:], before[self.firsts] = x[:-1], self.carried(name, x, otherwise)
        self.keep(name, x)
        return before

    def latest(self, name: str, x: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
        """Each NaN replaced by the last value before it."""
        if (is_empty := np.isnan(x)).any():
            x = x.copy()
            x[self.firsts] = np.where(is_empty[self.firsts], self.carried(name, x, otherwise), x[self.firsts])
            is_empty[self.firsts] = False
            x = np.take_along_axis(x, np.maximum.accumulate(self.rows[:, None] * ~is_empty), 0)
        self.keep(name, x)
        return x

    def since(self, name: str, happens: np.ndarray) -> np.ndarray:
        """How many rows ago it last happened: 0 where it does."""
        return self.number - self.latest(name, np.where(happens, self.number, np.nan), 0.0)

    def total(self, name: str, x: np.ndarray) -> np.ndarray:
        """The sum of each machine's rows so far."""
        sums = x.cumsum(0)
        sums += (self.carried(name, x, 0.0) - (sums - x)[self.firsts])[self.machine]
        self.keep(name, sums)
        return sums

    def median(self, name: str, x: np.ndarray) -> np.ndarray:
        """Of each row and the two before it, which leaves single wild values out."""
        last = np.where(self.number < 2, x, self.previous(f"{name}, last", x))
        before = np.where(self.number < 3, last, self.previous(f"{name}, last but one", last))
        return x.clip(np.minimum(last, before), np.maximum(last, before))

    def mean(self, name: str, x: np.ndarray, half_life: float, restarts: np.ndarray | None = None) -> np.ndarray:
        """A running mean in which a row's weight halves every `half_life` rows. It starts, and `restarts`, from 0."""
        from scipy.signal import lfilter

        fading = 0.5 ** (1 / half_life)
        mean = lfilter([1 - fading], [1, -fading], x + TINY, axis=0)
        # That ran on across each start. What it took along is exchanged for what belongs there.
        is_start = self.is_first if restarts is None else self.is_first | restarts
        starts, stretch = np.flatnonzero(is_start), is_start.cumsum() - 1
        belongs = self.carried(name, x, 0.0)[self.machine[starts]]
        if restarts is not None:
            belongs[restarts[starts]] = 0
        belongs[1:] -= mean[starts[1:] - 1]
        mean += belongs[stretch] * (fading ** (self.rows - starts[stretch] + 1))[:, None]
        self.keep(name, mean)
        return mean
