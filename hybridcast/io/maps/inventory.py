"""The maps that some datasets hold, by name, and which of them a run reads."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from hybridcast.core.errors import UserError, listing
from hybridcast.core.points import EASTING, NORTHING
from hybridcast.io.maps.axes import Level, Plane, find_levels, find_plane, labels, matching
from hybridcast.io.maps.names import ERA5, short_name
from hybridcast.io.maps.pieces import Field, Piece

log = logging.getLogger(__name__)
COORDINATES = ("time", "y", "x", "latitude", "longitude", "area", NORTHING, EASTING)
# Copies of one map differ by less than this share of its greatest value, however they are packed.
AGREEMENT = 0.005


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


def list_maps(datasets: Sequence[xr.Dataset], select: Mapping[str, Any]) -> dict[str, list[Field]]:
    """Group the datasets' fields by the name of their map, as the first file spells it."""
    fields = [field for dataset in datasets for field in _list_fields(dataset)]
    if not fields:
        sources = listing(dict.fromkeys(dataset.encoding["source"] for dataset in datasets)) or "data.path"
        dims = listing(dict.fromkeys(dim for dataset in datasets for dim in dataset.dims)) or "none"
        raise UserError(
            f"Found no maps in {sources} (dimensions: {dims}). A map needs two dimensions that are named, or marked "
            "by CF attributes, as latitude and longitude or y and x, and a mesh needs the positions of its points. "
            "For sites, use data=series."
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


def without_side_variables(inventory: dict[str, list[Field]], select: Mapping[str, Any]) -> list[str]:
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


def look_up(inventory: dict[str, list[Field]], names: Collection[str]) -> dict[str, tuple[list[Field], str | None]]:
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


def spellings_of(name: str, field: Field) -> list[str]:
    """List the names by which a setting may mean a map: its own, and those of its variable on all levels."""
    shorts = (short_name(name), field.short)
    return [name, str(field.name), *shorts, *(each for short in shorts for each in ERA5.get(short, "").split())]


def without_companions(pieces: dict[str, list[Piece]]) -> dict[str, list[Piece]]:
    """Leave out the maps that only describe the variable which they share a file with, as a count of stations does.

    Such a map comes once with each variable, and differs from one to the next.
    """
    contents = defaultdict(set)
    for name, parts in pieces.items():
        for piece in parts:
            contents[piece.field.source].add(name)
    kept = {}
    for name, parts in pieces.items():
        beside = defaultdict(list)
        for piece in parts:
            beside[frozenset(contents[piece.field.source] - {name})].append(piece)
        pairs = itertools.pairwise(beside.values()) if all(beside) else ()
        if any(_disagree(first[0], second) for first, others in pairs for second in others):
            log.warning(f"{name} is left out: it comes with each of several variables, and differs between them.")
        else:
            kept[name] = parts
    return kept or pieces


def _disagree(first: Piece, second: Piece) -> bool:
    """Compare two pieces at the first, the middle and the last of the times that they share."""
    steps = [np.zeros(1, int)] * 2
    if first.times is not None and second.times is not None and first.times.dtype == second.times.dtype:
        steps = list(np.intersect1d(first.times, second.times, return_indices=True)[1:])
    elif first.times is not None or second.times is not None:
        return False
    if not len(steps[0]) or first.selectors() != second.selectors() or not first.grid.can_join(second.grid):
        return False
    for place in {0, len(steps[0]) // 2, len(steps[0]) - 1}:
        one, other = (
            piece.grid.orient(piece.read(piece.steps[each[[place]]], *piece.grid.box))
            for piece, each in zip((first, second), steps, strict=True)
        )
        if (np.abs(one - other) > AGREEMENT * np.fmax.reduce(np.abs(one), axis=None)).any():
            return True
    return False
