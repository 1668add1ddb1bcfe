"""Running a model of sites on maps of its inputs, with each cell as a site that training never saw."""

import json
import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr

from hybridcast.core.cache import current_cache
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.domain import Site
from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.terminal import progress_bar
from hybridcast.data.decoding import write_store
from hybridcast.data.roles import Roles, available, is_constant_in_time
from hybridcast.data.store import BLOCK_VALUES, ArrayStore
from hybridcast.data.totals import as_step_totals
from hybridcast.data.windows import Windows
from hybridcast.inference.applicability import MASK, note_outside_cells, with_applicability
from hybridcast.inference.assembly import assemble, lazy
from hybridcast.inference.matching import in_trained_units, matching_time_axis
from hybridcast.inference.notices import identifies_sites, note_far_values
from hybridcast.inference.starts import Starts, choose_windows
from hybridcast.io.maps.restore import restore_layout
from hybridcast.tasks.model import Model

log = logging.getLogger(__name__)
MAX_CELLS = 20_000


def required_roles(task: Model) -> Roles:
    """Return the variables that the model reads, as the roles of a store of maps."""
    roles = task.info.roles
    return Roles(task.info.window.initial_state(roles) + roles.drivers, statics=roles.statics)


class Cells:
    """A store of maps, seen as stores whose sites are some of its cells."""

    def __init__(self, maps: ArrayStore, task: Model) -> None:
        self.maps, self.info, index = maps, task.info, maps.index
        self.channels = [self.info.roles.varying.index(name) for name in index.roles.varying]
        self.values = maps.values.reshape(*maps.values.shape[:2], -1)
        self.statics = index.statics.reshape(len(index.roles.statics), self.values.shape[2])
        self.at_times = np.zeros(self.values.shape[:2], bool)  # (time, channel): whether any cell has a value.
        at_cells = np.zeros(self.values.shape[1:], bool)  # (channel, cell): whether any time has a value.
        for rows in maps.blocks(np.arange(len(index.times))):
            held = ~np.isnan(self.values[rows])
            self.at_times[rows] = held.any(axis=2)
            at_cells |= held.any(axis=0)
        by_name = dict(zip(index.roles.names, [*at_cells, *~np.isnan(self.statics)], strict=True))
        optional = [name for name in index.roles.statics if self.info.statistics[name].gappy]
        self.kept = np.flatnonzero(np.all([held for name, held in by_name.items() if name not in optional], axis=0))
        if not len(self.kept):
            raise UserError(f"No cell has values of all of {listing(by_name)}.")
        log.info(f"Predicting at {len(self.kept):,} of the {self.values.shape[2]:,} cells.")

    def store(self, values: np.ndarray, cells: np.ndarray) -> ArrayStore:
        """Make a store of the cells from their (time, channel, cell) values."""
        of_maps, steps = self.maps.index, len(values)
        rows = np.full((len(cells), steps, len(self.info.roles.varying)), np.nan, np.float32)
        rows[:, :, self.channels] = values.transpose(2, 0, 1)
        index = replace(
            of_maps,
            roles=self.info.roles,
            attributes=self.info.attributes,
            domain=Site(),
            sites=tuple(f"cell {cell}" for cell in cells),
            statics=self.statics[:, cells].T,
            times=np.tile(of_maps.times, len(cells)),
            site_of=np.arange(len(cells)).repeat(steps),
            present=np.ones(len(cells) * steps, bool),
        )
        return ArrayStore.in_memory(index, rows.reshape(-1, rows.shape[2]), self.maps.folder)

    def windows(self, starts: Starts, horizon: int) -> Windows:
        """Return the windows of an imagined cell that has a value whenever any cell does."""
        anywhere = self.store(np.where(self.at_times, 0, np.nan)[..., None], self.kept[:1])
        anywhere.index = replace(anywhere.index, sites=("",))
        return choose_windows(anywhere, self.info.window, starts, horizon)

    def blocks(self, windows: Windows, values_per_cell: int) -> Iterator[tuple[np.ndarray, ArrayStore, Windows]]:
        """Yield groups of cells that fit in memory, each with its store and the `windows` repeated for each cell."""
        size = min(MAX_CELLS, max(1, BLOCK_VALUES // max(values_per_cell, self.values[..., 0].size)))
        with progress_bar() as bar:
            for start in bar.track(range(0, len(self.kept), size), description="Cells"):
                cells = self.kept[start : start + size]
                offsets = len(self.values) * np.arange(len(cells))[:, None]
                rows = ((offsets + each).ravel() for each in (windows.first, windows.begin, windows.end))
                yield cells, self.store(self.values[:, :, cells], cells), Windows(windows.spec, *rows)


def names_of_grid(tidy: xr.Dataset) -> set[str]:
    """Return the names of the maps' axes and coordinates, which no output may bear."""
    layout = json.loads(tidy.attrs["layout"])
    described = [*layout["axes"].values(), *layout["sheets"].values(), layout["grid_mapping"]]
    return {"y", "x"} | {each[key] for each in described for key in ("name", "dim") if each.get(key)}


def upscale(
    task: Model, tidy: xr.Dataset, data: DataSettings, starts: Starts, horizon: int, folder: Path
) -> xr.Dataset:
    """Forecast at every cell, and return maps whose values lie in the `folder` until they are read."""
    roles = required_roles(task)
    if task.info.anomalies:
        log.warning("The model takes anomalies, and every cell is given the mean normals of the training sites.")
    for name in roles.names:
        if name not in tidy:
            raise UserError(
                f"The model needs {name}, which the maps lack. Say which of them it is with data.names.{name}=MAP. "
                f"{did_you_mean(name, [*available(tidy), 'latitude', 'longitude'])}"
            )
        if name in roles.varying and "time" not in tidy[name].dims:
            raise UserError(f"The model needs {name} to vary in time, and its map doesn't.")
        if name in roles.statics and not is_constant_in_time(tidy[name]):
            raise UserError(f"The model needs {name} to be constant in time, and its map varies. Give a single map.")
    native = matching_time_axis(tidy, task.info, data)
    unread = set(task.info.roles.names) - set(roles.names)
    data = data.model_copy(update=data.resampling_of(lambda name: name not in unread))
    tidy = as_step_totals(tidy, roles.varying, data.accumulation, native)
    tidy = in_trained_units(tidy, task.info, roles.names, native, data.coarsen)
    coarsen = {name: method for name, method in data.coarsen.items() if name in roles.varying}
    data = data.model_copy(update={"coarsen": coarsen, "accumulation": {}, "quality": {}})
    write_store(tidy, roles, data, native, folder, as_sites=True)
    cells = Cells(ArrayStore(folder), task)
    note_far_values(cells.maps, task.info, roles.names)
    if any(map(identifies_sites, task.tasks)):
        log.warning("The model tells sites apart by their ids. Every cell gets the forecast for an unknown site.")
    windows, shape = cells.windows(starts, horizon), cells.maps.index.domain.shape
    outputs = len(task.info.roles.targets) + len(task.diagnostics)
    if task.distribution_axis:
        outputs *= len(task.distribution_axis.labels)
    arrays: dict[str, np.ndarray] = {}
    for chosen, store, each in cells.blocks(windows, len(windows) * horizon * outputs):
        task.prepare(store, training=False)
        part = assemble(task, store, each, horizon, tidy, taken=names_of_grid(tidy)).compute(scheduler="synchronous")
        part = with_applicability(part, task.info, store, each)
        if not arrays:
            sizes = {str(name): (*each.shape[:-1], *shape) for name, each in part.items() if "site" in each.dims}
            current_cache().require(4 * sum(map(math.prod, sizes.values())), "The maps")
            for number, (name, size) in enumerate(sizes.items()):
                arrays[name] = np.memmap(folder / f"map{number}.f32", np.float32, "w+", shape=size)
                arrays[name][:] = np.nan
        rows, columns = np.divmod(chosen, shape[1])
        for name, array in arrays.items():
            array[..., rows, columns] = part[name].to_numpy()
    if MASK in arrays:
        note_outside_cells(arrays[MASK], cells.maps.index.domain.weights)
    else:
        log.warning("The checkpoint doesn't say what its training covered, so no cell is marked as lying outside that.")
    maps = {}
    for name, array in arrays.items():
        values = lazy(array, *["auto" for _ in array.shape[:-2]])
        maps[name] = (*part[name].dims[:-1], "y", "x"), values, part[name].attrs
    forecast = restore_layout(part.drop_dims("site").assign(maps), tidy.drop_vars(tidy.data_vars), renaming=False)
    forecast.encoding["unlimited_dims"] = {windows.spec.output_dims[0]}
    return forecast
