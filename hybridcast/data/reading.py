"""The data as training sees it, as a Dataset. It is decoded as the store is, but needs no torch."""

import logging
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hybridcast.core.cache import Cache
from hybridcast.core.categories import CLASSES, decoded
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError
from hybridcast.core.points import POINTS
from hybridcast.core.time_axis import DAY, TimeAxis
from hybridcast.core.trajectories import FACETS, TRAJECTORY
from hybridcast.data.categories import with_categories
from hybridcast.data.decoding import Decoder, holds_maps, native_time_axis
from hybridcast.data.indices import stored_index
from hybridcast.data.pairing import SeriesSource, map_settings
from hybridcast.data.roles import KEYS, UNIFORM, Roles, assign_roles, names_to_read, static_values
from hybridcast.data.screening import screening_notices
from hybridcast.data.sources import Source
from hybridcast.data.store import ArrayStore, scratch_array
from hybridcast.io.containers import closing_files
from hybridcast.io.lazy import lazy_variable
from hybridcast.io.maps.valid_times import as_coordinate

log = logging.getLogger(__name__)
# A single time has no step of its own.
LONE_STEP = TimeAxis("standard", DAY)


def read_dataset(data: DataSettings) -> xr.Dataset:
    """Read the variables of the roles, or all if there are none, onto (site, time) or ([trajectory,] time, y, x).

    With `data.series` the result holds the series and the maps, on one time axis.
    """
    if any(data.anomalies.values()):
        log.warning("These are the files' own values. The normals of data.anomalies are fitted only in training.")
    with closing_files():
        dataset, store = _decode(Source(data), map_settings(data))
        if store is not None and store.index.domain.dims:
            dataset = dataset.assign(_scored_indices(dataset, store, data))
        if data.series is None or store is None:
            return dataset
        source = SeriesSource(data, store)
        series, _ = _decode(source, source.data)
    clashing = {name: f"{name}_map" for name in dataset.variables if name in series.variables and name != "time"}
    return xr.merge([series, dataset.rename(clashing)], join="outer", compat="no_conflicts")


def _scored_indices(maps: xr.Dataset, store: ArrayStore, data: DataSettings) -> dict[str, xr.Variable]:
    """Return those of `data.indices` that have no role, as series."""
    index, series = store.index, {}
    for name in data.indices.keys() - {*data.targets, *data.inputs, *data.forcings}:
        values, attributes = stored_index(name, data, store)
        by_time = np.full((len(index.sites), maps.sizes["time"]), np.nan, np.float32)
        by_time[index.site_of, np.searchsorted(np.unique(index.times), index.times)] = values
        series[name] = xr.Variable((TRAJECTORY, "time"), by_time, attributes)
    return series if TRAJECTORY in maps.dims else {name: each[0] for name, each in series.items()}


def roles_to_read(tidy: xr.Dataset, data: DataSettings) -> Roles:
    """Return the roles that the settings give, or else roles that hold every variable and predict none."""
    if any(getattr(data, key) for key in KEYS):
        return assign_roles(tidy, data)
    if not tidy.data_vars:
        raise UserError("data.path holds no variable of numbers. Give files that hold measurements.")
    varying = tuple(str(name) for name in tidy if "time" in tidy[name].dims)
    return Roles((), varying, statics=tuple(str(name) for name in tidy if name not in varying))


def _decode(source: Source | SeriesSource, data: DataSettings) -> tuple[xr.Dataset, ArrayStore | None]:
    """Return the Dataset and the store of its values. Files that hold only statics make no store."""
    tidy = source.read(names_to_read(data))
    roles = roles_to_read(tidy, data)
    tidy = with_categories(tidy, roles, data)
    dataset = tidy.coords.to_dataset().drop_dims("time", errors="ignore").drop_attrs(deep=False)
    store = None
    if roles.varying:
        decoder = Decoder(tidy, roles, data, native_time_axis(tidy, fallback=LONE_STEP))
        store = _fill_store(decoder, data.open_cache())
        dataset = dataset.merge(_maps(store) if holds_maps(tidy) else _series(store))
        dataset = dataset.assign(
            {name: _of_time_alone(dataset[name]) for name in dataset if UNIFORM in dataset[name].attrs}
        )
        for notice in (*decoder.notices, *screening_notices(decoder.screens)):
            log.warning(notice)
    for name in roles.statics:
        static = static_values(tidy[name]).compute(scheduler="synchronous")
        values, attrs = static.where(np.isfinite(static)).to_numpy(), dict(tidy[name].attrs)
        if CLASSES in attrs:
            values = decoded(values, {CLASSES: attrs.pop(CLASSES)})
        dataset[name] = static.dims, values, attrs
    if POINTS in tidy.attrs and holds_maps(tidy):
        dataset = dataset.isel(y=0, drop=True).drop_vars("x").rename_dims(x="point")
    return dataset, store


def _of_time_alone(maps: xr.DataArray) -> xr.Variable:
    """Return the one value of each even map."""
    series = maps.variable[..., 0, 0].load()
    return xr.Variable(series.dims, series.data, {key: text for key, text in maps.attrs.items() if key != UNIFORM})


def _fill_store(decoder: Decoder, cache: Cache) -> ArrayStore:
    index = decoder.index
    shape = (len(index.times), len(index.roles.varying), *index.domain.shape)
    values, row = scratch_array(shape, cache, "The decoded data"), 0
    for block in decoder.blocks():
        values[row : row + len(block)] = block
        row += len(block)
    return ArrayStore.in_memory(index, values, cache.folder)


def _time_coordinate(time_axis: TimeAxis, times: np.ndarray) -> dict[str, np.ndarray]:
    dates = time_axis.dates(times)
    return {"time": as_coordinate(dates) if len(dates) else dates}


def _maps(store: ArrayStore) -> xr.Dataset:
    index = store.index
    if index.has_trajectories:
        return _trajectories(store)
    variables = {
        name: (("time", *index.domain.dims), store.values[:, channel], index.attributes[name])
        for channel, name in enumerate(index.roles.varying)
    }
    return xr.Dataset(variables, _time_coordinate(index.time_axis, index.times))


def _trajectories(store: ArrayStore) -> xr.Dataset:
    """Spread the rows over (trajectory, time, y, x), lazily. A trajectory is NaN at the times that only others have."""
    index = store.index
    times, own = np.unique(index.times), np.flatnonzero(index.is_own)
    rows = np.full((len(index.sites), len(times)), -1)
    rows[index.site_of[own], times.searchsorted(index.times[own])] = own

    def maps(channel: int) -> xr.Variable:
        def read(positions: list[np.ndarray]) -> np.ndarray:
            chosen = rows[np.ix_(*positions[:2])]
            values = store.values[chosen, channel][(..., *np.ix_(*positions[2:]))]
            values[chosen < 0] = np.nan
            return values

        variable = lazy_variable((TRAJECTORY, "time", *index.domain.dims), (*rows.shape, *index.domain.shape), read)
        variable.attrs = index.attributes[index.roles.varying[channel]]
        return variable

    coords: dict[str, Any] = {
        facet: (TRAJECTORY, [each.facets.get(facet, "") for each in index.trajectories])
        for facet in FACETS
        if any(facet in each.facets for each in index.trajectories) and facet not in index.roles.names
    }
    variables = {name: maps(channel) for channel, name in enumerate(index.roles.varying)}
    return xr.Dataset(variables, coords | _time_coordinate(index.time_axis, times))


def _series(store: ArrayStore) -> xr.Dataset:
    """Spread the rows over (site, time). A site is NaN at the times that only others have."""
    index = store.index
    times = np.sort(pd.unique(index.times))
    values = np.full((len(index.roles.varying), len(index.sites), len(times)), np.nan, np.float32)
    for site, rows in enumerate(index.site_rows()):
        has_all = rows.stop - rows.start == len(times)
        values[:, site, slice(None) if has_all else times.searchsorted(index.times[rows])] = store.values[rows].T
    variables = {
        name: (("site", "time"), each, index.attributes[name])
        for name, each in zip(index.roles.varying, values, strict=True)
    }
    return xr.Dataset(variables, _time_coordinate(index.time_axis, times))
