"""From datasets in any layout to one lazy Dataset of (time, y, x) maps."""

import hashlib
import json
import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from hybridcast.data.containers import decode_times
from hybridcast.data.maps import valid_times
from hybridcast.data.maps.axes import Level, Plane, find_levels, find_plane
from hybridcast.data.maps.geometry import Grid, cropped, find_grid
from hybridcast.data.maps.joining import Joined
from hybridcast.data.maps.layout import describe_layout, grid_mapping
from hybridcast.data.maps.names import short_name
from hybridcast.data.maps.pieces import Offer, Piece, cut
from hybridcast.data.maps.selection import check_selection, labels, matching, spelt
from hybridcast.data.maps.stamps import in_step
from hybridcast.errors import Undecided, UserError, listing
from hybridcast.units import same_units

log = logging.getLogger(__name__)

KEPT_ATTRS = ("units", "long_name", "standard_name", "GRIB_stepType", "cell_methods")
PACKING = {"scale_factor", "add_offset", "_FillValue", "missing_value"}
COORDINATES = ("time", "y", "x", "latitude", "longitude", "area")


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
    datasets = [_decoded(dataset) for dataset in datasets]
    check_selection(datasets, select)
    catalogue = _catalogue(datasets, select)
    asked = _asked(catalogue, _without_side_variables(catalogue, select) if names is None else names)
    attrs = {"available": list(catalogue), "simulated": any("simulated" in dataset.attrs for dataset in datasets)}
    grid_of = _Grids(region)
    pieces = {name: _pieces(name, offers, select, grid_of) for name, (offers, _) in asked.items()}
    if not pieces:
        return xr.Dataset(attrs=attrs | {"periodic": False})
    grid = _common_grid(pieces)
    timed = _time_varying(pieces)
    pieces |= in_step({name: pieces[name] for name in timed})
    stamps = [(piece.offer.source, piece.times) for name in timed for piece in pieces[name] if piece.times is not None]
    times = valid_times.union(stamps) if stamps else None

    maps = {}
    for name, parts in pieces.items():
        joined = Joined(name, parts, times if name in timed else None, len(pieces), missing_values or ())
        joined.check_first_overlap()
        described = _attrs(name, parts) | ({"family": family} if (family := asked[name][1]) else {})
        lazy = joined.lazy()
        maps[name] = (("time", "y", "x"), lazy, described) if name in timed else (("y", "x"), lazy[0], described)
    coords: dict[str, Any] = {"y": grid.y, "x": grid.x, "area": (("y", "x"), grid.area / grid.area.mean())}
    if grid.latitude is not None:
        coords |= {"latitude": (("y", "x"), grid.latitude), "longitude": (("y", "x"), grid.longitude)}
    if times is not None:
        coords["time"] = valid_times.as_coordinate(times)
    layout = describe_layout({name: parts[0] for name, parts in pieces.items()})
    return xr.Dataset(maps, coords, attrs | {"periodic": grid.periodic, "layout": json.dumps(layout)})


def _decoded(dataset: xr.Dataset) -> xr.Dataset:
    """A user's own Dataset may have been opened with decoding off."""
    encoding = dataset.encoding
    if any(PACKING & variable.attrs.keys() for variable in dataset.variables.values()):
        dataset = xr.decode_cf(dataset.copy(), decode_times=False, decode_timedelta=False)
    dataset = decode_times(dataset)
    dataset.encoding = {"source": "the Dataset"} | encoding
    return dataset


def _offers(dataset: xr.Dataset) -> Iterator[Offer]:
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
        yield from (Offer(dataset, dataset.encoding["source"], name, short, plane, level) for level in levels or [None])


def _catalogue(datasets: Sequence[xr.Dataset], select: Mapping[str, Any]) -> dict[str, list[Offer]]:
    """Every map's offers, under the first file's spelling of its name."""
    offers = [offer for dataset in datasets for offer in _offers(dataset)]
    if not offers:
        sources = listing(dict.fromkeys(dataset.encoding["source"] for dataset in datasets)) or "data.path"
        dims = listing(dict.fromkeys(dim for dataset in datasets for dim in dataset.dims)) or "none"
        raise UserError(
            f"Found no maps in {sources} (dimensions: {dims}). A map needs two dimensions that are named, or marked "
            "by CF attributes, as latitude and longitude or y and x. For sites, use data=series."
        )
    heights = defaultdict(set)
    spellings: dict[str, str] = {}
    for offer in offers:
        heights[offer.short].add(offer.level.label if offer.level else None)
    catalogue = defaultdict(list)
    for offer in offers:
        level, suffix = offer.level, ""
        if (
            level
            and level.name in select
            and not matching(labels(offer.dataset, level.name), select[level.name])[level.index]
        ):
            continue
        # The 2 m of a 2 m temperature is no part of its name.
        if level and (level.always_named or len(heights[offer.short] - {None}) > 1):
            suffix = f"_{level.label}"
        name = spellings.setdefault(offer.short, str(offer.name)) + suffix
        name = spellings.setdefault(offer.short + suffix, name)
        catalogue[f"{name}_map" if name in COORDINATES else name].append(offer)
    return dict(catalogue)


def _without_side_variables(catalogue: dict[str, list[Offer]], select: Mapping[str, Any]) -> list[str]:
    """List the maps that are read by default: not those on a further dimension that has NaN among its labels."""
    unlabelled = {}
    for name, (offer, *_) in catalogue.items():
        for dim in set(offer.variable.dims) - {offer.plane.y_dim, offer.plane.x_dim, *select}:
            values = offer.dataset[dim].to_numpy()
            if values.dtype.kind == "f" and len(values) > 1 and np.isnan(values).any():
                unlabelled[name] = dim
    if len(unlabelled) == len(catalogue):
        return list(catalogue)
    for name, dim in unlabelled.items():
        log.warning("%s is left out: it lies on the further dimension %s, which has NaN among its labels.", name, dim)
    return [name for name in catalogue if name not in unlabelled]


def _asked(catalogue: dict[str, list[Offer]], names: Collection[str]) -> dict[str, tuple[list[Offer], str | None]]:
    """The offers and the family of each map that was asked for, under the asked spelling."""
    spelt_as: dict[str, str] = {}
    families = defaultdict(list)
    for name, (offer, *_) in catalogue.items():
        spelt_as.setdefault(short_name(name), name)
        if offer.level:
            for label in (offer.level.label, f"{offer.level.value:g}"):
                spelt_as.setdefault(f"{offer.short}_{label}", name)
            if name.endswith(f"_{offer.level.label}"):
                families[offer.short].append((name, offer.level.label))
    asked: dict[str, tuple[list[Offer], str | None]] = {}
    for name in names:
        if (found := name if name in catalogue else spelt_as.get(short_name(name))) is not None:
            offers = catalogue[found]
            levelled = any(member == found for member, _ in families[offers[0].short])
            asked[name] = offers, name.rpartition("_")[0] if levelled else None
            continue
        # Sorted, so that channels don't depend on the order of a file's levels.
        for member, label in sorted(families[short_name(name)], key=lambda member: float(member[1])):
            asked[f"{name}_{label}"] = catalogue[member], name
    return asked


class _Grids:
    """Finds an offer's grid, once for all the files that share it."""

    def __init__(self, region: Mapping[str, Sequence[float]]) -> None:
        self.region = region
        self.by_dataset: dict[tuple, Grid] = {}
        self.by_content: dict[tuple, Grid] = {}

    def __call__(self, offer: Offer) -> Grid:
        dataset, plane = offer.dataset, offer.plane
        _, mapping = grid_mapping(offer)
        if (key := (id(dataset), plane, repr(mapping))) not in self.by_dataset:
            digest = hashlib.sha256(str((dataset.sizes[plane.y_dim], dataset.sizes[plane.x_dim])).encode())
            for name in filter(None, (plane.y, plane.x, plane.latitude, plane.longitude)):
                coordinate = dataset.variables[name]
                coordinate = coordinate[0] if coordinate.ndim == 3 else coordinate
                digest.update(coordinate.values.tobytes() + str(coordinate.dims).encode())
            if (content := (*key[1:], digest.digest())) not in self.by_content:
                self.by_content[content] = cropped(find_grid(dataset, plane, mapping, offer.source), self.region)
            self.by_dataset[key] = self.by_content[content]
        return self.by_dataset[key]


def _pieces(name: str, offers: list[Offer], select: Mapping[str, Any], grid_of: _Grids) -> list[Piece]:
    for key, wanted in select.items():
        # Files split by member or step carry it as a scalar.
        scalars = {
            offer: labels(offer.dataset, key)
            for offer in offers
            if key in offer.dataset.coords and not offer.dataset.variables[key].ndim
        }
        kept = [offer for offer in offers if offer not in scalars or matching(scalars[offer], wanted).any()]
        if not kept and len(held := {spelt(values[0]) for values in scalars.values()}) == 1:
            log.warning("%s exists only for %s=%s, which is used despite data.select.%s.", name, key, *held, key)
        else:
            offers = kept
    pieces = [piece for offer in offers for piece in cut(offer, select, grid_of)]
    if not pieces:
        chosen = " ".join(f"data.select.{key}={wanted}" for key, wanted in select.items())
        raise UserError(f"The files hold no time steps of {name}{chosen and ' with '}{chosen}. Check data.path.")
    return pieces


def _common_grid(pieces: dict[str, list[Piece]]) -> Grid:
    first_name, (first, *_) = next(iter(pieces.items()))
    checked = {first.grid}
    for name, parts in pieces.items():
        for piece in parts:
            if piece.grid not in checked and not first.grid.matches(piece.grid):
                choose = "" if name == first_name else "name the variables of one grid in data.targets, "
                raise Undecided(
                    f"The grids differ: {first_name} in {first.offer.source} is on {first.grid}; {name} in "
                    f"{piece.offer.source} is on {piece.grid}. Regrid one, {choose}narrow data.path, or give the "
                    "cells that they share as data.region.",
                    {"targets": names} if (names := _on_commonest_grid(pieces)) else {},
                )
            checked.add(piece.grid)
    return first.grid


def _on_commonest_grid(pieces: dict[str, list[Piece]]) -> list[str]:
    grids = {name: {piece.grid for piece in parts} for name, parts in pieces.items()}
    distinct = dict.fromkeys(parts[0].grid for parts in pieces.values())
    return max(([name for name in grids if all(map(grid.matches, grids[name]))] for grid in distinct), key=len)


def _time_varying(pieces: dict[str, list[Piece]]) -> list[str]:
    """The CDS stamps an invariant field with one arbitrary time, which is no reason to call it missing at the rest."""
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


def _attrs(name: str, pieces: list[Piece]) -> dict[str, str]:
    attrs: dict[str, str] = {}
    first_source = ""
    for offer in (piece.offer for piece in pieces):
        own = {key: str(offer.variable.attrs.get(key, "")).strip() for key in KEPT_ATTRS}
        if own["units"] and "units" not in attrs:
            first_source = offer.source
        attrs = {key: value for key, value in own.items() if value not in ("", "unknown")} | attrs
        if own["units"] and not same_units(own["units"], attrs.get("units", own["units"])):
            raise UserError(
                f"{name} is in {attrs['units']} in {first_source} and in {own['units']} in {offer.source}. "
                "Convert one of them, or leave it out of data.path."
            )
    return attrs
