"""What `restore_layout` needs to know of the input files, as plain values that JSON can hold."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from hybridcast.data.maps.axes import hectopascals, role
from hybridcast.data.maps.pieces import Offer, Piece

LATITUDE = {"standard_name": "latitude", "units": "degrees_north"}
LONGITUDE = {"standard_name": "longitude", "units": "degrees_east"}
# Bounds and formula terms name variables that a forecast lacks, and ranges describe values that it may not have.
COORDINATE_ATTRS = ("standard_name", "long_name", "units", "positive")


def grid_mapping(offer: Offer) -> tuple[str | None, dict[str, Any]]:
    """The name and attributes of the variable's CF grid mapping."""
    variables = offer.dataset.variables
    name = str(offer.variable.attrs.get("grid_mapping") or offer.variable.encoding.get("grid_mapping")).split(":")[0]
    if name not in variables:
        found = [str(key) for key, variable in variables.items() if "grid_mapping_name" in variable.attrs]
        if len(found) != 1:
            return None, {}
        name = found[0]
    return name, {key: np.asarray(value).tolist() for key, value in variables[name].attrs.items() if key[0] != "_"}


def describe_layout(pieces: Mapping[str, Piece]) -> dict[str, Any]:
    """The grid is described as the first variable's first file has it."""
    first = next(iter(pieces.values()))
    dataset, plane, grid = first.offer.dataset, first.offer.plane, first.grid
    mapping_name, mapping = grid_mapping(first.offer)
    axes, sheets = {}, {}
    for axis, dim, name, positions, angle in (
        ("y", plane.y_dim, plane.y, grid.rows, LATITUDE),
        ("x", plane.x_dim, plane.x, grid.columns, LONGITUDE),
    ):
        axes[axis] = {"dim": dim, "order": np.argsort(positions).tolist(), "name": name}
        if name:
            described = _described(name, dataset.variables[name])
            implied = angle if grid.regular else _implied(axis, name, dataset.variables[name], mapping)
            attrs = described["attrs"] | implied if grid.regular else implied | described["attrs"]
            axes[axis] |= described | {"attrs": attrs | ({"axis": axis.upper()} if implied and name == dim else {})}
    for kind, name, angle in (("latitude", plane.latitude, LATITUDE), ("longitude", plane.longitude, LONGITUDE)):
        if name:
            sheets[kind] = _described(name, dataset.variables[name])
            sheets[kind]["attrs"] |= angle
            sheets[kind]["least"] = float(np.nanmin(dataset.variables[name].values))
        elif grid.latitude is not None and not grid.regular and kind not in (plane.y_dim, plane.x_dim):
            sheets[kind] = {"name": kind, "dtype": "float64", "attrs": angle | {"long_name": kind}, "least": -180}
    return {
        "axes": axes,
        "sheets": sheets,
        "grid_mapping": {"name": mapping_name, "attrs": mapping},
        "variables": {name: _variable(name, piece.offer) for name, piece in pieces.items()},
    }


def _described(name: str, variable: xr.Variable) -> dict[str, Any]:
    attrs = {key: str(variable.attrs[key]) for key in COORDINATE_ATTRS if variable.attrs.get(key) not in (None, "")}
    # 64-bit integers are not among the types of CF 1.8, nor of NetCDF 3.
    dtype = "int32" if variable.dtype.kind in "iu" else variable.dtype.name
    return {"name": name, "dtype": dtype, "attrs": {"long_name": name} | attrs}


def _implied(axis: str, name: str, variable: xr.Variable, mapping: Mapping[str, Any]) -> dict[str, str]:
    if mapping.get("grid_mapping_name") == "rotated_latitude_longitude" or name in ("rlat", "rlon"):
        return {"standard_name": "grid_latitude" if axis == "y" else "grid_longitude", "units": "degrees"}
    if mapping and role(name, variable) == axis:
        return {"standard_name": f"projection_{axis}_coordinate", "units": "m"}
    return {}


def _variable(name: str, offer: Offer) -> dict[str, Any]:
    level = offer.level
    named = level is not None and name.endswith((f"_{level.label}", f"_{level.value:g}"))
    if level is None or not (level.dim or named):
        return {"name": str(offer.name), "level": None}
    coordinate = offer.dataset.variables.get(level.name, xr.Variable((), 0))
    described = _described(level.name, coordinate)
    attrs = described["attrs"]
    if "units" not in attrs and level.always_named and level.name not in ("model_level", "hybrid"):
        # WeatherBench 2 gives no units. Model levels stop short of 200.
        top = np.max(coordinate.values)
        attrs |= {"units": "Pa" if top > 1100 else "hPa"} if top >= 200 else {}
    if hectopascals(attrs.get("units")):
        attrs |= {"standard_name": "air_pressure", "positive": "down"}
    elif attrs.get("standard_name", "").endswith("_coordinate"):
        # A parametric coordinate is invalid without its formula's terms.
        del attrs["standard_name"]
        attrs |= {"standard_name": "model_level_number", "units": "1"} if level.value % 1 == 0 else {}
    elif attrs.get("units") == "m" and (kind := {"down": "depth", "up": "height"}.get(attrs.get("positive"))):
        attrs.setdefault("standard_name", kind)
    if "positive" in attrs:
        attrs["axis"] = "Z"
    values = np.atleast_1d(coordinate.values)
    return {
        "name": str(offer.name),
        "level": described | {"value": level.value, "descending": bool(values[0] > values[-1])},
    }
