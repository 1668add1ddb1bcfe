"""`data.series`: targets that are site series, predicted from the maps in `data.path`.

The run is one on sites, with its splits, windows, baselines and scores. Its store is paired with that of the maps.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import xarray as xr

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.domain import Places
from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.core.regridding.lookup import find_cells
from hybridcast.core.settings import parse
from hybridcast.data.decoding import native_time_axis
from hybridcast.data.indices import stored_index
from hybridcast.data.sources import Source
from hybridcast.data.store import MAPS, ArrayStore, Index
from hybridcast.data.trajectory_splits import one_trajectory_only

# The id of the one site of a run whose targets are means over boxes.
INDEX_SITE = "index"


def map_settings(data: DataSettings) -> DataSettings:
    """Return the settings that read the maps of `data.inputs`, or all. Without `data.series` they are `data`."""
    if data.series is None:
        return data
    in_series = {*data.targets, *data.forcings} - set(data.inputs) if data.series.path else set()
    roles = {"targets": data.inputs, "diagnostics": [], "inputs": [], "forcings": [], "statics": []}
    of_maps = data.resampling_of(lambda name: name not in in_series)
    return data.model_copy(update={"series": None, "quality": {}, **of_maps, **roles})


def paired_with_maps(series: ArrayStore, maps: ArrayStore, data: DataSettings) -> ArrayStore:
    """Give a store of series the maps that they are predicted from. A step without a map is then not present."""
    index, map_index = series.index, maps.index
    present = np.isin(index.times, map_index.times[map_index.present])
    if not present.any() or index.time_axis.calendar != map_index.time_axis.calendar:
        starts = [
            f"{each.time_axis.format(each.times[0])} ({each.time_axis.calendar} calendar)"
            for each in (index, map_index)
        ]
        raise UserError(
            f"data.series and the maps share no time. The one starts at {starts[0]}, and the other at "
            f"{starts[1]}. Give them the same period, time of day and calendar."
        )
    if map_index.has_trajectories:  # The series are taken from the maps, row by row, and a model knows them as one.
        present, name = map_index.present, next(iter(data.series.points if data.series else ()), INDEX_SITE)
        index = replace(index, trajectories=map_index.trajectories, originals=map_index.originals)
        index = replace(index, aliases=(name,) * len(index.sites))
    series.index = replace(index, present=present, synthetic=index.synthetic or map_index.synthetic)
    series.paired[MAPS], series.hides_own_past = maps, data.hides_own_past
    return series


class SeriesSource:
    """A source of the series at the maps' step, which come from files, or from the maps at points or in boxes.

    `blank_at` names sites whose values aren't needed, and are then not read.
    """

    def __init__(self, data: DataSettings, maps: ArrayStore, blank_at: Collection[str] = ()) -> None:
        assert data.series is not None
        self.maps, self.points, self.blank_at = maps, data.series.points, blank_at
        self.run = data
        if maps.index.has_trajectories and (data.series.path or len(self.points) > 1):
            raise one_trajectory_only("data.series.path" if data.series.path else "More than one point", maps.index)
        in_series = {*data.targets, *data.forcings} if data.series.path else set()
        kept = data.model_dump(include=set(DataSettings.model_fields))
        changed = {
            "source": "series",
            "path": data.series.path,
            "series": None,
            "indices": {},
            "inputs": [],
            "step": maps.index.time_axis.setting,
            **data.resampling_of(lambda name: name in in_series),
        }
        self.data = parse(DataSettings, kept | changed | data.series.options, "data.series.")
        self.files = Source(self.data, "data.series.source") if data.series.path and not blank_at else None

    def fingerprint(self) -> str:
        return self.files.fingerprint() if self.files else f"{self.maps.folder.name} {self.points} {self.run.box_means}"

    def read(self, names: Collection[str] | None) -> xr.Dataset:
        if self.files is None:
            return self._from_maps(names or ())
        tidy = self.files.read(names)
        time_axis = self.maps.index.time_axis
        if (native := native_time_axis(tidy, fallback=time_axis)).duration > time_axis.duration:
            raise UserError(
                f"data.series.path has steps of {native.span()}, and the maps of {time_axis.span()}. "
                f"Add data.step={native.setting}."
            )
        return tidy

    def _from_maps(self, names: Collection[str]) -> xr.Dataset:
        """Return the maps' indices and their values at the points as a tidy Dataset. Other series are blank.

        Of several trajectories, each becomes a site.
        """
        index, sites = self.maps.index, list(self.points or self.blank_at or [INDEX_SITE])
        assert isinstance(index.domain, Places)
        cells = find_cells(index.domain, {f"data.series.points.{site}": at for site, at in self.points.items()})
        shape, mapped = (len(sites), len(index.times)), index.roles.varying
        dims = ("site", "time")
        coords = {"site": np.array(sites, object), "time": index.time_axis.dates(index.times)}
        tidy = xr.Dataset(coords=coords | {"recorded": (dims, np.ones(shape, bool))})
        for name in names:
            if name in self.run.box_means and not self.data.path:
                values, attributes = stored_index(name, self.run, self.maps)
                tidy[name] = (dims, np.tile(values, (len(sites), 1)), attributes)
            elif self.data.path:
                tidy[name] = (dims, np.full(shape, np.nan, np.float32))
            elif not cells:
                raise UserError(f"The targets are indices, so {name} must be one too. Maps go in data.inputs.")
            elif name in mapped:
                rows, columns = np.transpose(cells)
                values = self.maps.values[:, mapped.index(name)][:, rows, columns]
                tidy[name] = (dims, values.T, index.attributes[name])
            else:
                raise UserError(
                    f"data.series.points takes {name} from the maps, which lack it. {did_you_mean(name, mapped)}"
                )
        return _by_trajectory(tidy, index) if index.has_trajectories else tidy


def _by_trajectory(rows: xr.Dataset, index: Index) -> xr.Dataset:
    """Spread the series of one site, which has a time for each row of the index, over a site for each trajectory."""
    times = np.unique(index.times)
    dims, places = ("site", "time"), (index.site_of, times.searchsorted(index.times))
    recorded = np.zeros((len(index.sites), len(times)), bool)
    recorded[places] = True
    coords = {"site": np.array(index.sites, object), "time": index.time_axis.dates(times), "recorded": (dims, recorded)}
    tidy = xr.Dataset(coords=coords)
    for name, series in rows.items():
        values = np.full(recorded.shape, np.nan, np.float32)
        values[places] = series.to_numpy()[0]
        tidy[name] = dims, values, series.attrs
    return tidy
