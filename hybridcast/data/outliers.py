"""Finding the values that can't be true, among all that are decoded."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from hybridcast.core.domain import Domain
from hybridcast.core.errors import listing
from hybridcast.core.time_axis import TimeAxis
from hybridcast.data.ranges import Range

# An outlier lies this many times further from the median than any ordinary value does. Floods and cloudbursts don't.
GAP = 200
# It takes this many ordinary values, other than 0, to know what is ordinary.
LEAST_ORDINARY = 30
# Values beyond a gap are a second kind of weather, such as rain above drizzle, if they are both common and varied.
RARE_SHARE, FEW_LEVELS = 0.01, 3
# A histogram counts by a float32's leading half: its sign, its exponent and 7 bits. Bins are then under 1% wide.
BITS = 16

# From a position in a block of values to its place and time, in words.
Locator = Callable[[tuple[int, ...]], str]


def locator(site: str, domain: Domain, time_axis: TimeAxis | None = None, times: np.ndarray | None = None) -> Locator:
    """Return the locator of one site's or grid's (time, *space) values. A static map has no times."""

    def locate(position: tuple[int, ...]) -> str:
        place = domain.place(site, position)
        if time_axis is None or times is None:
            return f"at {place}"
        return f"at {place} on {time_axis.format(times[position[0]])}"

    return locate


@dataclass(frozen=True)
class Outlier:
    """The furthest of `count` values that lie far outside the range, `low` to `high`, of all the others."""

    value: float
    where: str
    count: int
    low: float
    high: float

    def describe(self, name: str) -> str:
        more = f", one of {self.count:,} such values" if self.count > 1 else ""
        others = f"its others there run from about {self.low:.3g} to {self.high:.3g}"
        return f"{name} is {self.value:g} {self.where}{more} ({others})"


class Histogram:
    """The values of one variable at one site or on one grid, taken a block at a time."""

    def __init__(self) -> None:
        self.counts = np.zeros(2**BITS, int)
        self.least, self.greatest = (np.inf, ""), (-np.inf, "")

    def add(self, block: np.ndarray, locate: Locator) -> None:
        values = block[np.isfinite(block)].astype(np.float32, copy=False)
        if not values.size:
            return
        if (least := values.min()) < self.least[0]:
            self.least = float(least), locate(_position(block, least))
        if (greatest := values.max()) > self.greatest[0]:
            self.greatest = float(greatest), locate(_position(block, greatest))
        self.counts += np.bincount(values.view(np.uint32) >> BITS, minlength=2**BITS)

    def outliers(self) -> list[Outlier]:
        """Return what lies beyond the first wide gap in the distances from the median: one below and one above."""
        bins = np.flatnonzero(self.counts)
        if not bins.size:
            return []
        levels, counts = (bins.astype(np.uint32) << BITS).view(np.float32).astype(float), self.counts[bins]
        median = np.quantile(levels, 0.5, weights=counts, method="inverted_cdf")
        order = np.abs(levels - median).argsort()
        levels, counts = levels[order], counts[order]
        distances = np.abs(levels - median)
        reach = np.maximum(distances, abs(median) / 16)  # What hardly varies may still change by its own size.
        for last in np.flatnonzero(distances[1:] > GAP * reach[:-1]):
            ordinary, beyond = slice(last + 1), slice(last + 1, None)
            support = counts[ordinary][levels[ordinary] != 0].sum()
            rare = counts[beyond].sum() <= RARE_SHARE * support
            if support >= LEAST_ORDINARY and (rare or len(levels[beyond]) <= FEW_LEVELS):
                low, high = float(levels[ordinary].min()), float(levels[ordinary].max())
                sides = (self.least, levels < low), (self.greatest, levels > high)
                return [Outlier(*end, int(counts[side].sum()), low, high) for end, side in sides if side.any()]
        return []


class Screen:
    """The check of one variable. Fill values are told from all its sites together, and outliers at each site alone."""

    def __init__(self, name: str) -> None:
        self.name, self.range, self.histogram = name, Range(), Histogram()
        self.outliers: list[Outlier] = []
        self.first_seen: dict[float, str] = {}

    def add(self, block: np.ndarray, locate: Locator) -> None:
        self.histogram.add(block, locate)
        for value in self.range.add(block).ends:
            if float(str(value)) not in self.first_seen:
                self.first_seen[float(str(value))] = locate(_position(block, value))

    def end_site(self) -> None:
        self.outliers += self.histogram.outliers()
        self.histogram = Histogram()

    def fill_values(self) -> list[str]:
        return [
            f"{value:g} in {self.name} (first {self.first_seen[value]})" for value in self.range.suspects() if value
        ]

    def wild_values(self) -> list[str]:
        """Describe the outliers that are no fill values."""
        fills = {np.float32(value) for value in self.range.suspects()}
        return [each.describe(self.name) for each in self.outliers if np.float32(each.value) not in fills]


def findings(screens: list[Screen]) -> Iterator[str]:
    """Yield a notice for each kind of value that was found."""
    if fills := [text for screen in screens for text in screen.fill_values()]:
        yield f"These look like fill values: {listing(fills)}. If so, list them in data.missing_values."
    if wild := [text for screen in screens for text in screen.wild_values()]:
        yield (
            f"These values are far from all others, and would distort the scaling and the scores: {listing(wild)}. "
            "If they are wrong, mend the files, or list them in data.missing_values."
        )


def _position(block: np.ndarray, value: np.floating) -> tuple[int, ...]:
    found = (block.astype(value.dtype, copy=False) == value).argmax()
    return tuple(int(each) for each in np.unravel_index(found, block.shape))
