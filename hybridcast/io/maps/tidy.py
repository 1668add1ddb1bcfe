"""The reader of maps: from datasets in any layout to one lazy Dataset of (time, y, x) maps."""

import hashlib
import json
import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from hybridcast.core.errors import Undecided, UserError, listing
from hybridcast.io.containers import SUFFIXES, is_stray_forecast, open_container
from hybridcast.io.conventions import decode_times, merge_attrs
from hybridcast.io.maps.axes import (
    Level,
    Plane,
    check_selection,
    find_levels,
    find_plane,
    format_label,
    labels,
    matching,
)
from hybridcast.io.maps.geometry import FileGrid, crop, find_grid
from hybridcast.io.maps.joining import JoinedMaps
from hybridcast.io.maps.names import short_name
from hybridcast.io.maps.pieces import Field, Piece, split_field
from hybridcast.io.maps.restore import describe_layout
from hybridcast.io.maps.valid_times import as_coordinate, floor, repeat_within, union
from hybridcast.io.paths import find_files

log = logging.getLogger(__name__)

KEPT_ATTRS = ("units", "long_name", "standard_name", "GRIB_stepType", "cell_methods")
PACKING = {"scale_factor", "add_offset", "_FillValue", "missing_value"}
COORDINATES = ("time", "y", "x", "latitude", "longitude", "area")


def grid(
    paths: list[str],
    names: Collection[str] | None,
    *,
    select: dict[str, Any] | None = None,
    region: dict[str, list[float]] | None = None,
    missing_values: list[float] | None = None,
    max_unpacked_gb: float = 20,
) -> xr.Dataset:
    """Read and join the maps in NetCDF, zarr, GRIB or ZIP files. The keyword-only arguments are `data.*` keys."""
    files = find_files(paths, SUFFIXES)
    datasets = [dataset for file in files for dataset in open_container(file, max_unpacked_gb=max_unpacked_gb)]
    datasets = [dataset for dataset in datasets if not is_stray_forecast(dataset, paths)] or datasets
    return tidy_maps(datasets, names, select=select, region=region, missing_values=missing_values)


def tidy_maps(
    datasets: Sequence[xr.Dataset],
    names: Collection[str] | None = None,
    *,
    select: Mapping[str, Any] | None = None,
    region: Mapping[str, Sequence[float]] | None = None,
    missing_values: Sequence[float] | None = None,
) -> xr.Dataset:
    """Join datasets into lazy float32 maps on (time, y, x), or (y, x) if static. docs/map-files.md gives the rules.

    Each name is a map (`t2m`, `z_500`) or a variable on levels (`z`), in either of ERA5's spellings. Those that the
    datasets lack are left out, and `attrs["available"]` lists what they have.
    """
    select = {key: value for key, value in (select or {}).items() if value is not None}
    region = {key: value for key, value in (region or {}).items() if value is not None}
    datasets = [_decode(dataset) for dataset in datasets]
    check_selection(datasets, select)
    inventory = _inventory(datasets, select)
    requested = _look_up(inventory, _without_side_variables(inventory, select) if names is None else names)
    attrs = {"available": list(inventory), "simulated": any("simulated" in dataset.attrs for dataset in datasets)}
    grid_of = _GridCache(region)
    pieces = {name: _select_pieces(name, fields, select, grid_of) for name, (fields, _) in requested.items()}
    if not pieces:
        return xr.Dataset(attrs=attrs | {"periodic": False})
    grid = _common_grid(pieces)
    timed = _time_varying(pieces)
    pieces |= _align_stamps({name: pieces[name] for name in timed})
    times = _valid_times([piece for name in timed for piece in pieces[name]]) if timed else None

    maps = {}
    for name, parts in pieces.items():
        joined = JoinedMaps(name, parts, times if name in timed else None, len(pieces), missing_values or ())
        joined.check_first_overlap()
        described = merge_attrs(name, [(_kept_attrs(piece.field), piece.field.source) for piece in parts])
        if family := requested[name][1]:
            described["family"] = family
        lazy = joined.lazy()
        maps[name] = (("time", "y", "x"), lazy, described) if name in timed else (("y", "x"), lazy[0], described)
    coords: dict[str, Any] = {"y": grid.y, "x": grid.x, "area": (("y", "x"), grid.area / grid.area.mean())}
    if grid.geographic:
        coords |= {"latitude": (("y", "x"), grid.north), "longitude": (("y", "x"), grid.east)}
    if times is not None:
        coords["time"] = as_coordinate(times)
    layout = describe_layout({name: parts[0] for name, parts in pieces.items()})
    return xr.Dataset(maps, coords, attrs | {"periodic": grid.periodic, "layout": json.dumps(layout)})


def _decode(dataset: xr.Dataset) -> xr.Dataset:
    """Decode packing and times, because the user may have opened a Dataset with decoding off."""
    encoding = dataset.encoding
    if any(PACKING & variable.attrs.keys() for variable in dataset.variables.values()):
        dataset = xr.decode_cf(dataset.copy(), decode_times=False, decode_timedelta=False)
    dataset = decode_times(dataset)
    dataset.encoding = {"source": "the Dataset"} | encoding
    return dataset


def _list_fields(dataset: xr.Dataset) -> Iterator[Field]:
    planes: dict[tuple, Plane | None] = {}
    bounds = {found.attrs.get("bounds", found.encoding.get("bounds")) for found in dataset.variables.values()}
    shorts = [short_name(str(name)) for name in dataset.data_vars]
    for name, short in zip(dataset.data_vars, shorts, strict=True):
        variable = dataset.variables[name]
        is_bounds = name in bounds or str(name).endswith(("_bnds", "_bounds", "_vertices"))
        if variable.ndim < 2 or variable.dtype.kind not in "iufb" or is_bounds:
            continue
        if variable.dims not in planes:
            planes[variable.dims] = find_plane(dataset, variable.dims)
        plane = planes[variable.dims]
        if plane is None or name in (plane.latitude, plane.longitude):
            continue
        # Where one file has both t and temperature, they are two things.
        short = short if shorts.count(short) == 1 else str(name)
        levels: Sequence[Level | None] = find_levels(dataset, name, plane, short)
        yield from (Field(dataset, name, short, plane, level) for level in levels or [None])


def _inventory(datasets: Sequence[xr.Dataset], select: Mapping[str, Any]) -> dict[str, list[Field]]:
    """Group the datasets' fields by the name of their map, as the first file spells it."""
    fields = [field for dataset in datasets for field in _list_fields(dataset)]
    if not fields:
        sources = listing(dict.fromkeys(dataset.encoding["source"] for dataset in datasets)) or "data.path"
        dims = listing(dict.fromkeys(dim for dataset in datasets for dim in dataset.dims)) or "none"
        raise UserError(
            f"Found no maps in {sources} (dimensions: {dims}). A map needs two dimensions that are named, or marked "
            "by CF attributes, as latitude and longitude or y and x. For sites, use data=series."
        )
    heights = defaultdict(set)
    spellings: dict[str, str] = {}
    for field in fields:
        heights[field.short].add(field.level.label if field.level else None)
    inventory = defaultdict(list)
    for field in fields:
        level = field.level
        if level and level.name in select:
            selected = matching(labels(field.dataset, level.name), select[level.name])
            if not selected[level.index]:
                continue
        # The 2 m of a 2 m temperature is no part of its name.
        several_levels = len(heights[field.short] - {None}) > 1
        suffix = f"_{level.label}" if level and (level.always_named or several_levels) else ""
        name = spellings.setdefault(field.short, str(field.name)) + suffix
        name = spellings.setdefault(field.short + suffix, name)
        inventory[f"{name}_map" if name in COORDINATES else name].append(field)
    return dict(inventory)


def _without_side_variables(inventory: dict[str, list[Field]], select: Mapping[str, Any]) -> list[str]:
    """List the maps that are read by default: not those on a further dimension that has NaN among its labels."""
    unlabelled = {}
    for name, (field, *_) in inventory.items():
        for dim in set(field.variable.dims) - {field.plane.y_dim, field.plane.x_dim, *select}:
            values = field.dataset[dim].to_numpy()
            if values.dtype.kind == "f" and len(values) > 1 and np.isnan(values).any():
                unlabelled[name] = dim
    if len(unlabelled) == len(inventory):
        return list(inventory)
    for name, dim in unlabelled.items():
        log.warning("%s is left out: it lies on the further dimension %s, which has NaN among its labels.", name, dim)
    return [name for name in inventory if name not in unlabelled]


def _look_up(inventory: dict[str, list[Field]], names: Collection[str]) -> dict[str, tuple[list[Field], str | None]]:
    """Look up the requested names. Return each map's fields and, if it is one level of a variable, that variable."""
    aliases: dict[str, str] = {}
    families = defaultdict(list)
    for name, (field, *_) in inventory.items():
        aliases.setdefault(short_name(name), name)
        if field.level:
            for label in (field.level.label, f"{field.level.value:g}"):
                aliases.setdefault(f"{field.short}_{label}", name)
            if name.endswith(f"_{field.level.label}"):
                families[field.short].append((name, field.level.label))
    requested: dict[str, tuple[list[Field], str | None]] = {}
    for name in names:
        if (found := name if name in inventory else aliases.get(short_name(name))) is not None:
            fields = inventory[found]
            levelled = any(member == found for member, _ in families[fields[0].short])
            requested[name] = fields, name.rpartition("_")[0] if levelled else None
            continue
        # Sorted, so that channels don't depend on the order of a file's levels.
        for member, label in sorted(families[short_name(name)], key=lambda member: float(member[1])):
            requested[f"{name}_{label}"] = inventory[member], name
    return requested


class _GridCache:
    """A cache of the fields' grids, which computes a grid once for all the files that share it."""

    def __init__(self, region: Mapping[str, Sequence[float]]) -> None:
        self.region = region
        self.by_dataset: dict[tuple, FileGrid] = {}
        self.by_content: dict[tuple, FileGrid] = {}

    def __call__(self, field: Field) -> FileGrid:
        dataset, plane = field.dataset, field.plane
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


def _select_pieces(name: str, fields: list[Field], select: Mapping[str, Any], grid_of: _GridCache) -> list[Piece]:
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
                    f"{piece.field.source} is on {piece.grid}. Regrid one, {choose}narrow data.path, or give the "
                    "cells that they share as data.region.",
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


def _valid_times(pieces: list[Piece]) -> np.ndarray:
    return union([(piece.field.source, piece.times) for piece in pieces if piece.times is not None])


def _align_stamps(pieces: dict[str, list[Piece]]) -> dict[str, list[Piece]]:
    """Move all stamps to the start of the month or day, if the variables stamp it at different moments.

    The CDS stamps monthly accumulations at 06:00 and the other means at 00:00. Other producers choose mid-month.
    """
    if len(pieces) < 2:
        return pieces
    all_times = _valid_times([piece for parts in pieces.values() for piece in parts])
    times = {name: _valid_times(parts) for name, parts in pieces.items()}
    if any(len(stamps) == len(all_times) for stamps in times.values()):
        return pieces
    for unit, period in (("M", "month"), ("D", "day")):
        if repeat_within(all_times, unit) and not any(repeat_within(stamps, unit) for stamps in times.values()):
            log.info(f"The variables stamp each {period} at different moments, so all are given its start.")
            return {
                name: [replace(piece, times=floor(piece.times, unit)) for piece in parts if piece.times is not None]
                for name, parts in pieces.items()
            }
    first = next(iter(times))
    if apart := [name for name, stamps in times.items() if _interleave(times[first], stamps)]:
        raise Undecided(
            f"{first} and {apart[0]} share no time: they start at {times[first][0]} and {times[apart[0]][0]}. Shift "
            "the times of one in its files, or name the variables that share their times in data.targets.",
            {"targets": [name for name in times if name not in apart]},
        )
    return pieces


def _interleave(first: np.ndarray, second: np.ndarray) -> bool:
    """Tell whether two sorted sets of times overlap in period but share no time."""
    return bool(first[0] < second[-1] and second[0] < first[-1]) and not len(np.intersect1d(first, second))


def _kept_attrs(field: Field) -> dict[str, str]:
    stated = {key: str(field.variable.attrs.get(key, "")).strip() for key in KEPT_ATTRS}
    return {key: value for key, value in stated.items() if value != "unknown"}
