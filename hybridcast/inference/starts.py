"""Choosing the windows to predict, from the `starts` that the user asks for."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from hybridcast.core.errors import UserError, at_named_sites, listing
from hybridcast.core.periods import EXCERPT
from hybridcast.core.time_axis import TimeAxis, to_seconds
from hybridcast.core.trajectories import TRAJECTORY
from hybridcast.data.forecasts.coverage import reached_windows
from hybridcast.data.info import DatasetInfo
from hybridcast.data.store import MAPS, ArrayStore, Index
from hybridcast.data.windows import Windows, WindowSpec, open_windows
from hybridcast.inference.ages import refuse_unreached
from hybridcast.inference.notices import note_early_starts, note_stale_inputs

log = logging.getLogger(__name__)
Starts = str | Sequence[Any]
KEYWORDS = ("last", "all")


def parse_starts(starts: Any) -> Starts:
    """Return a keyword, or the first and last date as text. A date may be a year, or NumPy's, pandas' or cftime's."""
    if isinstance(starts, str) and starts in KEYWORDS:
        return starts
    dates = [re.sub(r"(?<=:\d\d)\.0+$", "", str(date)) for date in np.ravel(starts)]
    if len(dates) not in (1, 2) or not all(date[:1].isdigit() for date in dates):
        raise UserError(f"starts={listing(dates)}: give last, all, a date or [first,last].")
    return dates[0], dates[-1]


def needed_maps(
    tidy: xr.Dataset, info: DatasetInfo, native: TimeAxis, window: WindowSpec, starts: Starts
) -> xr.Dataset:
    """Keep the times that the forecasts use, so that one forecast from a large store reads little of it."""
    times, _ = to_seconds(tidy["time"].to_numpy())
    if starts == "all" or (starts == "last" and "init_time" not in window.output_dims):
        return tidy
    if starts == "last" and TRAJECTORY in tidy.dims:
        return _last_of_each(tidy, info, native, window)
    if starts == "last":
        state = tidy[list(info.roles.state)]
        if window.boundary:  # Later maps may hold the boundary alone.
            state = state.where(xr.DataArray(~info.domain.boundary(window.boundary), dims=info.domain.dims))
        held = (k for k in reversed(range(len(times))) if state.isel(time=k).to_dataarray().notnull().any())
        last = times[next(held, -1)]
        first = last - window.future * info.time_axis.duration if window.boundary else last
    else:
        first, last = native.period("starts", *starts)
    step = info.time_axis.duration
    kept = np.flatnonzero((times >= first - (window.past + 2) * step) & (times <= last + (window.future + 1) * step))
    tidy = tidy.assign_attrs({EXCERPT: "true"})
    return tidy.isel(time=slice(kept[0], kept[-1] + 1)) if len(kept) else tidy.isel(time=[0, -1][: len(times)])


def _last_of_each(tidy: xr.Dataset, info: DatasetInfo, native: TimeAxis, window: WindowSpec) -> xr.Dataset:
    """Mark as recorded only the times that each trajectory's last forecast uses."""
    recorded = tidy["recorded"].to_numpy().copy()
    for position, row in enumerate(recorded):
        own = needed_maps(tidy.isel({TRAJECTORY: position, "time": row}), info, native, window, "last")
        row &= np.isin(tidy["time"], own["time"])
    return tidy.assign_coords(recorded=(tidy["recorded"].dims, recorded)).assign_attrs({EXCERPT: "true"})


def rows_within(index: Index, starts: Starts) -> np.ndarray:
    """Mark the rows in the period that `starts` gives. A keyword, such as `last` or `all`, marks every row."""
    if starts in KEYWORDS:
        return np.ones_like(index.present)
    first, last = index.time_axis.period("starts", *starts)
    within = (index.times >= first) & (index.times <= last)
    if not within.any():
        raise UserError(f"starts=[{','.join(starts)}] lies outside the data, which runs from {index.period()}.")
    return within


def choose_windows(store: ArrayStore, window: WindowSpec, starts: Starts, horizon: int) -> Windows:
    """Return the windows that `starts` asks for. `horizon` is the number of their future steps that are wanted."""
    index = store.index
    within = rows_within(index, starts)
    if "init_time" in window.output_dims:
        windows = _forecast_windows(store, window, within, horizon, latest=starts == "last")
    else:
        windows = window.scoring_windows(index, within, index.present)
    if not len(windows):
        raise window.too_few_steps(index, index.present, "data.path")
    note_stale_inputs(store, windows, horizon)
    # Trajectories often differ in their periods, so one that the starts lie outside of needs no notice.
    asked = np.unique(index.site_of[within & index.is_own]) if index.has_trajectories else range(len(index.sites))
    lacking = [index.sites[site] for site in np.setdiff1d(asked, index.site_of[windows.first])]
    parents = _forced_parents(index) if window.horizon else set()
    if ended := [site for site in lacking if site in parents]:
        log.info(f"There is no forecast for {listing(ended)}, as the forcings ahead are those of the scenarios.")
    if left_out := [site for site in lacking if site not in parents]:
        cause = "No run of data.forecasts, or too" if store.forecasts else "Too"
        log.warning(f"{cause} few steps without a gap, so no values, for: {listing(left_out)}.")
    return windows


def _forecast_windows(store: ArrayStore, window: WindowSpec, within: np.ndarray, horizon: int, latest: bool) -> Windows:
    """Return the forecasts that start in the rows `within`, or else each site's `latest` one."""
    index = store.index
    windows = open_windows(_with_interior(store, window.boundary) if window.boundary else index, window)
    chosen = within[windows.last_seen]
    if latest and window.boundary:  # Take the last start whose boundary is known to the end, or else the very last.
        known = windows.last_seen[windows.end - windows.begin >= horizon]
        chosen = windows.last_seen == (known if len(known) else windows.last_seen).max(initial=0)
    elif latest and store.forecasts:
        chosen = np.isin(windows.last_seen, _last_rows_with_archive(store, windows))
    elif latest:
        chosen = np.isin(windows.last_seen, _last_rows(store, horizon))
    # At the end of a historical run, forecasts are made for its scenarios instead of the run itself.
    is_parent = np.isin(index.sites, list(_forced_parents(index)))
    is_handed_on = is_parent[index.site_of[windows.last_seen]] & (windows.end == windows.begin)
    windows = windows[chosen & ~is_handed_on if (chosen & ~is_handed_on).any() else chosen]
    if not len(windows):
        raise UserError(
            f"A forecast needs the {window.past} steps of {index.time_axis.span()} up to its start, "
            "without a gap, and the data doesn't hold them. Give more of the record, or choose other starts."
        )
    windows = _with_forcings(store, windows, horizon, strict=latest)
    if store.forecasts:
        wanted = replace(windows, spec=replace(window, future=horizon))
        if latest:
            refuse_unreached(store, wanted)
        windows = replace(reached_windows(store, wanted, "the data" if latest else "that period"), spec=window)
    # If all sites start from the same late run, the delay is not caused by their observations.
    follows_run = store.forecasts and store.forecasts.targets and not np.ptp(index.times[windows.last_seen])
    if latest and not (window.boundary or follows_run or index.has_trajectories):
        note_early_starts(store, windows, horizon)
    return windows


def _forced_parents(index: Index) -> set[str]:
    """Return the labels of the runs that others go on from, if a forecast beyond their end would need forcings."""
    return {each.parent for each in index.trajectories if each.parent} if index.roles.forcings else set()


def _with_interior(store: ArrayStore, boundary: int) -> Index:
    """Return the index without the maps that hold only the boundary, from which no forecast can start."""
    index = store.index
    inner = ~index.domain.boundary(boundary)
    held = [not np.isnan(maps[: len(index.roles.state), inner]).all() for maps in store.values]
    return replace(index, present=np.array(held))


def _last_rows(store: ArrayStore, horizon: int) -> list[int]:
    """Return each site's last observed row. Later rows that hold only forcings are the forecast period."""
    index = store.index
    forcings, last = index.roles.channels(index.roles.forcings), []
    for rows in index.site_rows():
        held = index.present[rows]
        if index.roles.forcings and index.domain.keeps_empty_steps and MAPS not in store.paired:
            held = ~np.isnan(store.values[rows, : forcings.start]).all(axis=1)
        last.append(rows.start + np.flatnonzero(held)[-1] if held.any() else max(rows.stop - 1 - horizon, rows.start))
    return last


def _last_rows_with_archive(store: ArrayStore, windows: Windows) -> list[int]:
    """Return each site's latest start: its last observation or, if later and in the data, the newest run's start.

    If no run reaches that row, post-processing goes back to the start of the newest run.
    """
    index, forecasts = store.index, store.forecasts
    assert forecasts is not None
    held = index.present
    if index.domain.keeps_empty_steps and MAPS not in store.paired:
        has_value = ~np.isnan(store.values)
        weather = [index.roles.varying.index(name) for name in forecasts.forcings]
        may_start = has_value[:, weather].any(axis=1) | bool(forecasts.targets)
        held = has_value[:, : len(index.roles.targets + index.roles.inputs)].any(axis=1)
        held |= may_start & (index.times <= forecasts.newest_start)
    if forecasts.targets and (reached := forecasts.reaches(windows)).any():
        is_last = np.zeros_like(held)
        is_last[[rows.start + np.flatnonzero(held[rows])[-1] for rows in index.site_rows() if held[rows].any()]] = True
        held = held & (is_last | (index.times <= forecasts.newest_start))
        held &= np.isin(np.arange(len(held)), windows.last_seen[reached])
    return [rows.start + np.flatnonzero(held[rows])[-1] for rows in index.site_rows() if held[rows].any()]


def _observed_ahead(store: ArrayStore) -> tuple[str, ...]:
    """Return the forcings whose future the observations' files must hold."""
    return tuple(store.forecasts.settings.known) if store.forecasts else store.index.roles.forcings


def _with_forcings(store: ArrayStore, windows: Windows, horizon: int, strict: bool) -> Windows:
    """Keep the windows whose future has its forcings. Holes are masked, as in training, unless `strict`."""
    index = store.index
    if not _observed_ahead(store) and not windows.spec.boundary:
        return windows
    whole = windows.end - windows.begin >= horizon
    if strict or not whole.any():
        for window in range(len(windows)):
            if lacking := _lacking(store, windows[window], horizon):
                raise UserError(
                    f"The forecast from {_start(index, windows[window])} needs future forcings that the data lacks: "
                    f"{lacking}. Add them as rows after the last observation, or choose earlier starts=[first,last]."
                )
    if not whole.all():
        first = windows[np.flatnonzero(~whole)[0]]
        log.warning(
            f"{(~whole).sum():,} starts are left out, as the data lacks their future forcings. The one from "
            f"{_start(index, first)} needs {_lacking(store, first, horizon)}."
        )
    return windows[whole]


def _start(index: Index, window: Windows) -> str:
    """Name one window's start by its date and site."""
    site = index.sites[index.site_of[window.last_seen]]
    return index.time_axis.format(index.times[window.last_seen]) + at_named_sites([site])


def _lacking(store: ArrayStore, window: Windows, horizon: int) -> str:
    """Name the forcings that one window lacks, with their dates."""
    index = store.index
    names = {name: name for name in _observed_ahead(store)}
    names |= {name: f"the rim of {name}" for name in index.roles.state if window.spec.boundary}
    channels = [index.roles.varying.index(name) for name in names]
    held = store.values[window.begin : min(window.end, window.begin + horizon), channels]
    missing = np.ones((horizon, len(names)), bool)
    missing[: len(held)] = np.isnan(held).all(axis=tuple(range(2, held.ndim)))
    times = index.time_axis.advance(index.times[window.last_seen, None], np.arange(1, horizon + 1))
    by_dates: dict[str, list[str]] = {}
    for name, absent in zip(names.values(), missing.T, strict=True):
        if absent.any():
            dates = dict.fromkeys(index.time_axis.format(time) for time in times[absent][[0, -1]])
            by_dates.setdefault(" to ".join(dates), []).append(name)
    return "; ".join(f"{listing(names)} for {dates}" for dates, names in by_dates.items())
