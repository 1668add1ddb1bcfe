"""Drivers that depend on time alone, which are put on the maps' times and given to every cell."""

import logging
import math
from collections.abc import Collection, Hashable, Mapping, Sequence

import dask.array
import numpy as np
import xarray as xr

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError, listing
from hybridcast.core.time_axis import DAY, TimeAxis, on_common_clock, step_of_dates, to_seconds
from hybridcast.core.trajectories import (
    MODEL,
    SCENARIO,
    TRAJECTORY,
    Facets,
    Trajectory,
    as_attribute,
    is_historical,
    labels_of,
    plain,
    trajectories_of,
)
from hybridcast.data.decoding import native_time_axis, recorded_steps
from hybridcast.data.roles import UNIFORM, available
from hybridcast.io.conventions import merge_attrs
from hybridcast.io.maps.uniform import Series, SeriesFiles
from hybridcast.io.maps.valid_times import as_coordinate
from hybridcast.io.reader import Reader

log = logging.getLogger(__name__)
# Dates are compared by `on_common_clock`, whose months all have 31 days.
MONTH = 31 * DAY
YEAR = 12 * MONTH
# Two sources agree on a value within this share of it.
AGREEMENT = 1e-4
Origin = xr.Dataset | Sequence[str]


def with_uniform_drivers(read: Reader, data: DataSettings, origin: Origin, ahead: int = 0) -> Reader:
    """Wrap a reader of maps, so that a requested driver without maps is looked up among the time series in `origin`.

    If the forcings continue beyond the last map, up to `ahead` seconds of them are added, with empty maps.
    """
    forcings, inputs = ([data.names.get(name, name) for name in role] for role in (data.forcings, data.inputs))

    def read_all(names: Collection[str] | None) -> xr.Dataset:
        tidy = read(names)
        asked = [name for name in (*forcings, *inputs) if names is None or name in names]
        families = {each.attrs.get("family") for each in tidy.values()}
        wanted = [name for name in asked if name not in tidy and name not in families]
        if not wanted or "area" not in tidy.coords or "time" not in tidy.dims or data.series:
            return tidy
        with data.open_cache().in_use():
            files = SeriesFiles(origin, data.options)
        series = files.read(wanted)
        if lacking := set(wanted) - {each.name for each in series} - data.box_means.keys():
            for fault in files.faults:
                log.warning(f"A table that may hold {listing(sorted(lacking))} can't be read. {fault}")
            tidy = tidy.assign_attrs(available=[*available(tidy), *files.names])
        if ahead and (known_ahead := [each for each in series if each.name in forcings and len(each.dates)]):
            tidy = _extended(_branched(tidy, known_ahead), known_ahead, ahead)
        return with_series(tidy, series, forcings)

    return read_all


def with_series(tidy: xr.Dataset, series: Sequence[Series], forcings: Collection[str]) -> xr.Dataset:
    """Add each series to the Dataset as spatially uniform maps, giving each trajectory the values that apply to it."""
    if not series:
        return tidy
    trajectories, axis = trajectories_of(tidy), native_time_axis(tidy, fallback=TimeAxis("standard", DAY))
    clock, recorded = _clock(tidy["time"].to_numpy()), recorded_steps(tidy)
    variables = {}
    for name in dict.fromkeys(each.name for each in series):
        own = [each for each in series if each.name == name]
        aligned = {each: _at_times(each, clock, axis, name in forcings) for each in own}
        values = np.stack([_for_trajectory(name, aligned, each, trajectories) for each in trajectories])
        _note_lacking(
            name, own, tidy, [steps[np.isnan(row[steps])] for row, steps in zip(values, recorded, strict=True)]
        )
        attributes = merge_attrs(name, [(each.attributes, each.source) for each in own]) | {UNIFORM: "true"}
        maps = dask.array.from_array(values[..., None, None].astype(np.float32), chunks=(1, -1, 1, 1))
        maps = dask.array.broadcast_to(maps, (*values.shape, *tidy["area"].shape))
        even = xr.Variable((TRAJECTORY, "time", *tidy["area"].dims), maps, attributes)
        variables[name] = even if TRAJECTORY in tidy.dims else even[0]
    return tidy.assign(variables)


def _clock(dates: np.ndarray) -> np.ndarray:
    return on_common_clock(*to_seconds(dates))


def _period(step: TimeAxis) -> int:
    """Return the longest of a year, a month, a day and a second that a step fills, on the common clock."""
    days = step.duration / DAY
    return YEAR if days >= 359 else MONTH if days >= 28 else DAY if days >= 1 else 1


def _at_times(series: Series, clock: np.ndarray, axis: TimeAxis, is_forcing: bool) -> np.ndarray:
    """Give each map the series' mean over its year, month or day, whichever the coarser of the two steps is.

    A forcing is interpolated across its gaps. An input is not, since that would show a model the future.
    """
    if not len(series.dates):
        return np.full(len(clock), np.nan)
    step = step_of_dates(series.dates) or axis
    if _period(step) > _period(axis) and not is_forcing:
        raise UserError(
            f"{series.name} has steps of {step.span()}, so a map of {axis.span()} would see it before it is known. "
            "List it in data.forcings, or give it at the maps' step."
        )
    period = max(_period(step), _period(axis))
    times = _clock(series.dates)
    if (repeats := (np.diff(times) == 0) & (np.diff(series.values) != 0)).any():
        date = str(series.dates[repeats.argmax()])[:10]
        raise UserError(
            f"{series.source} has several values of {series.name} at {date}. If they are of different runs, tell them "
            "apart by a column called scenario or member."
        )
    keys, groups = np.unique(times // period, return_inverse=True)
    means = np.bincount(groups, series.values) / np.bincount(groups)
    values = np.interp(clock // period, keys, means, left=np.nan, right=np.nan)
    return values if is_forcing else np.where(np.isin(clock // period, keys), values, np.nan)


def _for_trajectory(
    name: str, aligned: Mapping[Series, np.ndarray], trajectory: Trajectory, trajectories: Sequence[Trajectory]
) -> np.ndarray:
    """Merge the series that apply to a trajectory.

    A scenario's gaps are filled from the historical series. A historical run's gaps are filled with the values on which
    all scenarios agree.
    """
    # A forcing's own source is no climate model.
    models = {plain(each.facets.get(MODEL, "")) for each in trajectories}
    own, related = [], []
    for series in aligned:
        facets = {key: value for key, value in series.facets.items() if key != MODEL or plain(value) in models}
        differing = [key for key, value in facets.items() if not _agree(trajectory, key, value)]
        if not differing:
            own.append(series)
        elif differing == [SCENARIO] and (is_historical(series.facets) or is_historical(trajectory.facets)):
            related.append(series)
    blank = np.full(len(next(iter(aligned.values()))), np.nan)
    values, conflicts = _joined([blank, *(aligned[each] for each in own)])
    if conflicts.any():
        sources = listing(dict.fromkeys(" ".join([each.source, *each.facets.values()]) for each in own))
        raise UserError(
            f"{name} has different values for the same time of {trajectory.label or 'the maps'}, in {sources}. Leave "
            "one out, or choose a scenario with data.select.scenario=NAME."
        )
    others, conflicts = _joined([blank, *(aligned[each] for each in related)])
    return np.where(np.isnan(values) & ~conflicts, others, values)


def _agree(trajectory: Trajectory, facet: str, value: str) -> bool:
    return facet not in trajectory.facets or Trajectory(facets={facet: trajectory.facets[facet]}).matches(value)


def _joined(rows: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the values that any of the rows has, and where they differ."""
    low, high = np.fmin.reduce(rows), np.fmax.reduce(rows)
    return low, high - low > AGREEMENT * np.abs(high)


def _note_lacking(name: str, series: Sequence[Series], tidy: xr.Dataset, lacking: Sequence[np.ndarray]) -> None:
    """Refuse a trajectory that has no value of a driver, and name the times at which others lack it."""
    dates, sources = tidy["time"].to_numpy(), listing(dict.fromkeys(each.source for each in series))
    for trajectory, steps, recorded in zip(trajectories_of(tidy), lacking, recorded_steps(tidy), strict=True):
        if not len(steps):
            continue
        whose = trajectory.label or trajectory.facets.get(SCENARIO, "the maps")
        span = f"{whose} from {str(dates[steps[0]])[:10]} to {str(dates[steps[-1]])[:10]}"
        if len(steps) == len(recorded):
            given = listing(dict.fromkeys("/".join(each.facets.values()) for each in series if each.facets))
            held = f" It has {given}." if given else ""
            raise UserError(
                f"{name} in {sources} has no value for {span}.{held} Add the values, or leave that run out."
            )
        log.warning(f"{name} in {sources} lacks {len(steps):,} values for {span}.")


def _branched(tidy: xr.Dataset, forcings: Sequence[Series]) -> xr.Dataset:
    """Copy each historical run that no scenario continues, once for each scenario of the forcings."""
    trajectories = trajectories_of(tidy)
    parents = {each.parent for each in trajectories if each.parent}
    scenarios = dict.fromkeys(each.facets[SCENARIO] for each in forcings if _has_future_scenario(each.facets))
    branches = []
    for position, each in enumerate(trajectories):
        is_open = scenarios and each.label not in parents and not _has_future_scenario(each.facets)
        own = [each.facets | {SCENARIO: name} for name in scenarios] if is_open else [each.facets]
        branches += [(position, facets) for facets in own]
    positions, facets = map(list, zip(*branches, strict=True))
    if facets == [each.facets for each in trajectories]:
        return tidy
    labels = labels_of(facets)
    renamed = {trajectories[position].label: label for position, label in zip(positions, labels, strict=True)} | {
        "": ""
    }
    branched = [
        Trajectory(label, own, renamed[trajectories[position].parent])
        for label, own, position in zip(labels, facets, positions, strict=True)
    ]
    if len(branched) > 1 and TRAJECTORY not in tidy.dims:
        tidy = tidy.expand_dims(TRAJECTORY)
        tidy = tidy.assign_coords({name: tidy[name].expand_dims(TRAJECTORY) for name in _marks(tidy)})
        tidy.coords["recorded"] = (TRAJECTORY, "time"), np.ones((1, tidy.sizes["time"]), bool)
    if len(branched) > 1:
        tidy = tidy.isel({TRAJECTORY: positions}).assign_coords({TRAJECTORY: np.array(labels, object)})
    return tidy.assign_attrs(as_attribute(branched))


def _has_future_scenario(facets: Facets) -> bool:
    return SCENARIO in facets and not is_historical(facets)


def _marks(tidy: xr.Dataset) -> list[Hashable]:
    """List the coordinates that mark the times which are recorded."""
    return [name for name, each in tidy.coords.items() if each.dtype == bool]


def _extended(tidy: xr.Dataset, forcings: Sequence[Series], ahead: int) -> xr.Dataset:
    """Append empty maps to each trajectory without a continuation, as far as `forcings` and `ahead` both reach."""
    axis, (times, _) = native_time_axis(tidy, fallback=TimeAxis("standard", DAY)), to_seconds(tidy["time"].to_numpy())
    periods = [max(_period(step_of_dates(each.dates) or axis), _period(axis)) for each in forcings]
    lasts = [_clock(each.dates[-1:])[0] for each in forcings]
    reach = max((last // period + 1) * period for last, period in zip(lasts, periods, strict=True))
    trajectories, own = trajectories_of(tidy), [times[steps] for steps in recorded_steps(tidy)]
    parents = {each.parent for each in trajectories if each.parent}
    for position, trajectory in enumerate(trajectories):
        if trajectory.label not in parents:
            later = axis.advance(own[position][-1:], np.arange(1, math.ceil(ahead / axis.duration) + 1))
            own[position] = np.append(own[position], later[_clock(axis.dates(later)) < reach])
    times = np.unique(np.concatenate(own))
    tidy = tidy.reindex(time=as_coordinate(axis.dates(times)), fill_value=dict.fromkeys(_marks(tidy), False))
    if TRAJECTORY in tidy.dims:
        tidy.coords["recorded"] = tidy["recorded"].dims, np.array([np.isin(times, each) for each in own])
    return tidy
