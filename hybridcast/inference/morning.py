"""The latest forecast from observations and runs that may each be late, and the notices of how old they are."""

import logging
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import xarray as xr

from hybridcast.core.durations import duration_seconds
from hybridcast.core.errors import UserError, at_named_sites
from hybridcast.core.time_axis import DAY, to_seconds
from hybridcast.data.forecasts.leads import ticks
from hybridcast.data.forecasts.store import ForecastStore
from hybridcast.data.forecasts.streams import RECENT_DAYS, member_mean
from hybridcast.data.store import MAPS, ArrayStore
from hybridcast.data.windows import Windows

log = logging.getLogger(__name__)
# Observations may end so many days, or a whole horizon, before the start of a forecast from the weather.
MAX_LATE_DAYS = 7
# These are attributes of the latest forecast.
LAST_OBSERVED, NEWEST_RUN = "last_observation", "newest_run"


def up_to_newest_run(store: ArrayStore, horizon: int) -> ArrayStore:
    """Extend each site whose observations end a little before the newest run, so that a forecast can start there.

    The forcings of the steps between are forecasts, or else their recent means. The targets stay missing.
    """
    forecasts, index, axis = store.forecasts, store.index, store.index.time_axis
    if not forecasts or forecasts.targets or store.paired or not index.domain.keeps_empty_steps:
        return store
    newest, most = forecasts.newest_start, max(horizon, MAX_LATE_DAYS * DAY // axis.duration)
    times, values, present = [], [], []
    for site, rows in enumerate(index.site_rows()):
        own, read, added = index.times[rows], store.as_read[rows], 0
        observed = own[~np.isnan(read).all(axis=1) & (own <= newest)]
        if len(observed) and _steps(store, observed[-1], newest) <= most:
            added = max(0, _steps(store, own[-1], newest))
            own = np.append(own, axis.advance(own[-1:], np.arange(1, added + 1)))
            read = np.pad(read, ((0, added), (0, 0)), constant_values=np.nan)
            _fill_forcings(read[: np.searchsorted(own, newest, side="right")], own, site, forecasts, most)
        times.append(own)
        values.append(read)
        present.append(np.append(index.present[rows], np.ones(added, bool)))
    site_of = np.repeat(np.arange(len(times)), list(map(len, times)))
    index = replace(index, times=np.concatenate(times), site_of=site_of, present=np.concatenate(present))
    extended = ArrayStore.in_memory(index, np.concatenate(values), store.folder)
    extended.forecasts = ForecastStore(forecasts.folder, index, forecasts.settings)
    return extended


def _steps(store: ArrayStore, earlier: int, later: int) -> int:
    return int(np.diff(ticks(store.index.time_axis, np.array([earlier, later])))[0])


def _fill_forcings(values: np.ndarray, times: np.ndarray, site: int, forecasts: ForecastStore, most: int) -> None:
    """Fill the end of one site's (step, channel) values, where a forcing lacks no more than the last `most`."""
    roles, axis = forecasts.index.roles, forecasts.index.time_axis
    for name in (each for each in roles.forcings if each not in forecasts.settings.known):
        series = values[:, roles.varying.index(name)]
        held = np.flatnonzero(~np.isnan(series))
        if not len(held) or not 0 < len(series) - 1 - held[-1] <= most:
            continue
        first = held[-1] + 1
        series[first:] = np.nanmean(series[max(0, first - max(1, RECENT_DAYS * DAY // axis.duration)) : first])
        if name in forecasts.members:
            # A run's lead 0 is of its own step, so each step takes the newest run that was delivered by then.
            valid = times[None, first : len(series)]
            forecast = member_mean(forecasts.read(name, np.array([site]), valid, valid))[0, :, 0]
            np.copyto(series[first:], forecast, where=~np.isnan(forecast))


def _last_observed(store: ArrayStore) -> dict[int, int]:
    """Return, by site, the time of its last observation of a target."""
    index, found = store.index, {}
    held = index.present
    if index.domain.keeps_empty_steps and MAPS not in store.paired:
        held = ~np.isnan(store.values[:, : len(index.roles.targets)]).all(axis=1)
    for site, rows in enumerate(index.site_rows()):
        if held[rows].any():
            found[site] = int(index.times[rows][held[rows]][-1])
    return found


def refuse_unreached(store: ArrayStore, windows: Windows) -> None:
    """Refuse the latest starts if no run reaches any of them, and say which of the two is late."""
    forecasts, axis = store.forecasts, store.index.time_axis
    if not forecasts or forecasts.reaches(windows).any():
        return
    start, issued = int(store.index.times[windows.last_seen].max()), forecasts.runs.issued
    if issued[0] > forecasts.latest_issue(np.array([start]))[0]:
        raise UserError(
            f"The observations are too old: they end at {axis.format(start)}, and the earliest run in data.forecasts "
            f"was issued at {axis.format(issued[0])}. Give newer ones in data.path, or add the run of their last time."
        )
    last = issued[issued <= forecasts.latest_issue(np.array([start]))[0]][-1]
    raise UserError(
        f"The forecasts are too old: the run of {axis.format(last)} has no value after {axis.format(start)}, where the "
        "observations end. Give the newest run with data.forecasts=FILE."
    )


def note_ages(store: ArrayStore, windows: Windows) -> dict[str, str]:
    """Say what the latest forecast starts from, warn of what is late, and return the attributes that record it."""
    if not (forecasts := store.forecasts):
        return {}
    index, axis, observed = store.index, store.index.time_axis, _last_observed(store)
    starts = dict(zip(index.site_of[windows.first].tolist(), index.times[windows.last_seen].tolist(), strict=True))
    start, issued = max(starts.values()), forecasts.runs.issued
    newest = issued[issued <= forecasts.latest_issue(np.array([start]))[0]][-1]
    last = max(observed.values(), default=None)
    ending = "There are no observations" if last is None else f"The observations end at {axis.format(last)}"
    log.info(f"The forecast starts at {axis.format(start)}. {ending}, and its run is that of {axis.format(newest)}.")
    lateness = {site: _steps(store, observed[site], each) for site, each in starts.items() if site in observed}
    if late := {site: steps for site, steps in lateness.items() if steps > 0}:
        weather = " Forecasts stand in for the weather since." if forecasts.forcings and not forecasts.targets else ""
        log.warning(
            f"The observations{at_named_sites(index.sites[site] for site in late)} are late, by up to "
            f"{axis.span(max(late.values()))}. The forecast goes without the missing ones.{weather}"
        )
    if min(lateness.values(), default=0) < 0 and last is not None and last > start:
        log.warning(
            f"The forecasts are late. The last start that a run reaches lies {axis.span(_steps(store, start, last))} "
            "before the last observation, so its first steps have already been observed."
        )
    if forecasts.newest_start > start and newest < issued[-1]:
        log.warning(
            f"The observations are too old for the newest run, of {axis.format(issued[-1])}. The forecast starts where "
            "they end, and takes the run of that time."
        )
    return {NEWEST_RUN: axis.format(newest)} | ({} if last is None else {LAST_OBSERVED: axis.format(last)})


def refuse_older(forecast: xr.Dataset, max_age: str) -> None:
    """Refuse a forecast whose observations or run are older by the clock, in UTC, than `max_age`."""
    if "sample" in forecast.dims:
        raise UserError("max_age is for forecasts of maps and sites. Leave it out.")
    times, _ = to_seconds(forecast["init_time" if "init_time" in forecast.dims else "time"].to_numpy())
    last = forecast.attrs.get(LAST_OBSERVED, str(np.datetime64(int(times.max()), "s"))[:16])
    stamps = {"last observation": last, "newest run": forecast.attrs.get(NEWEST_RUN)}
    for what, stamp in stamps.items():
        age = datetime.now(UTC).timestamp() - np.datetime64(stamp, "s").astype(np.int64) if stamp else 0
        if age > duration_seconds(max_age):
            raise UserError(
                f"The {what}, of {stamp}, is {age / 3600:,.0f} h old, which is more than max_age={max_age}. Nothing is "
                "written. Fetch newer files, or raise max_age."
            )
