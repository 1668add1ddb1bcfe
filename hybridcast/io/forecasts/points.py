"""An archive of maps, read at the positions of some sites."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import xarray as xr

from hybridcast.core.domain import Grid
from hybridcast.core.errors import UserError, listing
from hybridcast.core.regridding.lookup import find_cells
from hybridcast.io.forecasts.parts import SITE
from hybridcast.io.lazy import block_of, lazy_variable

# The maps that are read at once have about so many values.
BLOCK_VALUES = 2**24


def at_sites(archive: xr.Dataset, sites: Sequence[str], latitude: np.ndarray, longitude: np.ndarray) -> xr.Dataset:
    """Return the forecasts of the cell nearest to each site, on (site, issue_time, lead, member)."""
    if lacking := [site for site, angle in zip(sites, latitude + longitude, strict=True) if np.isnan(angle)]:
        raise UserError(
            f"data.forecasts holds maps, and it is not known where on them {listing(lacking)} lies. Give the sites a "
            "latitude and longitude in their files or in data.attributes, or set data.position."
        )
    grid = Grid.of(archive)
    positions = zip(sites, latitude, longitude, strict=True)
    cells = np.array(find_cells(grid, {f"data.forecasts: the position of {site}": at for site, *at in positions}))
    result = archive.drop_dims(["y", "x"]).assign_coords({SITE: np.array(sites, object)})
    for name, array in archive.items():
        read = partial(_read, array.variable, cells)
        result[name] = lazy_variable((SITE, *array.dims[:-2]), (len(sites), *array.shape[:-2]), read)
        result[name].attrs = array.attrs
    return result


def _read(maps: xr.Variable, cells: np.ndarray, positions: list[np.ndarray]) -> np.ndarray:
    sites, issues, *others = positions
    rows, columns = cells[sites].T
    size = max(1, BLOCK_VALUES * len(maps) // maps.size)
    blocks = []
    for start in range(0, len(issues), size):
        block = block_of(maps, [issues[start : start + size], *others])
        blocks.append(block.compute(scheduler="synchronous").values[..., rows, columns])
    return np.moveaxis(np.concatenate(blocks), -1, 0)
