"""Marginal distribution sampling (MDS), which fills a gap with the mean of what was measured in similar weather.

The method is that of Reichstein et al. (2005). Its windows and quality classes are those of ONEFlux, the program that
made FLUXNET2015 (Pastorello et al. 2020).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

MEASURED, GOOD, MEDIUM, POOR = 0, 1, 2, 3
FEWEST_VALUES = 2
# How many gaps are compared with their neighbours at once, which bounds the memory.
GAPS_AT_ONCE = 128


@dataclass(frozen=True)
class Driver:
    """A series by which steps are compared. Two steps are alike if it differs by less than `tolerance`.

    With a `least_tolerance`, the tolerance is the driver's own value, clipped between the two tolerances. For
    radiation, that keeps dusk apart from the night.
    """

    values: np.ndarray
    tolerance: float
    least_tolerance: float | None = None

    @classmethod
    def radiation(cls, watts_per_square_metre: np.ndarray) -> "Driver":
        return cls(watts_per_square_metre, 50.0, least_tolerance=20.0)

    @classmethod
    def temperature(cls, degrees: np.ndarray) -> "Driver":
        return cls(degrees, 2.5)

    @classmethod
    def vapour_pressure_deficit(cls, hectopascals: np.ndarray) -> "Driver":
        return cls(hectopascals, 5.0)

    @classmethod
    def other(cls, values: np.ndarray, spread: float) -> "Driver":
        """Give any other series a tolerance of a third of its standard deviation, about as temperature has."""
        return cls(values, spread / 3)

    def alike(self, gaps: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Tell which of the other steps are like each gap, as (gaps, others). A missing value is like no other."""
        own = self.values[gaps, None]
        tolerance = np.clip(own, self.least_tolerance or self.tolerance, self.tolerance)
        return np.abs(self.values[others] - own) < tolerance


class Filled(NamedTuple):
    """A series with its gaps filled. Where one could not be filled, all three are NaN."""

    values: np.ndarray
    deviation: np.ndarray  # The standard deviation of the values that were averaged, and 0 where it was measured.
    quality: np.ndarray  # 0 is measured, and 1 to 3 are ever poorer fills, as in FLUXNET's flags.


class _Sampler:
    """The state of one filling: each stage fills the gaps that it can, and leaves the others to the next."""

    def __init__(self, target: np.ndarray, wanted: np.ndarray, steps_per_day: float) -> None:
        measured = np.isfinite(target)
        self.measured = np.flatnonzero(measured)
        self.gaps = np.flatnonzero(wanted & ~measured)
        self.day = max(steps_per_day, 1)
        self.hour = int(steps_per_day // 24)
        # Sums of squares lose their precision far from zero.
        self.centre = target[measured].mean() if measured.any() else 0.0
        centred = np.where(measured, target - self.centre, 0)
        self.moments = np.stack([measured, centred, centred**2], axis=1)
        unfilled = np.where(measured, 0.0, np.nan)
        self.filled = Filled(target + unfilled, unfilled, unfilled + MEASURED)

    def look_up(self, drivers: Sequence[Driver], days: int, quality: int) -> None:
        """Average the values that were measured in similar weather less than `days` before or after each gap."""
        if not drivers:
            return
        reach = round(days * self.day)
        sums = np.zeros((len(self.gaps), 3))
        for group in self._neighbouring_gaps(reach):
            gaps = self.gaps[group]
            first, stop = np.searchsorted(self.measured, [gaps[0] - reach + 1, gaps[-1] + reach])
            others = self.measured[first:stop]
            alike = (others > gaps[:, None] - reach) & (others < gaps[:, None] + reach)
            for driver in drivers:
                alike &= driver.alike(gaps, others)
            sums[group] = alike @ self.moments[others]
        self._accept(sums, quality)

    def diurnal_course(self, windows: dict[int, int]) -> None:
        """Average the values within an hour of each gap's time of day, over ever more days before and after it.

        `windows` gives the quality for each number of days that is tried.
        """
        # With the padding, step i is at i + hour + 1, and whatever lies outside the record meets a zero.
        padded = np.pad(self.moments, ((1, 1), (0, 0)))
        hourly = np.stack([np.convolve(moment, np.ones(2 * self.hour + 1)) for moment in padded.T], axis=1)
        sums = np.zeros((len(self.gaps), 3))
        for days in range(max(windows) + 1):
            if not len(self.gaps):
                return
            for shift in {-round(days * self.day), round(days * self.day)}:
                sums += hourly.take(self.gaps + shift + self.hour + 1, axis=0, mode="clip")
            if days in windows:
                sums = sums[~self._accept(sums, windows[days])]

    def _neighbouring_gaps(self, reach: int) -> Iterator[slice]:
        start = 0
        while start < len(self.gaps):
            stop = min(start + GAPS_AT_ONCE, int(np.searchsorted(self.gaps, self.gaps[start] + reach)))
            yield slice(start, stop)
            start = stop

    def _accept(self, sums: np.ndarray, quality: int) -> np.ndarray:
        """Fill the gaps whose count, sum and sum of squares come from enough values, and tell which those were."""
        enough = sums[:, 0] >= FEWEST_VALUES
        count, total, squares = sums[enough].T
        steps = self.gaps[enough]
        self.filled.values[steps] = self.centre + total / count
        self.filled.deviation[steps] = np.sqrt(np.maximum(squares - total**2 / count, 0) / (count - 1))
        self.filled.quality[steps] = quality
        self.gaps = self.gaps[~enough]
        return enough


def fill_gaps(
    target: np.ndarray, drivers: Sequence[Driver], steps_per_day: float, wanted: np.ndarray | None = None
) -> Filled:
    """Fill the NaNs of one site's evenly spaced series, or only those where `wanted` is true.

    The first driver is the main one, which is used alone where all of them together find too few values. For carbon
    fluxes that is radiation, followed by temperature and the vapour pressure deficit. Drivers may have gaps. Without
    any drivers, only the mean diurnal course is used. Where a step is longer than a day, the windows count steps
    instead of days.
    """
    target = np.asarray(target, dtype=np.float64)
    sampler = _Sampler(target, np.ones(len(target), dtype=bool) if wanted is None else wanted, steps_per_day)
    main = drivers[:1]
    sampler.look_up(drivers, 7, GOOD)
    sampler.look_up(drivers, 14, MEDIUM)
    sampler.look_up(main, 7, GOOD)
    sampler.diurnal_course({0: GOOD, 1: MEDIUM, 2: MEDIUM})
    for days in range(21, 78, 7):
        sampler.look_up(drivers, days, MEDIUM if days <= 28 else POOR)
    for days in range(14, 78, 7):
        sampler.look_up(main, days, MEDIUM if days <= 14 else POOR)
    days_in_record = int(len(target) / sampler.day)
    sampler.diurnal_course(dict.fromkeys(range(3, days_in_record + 4, 3), POOR))
    return sampler.filled
