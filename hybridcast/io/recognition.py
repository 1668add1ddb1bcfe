"""Recognising which data preset reads a user's files."""

import re
from pathlib import Path

from hybridcast.core.errors import UserError
from hybridcast.io import containers, images
from hybridcast.io.maps.axes import find_plane
from hybridcast.io.paths import file_name, find_files
from hybridcast.io.sites.camels import FORCING_FILE
from hybridcast.io.tables import reader

BY_NAME = {
    "camels": FORCING_FILE,
    "caravan": re.compile(r"attributes_(caravan|hydroatlas|other)_\w+\.csv"),
    "fluxnet": re.compile(r"\w+_[A-Z]{2}-\w{3}_FLUXNET\w*_(SUB|FULL)SET_.*\.csv(\.gz)?"),
    "ett": re.compile(r"ETT[hm][12]\.csv"),
}


def recognise(paths: list[str], max_unpacked_gb: float = 20) -> str:
    """Name the preset that suits the files, from their names or else from the first one's contents."""
    files = find_files(paths, (*reader.SUFFIXES, *containers.SUFFIXES, *images.SUFFIXES))
    # Figures may lie among data, and a note among images.
    pictures = [file for file in files if file.lower().endswith(images.SUFFIXES)]
    if len({Path(file).parent for file in pictures}) > 1 and len(pictures) > 10 * (len(files) - len(pictures)):
        return "images"
    files = find_files(paths, (*reader.SUFFIXES, *containers.SUFFIXES))
    for preset, pattern in BY_NAME.items():
        if any(pattern.fullmatch(file_name(file)) for file in files):
            return preset
    others = [file for file in files if not file_name(file).lower().endswith(reader.SUFFIXES)]
    if not others or containers.holds_tables(others[0]):
        return "series"
    try:
        return "grid" if _holds_maps(others[0], max_unpacked_gb) else "series"
    except UserError:  # The preset's reader will say what is wrong. Under an unknown suffix, it may be a table.
        return "grid" if file_name(others[0]).lower().endswith(containers.SUFFIXES) else "series"


def _holds_maps(file: str, max_unpacked_gb: float) -> bool:
    """Tell whether a file holds maps. A map of one cell counts as a site."""
    if file.lower().endswith(containers.GRIB_SUFFIXES):  # Opening one means reading all of it.
        return True
    for dataset in containers.open_container(file, max_unpacked_gb=max_unpacked_gb):
        with dataset:
            planes = (find_plane(dataset, variable.dims) for variable in dataset.values())
            if any(plane and dataset.sizes[plane.y_dim] * dataset.sizes[plane.x_dim] > 1 for plane in planes):
                return True
    return False
