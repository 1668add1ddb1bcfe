"""A variable's dimensions: finding y, x and the level by attribute or name, and `data.select` along the others."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from cf_xarray.criteria import coordinate_criteria
from pandas.api.types import is_list_like

from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.units import size_in
from hybridcast.io.maps.valid_times import as_lead

LATITUDE = re.compile(r"(nav_|x|t|g\d_|grid_)?lat(itude)?s?(_\d+|_rho|_[uvm]|\d)?|geolat")
LONGITUDE = re.compile(r"(nav_|x|t|g\d_|grid_)?lon(g|gitude)?s?(_\d+|_rho|_[uvm]|\d)?|geolon")
Y = re.compile(r"n?[yj]|y[ct]|y_?(\d|dim|coord|axis)|[rn]lat|rows?|northing|(south_north|eta_|grid_lat|projection_y).*")
X = re.compile(
    r"n?[xi]|x[ct]|x_?(\d|dim|coord|axis)|[rn]lon|col(umn)?s?|easting|(west_east|xi_|grid_lon|projection_x).*"
)
LEVEL = re.compile(r".*(lev|lvl|pres|isobaric|depth|height|altitude|layer|sigma|hybrid).*|[zpk]|alt|z_[tw]|bottom_top")
SURFACE = re.compile(r"t2m|d2m|[uv]100?|msl|sp|sst|skt|tp|tcc|tcwv?|lsm|siconc|tas|psl|pr|ps")
ALL = "all"
# A checkpoint that chose one of these may forecast from files that have no such dimension.
OPTIONAL = ("number", "member", "realization", "expver", "step")


@dataclass(frozen=True)
class Plane:
    """The horizontal dimensions, and the names of the 1-D and 2-D variables that describe them, where there are any."""

    y_dim: str
    x_dim: str
    y: str | None
    x: str | None
    latitude: str | None
    longitude: str | None


@dataclass(frozen=True)
class Level:
    """One value of a vertical coordinate. `dim` is None for a scalar coordinate."""

    name: str
    dim: str | None
    index: int
    value: float
    label: str
    always_named: bool  # The map's name ends in the label even if the variable has no other level.


def axis_role(name: Hashable, variable: xr.Variable | None) -> str | None:
    """Classify a coordinate as latitude, longitude, y or x, or return None if it is none of them."""
    word = str(name).lower()
    attrs = variable.attrs if variable is not None else {}
    for axis in ("Y", "X"):
        if str(attrs.get("standard_name")) in coordinate_criteria[axis]["standard_name"]:
            return axis.lower()
    if word not in ("rlat", "rlon"):
        for axis in ("latitude", "longitude"):
            if _has_cf_attrs(attrs, axis) and not size_in("m", attrs.get("units")):
                return axis
    for pattern, geographic, plain in ((LATITUDE, "latitude", "y"), (LONGITUDE, "longitude", "x")):
        if pattern.fullmatch(word):
            return plain if size_in("m", attrs.get("units")) else geographic
    for axis in ("Y", "X"):
        if _has_cf_attrs(attrs, axis):
            return axis.lower()
    if Y.fullmatch(word):
        return "y"
    return "x" if X.fullmatch(word) else None


def find_plane(dataset: xr.Dataset, dims: tuple[Hashable, ...]) -> Plane | None:
    """Find the horizontal axes among `dims`, or return None if variables on these dimensions are not maps."""
    coords_1d: dict[str, tuple[str, str | None]] = {}  # The dimension and the coordinate's name, by role.
    coords_2d: dict[str, str] = {}
    for dim in dims:
        coordinate = dataset.variables.get(dim)
        usable = coordinate is not None and coordinate.dims == (dim,) and coordinate.dtype.kind in "iuf"
        if found := axis_role(dim, coordinate):
            coords_1d.setdefault(found, (str(dim), str(dim) if usable else None))
    for name, variable in sorted(dataset.variables.items(), key=lambda item: item[0] not in dataset.coords):
        if name in dims or not set(variable.dims) <= set(dims) or variable.dtype.kind not in "iuf":
            continue
        if (found := axis_role(name, variable)) not in ("latitude", "longitude"):
            continue
        if variable.ndim == 1:
            coords_1d.setdefault(str(found), (str(variable.dims[0]), str(name)))
        elif variable.ndim == 2 or (variable.ndim == 3 and str(variable.dims[0]).lower() == "time"):
            coords_2d.setdefault(str(found), str(name))
    y = coords_1d.get("latitude") or coords_1d.get("y")
    x = coords_1d.get("longitude") or coords_1d.get("x")
    if len(coords_2d) == 2:
        first, second = map(str, dataset.variables[coords_2d["latitude"]].dims[-2:])
        if not (y and x and {y[0], x[0]} == {first, second}):
            # Where the dimensions don't say which is y, it is the one along which latitude changes more.
            latitude = read_2d(dataset.variables[coords_2d["latitude"]], first, second)
            along = [np.nansum(np.abs(np.diff(latitude, axis=axis))) for axis in (0, 1)]
            y, x = ((first, None), (second, None)) if along[0] >= along[1] else ((second, None), (first, None))
        return Plane(y[0], x[0], y[1], x[1], coords_2d["latitude"], coords_2d["longitude"])
    return Plane(y[0], x[0], y[1], x[1], None, None) if y and x and y[0] != x[0] else None


def read_2d(variable: xr.Variable, y_dim: str, x_dim: str) -> np.ndarray:
    """Read a 2-D coordinate as (y, x), at the first time if it is repeated at every time, as WRF's are."""
    once = variable.isel({dim: 0 for dim in variable.dims if dim not in (y_dim, x_dim)})
    return np.asarray(once.load().transpose(y_dim, x_dim).values, dtype=np.float64)


def find_levels(dataset: xr.Dataset, name: Hashable, plane: Plane, short: str) -> list[Level]:
    """List a variable's levels in the file's order. Pressures are labelled in hPa whatever their units."""
    variable = dataset.variables[name]
    dims = [dim for dim in variable.dims if dim not in (plane.y_dim, plane.x_dim)]
    for dim in sorted(dims, key=lambda dim: -variable.sizes[dim]):
        coordinate = dataset.variables.get(dim, xr.Variable(dim, np.arange(variable.sizes[dim])))
        if coordinate.ndim == 1 and _is_vertical(dim, coordinate):
            return _levels(str(dim), coordinate)
    # xarray attaches a scalar coordinate to every variable of a Dataset, also to those that it doesn't describe.
    listed = variable.encoding.get("coordinates") or variable.attrs.get("coordinates")
    kind = str(variable.attrs.get("GRIB_typeOfLevel", "isobaric"))
    aloft = kind.startswith(("isobaric", "hybrid")) and not SURFACE.fullmatch(short)
    scalars = [
        _levels(str(scalar), found.variable)[0]
        for scalar, found in dataset.coords.items()
        if not found.ndim and _is_vertical(scalar, found.variable) and (not listed or scalar in listed.split())
    ]
    scalars = [level for level in scalars if (aloft or not level.always_named) and not short.endswith(level.label)]
    return sorted(scalars, key=lambda level: not level.always_named)[:1]


def hectopascals(units: object) -> float | None:
    """Give the size in hPa of a unit of pressure levels. The ocean's decibars stand for depths, and are none."""
    size = size_in("hPa", units)
    return size if size and size < 50 else None


def _levels(name: str, coordinate: xr.Variable) -> list[Level]:
    values = np.atleast_1d(coordinate.values).tolist()
    units = coordinate.attrs.get("units")
    size = hectopascals(units)
    pressure = bool(size or (not units and re.search("plev|pres|isobaric", name.lower())))
    factor = size or (0.01 if pressure and max(values, default=0) > 1100 else 1.0)
    always_named = pressure or name in ("model_level", "hybrid") or (name == "level" and not units and values != [0])
    dim = name if coordinate.ndim else None
    return [Level(name, dim, index, value, f"{value * factor:g}", always_named) for index, value in enumerate(values)]


def _is_vertical(name: Hashable, coordinate: xr.Variable) -> bool:
    attrs = coordinate.attrs
    return coordinate.dtype.kind in "iuf" and (
        _has_cf_attrs(attrs, "Z")
        or _has_cf_attrs(attrs, "vertical")
        or LEVEL.fullmatch(str(name).lower()) is not None
        # cfgrib calls its placeholders, such as `surface`, "original GRIB coordinate for key: level(surface)".
        or re.search(r"level(?!\()|depth|height|pressure", str(attrs.get("long_name", "")).lower()) is not None
        or hectopascals(attrs.get("units")) is not None
    )


def _has_cf_attrs(attrs: dict, axis: str) -> bool:
    return any(str(attrs.get(key)) in values for key, values in coordinate_criteria[axis].items())


def labels(dataset: xr.Dataset, key: Hashable) -> np.ndarray:
    """Return the values that can be selected along `key`. Where it has none, or only NaN, count from 0."""
    if key not in dataset.variables:
        return np.arange(dataset.sizes[key])
    lead = as_lead(key, dataset.variables[key])
    values = np.atleast_1d(dataset.variables[key].values if lead is None else lead).ravel()
    if key in dataset.dims and values.dtype.kind == "f" and np.isnan(values).all():
        return np.arange(len(values))
    return values.astype(str) if values.dtype.kind in "SOT" else values


def matching(values: np.ndarray, wanted: Any) -> np.ndarray:
    """Mark the values that equal the one wanted, or any of a list. A plain number of forecast steps is in hours."""
    if is_list_like(wanted):
        return np.logical_or.reduce([np.zeros(len(values), bool), *(matching(values, one) for one in wanted)])
    text = str(wanted)
    if text == ALL:
        return np.ones(len(values), bool)
    try:
        if values.dtype.kind == "m":
            return values == pd.Timedelta(f"{text}h" if text.replace(".", "").isdigit() else text).to_timedelta64()
        if values.dtype.kind == "M":
            return values == pd.Timestamp(text).to_datetime64()
        if values.dtype.kind in "iuf":
            return np.isclose(values, float(text), rtol=1e-5 if values.dtype.kind == "f" else 0, atol=0, equal_nan=True)
    except ValueError:
        return np.zeros(len(values), bool)
    # expver is "0001" in today's files and 1 in older ones.
    return np.char.lstrip(np.char.strip(values.astype(str)), "0") == text.lstrip("0")


def format_label(value: Any) -> str:
    """Format a value as it is written on the command line."""
    if isinstance(value, np.timedelta64):
        return f"{value / np.timedelta64(1, 'h'):g}h"
    if isinstance(value, np.datetime64):
        return str(value.astype("datetime64[m]"))
    return f"{value:g}" if isinstance(value, float | np.floating) else str(value)


def check_selection(datasets: Sequence[xr.Dataset], select: Mapping[str, Any]) -> None:
    """Raise a UserError if `data.select` names a dimension or a value that no dataset has."""
    for key, wanted in select.items():
        found = [labels(dataset, key) for dataset in datasets if key in dataset.dims or key in dataset.coords]
        if not found and key not in OPTIONAL:
            choices = sorted({str(name) for dataset in datasets for name in (*dataset.dims, *dataset.coords)})
            raise UserError(f"data.select.{key}: the files have no such dimension. {did_you_mean(key, choices)}")
        for one in wanted if is_list_like(wanted) else [wanted]:
            if found and not any(matching(values, one).any() for values in found):
                available = listing(dict.fromkeys(format_label(value) for values in found for value in values))
                raise UserError(f"data.select.{key}={one} is not in the files, where {key} is {available}.")
