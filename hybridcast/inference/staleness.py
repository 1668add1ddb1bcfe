"""Notices of forecasts that rest on old observations."""

import logging

import numpy as np

from hybridcast.core.errors import at_named_sites, listing
from hybridcast.data.store import MAPS, ArrayStore
from hybridcast.data.windows import Windows

log = logging.getLogger(__name__)


def note_stale_inputs(store: ArrayStore, windows: Windows, horizon: int) -> None:
    """Name the variables that have been missing at a site's latest start for a whole history, or a whole horizon."""
    index, window, roles = store.index, windows.spec, store.index.roles
    state = () if MAPS in store.paired else window.initial_state(roles)
    limit = max(1, min(window.past, horizon))
    stale = []
    site_rows = index.site_rows()
    for site, row in _latest_rows(store, windows).items():
        for name in state + roles.drivers:
            seen = _last_value(store, name, site_rows[site].start, row)
            if seen is not None and (age := _steps_between(store, seen, row)) >= limit:
                stale.append(f"{name}{at_named_sites([index.sites[site]])} is {_age(store, age, seen)}")
    if stale:
        log.warning(f"The latest inputs are stale: {listing(stale)}.")


def note_early_starts(store: ArrayStore, windows: Windows, horizon: int) -> None:
    """Name the sites whose last observation, and so whose forecast, lies long before the end of the data."""
    index, roles = store.index, store.index.roles
    starts = _latest_rows(store, windows)
    newest = max(starts.values(), key=lambda row: index.times[row])
    end = int(index.times.argmax())
    # Future forcings may well go on somewhat beyond the horizon.
    if _steps_between(store, newest, end) > horizon + max(horizon, windows.spec.past):
        newest = end
    names = "the maps" if MAPS in store.paired else listing(roles.state + roles.inputs)
    early = [
        f"the last value of {names}{at_named_sites([index.sites[site]])} is {_age(store, age, row)}"
        for site, row in starts.items()
        if (age := _steps_between(store, row, newest)) >= horizon
    ]
    if early:
        log.warning(f"Some forecasts start from stale observations, long before the data ends: {listing(early)}.")


def _latest_rows(store: ArrayStore, windows: Windows) -> dict[int, int]:
    """Return, by site, the row of its latest start, or of its last simulated step."""
    rows = np.sort(windows.spec.output_rows(windows))
    sites = store.index.site_of[rows]
    is_last = np.diff(sites, append=-1) != 0
    return dict(zip(sites[is_last].tolist(), rows[is_last].tolist(), strict=True))


def _last_value(store: ArrayStore, name: str, first: int, last: int) -> int | None:
    """Return the last of these rows that has a value of the variable."""
    values = store.values[:, store.index.roles.varying.index(name)]
    for rows in [np.array([last]), *store.blocks(np.arange(last - 1, first - 1, -1))]:
        held = ~np.isnan(values[rows]).reshape(len(rows), -1).all(axis=1)
        if held.any():
            return int(rows[held.argmax()])
    return None


def _steps_between(store: ArrayStore, earlier: int, later: int) -> int:
    time_axis = store.index.time_axis
    first, last = time_axis.ordinals(store.index.times[[earlier, later]])
    return int((last - first) // time_axis.stride)


def _age(store: ArrayStore, steps: int, row: int) -> str:
    time_axis = store.index.time_axis
    return f"{time_axis.span(steps)} old (from {time_axis.format(store.index.times[row])})"
