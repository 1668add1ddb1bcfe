"""The reader of maps: from datasets in any layout to one lazy Dataset of (time, y, x) maps."""

import hashlib
import json
import logging
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from hybridcast.core.errors import Undecided, UserError, listing
from hybridcast.core.reading_rules import reading_rules
from hybridcast.io.categories import category_attrs, with_text_as_codes
from hybridcast.io.cf_times import decode_times
from hybridcast.io.conventions import merge_attrs
from hybridcast.io.maps.alignment import Request, alignment
from hybridcast.io.maps.axes import (
    check_selection,
    format_label,
    labels,
    matching,
)
from hybridcast.io.maps.dating import with_dates
from hybridcast.io.maps.files import open_maps
from hybridcast.io.maps.geometry import FileGrid, crop, find_grid
from hybridcast.io.maps.inventory import list_maps, look_up, spellings_of, without_companions, without_side_variables
from hybridcast.io.maps.joining import JoinedMaps
from hybridcast.io.maps.masks import within_valid_ranges, without_land
from hybridcast.io.maps.meshes import MESH, as_rows
from hybridcast.io.maps.periods import align_stamps, of_own_periods, valid_times
from hybridcast.io.maps.pieces import Field, Piece, split_field
from hybridcast.io.maps.restore import describe_layout
from hybridcast.io.maps.staggering import on_cells
from hybridcast.io.maps.trajectories import tidy_trajectories
from hybridcast.io.maps.valid_times import as_coordinate
from hybridcast.io.missing import MissingValues, codes_of, numbers_among

log = logging.getLogger(__name__)

KEPT_ATTRS = ("units", "long_name", "standard_name", "GRIB_stepType", "cell_methods")
PACKING = {"scale_factor", "add_offset", "_FillValue", "missing_value"}


def grid(
    paths: list[str],
    names: Collection[str] | None,
    *,
    #: The labels to keep along a further dimension, as in `data.select.level=[500,850]` or
    #: `data.select.member=r1i1p1f1`.
    select: dict[str, Any] | None = None,
    #: The part of the grid to keep, as in `data.region.latitude=[40,60]` and `data.region.longitude=[-10,20]`. A
    #: projected grid also takes `y` and `x`.
    region: dict[str, list[float]] | None = None,
    #: Fill values that the files don't declare, for all variables as in `[-9999]`, or for one as in
    #: `data.missing_values.sst=-1.8`.
    missing_values: MissingValues | None = None,
    #: The most that one ZIP or compressed file may unpack to, in GB.
    max_unpacked_gb: float = 20,
) -> xr.Dataset:
    """Read and join the maps in NetCDF, zarr, GRIB or GeoTIFF files. The keyword-only arguments are `data.*` keys."""
    datasets = open_maps(paths, max_unpacked_gb)
    return tidy_trajectories(partial(tidy_maps, region=region, missing_values=missing_values), datasets, names, select)


def tidy_maps(
    datasets: Sequence[xr.Dataset],
    names: Collection[str] | None = None,
    *,
    select: Mapping[str, Any] | None = None,
    region: Mapping[str, Sequence[float]] | None = None,
    missing_values: MissingValues | None = None,
) -> xr.Dataset:
    """Join datasets into lazy float32 maps on (time, y, x), or (y, x) if static. docs/map-files.md gives the rules.

    Each name is a map (`t2m`, `z_500`) or a variable on levels (`z`), in either of ERA5's spellings. Those that the
    datasets lack are left out, and `attrs["available"]` lists what they have.
    """
    select = {key: value for key, value in (select or {}).items() if value is not None}
    region = {key: value for key, value in (region or {}).items() if value is not None}
    datasets = [with_text_as_codes(_decode(dataset), names) for dataset in datasets]
    datasets = as_rows(datasets)
    if not reading_rules().legacy:  # An older checkpoint was trained on the maps as they are stored.
        datasets = _on_valid_cells(with_dates(datasets), missing_values)
    check_selection(datasets, select)
    inventory = list_maps(datasets, select)
    requested = look_up(inventory, without_side_variables(inventory, select) if names is None else names)
    attrs = {"available": list(inventory), "simulated": any("simulated" in dataset.attrs for dataset in datasets)}
    grid_of = GridCache({})
    pieces = {name: _select_pieces(name, fields, select, grid_of) for name, (fields, _) in requested.items()}
    if not pieces:
        return xr.Dataset(attrs=attrs | {"periodic": False})
    if names is None:
        pieces = without_companions(pieces)
    pieces, of_grid = alignment().aligned(Request(pieces, region, inventory))
    grid = _common_grid(pieces)
    timed = _time_varying(pieces)
    pieces |= align_stamps({name: pieces[name] for name in timed})
    times = valid_times([piece for name in timed for piece in pieces[name]]) if timed else None

    maps = xr.Dataset()
    for name, parts in pieces.items():
        fills = numbers_among(codes_of(missing_values, *spellings_of(name, parts[0].field)))
        joined = JoinedMaps(name, parts, times if name in timed else None, len(pieces), fills)
        joined.check_first_overlap()
        described = merge_attrs(name, [(kept_attrs(piece.field.variable), piece.field.source) for piece in parts])
        if family := requested[name][1]:
            described["family"] = family
        if name in timed and times is not None:
            maps.update(of_own_periods(name, joined.lazy(), described, parts, times))
        else:
            maps[name] = ("y", "x"), joined.lazy()[0], described
    coords = grid_coordinates(grid)
    if times is not None:
        coords["time"] = as_coordinate(times)
    layout = describe_layout({name: parts[0] for name, parts in pieces.items()}) | of_grid
    return maps.assign_coords(coords).assign_attrs(attrs | grid.tidy_attributes(), layout=json.dumps(layout))


def grid_coordinates(grid: FileGrid) -> dict[str, Any]:
    coords: dict[str, Any] = {"y": grid.y, "x": grid.x, "area": (("y", "x"), grid.area / grid.area.mean())}
    if grid.geographic:
        coords |= {"latitude": (("y", "x"), grid.north), "longitude": (("y", "x"), grid.east)}
    return coords | grid.own_coordinates()


def _decode(dataset: xr.Dataset) -> xr.Dataset:
    """Decode packing and times, because the user may have opened a Dataset with decoding off."""
    encoding = dataset.encoding
    if any(PACKING & variable.attrs.keys() for variable in dataset.variables.values()):
        dataset = xr.decode_cf(dataset.copy(), decode_times=False, decode_timedelta=False)
    dataset = decode_times(dataset)
    dataset.encoding = {"source": "the Dataset"} | encoding
    return dataset


def _on_valid_cells(datasets: Sequence[xr.Dataset], missing_values: MissingValues | None) -> list[xr.Dataset]:
    """Mask what the files rule out, and bring staggered variables onto the cells, from their valid faces alone."""

    def fills_of(name: str) -> list[float]:
        return numbers_among(codes_of(missing_values, name))

    return without_land([on_cells(dataset, fills_of) for dataset in within_valid_ranges(datasets)])


class GridCache:
    """A cache of the fields' grids, which computes a grid once for all the files that share it."""

    def __init__(self, region: Mapping[str, Sequence[float]]) -> None:
        self.region = region
        self.by_dataset: dict[tuple, FileGrid] = {}
        self.by_content: dict[tuple, FileGrid] = {}

    def __call__(self, field: Field) -> FileGrid:
        dataset, plane = field.dataset, field.plane
        if points := dataset.encoding.get(MESH):
            return crop(points, self.region)
        _, mapping = field.grid_mapping()
        key = id(dataset), plane, repr(mapping)
        if key not in self.by_dataset:
            digest = hashlib.sha256(str((dataset.sizes[plane.y_dim], dataset.sizes[plane.x_dim])).encode())
            for name in filter(None, (plane.y, plane.x, plane.latitude, plane.longitude)):
                coordinate = dataset.variables[name]
                coordinate = coordinate[0] if coordinate.ndim == 3 else coordinate
                digest.update(coordinate.values.tobytes() + str(coordinate.dims).encode())
            content = plane, repr(mapping), digest.digest()
            if content not in self.by_content:
                self.by_content[content] = crop(find_grid(dataset, plane, mapping, field.source), self.region)
            self.by_dataset[key] = self.by_content[content]
        return self.by_dataset[key]


def _select_pieces(name: str, fields: list[Field], select: Mapping[str, Any], grid_of: GridCache) -> list[Piece]:
    for key, wanted in select.items():
        # Files split by member or step carry it as a scalar.
        scalars = {
            field: labels(field.dataset, key)
            for field in fields
            if key in field.dataset.coords and not field.dataset.variables[key].ndim
        }
        kept = [field for field in fields if field not in scalars or matching(scalars[field], wanted).any()]
        if not kept and len(available := {format_label(values[0]) for values in scalars.values()}) == 1:
            log.warning("%s exists only for %s=%s, which is used despite data.select.%s.", name, key, *available, key)
        else:
            fields = kept
    pieces = [piece for field in fields for piece in split_field(field, select, grid_of)]
    if not pieces:
        chosen = " ".join(f"data.select.{key}={wanted}" for key, wanted in select.items())
        subject = f"{name} with {chosen}" if chosen else name
        raise UserError(f"The files hold no time steps of {subject}. Check data.path.")
    return pieces


def _common_grid(pieces: dict[str, list[Piece]]) -> FileGrid:
    first_name, (first, *_) = next(iter(pieces.items()))
    checked = {first.grid}
    for name, parts in pieces.items():
        for piece in parts:
            if piece.grid not in checked and not first.grid.can_join(piece.grid):
                choose = "" if name == first_name else "name the variables of one grid in data.targets, "
                names = _on_commonest_grid(pieces)
                raise Undecided(
                    f"The grids differ: {first_name} in {first.field.source} is on {first.grid}; {name} in "
                    f"{piece.field.source} is on {piece.grid}. Choose one for both as data.grid, {choose}narrow "
                    "data.path, or give the cells that they share as data.region.",
                    {"targets": names} if names else {},
                )
            checked.add(piece.grid)
    return first.grid


def _on_commonest_grid(pieces: dict[str, list[Piece]]) -> list[str]:
    grids = {name: {piece.grid for piece in parts} for name, parts in pieces.items()}
    distinct = dict.fromkeys(parts[0].grid for parts in pieces.values())
    return max(([name for name in grids if all(map(grid.can_join, grids[name]))] for grid in distinct), key=len)


def _time_varying(pieces: dict[str, list[Piece]]) -> list[str]:
    """List the maps that vary in time. One with a single time is static, as the CDS's invariant fields are."""
    several = {}
    for name, parts in pieces.items():
        dated = [piece.times for piece in parts if piece.times is not None]
        if len(dated) == len(parts):
            several[name] = len({time for times in dated for time in np.unique(times)[:2].tolist()}) > 1
    if not any(several.values()):
        return list(several)
    if once := [name for name, many in several.items() if not many]:
        log.info("%s: given at one time only, so taken as constant in time.", listing(once))
    return [name for name, many in several.items() if many]


def kept_attrs(variable: xr.Variable) -> dict[str, str]:
    stated = {key: str(variable.attrs.get(key, "")).strip() for key in KEPT_ATTRS}
    return {key: value for key, value in stated.items() if value != "unknown"} | category_attrs(variable.attrs)
