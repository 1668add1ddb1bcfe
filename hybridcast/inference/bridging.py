"""Bridging the steps from late observations to the newest run, so that a forecast can start there."""

from dataclasses import replace

import numpy as np

from hybridcast.core.time_axis import DAY
from hybridcast.data.forecasts.leads import ticks
from hybridcast.data.forecasts.store import ForecastStore
from hybridcast.data.forecasts.streams import RECENT_DAYS, member_mean
from hybridcast.data.store import ArrayStore
from hybridcast.data.windows import Windows, open_windows
from hybridcast.inference.assembly import inference_batches
from hybridcast.tasks.model import Model

# A forecast that weather drives may start up to this many days after the last observation, or a whole horizon after it
# if that is longer.
MAX_LATE_DAYS = 7


def _can_bridge(store: ArrayStore) -> bool:
    """Tell whether the store is one of sites whose forcings are forecast."""
    is_of_sites = store.index.domain.keeps_empty_steps and not store.paired
    return bool(store.forecasts and not store.forecasts.targets and is_of_sites)


def _most_late_steps(store: ArrayStore, horizon: int) -> int:
    return max(horizon, MAX_LATE_DAYS * DAY // store.index.time_axis.duration)


def up_to_newest_run(store: ArrayStore, horizon: int) -> ArrayStore:
    """Extend each site whose observations end a little before the newest run, so that a forecast can start there.

    In the added steps, each forcing is taken from the forecasts, or from its recent mean where there are none.
    """
    forecasts, index, axis = store.forecasts, store.index, store.index.time_axis
    if not forecasts or not _can_bridge(store):
        return store
    newest, most = forecasts.newest_start, _most_late_steps(store, horizon)
    times, values, present = [], [], []
    for site, rows in enumerate(index.site_rows()):
        own, read, added = index.times[rows], store.as_read[rows], 0
        observed = own[~np.isnan(read).all(axis=1) & (own <= newest)]
        if len(observed) and steps_between(store, observed[-1], newest) <= most:
            added = max(0, steps_between(store, own[-1], newest))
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


def steps_between(store: ArrayStore, earlier: int, later: int) -> int:
    return int(np.diff(ticks(store.index.time_axis, np.array([earlier, later])))[0])


def _fill_forcings(values: np.ndarray, times: np.ndarray, site: int, forecasts: ForecastStore, most: int) -> None:
    """Fill the gap at the end of each forcing in one site's (step, channel) values, if it is at most `most` steps."""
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


def with_estimated_targets(model: Model, store: ArrayStore, latest: Windows) -> ArrayStore:
    """Fill the steps from each site's last observation to its `latest` start with the model's own forecast.

    A network is seldom trained without its last observation, so it needs this estimate. A process model doesn't.
    """
    index, window = store.index, model.info.window
    if not _can_bridge(store) or any(task.has_states for task in model.tasks):
        return store
    values, state = store.values.copy(), len(index.roles.state)
    start_of = dict(zip(index.site_of[latest.first].tolist(), latest.last_seen.tolist(), strict=True))
    estimated, candidates = ArrayStore.in_memory(index, values, store.folder), open_windows(index, window)
    most, site_rows = _most_late_steps(store, window.horizon), index.site_rows()
    for _ in range(0, most, window.horizon):
        last = []
        for site, start in start_of.items():
            recent = np.arange(max(site_rows[site].start, start - most), start + 1)
            last += [row for row in recent[~np.isnan(values[recent, :state]).all(axis=1)][-1:] if row < start]
        if not len(chosen := candidates[np.isin(candidates.last_seen, last)]):
            break
        for batch in inference_batches(model, estimated, chosen, "Bridging"):
            windows, forecast = batch.coordinates.windows, model.predict(batch).values.numpy()
            wanted = windows.future_rows <= np.array([start_of[site] for site in index.site_of[windows.first]])[:, None]
            values[windows.future_rows[wanted], :state] = forecast[wanted][:, :state]
    estimated.forecasts = store.forecasts
    return estimated
