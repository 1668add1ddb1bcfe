"""Resampling from the files' time step to a coarser one."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.core.settings import Coarsening, DataSettings
from hybridcast.core.time_axis import DAY, TimeAxis, to_seconds
from hybridcast.core.units import rescaling, same_units
from hybridcast.data.roles import ACCUMULATED, COARSE, SOURCE_NAME, STEP_TOTAL, accumulates, available
from hybridcast.data.store import BLOCK_VALUES
from hybridcast.io.maps.names import short_name

log = logging.getLogger(__name__)
# A mean of fewer of its steps than this is missing: a day's mean from the daylight hours alone would mislead.
MEAN_COVERAGE = 0.8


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


def default_coarsening(variable: xr.DataArray, time_axis: TimeAxis, maps: bool) -> Coarsening:
    if accumulates(str(variable.name).removeprefix(COARSE), variable.attrs):
        return "sum"
    return "instant" if maps and not time_axis.months else "mean"


def as_step_totals(
    tidy: xr.Dataset, names: Sequence[str], accumulation: Mapping[str, str | None], native: TimeAxis
) -> xr.Dataset:
    """Scale each variable of `data.accumulation` to totals of the files' steps, and name those that may need it."""
    periods = {key: period for key, period in accumulation.items() if period}
    known = {*available(tidy), *map(str, tidy), *(each.attrs.get(SOURCE_NAME) for each in tidy.values())}
    if unknown := periods.keys() - known:
        key = min(unknown)
        raise UserError(f"data.accumulation names {key}, which the files lack. {did_you_mean(key, available(tidy))}")
    for name in names:
        variable = tidy[name]
        if STEP_TOTAL in variable.attrs:
            continue
        spellings = (name, name.removeprefix(COARSE), variable.attrs.get(SOURCE_NAME, name))
        if key := next((each for each in spellings if each in periods), ""):
            variable = _scaled_to_steps(variable, f"data.accumulation.{key}", periods[key], native)
        elif _may_hold_part_of_a_step(variable, native):
            period, setting = ("a mean day", "1D") if native.months else ("one hour", "1h")
            log.warning(
                f"In ERA5, {name} is the total of {period}, also in means of it, and here each value is taken for the "
                f"total of {native.span()}. If they are of {period}, add data.accumulation.{name}={setting}. If "
                f"they are whole totals, add data.accumulation.{name}={native.setting}."
            )
        else:
            continue
        tidy = tidy.assign({name: variable.assign_attrs({STEP_TOTAL: "true"}).variable})
    return tidy


def _may_hold_part_of_a_step(variable: xr.DataArray, native: TimeAxis) -> bool:
    name, attributes = variable.attrs.get(SOURCE_NAME, str(variable.name).removeprefix(COARSE)), variable.attrs
    if native.duration <= 3600 or short_name(name) not in ACCUMULATED or not accumulates(name, attributes):
        return False
    # A gauge's daily `runoff` or `snowfall` in mm shares only its name with ERA5's.
    gauged = name not in ACCUMULATED and same_units(attributes.get("units", "mm"), "mm")
    return native.duration < DAY or not (gauged or "time: sum" in attributes.get("cell_methods", ""))


def _scaled_to_steps(variable: xr.DataArray, key: str, text: str, native: TimeAxis) -> xr.DataArray:
    period, units = native.with_step(key, text), variable.attrs.get("units", "")
    if units and any(rescaling(units, rate) for rate in ("m s-1", "kg m-2 s-1", "W m-2")):
        raise UserError(f"{key}={text} is for totals, and {variable.name} is a rate, in {units}. Set {key}=null.")
    if period == native:
        return variable
    log.info(f"{variable.name} is scaled from totals of {period.span()} to totals of {native.span()}, by {key}.")
    times, _ = to_seconds(variable["time"].to_numpy())
    starts = native.from_ordinals(native.ordinals(times))  # Months differ in length.
    factor = (native.advance(starts, 1) - starts) / period.duration
    return (variable * xr.Variable("time", factor.astype(np.float32))).assign_attrs(variable.attrs)


def check_totals(variable: xr.DataArray, times: np.ndarray, native: TimeAxis) -> None:
    """Refuse hourly totals that run on from midnight, as ERA5-Land's do."""
    name = str(variable.name)
    if short_name(variable.attrs.get(SOURCE_NAME, name)) not in ACCUMULATED or native.duration > 3600:
        return
    steps = min(4 * 24, max(26, BLOCK_VALUES // (variable.size // len(times))))
    hourly = np.abs(variable.transpose("time", ...)[:steps].compute(scheduler="synchronous").to_numpy())
    change, restarts = np.diff(hourly, axis=0), times[1:steps] % DAY == 3600
    rises, falls = (np.nansum(each.clip(0)) for each in (change[~restarts], -change[~restarts]))
    if falls < 0.02 * rises and np.nansum(-change[restarts]) > 0.25 * rises:
        raise UserError(
            f"{name} grows through each day and starts again after midnight, as in ERA5-Land, so its sum would count "
            f"each hour many times. For daily totals, add data.step=1D data.coarsen.{name}=instant. For others, take "
            "its hourly differences first."
        )


@dataclass(frozen=True)
class Intervals:
    """The coarse steps of one site or grid: each one's time, and its `first` to before `stop` among the fine times."""

    times: np.ndarray
    first: np.ndarray
    stop: np.ndarray
    expected: np.ndarray
    at_label: np.ndarray  # The fine step at the coarse step's own time, or −1.

    @classmethod
    def of(cls, fine: np.ndarray, native: TimeAxis, time_axis: TimeAxis, maps: bool) -> "Intervals":
        """Group the `fine` times into coarse steps.

        On maps a step ends at its time, as reanalyses' accumulations do. For sites and months it starts there.
        """
        if time_axis == native:
            each = np.arange(len(fine))
            return cls(fine, each, each + 1, np.ones_like(each), each)
        ordinals = time_axis.ordinals(fine)
        if maps and not time_axis.months:
            times = fine[ordinals % time_axis.stride == (ordinals % time_axis.stride).min()]
            first, stop = np.searchsorted(fine, [times - time_axis.stride, times], side="right")
        else:
            starts, first, counts = np.unique(ordinals // time_axis.stride, return_index=True, return_counts=True)
            times, stop = time_axis.from_ordinals(starts * time_axis.stride), first + counts
        expected = (time_axis.advance(times, 1) - times) / native.duration
        expected = np.rint(expected) if native.months else np.floor(expected)
        nearest = np.searchsorted(fine, times).clip(max=len(fine) - 1)
        return cls(times, first, stop, expected, np.where(fine[nearest] == times, nearest, -1))

    def needed(self, block: slice, methods: Sequence[Coarsening]) -> np.ndarray:
        """Return the fine steps that a block of coarse steps is made from."""
        if set(methods) == {"instant"} and (self.at_label[block] >= 0).all():
            return self.at_label[block]
        return np.arange(self.first[block][0], self.stop[block][-1])

    def reduce(self, block: slice, needed: np.ndarray, fine: np.ndarray, methods: Sequence[Coarsening]) -> np.ndarray:
        """Coarsen `fine`, the (needed steps, channel, ...) values."""
        at_label = self.at_label[block]
        coarse = fine[np.searchsorted(needed, at_label)]
        coarse[at_label < 0] = np.nan
        edges = np.stack([self.first[block], self.stop[block]], axis=1).ravel()[:-1] - needed[0]
        expected = self.expected[block].reshape(-1, *[1] * (fine.ndim - 2))
        for channel, method in enumerate(methods):
            if method != "instant":
                values = fine[:, channel]
                count = np.add.reduceat(np.isfinite(values), edges, dtype=np.int32)[::2]
                total = np.add.reduceat(np.nan_to_num(values), edges, dtype=np.float64)[::2]
                enough = count >= expected * (1 if method == "sum" else MEAN_COVERAGE)
                coarse[:, channel] = np.where(enough, total if method == "sum" else total / count.clip(1), np.nan)
        return coarse
