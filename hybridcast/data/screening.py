"""Screening the data for fill values, outliers, gaps and missing values, and the notices that report them."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from hybridcast.core.domain import Domain
from hybridcast.core.errors import at_named_sites, listing
from hybridcast.core.time_axis import TimeAxis
from hybridcast.data.store import ArrayStore, Index

log = logging.getLogger(__name__)
# Runs of nines, eights or sevens; the limits of integer types; the loggers' 6999 and 7999.
FILL = re.compile(r"99+(\.9+)?|9\.99+|888+(\.8+)?|7777+|[67]999|255|3276[678]|6553[45]")
HUGE = 1e15
# An outlier lies this many times further from the median than any ordinary value does. Floods and cloudbursts don't.
GAP = 200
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

    def add(self, block: np.ndarray) -> None:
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
        fills = {}
        for value, count in self.ends.items():
            distance = max(low - float(value), float(value) - high)
            if distance > _fill_distance(value, count) * (high - low) and (value or count > 1):
                fills[float(str(value))] = count
        return fills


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

    def outliers(self) -> list[tuple[float, str]]:
        """Return and describe the furthest value on each side of the first wide gap in distance from the median."""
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
            if support >= MIN_ORDINARY and (rare or len(levels[beyond]) <= FEW_LEVELS):
                return list(self._outside(levels, counts, levels[ordinary].min(), levels[ordinary].max()))
        return []

    def _outside(self, levels: np.ndarray, counts: np.ndarray, low: float, high: float) -> Iterator[tuple[float, str]]:
        for (value, where), side in ((self.least, levels < low), (self.greatest, levels > high)):
            if count := counts[side].sum():
                more = f", one of {count:,} such values" if count > 1 else ""
                yield value, f"{value:g} {where}{more} (its others there run from about {low:.3g} to {high:.3g})"


class Screen:
    """The check of one variable. Fill values are told from all its sites together, and outliers at each site alone."""

    def __init__(self, name: str) -> None:
        self.name, self.range, self.histogram = name, Range(), Histogram()
        self.outliers: list[tuple[float, str]] = []
        self.first_seen: dict[float, str] = {}

    def add(self, block: np.ndarray, locate: Locator) -> None:
        self.histogram.add(block, locate)
        self.range.add(block)
        for value in self.range.ends:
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
        return [f"{self.name} is {text}" for value, text in self.outliers if np.float32(value) not in fills]


def screening_notices(screens: list[Screen]) -> Iterator[str]:
    """Yield a notice for each kind of value that was found."""
    if fills := [text for screen in screens for text in screen.fill_values()]:
        yield f"These look like fill values: {listing(fills)}. If so, list them in data.missing_values."
    if wild := [text for screen in screens for text in screen.wild_values()]:
        yield (
            f"These values are far from all others, and would distort the scaling and the scores: {listing(wild)}. "
            "If they are wrong, mend the files, or list them in data.missing_values."
        )


def _position(block: np.ndarray, value: np.floating) -> tuple[int, ...]:
    """Return the position at which a value first occurs in a block."""
    first = (block.astype(value.dtype, copy=False) == value).argmax()
    return tuple(int(each) for each in np.unravel_index(first, block.shape))


def describe_gaps(index: Index) -> str | None:
    """Describe the gaps in time, if there are any."""
    starts, stops = index.stretches(index.present)
    before, after = stops[:-1] - 1, starts[1:]
    within = index.site_of[before] == index.site_of[after]
    if not within.any():
        return None
    before, after = before[within], after[within]
    longest = (index.times[after] - index.times[before]).argmax()
    site = at_named_sites([index.sites[index.site_of[after[longest]]]])
    count = "1 gap in time," if len(before) == 1 else f"{len(before):,} gaps in time, the longest"
    return (
        f"{count} between {index.time_axis.format(index.times[before[longest]])} and "
        f"{index.time_axis.format(index.times[after[longest]])}{site}. No window crosses a gap."
    )


def _missing_values(store: ArrayStore, names: tuple[str, ...]) -> str | None:
    """Describe the variables among `names` that have NaNs, with their share and their sites."""
    index, varying = store.index, len(store.index.roles.varying)
    counts = np.zeros((len(index.sites), varying))
    for rows in store.blocks(np.flatnonzero(index.present)):
        np.add.at(counts, index.site_of[rows], np.isnan(store.values[rows]).reshape(len(rows), varying, -1).mean(2))
    statics = np.isnan(index.statics).mean(axis=tuple(range(2, index.statics.ndim)))
    shares = np.concatenate([counts / max(1, index.present.sum()), statics / len(index.sites)], axis=1)
    parts = []
    for name, by_site in zip(index.roles.names, shares.T, strict=True):
        if name in names and by_site.any():
            sites = at_named_sites(np.array(index.sites)[by_site > 0])
            parts.append(f"{name} ({100 * by_site.sum():.2g}%{sites})".replace("1e+02%", "100%"))
    return f"Missing values are masked: {'; '.join(parts)}." if parts else None


def log_summary(store: ArrayStore, names: tuple[str, ...]) -> None:
    """Log what the store holds, and warn of its gaps and of the missing values of `names`."""
    for each in store.paired.values():
        log_summary(each, each.index.roles.names)
    index = store.index
    log.info(
        f"{'Simulated data' if index.synthetic else 'Data'}: {listing(index.roles.targets)}; "
        f"{index.domain.describe(len(index.sites))}; {index.present.sum():,} steps of {index.time_axis.span()}, "
        f"{index.period()}"
    )
    for notice in filter(None, [describe_gaps(index), _missing_values(store, names)]):
        log.warning(notice)


@contextmanager
def recorded_warnings() -> Iterator[list[str]]:
    """Collect the warnings that the package logs within the block, and let each through only once."""
    warnings: list[str] = []
    package = logging.getLogger("hybridcast")
    onward = logging.Logger(package.name, package.getEffectiveLevel())
    onward.handlers, onward.parent, onward.propagate = package.handlers, package.parent, package.propagate

    class Recorder(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.levelno >= logging.WARNING:
                if record.getMessage() in warnings:
                    return
                warnings.append(record.getMessage())
            if record.levelno >= onward.level:
                onward.handle(record)

    level = package.level
    package.handlers, package.propagate = [Recorder()], False
    package.setLevel(min(onward.level, logging.WARNING))  # The rank that reads the files may be one that is kept quiet.
    try:
        yield warnings
    finally:
        package.handlers, package.propagate = onward.handlers, onward.propagate
        package.setLevel(level)
