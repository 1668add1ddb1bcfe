"""Stacking the tidy Datasets of several trajectories on one time axis, and finding which goes on from which."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from hybridcast.core.errors import Undecided
from hybridcast.core.points import places_of
from hybridcast.core.time_axis import STANDARD, TimeAxis, step_of_dates, to_seconds
from hybridcast.core.trajectories import (
    MEMBER,
    MODEL,
    RUN,
    SCENARIO,
    TRAJECTORY,
    Facets,
    Trajectory,
    as_attribute,
    is_historical,
    plain,
)
from hybridcast.io.conventions import merge_attrs
from hybridcast.io.maps.valid_times import as_coordinate, union

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Run:
    """One trajectory's tidy Dataset, with the global `attributes` of its first file."""

    label: str
    facets: Facets
    tidy: xr.Dataset
    attributes: Mapping[Any, Any]

    @property
    def times(self) -> np.ndarray:
        """Its times in seconds."""
        return to_seconds(self.tidy["time"].to_numpy())[0]

    @property
    def time_axis(self) -> TimeAxis | None:
        return step_of_dates(self.tidy["time"].to_numpy())


def without_empty_ends(tidy: xr.Dataset) -> xr.Dataset:
    """Drop the empty maps that pad a scenario in a file of several, before its start and after its end."""
    timed = [each.variable for each in tidy.values() if "time" in each.dims]
    steps = range(tidy.sizes.get("time", 0))

    def has_values(step: int) -> bool:
        return any(each[step].compute(scheduler="synchronous").notnull().any() for each in timed)

    if (first := next(filter(has_values, steps), None)) is None:
        return tidy.drop_dims("time", errors="ignore")
    return tidy.isel(time=slice(first, next(filter(has_values, reversed(steps))) + 1))


def stacked(runs: Sequence[Run]) -> xr.Dataset:
    """Put the runs on (trajectory, time, y, x), lazily. The coordinate `recorded` marks the times that each has."""
    first = runs[0].tidy
    if len(runs) == 1:
        return first.assign_attrs(as_attribute([Trajectory(facets=dict(runs[0].facets))]))
    _check_grids(runs)
    runs = _with_monthly_stamps_alike(runs)
    own_times = [_in_seconds(run.tidy["time"].to_numpy()) for run in runs]
    times = union([(run.label, each) for run, each in zip(runs, own_times, strict=True)])
    places = np.full((len(runs), len(times)), -1)
    for row, each in zip(places, own_times, strict=True):
        row[times.searchsorted(each)] = np.arange(len(each))
    recorded, dims = places >= 0, (TRAJECTORY, "time")
    coords: dict[Any, Any] = {name: each.variable for name, each in first.coords.items() if "time" not in each.dims}
    coords |= {TRAJECTORY: np.array([run.label for run in runs], object), "time": as_coordinate(times)}
    coords["recorded"] = dims, recorded
    # These mark the times of a variable that has a coarser step than the others.
    for name in {name for run in runs for name, each in run.tidy.coords.items() if each.dims == ("time",)} - {"time"}:
        marks = [
            run.tidy[name].to_numpy()[row] if name in run.tidy.coords else row >= 0
            for run, row in zip(runs, places, strict=True)
        ]
        coords[name] = dims, recorded & np.array(marks)
    variables = {}
    for name in map(str, first):
        maps = [_at_places(run.tidy[name].variable, row) for run, row in zip(runs, places, strict=True)]
        variables[name] = xr.Variable.concat(maps, TRAJECTORY)
        variables[name].attrs = merge_attrs(name, [(run.tidy[name].attrs, run.label) for run in runs])
    trajectories = [Trajectory(run.label, dict(run.facets), _parent(run, runs)) for run in runs]
    available = list(dict.fromkeys(name for run in runs for name in run.tidy.attrs["available"]))
    return xr.Dataset(variables, coords, first.attrs | {"available": available} | as_attribute(trajectories))


def _in_seconds(times: np.ndarray) -> np.ndarray:
    """Give times one type in the standard calendar, though a tidy Dataset has cftime's for those after 2262."""
    seconds, calendar = to_seconds(times)
    return seconds.astype("datetime64[s]") if calendar == STANDARD else times


def _at_places(maps: xr.Variable, places: np.ndarray) -> xr.Variable:
    """Take the maps at these positions in time, and NaN where a position is −1."""
    if "time" not in maps.dims or (places >= 0).all():
        return maps
    nearest = np.maximum.accumulate(places).clip(0)
    return maps.isel(time=nearest).where(xr.Variable("time", places >= 0)).transpose(*maps.dims)


def _check_grids(runs: Sequence[Run]) -> None:
    first, grid = runs[0], places_of(runs[0].tidy)
    for run in runs[1:]:
        if not grid.matches(other := places_of(run.tidy)):
            differs = first.facets.get(MODEL) != run.facets.get(MODEL) and MODEL in first.facets
            key, value = (MODEL, first.facets[MODEL]) if differs else (TRAJECTORY, first.label)
            raise Undecided(
                f"The grids differ: {first.label} is on {grid}, and {run.label} on {other}. Regrid them, as with "
                f"data.grid=2.5, or choose one with data.select.{key}={value}.",
                {f"select.{key}": value},
            )


def _with_monthly_stamps_alike(runs: Sequence[Run]) -> Sequence[Run]:
    """Give a month or a year one stamp in all runs: the first run's or, where they differ by more, its start."""
    axes = [axis for run in runs if (axis := run.time_axis) and axis.months]
    if len(axes) < len(runs):
        return runs
    months = [axis.ordinals(run.times) for axis, run in zip(axes, runs, strict=True)]
    yearly = all(axis.months == 12 for axis in axes)
    if len({(axis.calendar, each[0] % 12 * yearly) for axis, each in zip(axes, months, strict=True)}) == 1:
        distinct, first = np.unique(np.concatenate(months), return_index=True)
        times = np.concatenate([run.times for run in runs])[first]
        stamps = [axes[0].dates(times[distinct.searchsorted(each)]) for each in months]
    else:
        if len({axis.calendar for axis in axes}) > 1:
            log.info("The trajectories' calendars differ, so each step is dated by its start in the standard one.")
        stamps = [(each - each % 12 * yearly).astype("datetime64[M]").astype("datetime64[s]") for each in months]
    pairs = zip(runs, stamps, strict=True)
    return [replace(run, tidy=run.tidy.assign_coords(time=as_coordinate(each))) for run, each in pairs]


def _parent(run: Run, runs: Sequence[Run]) -> str:
    """Return the label of the run that a scenario goes on from, which is of its member and ends a step before it."""
    stated, axis = run.attributes, run.time_axis
    wanted = dict(run.facets)
    if stated.get("variant_label") == wanted.get(MEMBER) and "parent_variant_label" in stated:
        wanted[MEMBER] = str(stated["parent_variant_label"])
    for other in runs if axis else ():
        is_stated = plain(other.facets.get(SCENARIO, "-")) == plain(str(stated.get("parent_experiment_id")))
        alike = all(other.facets.get(name) == wanted.get(name) for name in (MODEL, MEMBER, RUN))
        if axis and alike and (is_stated or is_historical(other.facets)):
            gap = run.times[0] - other.times[-1]
            if 0 < gap < 1.5 * axis.duration:
                return other.label
    return ""
