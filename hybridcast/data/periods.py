"""The periods of a tidy Dataset's values: each variable's own step, and the step that the files have as a whole."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import xarray as xr

from hybridcast.core.data_settings import Coarsening
from hybridcast.core.periods import RECORDED
from hybridcast.core.spacing import HOUR, REGULAR_SHARE, commonest, on_the_clock, period_lengths, usual_step
from hybridcast.core.time_axis import DAY, TimeAxis, to_seconds
from hybridcast.core.trajectories import TRAJECTORY
from hybridcast.data.intervals import Intervals, Lattice, is_enough, least_coverage

# It takes so many values to show that a variable has a coarser step than the files' rows.
MIN_VALUES = 4
# The attribute of a driver whose step is coarser than the run's. It holds that step, such as `1d`.
HELD = "held_from"
# Samples are given the longest of these steps that most of them lie apart. Each divides the steps that users ask for.
SAMPLE_STEPS = (1, 60, 300, 900, HOUR, DAY)


def has_values(tidy: xr.Dataset, name: str, site: int) -> np.ndarray:
    """Mark the times at which a variable has a value at a site, or the files have a map of it."""
    variable = tidy.variables[name]
    if "site" in variable.dims:
        return ~np.isnan(np.take(variable.data, site, variable.dims.index("site")))
    marks = variable.attrs.get(RECORDED)
    if TRAJECTORY in tidy.dims:
        return tidy[marks if marks in tidy.coords else "recorded"].to_numpy()[site]
    return tidy[marks].to_numpy() if marks in tidy.coords else np.ones(tidy.sizes["time"], bool)


def count_records(tidy: xr.Dataset) -> int:
    """Count the sites, or the trajectories of maps."""
    return tidy.sizes.get("site") or tidy.sizes.get(TRAJECTORY, 1)


def count_values(tidy: xr.Dataset, name: str) -> np.ndarray:
    """Count the times that `has_values` marks, for each site."""
    variable = tidy.variables[name]
    if "site" in variable.dims:
        return np.count_nonzero(~np.isnan(variable.transpose("site", "time").to_numpy()), axis=1)
    return np.array([has_values(tidy, name, site).sum() for site in range(count_records(tidy))])


def own_step(times: np.ndarray, native: TimeAxis) -> TimeAxis | None:
    """Return the step of one variable within rows of the `native` step, or None if its times are irregular samples."""
    if len(times) < MIN_VALUES:
        return native
    step = usual_step(times, native.calendar)
    if step is None or step.months or step.duration <= native.duration:
        return step
    # Values that are a multiple of the rows' step apart only by chance have gaps, and no step of their own.
    counts = np.diff(times) / step.seconds
    return step if np.mean(np.abs(counts - np.rint(counts)) < 0.2) >= 0.9 and np.median(counts) < 1.2 else None


def variable_step(tidy: xr.Dataset, name: str, native: TimeAxis) -> TimeAxis:
    """Return a variable's step at the first site that has enough of it to tell."""
    times, _ = to_seconds(tidy["time"].to_numpy())
    for site in range(count_records(tidy)):
        if (held := has_values(tidy, name, site)).sum() >= MIN_VALUES:
            return own_step(times[held], native) or native
    return native


def step_of_series(tidy: xr.Dataset, times: np.ndarray, differences: np.ndarray, of_rows: TimeAxis) -> TimeAxis:
    """Return the time step of site files whose rows are `differences` apart, and most often by the step `of_rows`.

    If the variables are stamped at different times of day, the spacing of the rows is not the step of any variable. The
    step of the variable with the most values is then returned.
    """
    if of_rows.months:
        return of_rows
    seconds, calendar = of_rows.seconds, of_rows.calendar
    usual = seconds == DAY or np.mean(differences == seconds) >= REGULAR_SHARE
    even = usual and np.mean(differences % seconds == 0) >= 0.95
    if even and not 6 * HOUR <= seconds < DAY:
        return of_rows
    votes: Counter[tuple[str, TimeAxis]] = Counter()
    clocks = set()
    for name in (str(name) for name, variable in tidy.items() if "time" in variable.dims):
        for site in range(tidy.sizes["site"]):
            own = times[has_values(tidy, name, site)]
            if step := usual_step(own, calendar):
                # Visits that are about a week apart are samples of their days.
                visits = step.seconds > DAY and commonest(np.diff(own))[1] < 0.5
                votes[name, TimeAxis(calendar, DAY) if visits else step] += len(own)
                clocks.add(own[0] % DAY)
    step = max(votes, key=votes.__getitem__)[1] if votes else None
    if even:
        return step if step and step.seconds == DAY and len(clocks) > 1 else of_rows
    return step or TimeAxis(calendar, max(each for each in SAMPLE_STEPS if each <= max(1, np.median(differences))))


@dataclass(frozen=True)
class Periods:
    """The periods of one variable's values at one site, which lie at `times` in some of the site's `rows`.

    `step` is None for samples, which have no period. Without a `stamp`, a time lies somewhere in its period.
    """

    method: Coarsening
    rows: np.ndarray
    times: np.ndarray
    step: TimeAxis | None
    stamp: str | None = None

    def lengths(self, time_axis: TimeAxis) -> np.ndarray:
        """Return the seconds that each value stands for."""
        assert self.step is not None
        return period_lengths(self.times, self.step, time_axis.duration, self.stamp == "end")

    def labels(self, lattice: Lattice) -> np.ndarray:
        """Return the time of the step that each value falls into, which is the one that holds its period's middle."""
        if self.step is None or not len(self.times):
            return lattice.labels(self.times)
        if self.stamp in ("start", "end"):
            half = self.lengths(lattice.time_axis) // 2
            return np.maximum.accumulate(lattice.labels(self.times + (half if self.stamp == "start" else -half)))
        may_waver = 0 < self.step.seconds <= min(DAY, lattice.time_axis.duration)
        return lattice.labels(on_the_clock(self.times, self.step.seconds) if may_waver else self.times)

    def within(self, lattice: Lattice, labels: np.ndarray, own_labels: np.ndarray) -> Intervals:
        """Make each step of the values that fall into it. `own_labels` are what `self.labels` gives."""
        if self.method == "instant":
            return Intervals.of_rows(self._rows_at(labels))
        first, stop = np.searchsorted(own_labels, labels), np.searchsorted(own_labels, labels, side="right")
        rows = np.append(self.rows, 0)
        first, stop = np.where(stop > first, [rows[first], rows[stop - 1] + 1], 0)
        if self.step is None:
            return Intervals(self.method, first, stop, np.zeros(len(labels)))
        least, weights = least_coverage(self.method, lattice.lengths(labels), self.step), None
        if ((lengths := self.lengths(lattice.time_axis)) != self.step.duration).any():
            weights = np.zeros(self.rows[-1] + 1)
            weights[self.rows] = lengths / self.step.duration
        return Intervals(self.method, first, stop, least, weights)

    def completes(self, lattice: Lattice, labels: np.ndarray, own_labels: np.ndarray) -> np.ndarray:
        """Mark the steps for which there are enough values. The `labels` must include all of `own_labels`."""
        if self.method == "instant":
            return self._rows_at(labels) >= 0
        places = np.searchsorted(labels, own_labels)
        if self.step is None:
            return np.bincount(places, minlength=len(labels)) > 0
        coverage = np.bincount(places, self.lengths(lattice.time_axis) / self.step.duration, len(labels))
        return is_enough(coverage, least_coverage(self.method, lattice.lengths(labels), self.step))

    def _rows_at(self, labels: np.ndarray) -> np.ndarray:
        """Return the row of the value at each of these times, or −1."""
        places = np.searchsorted(self.times, labels)
        found = np.append(self.times, np.iinfo(np.int64).min)[places] == labels
        return np.where(found, np.append(self.rows, -1)[places], -1)

    def latest(self, time_axis: TimeAxis, labels: np.ndarray) -> Intervals:
        """Give each step the value of the last period that has ended by its time. A total is spread evenly."""
        step = self.step
        assert step is not None
        if not len(self.times):
            return Intervals.of_rows(np.full(len(labels), -1))
        ends = self.times if self.stamp == "end" else step.advance(self.times, 1)
        ends = self.times + step.duration // 2 if self.stamp == "middle" else ends
        latest = np.searchsorted(ends, labels, side="right") - 1
        # A value lasts until the next one is due.
        until = step.advance(ends, 1)
        follows = np.abs(ends[1:] - until[:-1]) < step.duration / 4
        until[:-1][follows] = ends[1:][follows]
        rows = np.where((latest >= 0) & (labels < until[latest]), self.rows[latest], -1)
        shares = (time_axis.advance(labels, 1) - labels) / (until - ends)[latest]
        return Intervals.of_rows(rows, shares if self.method == "sum" else None)
