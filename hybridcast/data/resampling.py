"""The resampler, which puts the values of maps and of sites on the steps of a run. docs/time.md gives its rules."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace
from functools import cache, cached_property, lru_cache

import numpy as np
import xarray as xr

from hybridcast.core.data_settings import EVERY, Coarsening, DataSettings
from hybridcast.core.errors import UserError, counted, did_you_mean, listing
from hybridcast.core.periods import EXCERPT, STAMP, UTC_OFFSET
from hybridcast.core.spacing import usual_offset
from hybridcast.core.time_axis import DAY, WEEK, TimeAxis, to_seconds
from hybridcast.data.cell_methods import (
    CF_WORDS,
    default_method,
    is_direction,
    is_other_direction,
    known_method,
    known_stamp,
)
from hybridcast.data.intervals import Intervals, Lattice, Plan, SameRows
from hybridcast.data.periods import HELD, MIN_VALUES, Periods, count_values, has_values, own_step
from hybridcast.data.roles import Roles, available, by_level
from hybridcast.data.totals import was_running


def target_time_axis(native: TimeAxis, data: DataSettings) -> TimeAxis:
    """Return the time axis that `data.step` or `data.finest_step` asks for, given the files' own."""
    key, text = ("data.step", data.step) if data.step else ("data.finest_step", data.finest_step)
    if text is None:
        return native
    time_axis = native.with_step(key, text)
    if not data.step and time_axis.duration <= native.duration:
        return native
    if time_axis.months and DAY < native.seconds <= 16 * DAY:  # Weekly, 8-day, 10-day and half-monthly products.
        return time_axis
    whole = DAY if time_axis.months and not native.months else time_axis.stride
    if (native.months and not time_axis.months) or whole % native.stride:
        raise UserError(
            f"{key}={text} is not a whole number of the files' steps, which are {native.span()} long. "
            f"Give a multiple of that, or {key}=null for the files' own step."
        )
    return time_axis


class Resampler:
    """The resampler, which finds each site's time steps and the files' rows that make up each value in them.

    `recorded` has each site's positions on the Dataset's time axis. With `maps`, a step ends at its time, and by
    default takes the instantaneous value there, or the mean if it lasts a week or more. For sites and for months, a
    step starts at its time, and by default takes the mean.
    """

    def __init__(
        self,
        tidy: xr.Dataset,
        recorded: list[np.ndarray],
        roles: Roles,
        data: DataSettings,
        native: TimeAxis,
        maps: bool,
    ) -> None:
        self.tidy, self.recorded, self.names, self.data, self.native = tidy, recorded, roles.varying, data, native
        self.time_axis = target_time_axis(native, data)
        self.coarsens = self.time_axis != native
        self.maps = maps and not self.time_axis.months
        self.averages = self.coarsens and self.time_axis.duration >= WEEK  # One instant says little of a week.
        self.file_times, _ = to_seconds(tidy["time"].to_numpy())
        self.predicted = set(roles.targets) - {*data.inputs, *data.forcings}
        self.methods = by_level(data.coarsen, self.names)
        if self.coarsens and (unknown := self.methods.keys() - set(self.names)):
            name = min(unknown)
            raise UserError(f"data.coarsen names {name}, which the run doesn't use. {did_you_mean(name, self.names)}")
        self.stamps = _stated_stamps(tidy, self.names, data)
        # These gather what `plan` finds at each site.
        self.attributes: dict[str, dict[str, str]] = {name: {} for name in self.names}
        self._remarks: dict[str, dict[str, None]] = defaultdict(dict)
        self._left_out: Counter[str] = Counter()
        # Sites may be many, and most have the same steps.
        self._known = cache(lambda name, step: known_method(name, tidy.variables[name].attrs, step))
        self._same_rows = lru_cache(1)(SameRows)
        self._meanings: dict[tuple[str, TimeAxis, bool], tuple[Coarsening, str | None]] = {}
        self._keeps_full_sites = False

    def plan(self, site: int) -> Plan:
        """Find a site's steps, and the rows that make up each variable's value in them."""
        positions = self.recorded[site]
        times = self.file_times[positions]
        if not len(times):
            return Plan(times, positions, [])
        is_full = self._is_full(site, times)
        if is_full and self._keeps_full_sites:
            return Plan(times, positions, [self._same_rows(len(times))] * len(self.names))
        periods = {name: self._periods(name, site, times) for name in self.names}
        held = {name: each for name, each in periods.items() if self._is_held(name, each)}
        falling = {name: each for name, each in periods.items() if name not in held}
        intervals: dict[str, Intervals]
        if self._keeps_its_rows(times, falling.values()):
            labels, intervals = times, dict.fromkeys(falling, SameRows(len(times)))
            self._keeps_full_sites |= is_full
        else:
            labels, intervals = self._gather(times, falling)
        intervals |= {name: each.latest(self.time_axis, labels + self._lag(name)) for name, each in held.items()}
        for name, each in periods.items():
            self._describe(name, each, name in held)
        return Plan(labels, positions, [intervals[name] for name in self.names])

    def _is_full(self, site: int, times: np.ndarray) -> bool:
        """Tell whether a site has a row for each step, and nearly all its values. Such sites are all treated alike."""
        if len(times) < MIN_VALUES or (times[1:] - times[:-1] != self.native.seconds).any():
            return False
        return bool(self._fewest_values[site] > 0.8 * len(times))

    @cached_property
    def _fewest_values(self) -> np.ndarray:
        """Count the values of each site's sparsest variable."""
        counts = [count_values(self.tidy, name) for name in self.names]
        return np.min(counts, axis=0) if counts else np.full(len(self.recorded), np.inf)

    def _periods(self, name: str, site: int, times: np.ndarray) -> Periods:
        attributes, native = self.tidy.variables[name].attrs, self.native
        rows = np.flatnonzero(has_values(self.tidy, name, site)[self.recorded[site]])
        times = times[rows]
        if native.duration >= DAY and UTC_OFFSET in attributes:  # A sample is of its local day.
            times = times + int(attributes[UTC_OFFSET])
        step = own_step(times, native)
        if HELD in attributes and len(rows) < MIN_VALUES:  # New data may be too short to show what training's did.
            step = native.with_step(HELD, attributes[HELD])
        has_gaps = self._known(name, native) == "sum" or self.data.quality.get(name)
        if step is None and has_gaps and native.seconds and np.ptp(times % native.seconds) == 0:
            step = native
        case = name, step or native, bool(step and self._names_its_period(times, step))
        if case not in self._meanings:
            self._meanings[case] = self._meaning(*case)
        method, stamp = self._meanings[case]
        return Periods(method, rows, times, step, stamp)

    def _meaning(self, name: str, step: TimeAxis, dated: bool) -> tuple[Coarsening, str | None]:
        """Return how a variable's values are combined, and where in their periods their times lie."""
        attributes = self.tidy.variables[name].attrs
        stamp = self.stamps.get(name) or known_stamp(name, attributes, step)
        if stamp is None and dated and self._known(name, step) != "instant":
            stamp = "start"
        method = default_method(
            name, attributes | ({STAMP: stamp} if stamp else {}), step, self.maps and not self.averages
        )
        if self.time_axis.months and step.seconds > DAY:
            method = "mean"  # Weeks don't fill a month, so their sum would be no monthly total.
        method = self.methods.get(name, method)
        if method == "mean" and is_direction(name, attributes):
            method = "direction"
        elif method == "mean" and self.coarsens and name not in self.methods and is_other_direction(name, attributes):
            remark = "the mean is of plain numbers. Give a direction in degrees, with data.coarsen.NAME=direction."
            self._remark(remark, name)
        if method == "instant" and was_running(attributes):
            method = "sum"  # What is wanted of a running total at a step's end is the step's own total.
        # At the files' own step, hours and maps stay in their rows, beside the instants of the same time.
        stays = step == self.time_axis == self.native and (
            step.duration < DAY or (self.maps and name not in self.stamps)
        )
        return method, None if stays else stamp

    def _names_its_period(self, times: np.ndarray, step: TimeAxis) -> bool:
        """Tell whether coarse values among finer rows are dated by a day or a month, and so cover that whole period."""
        if step.duration <= self.native.duration or not (step.months or step.seconds == DAY) or (times % DAY).any():
            return False
        return bool((step.from_ordinals(step.ordinals(times)) == times).all())

    def _is_held(self, name: str, periods: Periods) -> bool:
        """Tell whether a variable is a driver with longer periods than the run's steps, and so is carried forward."""
        if periods.step is None or periods.step.duration <= self.time_axis.duration:
            return False
        if periods.stamp is None and self._known(name, periods.step) in (None, "instant") and periods.method != "sum":
            return False
        if name in self.predicted:
            self._remark(
                f"each value is of {periods.step.span()}, so most steps of {self.time_axis.span()} have none. To "
                f"predict it at its own step, add data.step={periods.step.setting}.",
                name,
            )
        return name not in self.predicted

    def _lag(self, name: str) -> int:
        """Return the seconds that turn the steps' times, if they are in UTC, into the local time of a variable."""
        offsets = {each: int(self.tidy.variables[each].attrs.get(UTC_OFFSET, 0)) for each in self.names}
        return 0 if offsets[name] else min(0, *offsets.values())

    def _keeps_its_rows(self, times: np.ndarray, periods: Collection[Periods]) -> bool:
        """Tell whether the rows are the run's steps already."""
        native = self.native
        if self.coarsens or any(each.step == native and each.stamp == "end" for each in periods):
            return False
        if native.months:
            return len(times) < 2 or TimeAxis.infer(times, np.diff(times), native.calendar).months > 0
        if not self.data.step and (self.maps or native.seconds > DAY):
            return True
        # Sites may keep different minutes of the hour, but a day is the same day at all of them.
        return bool(np.ptp((self.file_times if native.seconds == DAY else times) % native.seconds) == 0)

    def _lattice(self, times: np.ndarray, periods: Collection[Periods]) -> Lattice:
        axis = self.time_axis
        if axis.months or (not self.coarsens and axis.seconds == DAY):
            return Lattice(axis)
        offset = 0 if self.coarsens else usual_offset(times, axis.seconds)
        if not self.maps or (not self.coarsens and axis.seconds > DAY):
            return Lattice(axis, offset)
        if self.coarsens and (self.native.duration >= DAY or any(each.method == "instant" for each in periods)):
            offset = int((times % axis.seconds).min())
        return Lattice(axis, offset, lead=1 - axis.seconds)

    def _gather(self, times: np.ndarray, periods: dict[str, Periods]) -> tuple[np.ndarray, dict[str, Intervals]]:
        """Assign the values to the steps that contain them, and count the values that are lost in incomplete steps."""
        lattice = self._lattice(times, periods.values())
        if not self.coarsens and self.time_axis.duration >= DAY:  # A day has the value of whatever hour it was read at.
            periods = {
                name: replace(each, method="mean") if each.method == "instant" else each
                for name, each in periods.items()
            }
        own = {name: each.labels(lattice) for name, each in periods.items()}
        empty = np.ones(len(times), bool)
        for each in periods.values():
            empty[each.rows] = False
        of_rows = Periods("mean", np.arange(len(times)), times, self.native).labels(lattice)
        labels = np.unique(np.concatenate([of_rows[empty], *own.values()]))
        # A step at the edge of the record, or of a gap in maps, is kept only if it has its time or a whole value.
        kept = np.isin(labels, times) if lattice.lead else labels >= of_rows[0]
        for name, each in periods.items():
            whole = each.completes(lattice, labels, own[name])
            kept |= whole
            if each.method == "instant" and not self.coarsens:
                self._left_out[name] += len(each.times) - int(whole.sum())
            else:  # Sampling passes over the times before its first instant and after its last.
                inner = slice(1, -1) if each.method == "instant" or EXCERPT in self.tidy.attrs else slice(None)
                self._left_out[name] += int(np.isin(own[name], labels[inner][~whole[inner]]).sum())
            self._remark_on_clock(name, each, own[name])
        labels = labels[kept]
        return labels, {name: each.within(lattice, labels, own[name]) for name, each in periods.items()}

    def _remark_on_clock(self, name: str, periods: Periods, labels: np.ndarray) -> None:
        """Record a notice if values that already have the run's step were moved to its exact times."""
        if self.coarsens or periods.stamp or periods.method == "instant" or (periods.times == labels).all():
            return
        remark = f"some values lie between the steps of {self.time_axis.span()}, and each is put into its step."
        if (np.diff(labels) == 0).any():
            remark += f" Those that share one are {'summed' if periods.method == 'sum' else 'averaged'}."
        if self.time_axis.seconds == DAY and (labels > periods.times).any():
            remark += " Times just before midnight count as the next day's, as local midnights in UTC do."
        elif self.time_axis.seconds == DAY and periods.method == "sum":
            remark += f" If a total is of the 24 hours before its time, add data.stamp.{name}=end."
        self._remark(remark, name)

    def _describe(self, name: str, periods: Periods, held: bool) -> None:
        """Record what the variable is at the run's steps."""
        step = periods.step or self.native
        if held:
            spread = "an even share of the total" if periods.method == "sum" else "the value"
            self.attributes[name][HELD] = step.setting
            self._remark(
                f"each step of {self.time_axis.span()} is given {spread} of the last {step.span()} that has "
                "ended by then, so that nothing is seen before it is known.",
                name,
            )
        combined = self.coarsens and step != self.time_axis
        method = periods.method if combined else self._known(name, step)
        if method and (len(periods.rows) or "cell_methods" not in self.attributes[name]):
            self.attributes[name]["cell_methods"] = f"time: {CF_WORDS[method]}"

    def _remark(self, remark: str, name: str) -> None:
        self._remarks[remark][name] = None

    def notices(self) -> list[str]:
        """Say what the plans so far have moved or left out."""
        notices = [f"{listing(names)}: {remark}" for remark, names in self._remarks.items()]
        if left_out := +self._left_out:
            counts = listing(f"{counted(count, 'value')} of {name}" for name, count in left_out.items())
            notices.append(
                f"Some steps of {self.time_axis.span()} are incomplete, which leaves out {counts}. A sum needs all its "
                "values, a mean 80% of them, and an instant the one at its time."
            )
        return notices


def _stated_stamps(tidy: xr.Dataset, names: tuple[str, ...], data: DataSettings) -> dict[str, str]:
    """Return `data.stamp` by variable."""
    stated: dict[str, str] = dict(by_level(data.stamp, names))
    if unknown := stated.keys() - {EVERY, *available(tidy), *map(str, tidy)}:
        name = min(unknown)
        raise UserError(f"data.stamp names {name}, which the files lack. {did_you_mean(name, available(tidy))}")
    return (dict.fromkeys(names, stated[EVERY]) if EVERY in stated else {}) | stated
