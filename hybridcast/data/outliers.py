"""Finding the values that lie far beyond all others of their site or grid, and saying where they are."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from hybridcast.core.domain import Domain
from hybridcast.core.time_axis import TimeAxis

# An outlier lies this many times further from the median than any ordinary value does. Floods and cloudbursts don't.
GAP = 200
# What hardly varies may still change by its own size, so values within this share of the median are ordinary.
OWN_SIZE = 1 / 16
# It takes this many ordinary values, other than 0, to know what is ordinary.
MIN_ORDINARY = 30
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


def shifted(locate: Locator, start: int) -> Locator:
    """Return the locator of the part of a series that begins at `start`."""
    return lambda position: locate((start + position[0],))


def position_of(block: np.ndarray, value: np.floating) -> tuple[int, ...]:
    """Return the position at which a value first occurs in a block."""
    first = (block.astype(value.dtype, copy=False) == value).argmax()
    return tuple(int(each) for each in np.unravel_index(first, block.shape))


class Histogram:
    """The values of one variable at one site or on one grid, taken a block at a time."""

    def __init__(self) -> None:
        self.bins, self.counts = np.empty(0, np.uint32), np.empty(0, int)
        # Each extreme comes with a function that says where it lies, which is seldom asked.
        self.least: tuple[float, Callable[[], str]] = np.inf, str
        self.greatest: tuple[float, Callable[[], str]] = -np.inf, str
        # Sites are many, and most come as one short block that shows at a glance to have no outlier.
        self.waiting: tuple[np.ndarray, Locator] | None = None

    def add(self, block: np.ndarray, locate: Locator) -> None:
        if self.waiting is None and not self.bins.size and block.size <= 2**BITS:
            self.waiting = block, locate
            return
        self._count_waiting()
        self._count(block, locate)

    def _count_waiting(self) -> None:
        if self.waiting:
            self._count(*self.waiting)
        self.waiting = None

    def _count(self, block: np.ndarray, locate: Locator) -> None:
        values = block[np.isfinite(block)].astype(np.float32, copy=False)
        if not values.size:
            return
        if (least := values.min()) < self.least[0]:
            self.least = float(least), partial(locate, position_of(block, least))
        if (greatest := values.max()) > self.greatest[0]:
            self.greatest = float(greatest), partial(locate, position_of(block, greatest))
        counts = np.bincount(values.view(np.uint32) >> BITS, minlength=2**BITS)
        counts[self.bins] += self.counts
        self.bins = np.flatnonzero(counts > 0).astype(np.uint32)
        self.counts = counts[self.bins]

    def outliers(self) -> list[tuple[float, str]]:
        """Return and describe the furthest value on each side of the first wide gap in distance from the median."""
        if self.waiting and _is_compact(self.waiting[0]):
            return []
        self._count_waiting()
        if not self.bins.size:
            return []
        levels, counts = (self.bins << BITS).view(np.float32).astype(float), self.counts
        rising = levels.argsort()
        median = levels[rising[counts[rising].cumsum().searchsorted(counts.sum() / 2)]]
        order = np.abs(levels - median).argsort()
        levels, counts = levels[order], counts[order]
        distances = np.abs(levels - median)
        reach = np.maximum(distances, OWN_SIZE * abs(median))
        for last in np.flatnonzero(distances[1:] > GAP * reach[:-1]):
            ordinary, beyond = slice(last + 1), slice(last + 1, None)
            support = counts[ordinary][levels[ordinary] != 0].sum()
            rare = counts[beyond].sum() <= RARE_SHARE * support
            if support >= MIN_ORDINARY and (rare or len(levels[beyond]) <= FEW_LEVELS):
                return list(self._outside(levels, counts, levels[ordinary].min(), levels[ordinary].max()))
        return []

    def _outside(self, levels: np.ndarray, counts: np.ndarray, low: float, high: float) -> Iterator[tuple[float, str]]:
        for (value, where), side in ((self.least, levels < low), (self.greatest, levels > high)):
            if count := counts[side].sum():
                more = f", one of {count:,} such values" if count > 1 else ""
                yield value, f"{value:g} {where()}{more} (its others there run from about {low:.3g} to {high:.3g})"


def _is_compact(block: np.ndarray) -> bool:
    """Tell whether even the furthest value lies too near the ordinary ones to be an outlier."""
    values = np.sort(block, axis=None)
    values = values[: values.searchsorted(np.inf)]
    if len(values) <= MIN_ORDINARY:
        return True
    median, nonzero = float(values[(len(values) - 1) // 2]), values[values != 0]
    if len(nonzero) < MIN_ORDINARY:
        return True
    # No fewer values than these count as ordinary.
    nearest = np.partition(np.abs(nonzero - median), MIN_ORDINARY - 1)[MIN_ORDINARY - 1]
    return float(values[-1]) - float(values[0]) <= 0.9 * GAP * max(float(nearest), OWN_SIZE * abs(median))


def may_have_outliers(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Mark the series between the `edges`, but for those whose median is too large beside their range for that."""
    starts = edges[:-1]
    with np.errstate(over="ignore"):
        ranges = np.fmax.reduceat(values, starts) - np.fmin.reduceat(values, starts)
    least = np.repeat(ranges / np.float32(0.9 * GAP * OWN_SIZE), np.diff(edges))
    large = np.add.reduceat(values >= least, starts, dtype=np.int32)
    return 2 * large <= np.diff(edges)
