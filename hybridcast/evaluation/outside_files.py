"""The targets in a file from outside, at a model's cells or sites and in its units."""

import logging
from functools import cache

import numpy as np
import xarray as xr

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.domain import Places
from hybridcast.core.errors import UserError, listing
from hybridcast.core.points import Stations, places_of
from hybridcast.core.time_axis import to_seconds
from hybridcast.data.cell_methods import unit_change
from hybridcast.data.regridding.alignments import GivenGrid
from hybridcast.data.roles import available
from hybridcast.data.store import Index
from hybridcast.io.maps.alignment import Alignment
from hybridcast.io.maps.tidy import tidy_maps
from hybridcast.io.sites.stations import as_text

log = logging.getLogger(__name__)


class OutsideFile:
    """A user's file of forecasts or of a climatology, which the setting `key` names.

    The file is read in many slices. They share one regridding onto the model's grid, and give each notice only once.
    """

    def __init__(self, key: str, index: Index, data: DataSettings) -> None:
        self.key, self.index, self.notify = key, index, cache(log.warning)
        self.alignment = Alignment()
        if isinstance(index.domain, Places) and not isinstance(index.domain, Stations):
            self.alignment = GivenGrid.for_files(key, data, index.domain, index.layout, "the model's grid")

    def maps(self, datasets: list[xr.Dataset]) -> xr.Dataset:
        with self.alignment.in_use():
            tidy = tidy_maps(datasets, self.index.roles.targets)
        if "area" in tidy.coords and not self.index.domain.matches(grid := places_of(tidy)):
            raise UserError(f"it has {grid}, and the data has {self.index.domain}. Give both the same places.")
        return tidy


class TargetSeries:
    """The targets at the model's cells or sites, from Datasets whose one other dimension is `time`."""

    def __init__(self, file: OutsideFile, datasets: list[xr.Dataset]) -> None:
        self.key, self.index = key, index = file.key, file.index
        targets = list(index.roles.targets)
        try:
            if isinstance(index.domain, Stations):
                data = self._sites(datasets, index.domain.ids).rename(site="x").expand_dims("y", axis=1)
            else:
                data = file.maps(datasets) if index.domain.dims else self._sites(datasets, index.sites)
        except UserError as error:
            raise UserError(f"{key}: {error}") from error
        if lacking := [name for name in targets if name not in data]:
            raise UserError(f"{key} lacks {listing(lacking)}. It has {listing(available(data))}.")
        for name in targets:
            given, expected = data[name].attrs.get("units"), index.attributes[name].get("units")
            if not (given and expected):
                continue
            if (change := unit_change(name, data[name].attrs, index.attributes[name])) is None:
                raise UserError(f"{key} has {name} in {given}, and the data in {expected}. Convert it first.")
            if change.changes_values:
                file.notify(f"{key}: {name} is converted from {given} to {expected}.")
                data[name] = data[name] * change.scale + change.offset
        if "time" not in data.dims or data["time"].dtype.kind in "iufSU":
            raise UserError(f"{key}: its times are no dates. Give them CF units such as 'hours since 2000-01-01'.")
        self.data = data[targets]
        self.times, self.calendar = to_seconds(data["time"].to_numpy())

    def _sites(self, datasets: list[xr.Dataset], ids: tuple[str, ...]) -> xr.Dataset:
        data = xr.merge(datasets, join="outer", compat="no_conflicts")
        if "site" not in data.dims or (extra := set(data.dims) - {"site", "time"}):
            others = extra if "site" in data.dims else data.dims
            raise UserError(f"it needs the dimension site, and has {listing(others)}.")
        data = data.assign_coords(site=as_text(data["site"].to_numpy())).reindex(site=list(ids))
        return data.transpose("time", "site").compute(scheduler="synchronous")

    def at(self, rows: np.ndarray, sites: np.ndarray) -> np.ndarray:
        """Return (n, target, *space) values for n positions among its times and n sites. Position −1 gives NaN."""
        needed, order = np.unique(rows.clip(0), return_inverse=True)
        part = self.data.isel(time=needed).compute(scheduler="synchronous")
        values = np.stack([each.to_numpy() for each in part.values()], axis=1, dtype=np.float32)
        values = values[order, :, sites] if "site" in part.dims else values[order]
        values[rows < 0] = np.nan
        return values
