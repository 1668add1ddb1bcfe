"""A variable's range, and the numbers at its ends that look like a file's way of saying "no value"."""

import re
from collections import Counter

import numpy as np

# Runs of nines, eights or sevens; the limits of integer types; the loggers' 6999 and 7999.
FILL = re.compile(r"99+(\.9+)?|9\.99+|888+(\.8+)?|7777+|[67]999|255|3276[678]|6553[45]")
HUGE = 1e15


def _could_be_fill(value: np.floating) -> bool:
    return bool(abs(value) >= HUGE or value == 0 or FILL.fullmatch(f"{abs(value):g}"))


def _fill_distance(value: np.floating, count: int) -> float:
    """Return how far beyond the other values, in multiples of their range, a value must lie to count as a fill."""
    if abs(value) >= HUGE:
        return 100
    if value == 0:
        return 5
    return 0.5 if count > 1 else 1


class Range:
    """The extremes, sum and count of a variable's values, which are added a block at a time."""

    def __init__(self) -> None:
        self.size, self.count, self.total = 0, 0, 0.0
        # The range of all but the `ends`, which are the values that could be fills, with their counts.
        self.inner = np.inf, -np.inf
        self.ends: Counter[np.floating] = Counter()

    def add(self, block: np.ndarray) -> "Range":
        values = block[np.isfinite(block)]
        self.size, self.count = self.size + block.size, self.count + values.size
        self.total += float(values.sum(dtype=np.float64))
        for end in (np.min, np.max):
            for _ in range(3):
                if not values.size or not _could_be_fill(value := end(values)):
                    break
                others = values[values != value]
                self.ends[value] += values.size - others.size
                values = others
        if values.size:
            self.inner = min(self.inner[0], float(values.min())), max(self.inner[1], float(values.max()))
        return self

    @property
    def low(self) -> float:
        return min([self.inner[0], *map(float, self.ends)])

    @property
    def high(self) -> float:
        return max([self.inner[1], *map(float, self.ends)])

    @property
    def missing(self) -> float:
        return 1 - self.count / self.size if self.size else 1.0

    def suspects(self) -> dict[float, int]:
        """Return the likely fill values, which lie far from all the others, with their counts."""
        low, high = self.inner
        if not low < high:  # A mask, or a map of nothing but fills.
            return {float(str(value)): count for value, count in self.ends.items() if abs(value) >= 999}
        found = {}
        for value, count in self.ends.items():
            distance = max(low - float(value), float(value) - high)
            if distance > _fill_distance(value, count) * (high - low) and (value or count > 1):
                found[float(str(value))] = count
        return found
