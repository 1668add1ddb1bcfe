"""`data.indices`: area-weighted means of a map over a box, such as Niño 3.4 or the global mean."""

import logging
import re
from collections.abc import Collection, Mapping
from itertools import product

import numpy as np
import xarray as xr

from hybridcast.core.box_settings import IndexSettings
from hybridcast.core.boxes import OCEAN_BOXES, Box, known_box
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.domain import Domain, Places
from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.points import places_of
from hybridcast.core.regridding.lookup import find_cell
from hybridcast.core.time_axis import TimeAxis, to_seconds
from hybridcast.data.roles import MEAN_OF, SOURCE_NAME, UNIFORM, available
from hybridcast.data.store import ArrayStore
from hybridcast.io.reader import Reader

log = logging.getLogger(__name__)
SEA_SURFACE = re.compile(r"sst|tos|sea_surface_temperature|analysed_sst", re.IGNORECASE)
# A grid covers a box if it holds the points at these shares of the way across it.
PROBES = (0.1, 0.5, 0.9)


def box_weights(domain: Domain, box: Box, key: str) -> np.ndarray:
    """Return the area of each place whose centre lies in the box, and 0 for the others. `key` names the box."""
    if not isinstance(domain, Places) or not domain.geographic:
        if box == Box():
            return domain.weights
        raise UserError(f"{key} is a box of latitude and longitude, and the maps have neither. Use the box global.")
    inside = box.contains(domain.north, domain.east)
    if not inside.any():
        raise UserError(f"{key}, which is {box}, holds no centre of a cell ({domain}). Widen it, or data.region.")
    return domain.weights * inside


def note_partial_cover(domain: Domain, box: Box, name: str) -> None:
    """Warn if a grid covers only a part of an index's box."""
    if not isinstance(domain, Places) or not domain.geographic:
        return
    try:
        for up, across in product(PROBES, PROBES):
            find_cell(domain, (box.south + up * (box.north - box.south), box.west + across * box.width))
    except UserError:
        log.warning(f"{name} is the mean over {box}, of which the maps ({domain}) cover only a part.")


def box_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Average (..., *space) values with (*space) weights. Missing places, such as the land in an SST, are left out."""
    inside = weights > 0
    chosen, area = values[..., inside].astype(np.float64), weights[inside].astype(np.float64)
    with np.errstate(invalid="ignore"):
        return (np.nan_to_num(chosen, posinf=0, neginf=0) @ area / (np.isfinite(chosen) @ area)).astype(np.float32)


def averaged_variable(name: str, index: IndexSettings, maps: Collection[str]) -> str:
    """Return the variable that an index is the mean of. By default it is the only one, or in the ocean the SST."""
    if index.variable:
        return index.variable
    candidates = list(maps)
    if known_box(index.box or "") in OCEAN_BOXES:
        candidates = [each for each in maps if SEA_SURFACE.fullmatch(each)] or candidates
    if len(candidates) != 1:
        raise UserError(
            f"{name} is a mean over a box, and could be that of {listing(maps) or 'no variable'}. Choose one with "
            f"data.indices.{name}.variable=NAME."
        )
    return candidates[0]


def index_attributes(index: IndexSettings, variable: str, attributes: Mapping[str, str]) -> dict[str, str]:
    """Describe an index, given the attributes of its variable, with which it shares its units and its periods."""
    kept = {key: value for key, value in attributes.items() if key not in ("standard_name", "family")}
    long_name = f"{'smoothed ' if index.smooth else ''}mean of {variable} over {index.extent}"
    return {SOURCE_NAME: variable} | kept | {"long_name": long_name, MEAN_OF: variable}


def smoothing_seconds(name: str, index: IndexSettings, step: TimeAxis) -> int:
    """Return the time that an index is smoothed over, given the run's `step`."""
    if isinstance(index.smooth, str):
        return step.with_step(f"data.indices.{name}.smooth", index.smooth).duration
    return (index.smooth or 0) * step.duration


def smoothing_steps(data: DataSettings, step: TimeAxis) -> int:
    """Count the steps of the longest smoothing among a run's indices."""
    seconds = max((smoothing_seconds(name, index, step) for name, index in data.box_means.items()), default=0)
    return round(seconds / step.duration)


def smoothed(values: np.ndarray, times: np.ndarray, axis: TimeAxis, seconds: int, centred: bool) -> np.ndarray:
    """Smooth (..., time) values over so many seconds. What is missing stays so.

    A `centred` series is a local linear fit with tricube weights (LOWESS), which follows a trend up to both ends. Any
    other is the mean of the steps up to each one, and so knows nothing of the future. It needs all of those steps.
    """
    width = round(seconds / axis.duration)
    if width < 2:
        return values
    steps = np.rint((axis.ordinals(times) - axis.ordinals(times[:1])) / axis.stride).astype(int)
    regular = np.full((*values.shape[:-1], steps[-1] + 1), np.nan)
    regular[..., steps] = values
    result = np.apply_along_axis(_local_line if centred else _trailing_mean, -1, regular, width)
    return np.where(np.isnan(values), np.nan, result[..., steps]).astype(np.float32)


def _trailing_mean(series: np.ndarray, width: int) -> np.ndarray:
    return np.convolve(np.pad(series, (width - 1, 0), constant_values=np.nan), np.ones(width) / width, "valid")


def _local_line(series: np.ndarray, width: int) -> np.ndarray:
    reach = width // 2
    offsets = np.arange(-reach, reach + 1)
    kernel = (1 - (np.abs(offsets) / (reach + 1)) ** 3) ** 3

    def moment(terms: np.ndarray, power: int) -> np.ndarray:
        return np.correlate(np.pad(terms, reach), kernel * offsets**power, "valid")

    count, first, second = (moment(np.isfinite(series).astype(float), power) for power in range(3))
    total, weighted = (moment(np.nan_to_num(series), power) for power in range(2))
    determinant = count * second - first**2
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(determinant > 1e-9, (second * total - first * weighted) / determinant, series)


def stored_index(name: str, data: DataSettings, maps: ArrayStore) -> tuple[np.ndarray, dict[str, str]]:
    """Return an index at each row of a store of maps, and its attributes."""
    index, described = data.box_means[name], maps.index
    variables = [each for each in described.roles.varying if MEAN_OF not in described.attributes[each]]
    if (variable := averaged_variable(name, index, variables)) not in variables:
        raise UserError(
            f"{name} is the mean of {variable}, which is not among the run's maps. {did_you_mean(variable, variables)}"
        )
    weights = box_weights(described.domain, index.extent, name)
    note_partial_cover(described.domain, index.extent, name)
    channel = maps.values[:, described.roles.varying.index(variable)]
    values = np.concatenate([box_mean(channel[rows], weights) for rows in maps.blocks(np.arange(len(channel)))])
    if np.isnan(values).all():
        raise UserError(f"{name} is the mean of {variable} over {index.extent}, where that has no value. Move the box.")
    seconds = smoothing_seconds(name, index, described.time_axis)
    for rows in described.site_rows():
        values[rows] = smoothed(
            values[rows], described.times[rows], described.time_axis, seconds, name in data.forcings
        )
    return values, index_attributes(index, variable, described.attributes[variable])


def with_indices(read: Reader, data: DataSettings) -> Reader:
    """Wrap a reader of maps so that it also returns the requested indices, each as a spatially uniform map.

    If the files hold a variable with the name of an index, that variable is returned instead.
    """

    def read_all(names: Collection[str] | None) -> xr.Dataset:
        drivers = [*data.inputs, *data.forcings]
        asked = names if names is not None else () if data.series else drivers
        indices = {name: index for name, index in data.box_means.items() if name in asked}
        if not indices:
            return read(names)
        sources = [each.variable for each in indices.values() if each.variable]
        tidy = read(None if names is None else list(dict.fromkeys([*names, *sources])))
        maps = [str(name) for name in tidy if "time" in tidy[name].dims and name not in indices]
        predicted = [name for name in maps if name not in drivers and (names is None or name in names)]
        means = {}
        for name, index in indices.items():
            if name in tidy or not maps:
                continue
            if (variable := averaged_variable(name, index, predicted or maps)) not in maps:
                hint = did_you_mean(variable, available(tidy))
                raise UserError(f"{name} is the mean of {variable}, and the files have maps of neither. {hint}")
            means[name] = _even_map(name, index, variable, tidy, data)
        unasked = [name for name in sources if names is not None and name not in names]
        return tidy.assign(means).drop_vars(unasked, errors="ignore")

    return read_all


def _even_map(name: str, index: IndexSettings, variable: str, tidy: xr.Dataset, data: DataSettings) -> xr.Variable:
    """Return an index as a map with the same value in every cell. It is lazy, unless it has to be smoothed."""
    maps, grid = tidy[variable].variable, places_of(tidy)
    weights = xr.Variable(grid.dims, box_weights(grid, index.extent, name).astype(np.float64))
    note_partial_cover(grid, index.extent, name)
    total = (maps.fillna(0.0) * weights).sum(grid.dims)
    area = (maps.notnull() * weights).sum(grid.dims)
    mean = (total / area.where(area > 0)).astype(np.float32).transpose(..., "time")
    times, calendar = to_seconds(tidy["time"].to_numpy())
    if index.smooth and len(times) > 1:
        native = TimeAxis.infer(times, np.diff(times), calendar)
        step = native.with_step("data.step", text) if (text := data.step or data.finest_step) else native
        seconds = smoothing_seconds(name, index, max(step, native, key=lambda axis: axis.duration))
        values = mean.compute(scheduler="synchronous").to_numpy()
        mean = mean.copy(data=smoothed(values, times, native, seconds, centred=name in data.forcings))
    even = mean.set_dims(dict(maps.sizes))
    return xr.Variable(even.dims, even.data, index_attributes(index, variable, maps.attrs) | {UNIFORM: "true"})
