"""Recognising which data preset reads a user's files."""

import re
import zipfile
from pathlib import Path

from hybridcast.core.errors import UserError
from hybridcast.io import containers, geotiff, images
from hybridcast.io.maps.axes import find_plane
from hybridcast.io.maps.meshes import holds_mesh
from hybridcast.io.named_dates import find_date
from hybridcast.io.paths import also_compressed, file_name, find_files
from hybridcast.io.sites import camels, wells
from hybridcast.io.tables import reader
from hybridcast.io.tables.table import ReadOptions
from hybridcast.io.tables.timeless import lacks_time

# A preset, and patterns that each match the name of one of its files. A name that anyone might choose is not enough.
BY_NAME = [
    ("camels", camels.FORCING_FILE.pattern),
    ("camels", r"forcing_(daymet|maurer|nldas)\.nc", r"discharge\.nc", r"attributes\.csv"),
    ("caravan", r"attributes_(caravan|hydroatlas|other)_\w+\.csv"),
    ("fluxnet", r"\w+_[A-Z]{2}-\w{3}_FLUXNET\w*_(SUB|FULL)SET_.*\.csv(\.gz)?"),
    ("ett", r"ETT[hm][12]\.csv"),
    ("wells", re.escape(wells.INPUTS), re.escape(wells.HEADS)),
    ("wells", re.escape(wells.WELLS), r"Sweden_[12]\.csv"),
]
NOTES = re.compile(r"readme|licen[sc]e|metadata|info")


def recognise(paths: list[str], max_unpacked_gb: float = 20) -> str:
    """Name the preset that suits the files, from their names or else from the first one's contents."""
    files = find_files(paths, (*reader.SUFFIXES, *containers.MAP_SUFFIXES, *images.SUFFIXES))
    # Figures may lie among data, and a note among images.
    pictures = [file for file in files if file.lower().endswith(images.SUFFIXES)]
    if len({Path(file).parent for file in pictures}) > 1 and len(pictures) > 10 * (len(files) - len(pictures)):
        return "grid" if _are_one_series(pictures) else "images"
    if _mostly_tiffs(files):
        return "grid"
    files = find_files(paths, (*reader.SUFFIXES, *containers.SUFFIXES))
    names = set(map(file_name, files))
    for preset, *patterns in BY_NAME:
        if all(any(map(re.compile(pattern).fullmatch, names)) for pattern in patterns):
            return preset
    others = [file for file in files if not file_name(file).lower().endswith(reader.SUFFIXES)]
    if not others:
        tables = [file for file in files if not NOTES.search(file_name(file).lower())] or files
        # Beside series there may be a table of the sites' attributes.
        return "table" if all(lacks_time(file, ReadOptions()) for file in tables) else "series"
    if containers.holds_tables(others[0]):
        with zipfile.ZipFile(others[0]) as archive:
            return "grid" if _mostly_tiffs(archive.namelist()) else "series"
    try:
        if _holds_maps(others[0], max_unpacked_gb):
            return "grid"
        if _holds_mesh(others[0], max_unpacked_gb):
            return "mesh"
        # The first file may hold a forcing of the maps in the others.
        later = {others[len(others) // 2], others[-1]} - {others[0]}
        return "grid" if any(_holds_maps(file, max_unpacked_gb, dimensions=3) for file in later) else "series"
    except UserError:  # The preset's reader will say what is wrong. Under an unknown suffix, it may be a table.
        return "grid" if file_name(others[0]).lower().endswith(containers.SUFFIXES) else "series"


def _mostly_tiffs(files: list[str]) -> bool:
    """Tell whether TIFFs outnumber the tables. A few TIFFs among tables are usually just a map of the sites."""
    names = [file_name(file).lower() for file in files]
    tables = [name for name in names if name.endswith(reader.SUFFIXES) and not NOTES.search(name)]
    return sum(name.endswith(containers.TIFF_SUFFIXES) for name in names) > len(tables)


def _are_one_series(pictures: list[str]) -> bool:
    """Tell whether the pictures are one series of maps, and not images that are sorted into a folder for each class."""
    ends = pictures[0], pictures[-1]
    if not all(file.lower().endswith(geotiff.SUFFIXES) for file in ends):
        return False
    try:
        first, last = (geotiff.footprint(Path(file)) for file in ends)
    except (UserError, OSError):  # Without the extra, only the names can tell.
        return all((date := find_date(file_name(file))) and date.precision != "year" for file in ends)
    return first is not None and first == last


def _holds_mesh(file: str, max_unpacked_gb: float) -> bool:
    with containers.closing_files():
        return any(map(holds_mesh, containers.open_container(file, max_unpacked_gb=max_unpacked_gb)))


def _holds_maps(file: str, max_unpacked_gb: float, dimensions: int = 2) -> bool:
    """Tell whether a file holds maps with at least so many `dimensions`. A map of one cell counts as a site."""
    if file.lower().endswith(also_compressed(containers.GRIB_SUFFIXES)):  # Opening one means reading all of it.
        return True
    for dataset in containers.open_container(file, max_unpacked_gb=max_unpacked_gb):
        with dataset:
            planes = (
                find_plane(dataset, variable.dims) for variable in dataset.values() if variable.ndim >= dimensions
            )
            if any(plane and dataset.sizes[plane.y_dim] * dataset.sizes[plane.x_dim] > 1 for plane in planes):
                return True
    return False
