"""`data.as_points`: sites that are forecast together, as the stations of a network.

They are read and resampled as any sites are. Only then does each step become a map of one row.
"""

import logging
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

import numpy as np
import xarray as xr

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError, listing
from hybridcast.core.points import POINTS, Stations
from hybridcast.core.spacing import usual_offset
from hybridcast.data.roles import static_values
from hybridcast.data.store import Index
from hybridcast.io.reader import Reader

log = logging.getLogger(__name__)

POSITION = ("latitude", "longitude")
NO_POSITIONS = (
    "A network needs each station's latitude and longitude. Give them as columns or variables of the files, or in a "
    "table with data.attributes=FILE."
)


def with_positions(read: Reader, data: DataSettings, trained: Stations | None = None) -> Reader:
    """Wrap a reader so that, with `data.as_points`, its sites come with their positions and are marked as points.

    If the files give no position for one of a model's `trained` stations, it keeps its position from training.
    """

    def located(names: Collection[str] | None) -> xr.Dataset:
        tidy = read(names and list(dict.fromkeys([*names, *POSITION])))
        if "site" not in tidy.dims:
            return tidy
        for name, known in zip(POSITION, _known_positions(tidy, trained), strict=True):
            given = static_values(tidy[name]).assign_attrs(tidy[name].attrs) if name in tidy else known
            tidy = tidy.assign({name: given.copy(data=np.where(given.isnull(), known, given))})
        is_placed = ((abs(tidy["latitude"]) <= 90) & (abs(tidy["longitude"]) <= 360)).to_numpy()
        if not is_placed.any():
            raise UserError(NO_POSITIONS)
        if not is_placed.all():
            unplaced = listing(tidy["site"].to_numpy()[~is_placed])
            log.warning(f"These stations have no valid latitude and longitude, and are left out: {unplaced}.")
        return tidy.isel(site=is_placed).assign_attrs({POINTS: "true"})

    return located if data.as_points else read


def _known_positions(tidy: xr.Dataset, trained: Stations | None) -> Iterator[xr.DataArray]:
    """Yield the latitudes and then the longitudes that the sites had in training, or NaN."""
    ids, coordinates = (trained.ids, (trained.north[0], trained.east[0])) if trained else ((), ((), ()))
    for values, units in zip(coordinates, ("degrees_north", "degrees_east"), strict=True):
        by_id = dict(zip(ids, values, strict=True))
        known = np.array([by_id.get(str(site), np.nan) for site in tidy["site"].to_numpy()])
        yield xr.DataArray(known, dims="site", attrs={"units": units})


class StationRows:
    """The rows of a network, one for each step that any site of the `sites` index has."""

    def __init__(self, sites: Index, stations: Stations) -> None:
        self.sites, self.notices = sites, []
        times, step = sites.times, sites.time_axis.seconds
        if step and len(times):
            offset = usual_offset(times, step)
            times = offset + (times - offset + step // 2) // step * step
        if len(moved := np.unique(sites.site_of[times != sites.times])):
            self.notices.append(
                f"The steps of {listing(sites.sites[site] for site in moved)} lie between those of the other stations, "
                "and each is moved to the nearest."
            )
        times, self.row_of = np.unique(times, return_inverse=True)
        self.index = replace(
            sites,
            domain=stations,
            sites=("",),
            site_names=(),
            statics=np.empty((1, 0, *stations.shape), np.float32),
            times=times,
            site_of=np.zeros(len(times), int),
            present=np.ones(len(times), bool),
        )

    def blocks(self, by_site: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Turn the sites' (row, channel) blocks into (row, channel, 1, station) values, NaN where one is absent."""
        index, start = self.index, 0
        maps = np.full((len(index.times), len(index.roles.varying), *index.domain.shape), np.nan, np.float32)
        for block in by_site:
            rows = slice(start, start + len(block))
            maps[self.row_of[rows], :, 0, self.sites.site_of[rows]] = block
            start = rows.stop
        yield maps
