"""The data source for maps. Its keyword-only arguments are the `data.*` keys."""

from collections.abc import Collection
from typing import Any

import xarray as xr

from hybridcast.core.errors import UserError
from hybridcast.io.containers import SUFFIXES, is_stray_forecast, open_container
from hybridcast.io.maps.tidy import tidy_maps
from hybridcast.io.paths import find_files


def grid(
    paths: list[str],
    names: Collection[str] | None,
    *,
    select: dict[str, Any] | None = None,
    region: dict[str, list[float]] | None = None,
    missing_values: list[float] | None = None,
    max_unpacked_gb: float = 20,
) -> xr.Dataset:
    """Read the maps in NetCDF, zarr, GRIB or ZIP files, and join them with `tidy_maps`."""
    if not paths:
        raise UserError("data.path is not set. Give a file, folder, glob or URL, as in data.path=~/era5.")
    files = find_files(paths, SUFFIXES)
    datasets = [dataset for file in files for dataset in open_container(file, max_unpacked_gb=max_unpacked_gb)]
    datasets = [dataset for dataset in datasets if not is_stray_forecast(dataset, paths)] or datasets
    return tidy_maps(datasets, names, select=select, region=region, missing_values=missing_values)
