"""Screening the data for fill values, negative amounts and outliers, and the notices that report them."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from hybridcast.core.errors import MAX_LISTED, listing
from hybridcast.core.terminal import pasteable
from hybridcast.data.outliers import BITS, Histogram, Locator, may_have_outliers, position_of, shifted
from hybridcast.data.roles import SOURCE_NAME, is_rain
from hybridcast.io.missing import key_for

# Runs of nines, with 996 to 998 for kinds of missing value; runs of eights or sevens; the limits of integer types; the
# loggers' 6999 and 7999.
FILL = re.compile(r"99+(\.9+)?|99+(\.9*)?[678]|9\.99+|888+(\.8+)?|7777+|[67]999|255|3276[678]|6553[45]")
# A variable may hold this many codes beyond each end of its values.
MAX_CODES = 5
# What can't be negative, by its name or its description, unless it is a difference.
AMOUNT = re.compile(r"(?<![a-z])(rain|precip|prcp|ppt(?![a-z])|snowfall|snow.?depth|sunshine)", re.IGNORECASE)
DIFFERENCE = re.compile(r"anom|diff|change|bias|error|minus|index|log|standardi|normali|tenden|evap", re.IGNORECASE)
# Packing and interpolation leave negative rain of less than this share of the heaviest.
ROUNDING = 1e-3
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

    def add(self, block: np.ndarray) -> None:
        values = block[np.isfinite(block)]
        self.size, self.count = self.size + block.size, self.count + values.size
        self.total += float(values.sum(dtype=np.float64))
        for end in (np.minimum, np.maximum):
            for _ in range(MAX_CODES):
                if not values.size or not _could_be_fill(value := end.reduce(values)):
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
            # Beside much smaller values, such as the 0 of no snow, 997 is a code too.
            least = 996 if min(map(abs, (self.low, self.high))) < 500 else 999
            return {float(str(value)): count for value, count in self.ends.items() if abs(value) >= least}
        fills = {}
        for value, count in self.ends.items():
            distance = max(low - float(value), float(value) - high)
            if distance > _fill_distance(value, count) * (high - low) and (value or count > 1):
                fills[float(str(value))] = count
        return fills


class Screen:
    """The check of one variable. Fill values are told from all its sites together, and outliers at each site alone."""

    def __init__(self, name: str, attributes: Mapping[str, str] | None = None) -> None:
        self.name, self.attributes = name, attributes or {}
        self.range, self.histogram = Range(), Histogram()
        self.negatives: Counter[float] = Counter()  # Its first few negative values, with their counts.
        self.zeros = 0
        self.outliers: list[tuple[float, str]] = []
        self.first_seen: dict[float, str] = {}

    def add(self, block: np.ndarray, locate: Locator) -> None:
        self.histogram.add(block, locate)
        self._tally(block, locate)

    def add_sites(self, values: np.ndarray, edges: np.ndarray, locate: Locator) -> None:
        """Add the whole series of several sites, each of which runs from one of the `edges` to the next."""
        self._tally(values, locate)
        for site in np.flatnonzero(may_have_outliers(values, edges)):
            self.histogram.add(values[edges[site] : edges[site + 1]], shifted(locate, edges[site]))
            self.end_site()

    def _tally(self, block: np.ndarray, locate: Locator) -> None:
        self.range.add(block)
        if len(self.negatives) <= MAX_CODES:
            self.zeros += int(np.count_nonzero(block == 0))
            if (below := block[block < 0]).size:
                values, counts = np.unique(below[: 2**BITS], return_counts=True)
                self.negatives.update(dict(zip(values[: 2 * MAX_CODES].tolist(), counts.tolist(), strict=False)))
        for value in self.range.ends:
            if float(str(value)) not in self.first_seen:
                self.first_seen[float(str(value))] = locate(position_of(block, value))

    def end_site(self) -> None:
        self.outliers += self.histogram.outliers()
        self.histogram = Histogram()

    def fill_values(self) -> list[str]:
        return [
            f"{value:g} in {self.name} (first {self.first_seen[value]})" for value in self.range.suspects() if value
        ]

    def remedy(self, codes: list[float]) -> str:
        """Return the setting that masks these codes in this variable alone."""
        texts = [f"{code:.8g}" for code in codes]
        value = texts[0] if len(texts) == 1 else f"[{','.join(texts)}]"
        return pasteable(f"data.missing_values.{key_for(self.attributes.get(SOURCE_NAME, self.name))}={value}")

    def negative_amounts(self) -> str | None:
        """Describe the negative values of what can't be negative, unless they are fill values or mere rounding."""
        fills = {np.float32(value) for value in self.range.suspects()}
        least = -ROUNDING * max(self.range.inner[1], 0)
        found = sorted(value for value in self.negatives if value < least and np.float32(value) not in fills)
        if not found:
            return None
        words = f"{self.name} {self.attributes.get('long_name', '')}"
        named = (is_rain(self.name, self.attributes) or AMOUNT.search(words)) and not DIFFERENCE.search(words)
        # Whatever its name, a series of dry days and of large amounts has no place for one negative number.
        intermittent = self.zeros > 0.2 * self.range.count and self.range.inner[1] > 20 * -found[0]
        if not named and not (intermittent and len(self.negatives) == 1 and self.negatives[found[0]] > 1):
            return None
        if len(self.negatives) > MAX_CODES:
            return f"{self.name} is negative, down to {self.range.low:g}, as such an amount can't be. Check its sign."
        return (
            f"{self.name} is negative, at {listing(f'{value:g}' for value in found)}, as an amount such as rain can't "
            f"be. That may be a code for a trace, or for no value. {self.remedy(found)} would mask it."
        )

    def wild_values(self) -> list[str]:
        """Describe the outliers that are no fill values."""
        fills = {np.float32(value) for value in self.range.suspects()}
        return [f"{self.name} is {text}" for value, text in self.outliers if np.float32(value) not in fills]


def screening_notices(screens: list[Screen]) -> Iterator[str]:
    """Yield a notice for each kind of value that was found."""
    if fills := [text for screen in screens for text in screen.fill_values()]:
        codes = {screen: sorted(filter(None, screen.range.suspects())) for screen in screens}
        remedies = " ".join([screen.remedy(each) for screen, each in codes.items() if each][:MAX_LISTED])
        yield f"These look like fill values: {listing(fills)}. If so, mask them with {remedies}"
    yield from filter(None, (screen.negative_amounts() for screen in screens))
    if wild := [text for screen in screens for text in screen.wild_values()]:
        yield (
            f"These values are far from all others, and would distort the scaling and the scores: {listing(wild)}. "
            "If they are wrong, mend the files, or list them in data.missing_values."
        )


@contextmanager
def recorded_warnings() -> Iterator[list[str]]:
    """Collect the warnings that the package logs within the block, and let each message through only once."""
    warnings: list[str] = []
    said: set[str] = set()
    package = logging.getLogger("hybridcast")
    onward = logging.Logger(package.name, package.getEffectiveLevel())
    onward.handlers, onward.parent, onward.propagate = package.handlers, package.parent, package.propagate

    class Recorder(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.getMessage() in said:
                return
            said.add(record.getMessage())
            if record.levelno >= logging.WARNING:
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
