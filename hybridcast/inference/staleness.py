"""Notices of forecasts that rest on old observations."""

import logging

import numpy as np

from hybridcast.core.errors import listing
from hybridcast.data.store import Archive
from hybridcast.data.windows import Windows

log = logging.getLogger(__name__)


def note_stale_inputs(archive: Archive, windows: Windows, horizon: int) -> None:
    """Name the variables that have been missing at a site's latest start for a whole history, or a whole horizon."""
    index, frame, roles = archive.index, windows.frame, archive.index.roles
    state = () if frame.simulates or archive.maps else roles.state
    limit = max(1, min(frame.past, horizon))
    stale = []
    site_rows = index.site_rows()
    for site, row in _latest_rows(archive, windows).items():
        for name in state + roles.inputs + roles.forcings:
            seen = _last_value(archive, name, site_rows[site].start, row)
            if seen is not None and (age := _steps_between(archive, seen, row)) >= limit:
                stale.append(f"{name}{_at(archive, site)} is {_age(archive, age, seen)}")
    if stale:
        log.warning(f"The latest inputs are stale: {listing(stale)}.")


def note_early_starts(archive: Archive, windows: Windows, horizon: int) -> None:
    """Name the sites whose last observation, and so whose forecast, lies long before the end of the data."""
    index, roles = archive.index, archive.index.roles
    starts = _latest_rows(archive, windows)
    newest = max(starts.values(), key=lambda row: index.times[row])
    end = int(index.times.argmax())
    # Future forcings may well go on somewhat beyond the horizon.
    if _steps_between(archive, newest, end) > horizon + max(horizon, windows.frame.past):
        newest = end
    names = "the maps" if archive.maps else listing(roles.state + roles.inputs)
    early = [
        f"the last value of {names}{_at(archive, site)} is {_age(archive, age, row)}"
        for site, row in starts.items()
        if (age := _steps_between(archive, row, newest)) >= horizon
    ]
    if early:
        log.warning(f"Some forecasts start from stale observations, long before the data ends: {listing(early)}.")


def _latest_rows(archive: Archive, windows: Windows) -> dict[int, int]:
    """Return, by site, the row of its latest start, or of its last simulated step."""
    rows = np.sort(windows.end - 1 if windows.frame.simulates else windows.last_seen)
    return dict(zip(archive.index.site_of[rows].tolist(), rows.tolist(), strict=True))


def _last_value(archive: Archive, name: str, first: int, last: int) -> int | None:
    """Return the last of these rows that has a value of the variable."""
    values = archive.values[:, archive.index.roles.varying.index(name)]
    for rows in [np.array([last]), *archive.blocks(np.arange(last - 1, first - 1, -1))]:
        held = ~np.isnan(values[rows]).reshape(len(rows), -1).all(axis=1)
        if held.any():
            return int(rows[held.argmax()])
    return None


def _steps_between(archive: Archive, earlier: int, later: int) -> int:
    clock = archive.index.clock
    first, last = clock.ordinals(archive.index.times[[earlier, later]])
    return int((last - first) // clock.stride)


def _at(archive: Archive, site: int) -> str:
    name = archive.index.sites[site]
    return f" at {name}" if name else ""


def _age(archive: Archive, steps: int, row: int) -> str:
    clock = archive.index.clock
    return f"{clock.span(steps)} old (from {clock.format(archive.index.times[row])})"
