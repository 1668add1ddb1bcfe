"""The ages of the observations and the weather run behind the latest forecast, and the messages if either is late."""

import logging
from datetime import UTC, datetime

import numpy as np
import xarray as xr

from hybridcast.core.durations import duration_seconds
from hybridcast.core.errors import UserError, at_named_sites
from hybridcast.core.time_axis import to_seconds
from hybridcast.data.store import MAPS, ArrayStore
from hybridcast.data.windows import Windows
from hybridcast.inference.bridging import steps_between

log = logging.getLogger(__name__)
# These are attributes of the latest forecast.
LAST_OBSERVED, NEWEST_RUN = "last_observation", "newest_run"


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
    """Refuse the latest starts if no run reaches them, and say whether the observations or the runs are too old."""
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
    lateness = {site: steps_between(store, observed[site], each) for site, each in starts.items() if site in observed}
    if late := {site: steps for site, steps in lateness.items() if steps > 0}:
        instead = "The model goes without them." if forecasts.targets else "Forecasts stand in for what is missing."
        log.warning(
            f"The observations{at_named_sites(index.sites[site] for site in late)} are late, by up to "
            f"{axis.span(max(late.values()))}. {instead}"
        )
    if min(lateness.values(), default=0) < 0 and last is not None and last > start:
        behind = axis.span(steps_between(store, start, last))
        log.warning(
            f"The forecasts are late. The newest run starts {behind} before the last observation, so its first steps "
            "have already been observed."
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
