"""New files, read under the names of training."""

from contextlib import suppress
from typing import Any

import xarray as xr

from hybridcast.core.errors import UserError
from hybridcast.core.grid import Grid
from hybridcast.core.settings import DataSettings
from hybridcast.data.downscaling import check_spacing, coarse_maps, joined, with_coarse
from hybridcast.data.info import DatasetInfo
from hybridcast.data.renaming import Reader, of_coarse_maps, renaming
from hybridcast.data.roles import names_to_read
from hybridcast.data.sources import Source, looks_like_maps, tidy
from hybridcast.io.paths import Paths, as_paths, is_url
from hybridcast.io.recognition import recognise


def are_maps(data: xr.Dataset | Paths) -> bool:
    if isinstance(data, xr.Dataset):
        return looks_like_maps(data) and {data.sizes.get("y"), data.sizes.get("x")} != {1}
    paths = as_paths(data)
    try:
        return not any(map(is_url, paths)) and recognise(paths) == "grid"
    except UserError:  # The reader will say what is wrong.
        return False


def reader(data: Any, settings: DataSettings, maps: bool) -> Reader:
    """Of a Dataset, or else of the settings' files."""
    if isinstance(data, xr.Dataset):
        return renaming(lambda names: tidy(data, names, maps, settings.options), settings.names)
    return Source(settings).read_own


def read(data: Any, settings: DataSettings, info: DatasetInfo, needs_targets: bool) -> xr.Dataset:
    """A downscaling model takes coarse maps alone, and then brings the fine grid and its statics itself."""
    maps = isinstance(info.domain, Grid)
    own, names = reader(data, settings, maps), names_to_read(settings)
    if settings.coarse is None or not maps:
        return own(names)
    fine = xr.Dataset()
    with suppress(*() if needs_targets else (UserError,)):  # The region may hold no coarse cell.
        fine = own([*info.roles.targets, *info.roles.statics])
    if "area" in fine.coords and info.domain.matches(Grid.of(fine)):
        made = with_coarse(own, Source(settings).read_coarse, names, settings.coarse)
    elif needs_targets:
        raise UserError(
            f"Scoring needs the fine maps, of {info.domain}, in data.path, and coarse files in data.coarse.path."
        )
    else:  # Interpolation needs the cells just beyond the region.
        whole = {"region": None} if "region" in settings.options else {}
        alone = settings.model_copy(update=whole | {"names": settings.names | of_coarse_maps(settings.names)})
        made = joined(info.fine_grid(), coarse_maps(reader(data, alone, maps=True), names))
    check_spacing(made.attrs["layout"], info.layout)
    return made
