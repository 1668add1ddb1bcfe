"""Converting running totals, and totals over only part of a step, into the total of each time step."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.core.periods import LENGTH, PERIODS, STAMP
from hybridcast.core.spacing import HOUR
from hybridcast.core.time_axis import DAY, TimeAxis, to_seconds
from hybridcast.core.units import rescaling, same_units
from hybridcast.data.cell_methods import has_era5_name, is_amount, is_named_cumulative, source_name
from hybridcast.data.periods import variable_step
from hybridcast.data.roles import ACCUMULATED, COARSE, FALLING, SOURCE_NAME, STEP_TOTAL, accumulates, available, is_rain
from hybridcast.io.maps.names import short_name
from hybridcast.io.missing import as_key

log = logging.getLogger(__name__)
# The words of `data.accumulation` for totals that run on: until they start again from 0, or until each midnight.
RUNNING, SINCE_MIDNIGHT = "running", "since_midnight"
WRF_TOTALS = ("RAINNC", "RAINC", "RAINSH", "SNOWNC", "GRAUPELNC", "HAILNC")
# The attribute that says how a variable ran on in its files, once that has been examined.
RAN_ON = "ran_on"
# Totals are examined in stretches of at least so many days and about so many values, until enough are wet.
DAYS, STRETCH_VALUES, STRETCHES, WET_VALUES = 4, 2**20, 8, 240


def as_step_totals(
    tidy: xr.Dataset, names: Sequence[str], accumulation: Mapping[str, str | None], native: TimeAxis
) -> xr.Dataset:
    """Turn the named variables' totals into those of their steps, and give notice of those that may need it."""
    stated = {key: period for key, period in accumulation.items() if period}
    known = {*available(tidy), *map(str, tidy), *(each.attrs.get(SOURCE_NAME) for each in tidy.values())}
    if unknown := stated.keys() - known - set(map(as_key, available(tidy))):
        key = min(unknown)
        raise UserError(f"data.accumulation names {key}, which the files lack. {did_you_mean(key, available(tidy))}")
    tidy = without_running_totals(tidy, names, accumulation, native)
    for name in names:
        variable, key = tidy[name], _key_of(tidy[name], stated)
        if STEP_TOTAL in variable.attrs or not (key or accumulates(source_name(name, variable.attrs), variable.attrs)):
            continue
        step = variable_step(tidy, name, native) if PERIODS in tidy.attrs else native
        if key:
            variable = _scaled_to_steps(variable, f"data.accumulation.{key}", stated[key], step)
        elif notice := _doubt_of_length(variable, step):
            log.warning(notice)
        else:
            continue
        tidy = tidy.assign({name: variable.assign_attrs({STEP_TOTAL: "true"}).variable})
    return tidy


def _key_of(variable: xr.DataArray, accumulation: Mapping[str, str | None]) -> str:
    """Return the name under which `data.accumulation` has a variable, which is empty if it doesn't."""
    name = str(variable.name)
    spellings = (name, name.removeprefix(COARSE), variable.attrs.get(SOURCE_NAME, name), as_key(name))
    return next((each for each in spellings if accumulation.get(each)), "")


def _doubt_of_length(variable: xr.DataArray, step: TimeAxis) -> str | None:
    """Return a notice if the totals are, or may be, of another time than their step."""
    name, attributes = variable.name, variable.attrs
    if LENGTH in attributes:
        period = TimeAxis(step.calendar, int(attributes[LENGTH]))
        if step.months or period.duration == step.duration:
            return None
        return (
            f"{name} is the total of {period.span()}, and here each value is taken for the total of {step.span()}. To "
            f"scale it to that, add data.accumulation.{name}={period.setting}."
        )
    if not _may_hold_part_of_a_step(variable, step):
        return None
    length, setting = ("a mean day", "1D") if step.months else ("one hour", "1h")
    notice = (
        f"In ERA5, {name} is the total of {length}, also in means of it, and here each value is taken for the "
        f"total of {step.span()}. If they are of {length}, add data.accumulation.{name}={setting}. If "
        f"they are whole totals, add data.accumulation.{name}={step.setting}."
    )
    if step.duration < DAY:
        notice += f" ERA5-Land's need data.accumulation.{name}={SINCE_MIDNIGHT}."
    elif step.seconds == DAY:
        notice += f" ERA5-Land's of 00:00 are whole totals of the day before, so they need data.stamp.{name}=end too."
    return notice


def _may_hold_part_of_a_step(variable: xr.DataArray, step: TimeAxis) -> bool:
    name, attributes = source_name(str(variable.name), variable.attrs), variable.attrs
    if step.duration <= HOUR or short_name(name) not in ACCUMULATED:
        return False
    # A gauge's daily `runoff` or `snowfall` in mm shares only its name with ERA5's.
    gauged = name not in ACCUMULATED and same_units(attributes.get("units", "mm"), "mm")
    return step.duration < DAY or not (gauged or "time: sum" in attributes.get("cell_methods", ""))


def _scaled_to_steps(variable: xr.DataArray, key: str, text: str, step: TimeAxis) -> xr.DataArray:
    period, units = step.with_step(key, text), variable.attrs.get("units", "")
    if units and any(rescaling(units, rate) for rate in ("m s-1", "kg m-2 s-1", "W m-2")):
        raise UserError(f"{key}={text} is for totals, and {variable.name} is a rate, in {units}. Set {key}=null.")
    if period == step:
        return variable
    log.info(f"{variable.name} is scaled from totals of {period.span()} to totals of {step.span()}, by {key}.")
    times, _ = to_seconds(variable["time"].to_numpy())
    starts = step.from_ordinals(step.ordinals(times))  # Months differ in length.
    factor = (step.advance(starts, 1) - starts) / period.duration
    return (variable * xr.Variable("time", factor.astype(np.float32))).assign_attrs(variable.attrs)


def without_running_totals(
    tidy: xr.Dataset, names: Sequence[str], accumulation: Mapping[str, str | None], native: TimeAxis
) -> xr.Dataset:
    """Replace the totals that run on by their growth in each step. A second call changes nothing."""
    for name in names:
        variable = tidy[name]
        if RAN_ON in variable.attrs or "time" not in variable.dims:
            continue
        kind = accumulation.get(_key_of(variable, accumulation))
        if not kind and PERIODS in tidy.attrs:
            kind = _kind_of_total(tidy, name, native)
        if kind in (RUNNING, SINCE_MIDNIGHT):
            variable = _growth(variable, variable_step(tidy, name, native), kind)
        if kind:
            tidy = tidy.assign({name: variable.assign_attrs({RAN_ON: kind}).variable})
    return tidy


def _kind_of_total(tidy: xr.Dataset, name: str, native: TimeAxis) -> str | None:
    """Detect the running totals of WRF and ERA5-Land by name and values, and warn of other likely running totals."""
    variable = tidy[name]
    of_wrf, of_era5 = source_name(name, variable.attrs) in WRF_TOTALS, has_era5_name(name, variable.attrs)
    if not (of_wrf or of_era5 or is_amount(name, variable.attrs)):
        return None
    step = variable_step(tidy, name, native)
    if of_wrf and not _often_falls(next(_stretches(variable, step))[1]):
        log.info(f"{name} runs on from the start of the simulation, so each step is given its growth.")
        return RUNNING
    if of_era5 and _starts_anew_each_day(variable, step):
        log.info(f"{name} runs on from each midnight, as in ERA5-Land, so each step is given its growth.")
        return SINCE_MIDNIGHT
    if LENGTH not in variable.attrs and _is_like_a_counter(variable, step):
        key = f"data.accumulation.{as_key(name)}"
        log.warning(
            f"{name} hardly ever falls, as a running total would, and is taken for the amount of each step. If it runs "
            f"on, add {key}={RUNNING}, and if not, {key}={step.setting}."
        )
    return "no"


def _often_falls(values: np.ndarray) -> bool:
    """Tell whether a tenth of the (time, place) amounts above 0 are followed by a smaller one."""
    return bool(10 * np.count_nonzero(values[1:] < values[:-1]) > np.count_nonzero(values[:-1] > 0))


def _is_like_a_counter(variable: xr.DataArray, step: TimeAxis) -> bool:
    """Tell whether the values mostly stay constant and otherwise rise at uneven intervals, as a gauge's counter does.

    With a name such as `cumulative_rain`, it is enough that they seldom fall.
    """
    if "site" not in variable.dims and step.duration >= DAY:
        return False
    _, values = next(_stretches(variable, step))
    change, wet = np.diff(values, axis=0), values[:-1] > 0
    if wet.sum() < 48 or _often_falls(values):
        return False
    if is_named_cumulative(str(variable.name), variable.attrs):
        return True
    intervals = np.diff(np.flatnonzero(change.T > 0))
    return bool((change[wet] == 0).mean() > 0.3 and len(np.unique(intervals)) > 3)


def _stretches(variable: xr.DataArray, step: TimeAxis) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the times and the (time, place) values of all sites, or of stretches of maps at a sample of their cells."""
    times, _ = to_seconds(variable["time"].to_numpy())
    values = variable.variable.transpose("time", ...)
    if "site" in values.dims:  # These are in memory. The times that only other variables have would part neighbours.
        held = ~np.isnan(values.to_numpy()).all(axis=1)
        yield times[held], values.to_numpy()[held]
        return
    places = values.size // len(times)
    length = max(DAYS * DAY // step.duration + 2, STRETCH_VALUES // places)
    every = int(np.ceil((places * min(length, len(times)) / STRETCH_VALUES) ** 0.5))
    values = values.isel(dict.fromkeys(values.dims[1:], slice(None, None, every)))
    for start in np.unique(np.linspace(0, max(0, len(times) - length), STRETCHES).astype(int)):
        part = values[start : start + length].compute(scheduler="synchronous").to_numpy()
        yield times[start : start + length], part.reshape(len(part), -1)


class Changes(NamedTuple):
    """The sums by which totals `dropped` after midnight, and have `risen` and `fallen` at other times.

    `wet` counts the values that are not 0.
    """

    dropped: float
    risen: float
    fallen: float
    wet: float

    @classmethod
    def of(cls, variable: xr.DataArray, step: TimeAxis) -> "Changes":
        dropped = fallen = risen = wet = 0.0
        for times, values in _stretches(variable, step):
            adjacent = np.diff(times) == step.seconds
            restarts = (times[:-1] % DAY == 0)[adjacent]
            change = np.diff(np.abs(values), axis=0)[adjacent]
            dropped -= np.nansum(change[restarts], dtype=float)
            risen += np.nansum(change[~restarts].clip(0), dtype=float)
            fallen -= np.nansum(change[~restarts].clip(max=0), dtype=float)
            wet += np.count_nonzero(np.nan_to_num(values))
            if wet >= WET_VALUES and dropped:
                break
        return cls(dropped, risen, fallen, wet)

    @property
    def grow_all_day(self) -> bool:
        return bool(self.wet >= 6 and self.fallen < 0.02 * self.risen and self.dropped > 0.25 * self.risen)


def _starts_anew_each_day(variable: xr.DataArray, step: TimeAxis) -> bool:
    """Tell whether a total drops after each midnight by a large part of what it gained during the day.

    At steps longer than an hour, radiation does this too wherever the sun sets at midnight UTC. At such steps, only
    precipitation is tested.
    """
    if short_name(source_name(str(variable.name), variable.attrs)) in FALLING:
        return step.duration <= 6 * HOUR and Changes.of(variable, step).grow_all_day
    if step.duration > HOUR:
        return False
    changes = Changes.of(variable, step)  # A flux of heat changes its sign, so its total falls in the evening.
    return bool(changes.wet >= 6 and changes.dropped > 0.4 * (changes.risen + changes.fallen) > 0)


def _growth(variable: xr.DataArray, step: TimeAxis, kind: str) -> xr.DataArray:
    """Return what a running total gained in each step, which is missing where the value before it is."""
    name, attributes, totals = str(variable.name), variable.attrs, variable.variable
    times, _ = to_seconds(variable["time"].to_numpy())
    starts = step.advance(times, -1)
    places = np.searchsorted(times, starts)
    before = totals.isel(time=places).where(xr.Variable("time", times[places] == starts))
    if kind == SINCE_MIDNIGHT:
        growth = (totals - before).where(xr.Variable("time", starts % DAY != 0), totals)
        if is_rain(source_name(name, attributes), attributes):  # Packing rounds each total anew.
            growth = growth.clip(min=0)
    else:  # A gauge that loses a little to evaporation has not been emptied.
        growth = (totals - before).where(~(abs(totals) < abs(before) / 2), totals)
    described = attributes | {STEP_TOTAL: "true", STAMP: "end", "cell_methods": "time: sum"}
    return xr.DataArray(growth.astype(np.float32), variable.coords, name=name).assign_attrs(described)


def was_running(attributes: Mapping[str, str]) -> bool:
    """Tell whether a variable's values are the growth of a running total."""
    return attributes.get(RAN_ON) in (RUNNING, SINCE_MIDNIGHT)


def refuse_running_totals(variable: xr.DataArray, native: TimeAxis) -> None:
    """Refuse hourly totals that still run on from midnight, since they were read with `data.legacy_reading`."""
    name, attributes = str(variable.name), variable.attrs
    if short_name(attributes.get(SOURCE_NAME, name)) not in ACCUMULATED or native.duration > HOUR:
        return
    # Version 0.1.0 looked at the first days only, and what it has trained on must not be refused now.
    if RAN_ON not in attributes and Changes.of(variable.isel(time=slice(DAYS * 24)), native).grow_all_day:
        raise UserError(
            f"{name} grows through each day and starts again after midnight, as in ERA5-Land, so its sum would count "
            f"each hour many times. Add data.accumulation.{name}={SINCE_MIDNIGHT}."
        )
