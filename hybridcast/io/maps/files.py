"""Opening the files of maps that `data.path` names or holds."""

import logging
from collections.abc import Sequence
from pathlib import Path

import xarray as xr

from hybridcast.core.errors import UserError, listing
from hybridcast.core.reading_rules import reading_rules
from hybridcast.io.containers import MAP_SUFFIXES, TIFF_SUFFIXES, is_stray_forecast, open_container
from hybridcast.io.maps.axes import find_plane
from hybridcast.io.paths import COMPRESSED, absolute, file_name, find_files
from hybridcast.io.tables.reader import SUFFIXES as TABLE_SUFFIXES

log = logging.getLogger(__name__)


def open_maps(paths: Sequence[str], max_unpacked_gb: float) -> list[xr.Dataset]:
    """Open the map files lazily, skipping our own forecast files and stray TIFFs on other grids."""
    files = find_files(paths, MAP_SUFFIXES)
    files = [file for file in files if not file.lower().endswith(TABLE_SUFFIXES)] or files  # They may hold forcings.
    if reading_rules().legacy:  # An older checkpoint's folder may hold files that it could not yet read.
        files = [file for file in files if not file.lower().endswith((*TIFF_SUFFIXES, *COMPRESSED))] or files
    named = {Path(path) for path in absolute(paths)}
    strays = dict.fromkeys(file for file in files if file.lower().endswith(TIFF_SUFFIXES) and Path(file) not in named)
    if all(file.lower().endswith(TIFF_SUFFIXES) for file in files):
        strays = {}
    datasets = [
        dataset
        for file in files
        if file not in strays
        for dataset in open_container(file, max_unpacked_gb=max_unpacked_gb)
    ]
    datasets = [dataset for dataset in datasets if not is_stray_forecast(dataset, paths)] or datasets
    return datasets + _on_the_same_grid(list(strays), datasets)


def _on_the_same_grid(tiffs: list[str], others: list[xr.Dataset]) -> list[xr.Dataset]:
    """Open the TIFFs that have as many rows and columns as some of the other maps."""
    shapes = set().union(*map(_shapes, others)) if tiffs else set()
    kept, left_out = [], []
    for file in tiffs:
        try:
            datasets = open_container(file)
        except UserError:
            datasets = []
        if datasets and (not shapes or shapes & _shapes(datasets[0])):
            kept += datasets
        else:
            left_out.append(file_name(file))
    if left_out:
        log.warning(
            f"These TIFFs are left out, as they can't be read on the grid of the other files: {listing(left_out)}. "
            "To use one, name it in data.path."
        )
    return kept


def _shapes(dataset: xr.Dataset) -> set[tuple[int, int]]:
    planes = (find_plane(dataset, dims) for dims in {variable.dims for variable in dataset.data_vars.values()})
    return {(dataset.sizes[plane.y_dim], dataset.sizes[plane.x_dim]) for plane in planes if plane}
