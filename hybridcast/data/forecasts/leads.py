"""Putting the leads of an archive's runs on the steps of a store, by the rules of docs/time.md."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from hybridcast.core.data_settings import EVERY, Coarsening, DataSettings
from hybridcast.core.periods import LENGTH
from hybridcast.core.spacing import period_lengths, usual_offset, usual_step
from hybridcast.core.time_axis import DAY, TimeAxis
from hybridcast.data.cell_methods import EXTREMES, default_method, is_direction, known_method, known_stamp
from hybridcast.data.intervals import Intervals, Lattice
from hybridcast.data.periods import Periods, own_step
from hybridcast.data.roles import by_level, is_rain
from hybridcast.data.store import Index


def ticks(time_axis: TimeAxis, times: np.ndarray) -> np.ndarray:
    """Return the number of each time's step on the time axis."""
    return time_axis.ordinals(times) // time_axis.stride


def lattice_of(index: Index, data: DataSettings) -> Lattice:
    """Return a store's steps. Days, months and the coarsened steps of sites begin at their time, and others end."""
    axis, coarsened = index.time_axis, bool(data.step or data.finest_step)
    offset = usual_offset(axis.ordinals(index.distinct_times), axis.stride)
    methods = {known_method(name, index.attributes[name], axis) for name in index.roles.targets}
    of_days = axis.duration >= DAY and offset % DAY == 0
    if index.domain.dims:
        begins = of_days and not coarsened and not methods <= {None, "instant"}
    else:
        begins = methods != {"instant"} and (of_days or (coarsened and not offset))
    return Lattice(axis, offset, 0 if begins or axis.months else 1 - axis.seconds)


@dataclass(frozen=True)
class LeadPlan:
    """How to resample one run: by `combining` the leads within each step, or else from `shares` of longer leads."""

    combining: Intervals
    shares: tuple[Intervals, ...]

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Turn (lead, ...) values into (step, ...) values."""
        combined, *shares = (_reduce(each, values) for each in (self.combining, *self.shares))
        return np.where(np.isnan(combined), np.sum(shares, axis=0), combined)


def _reduce(intervals: Intervals, values: np.ndarray) -> np.ndarray:
    rows = intervals.rows(slice(None))
    return intervals.reduce(slice(None), rows, values[rows])


class LeadResampler:
    """The resampler of an archive's leads. It keeps `count` steps of each run, starting at that run's `first` step.

    Issue times and leads are in seconds.
    """

    def __init__(self, index: Index, data: DataSettings, issued: np.ndarray, leads: np.ndarray) -> None:
        self.index, self.data, self.issued, self.leads = index, data, issued, leads
        self.axis = axis = index.time_axis
        self.lattice = lattice_of(index, data)
        self.native = usual_step(leads, axis.calendar) or axis
        if axis.months and self.native.duration >= 28 * DAY:
            self.native = TimeAxis(axis.calendar, months=round(12 * self.native.duration / axis.year))
        are_dates = self.native.duration >= DAY and not ((issued[:, None] + leads) % DAY).any()
        if are_dates and axis.seconds == DAY and self.lattice.offset:  # The observations tell their hour as well.
            self.lattice = Lattice(axis)
        longer = max(0, self.native.duration - axis.duration)
        earliest, latest = self.valid_times(issued)[:, [0, -1]].T
        self.first = ticks(axis, self.lattice.labels(np.minimum(earliest, (earliest - 1 - longer).clip(issued))))
        self.count = int((ticks(axis, self.lattice.labels(latest + longer)) - self.first).max()) + 1

    def valid_times(self, issued: np.ndarray) -> np.ndarray:
        """Return the (run, lead) times. Leads of whole months are counted in months, whose lengths differ."""
        if not self.native.months:
            return issued[:, None] + self.leads
        monthly = replace(self.native, months=1)
        months = np.rint(self.leads / monthly.duration).astype(int)
        return monthly.from_ordinals(monthly.ordinals(issued)[:, None] + months)

    @property
    def phases(self) -> np.ndarray:
        """Return each run's offset from the steps. Runs with the same offset can share one `LeadPlan`."""
        return self.issued if self.axis.months else self.issued % self.axis.seconds

    def plan(self, name: str, attributes: Mapping[str, str], run: int, rows: np.ndarray) -> LeadPlan:
        """Plan one variable of a run, which has values at the leads in `rows`."""
        axis, times = self.axis, self.valid_times(self.issued[run, None])[0, rows]
        labels = axis.from_ordinals((self.first[run] + np.arange(self.count)) * axis.stride + self.lattice.offset)
        periods = self._periods(name, attributes, rows, times)
        assert periods.step is not None
        if periods.method == "instant":
            exact = periods.within(self.lattice, labels, labels)
            return LeadPlan(exact, _interpolation(periods, labels, self._bridged(periods.step)))
        lengths = period_lengths(times, periods.step, max(DAY, axis.duration), periods.stamp == "end")
        short = lengths <= axis.duration
        step = periods.step if periods.step.months else TimeAxis(axis.calendar, int(lengths.min()))
        within = replace(periods, rows=rows[short], times=times[short], step=step)
        combining = Intervals.of_rows(np.full(self.count, -1))
        if short.any():
            combining = within.within(self.lattice, labels, within.labels(self.lattice))
        middles = labels + (-1 if self.lattice.lead else 1) * self.lattice.lengths(labels) // 2
        if periods.stamp is None:
            return LeadPlan(combining, _interpolation(periods, middles, 0 if short.all() else int(lengths.max())))
        return LeadPlan(combining, (_spreading(periods, lengths, middles, axis.duration),))

    def _bridged(self, step: TimeAxis) -> int:
        """Return the longest gap between two instants that can be interpolated without losing the daily cycle."""
        return max(step.duration, DAY // 4) if step.duration < DAY or step.duration > self.axis.duration else 0

    def _periods(self, name: str, attributes: Mapping[str, str], rows: np.ndarray, times: np.ndarray) -> Periods:
        step = self.native if self.native.months else own_step(times, self.native) or self.native
        method = self._method(name, attributes, step)
        stated = by_level(self.data.stamp, [name])
        stamp = stated.get(name) or stated.get(EVERY) or known_stamp(name, attributes, step)
        of_period = known_method(name, attributes, step) not in (None, "instant") or is_rain(name, attributes)
        if stamp is None and method == "sum" and LENGTH not in attributes and not step.months:
            # Totals at every other day are those of their own days.
            step = min(step, TimeAxis(step.calendar, max(DAY, self.axis.duration)), key=lambda each: each.duration)
        if step == self.axis and (step.duration < DAY or self.lattice.lead or step.months):
            stamp = None  # As with observations, such values stay at their times.
        elif stamp is None and step != self.axis and (of_period or method == "direction"):
            dated = step.duration >= DAY and not (times % DAY).any()
            stamp = "start" if dated or self.leads[rows[0]] == 0 else "end"
        return Periods(method, rows, times, step, stamp)

    def _method(self, name: str, attributes: Mapping[str, str], step: TimeAxis) -> Coarsening:
        """Choose the method as for observations. If the observed variable is an extreme, its forecasts are too."""
        observed = self.index.attributes.get(name, {})
        samples = bool(self.lattice.lead) and known_method(name, observed, self.axis) in (None, "instant")
        method = default_method(name, attributes, step, samples and not is_rain(name, attributes))
        if (of_observed := default_method(name, observed, step, False)) in EXTREMES and step.duration < DAY:
            method = of_observed
        method = by_level(self.data.coarsen, [name]).get(name, method)
        return "direction" if method == "mean" and is_direction(name, attributes) else method


def _interpolation(periods: Periods, times: np.ndarray, longest: int) -> tuple[Intervals, Intervals]:
    """Return the shares of the values before and after each of the `times`, if they are at most `longest` apart."""
    after = np.searchsorted(periods.times, times).clip(max=len(periods.times) - 1)
    before = (after - 1).clip(0)
    first, gap = periods.times[before], periods.times[after] - periods.times[before]
    share = (times - first) / gap.clip(1)
    between = (share >= 0) & (share <= 1) & (gap > 0) & (gap <= longest)
    earlier, later = (np.where(between, periods.rows[each], -1) for each in (before, after))
    return Intervals.of_rows(earlier, 1 - share), Intervals.of_rows(later, share)


def _spreading(periods: Periods, lengths: np.ndarray, middles: np.ndarray, duration: int) -> Intervals:
    """Give each step the value of the longer period that holds its middle, or an even share of a total."""
    begins = periods.times - {"start": 0, "middle": lengths // 2, "end": lengths}[periods.stamp or "start"]
    holding = (np.searchsorted(begins, middles, side="right") - 1).clip(0)
    inside = (middles >= begins[holding]) & (middles < (begins + lengths)[holding]) & (lengths[holding] > duration)
    shares = duration / lengths[holding] if periods.method == "sum" else np.ones(len(middles))
    return Intervals.of_rows(np.where(inside, periods.rows[holding], -1), shares)
