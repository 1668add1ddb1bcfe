"""The layout of map files: their names, axes and levels, recorded as JSON and restored in forecasts."""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from hybridcast.core.domain import wrap_longitude
from hybridcast.core.points import POINTS, Points
from hybridcast.core.units import CF_SPELLINGS
from hybridcast.io.maps.axes import axis_role, hectopascals
from hybridcast.io.maps.geometry import TOLERANCE
from hybridcast.io.maps.pieces import Field, Piece

LATITUDE = {"standard_name": "latitude", "units": "degrees_north"}
LONGITUDE = {"standard_name": "longitude", "units": "degrees_east"}
# Bounds and formula terms name variables that a forecast lacks, and ranges describe values that it may not have.
COORDINATE_ATTRS = ("standard_name", "long_name", "units", "positive")
RESTORED_ATTRS = ("units", "long_name", "standard_name")


def describe_layout(pieces: Mapping[str, Piece]) -> dict[str, Any]:
    """Record what `restore_layout` needs, with the grid as the first variable's first file has it.

    Checkpoints store the result, so its keys must not change. `axes` are the 1-D coordinates, and `sheets` the 2-D.
    """
    first = next(iter(pieces.values()))
    dataset, plane, grid = first.field.dataset, first.field.plane, first.grid
    mapping_name, mapping = first.field.grid_mapping()
    axes, sheets = {}, {}
    for axis, dim, name, positions, angle in (
        ("y", plane.y_dim, plane.y, grid.rows, LATITUDE),
        ("x", plane.x_dim, plane.x, grid.columns, LONGITUDE),
    ):
        axes[axis] = {"dim": dim, "order": np.argsort(positions).tolist(), "name": name}
        if name:
            described = _describe_coordinate(name, dataset.variables[name])
            if grid.regular:
                implied = angle
                described["attrs"] |= implied
            else:
                implied = _implied_attrs(axis, name, dataset.variables[name], mapping)
                described["attrs"] = implied | described["attrs"]
            if implied and name == dim:
                described["attrs"]["axis"] = axis.upper()
            axes[axis] |= described
    for kind, name, angle in (("latitude", plane.latitude, LATITUDE), ("longitude", plane.longitude, LONGITUDE)):
        if name:
            sheets[kind] = _describe_coordinate(name, dataset.variables[name])
            sheets[kind]["attrs"] |= angle
            sheets[kind]["least"] = float(np.nanmin(dataset.variables[name].values))
        elif grid.geographic and not grid.regular and kind not in (plane.y_dim, plane.x_dim):
            sheets[kind] = {"name": kind, "dtype": "float64", "attrs": angle | {"long_name": kind}, "least": -180}
    return {
        "axes": axes,
        "sheets": sheets,
        "grid_mapping": {"name": mapping_name, "attrs": mapping},
        "variables": {name: _describe_variable(name, piece.field) for name, piece in pieces.items()},
    } | grid.own_layout()


def _describe_coordinate(name: str, variable: xr.Variable) -> dict[str, Any]:
    attrs = {key: str(variable.attrs[key]) for key in COORDINATE_ATTRS if variable.attrs.get(key) not in (None, "")}
    # 64-bit integers are not among the types of CF 1.8, nor of NetCDF 3.
    dtype = "int32" if variable.dtype.kind in "iu" else variable.dtype.name
    return {"name": name, "dtype": dtype, "attrs": {"long_name": name} | attrs}


def _implied_attrs(axis: str, name: str, variable: xr.Variable, mapping: Mapping[str, Any]) -> dict[str, str]:
    if mapping.get("grid_mapping_name") == "rotated_latitude_longitude" or name in ("rlat", "rlon"):
        return {"standard_name": "grid_latitude" if axis == "y" else "grid_longitude", "units": "degrees"}
    if mapping and axis_role(name, variable) == axis:
        return {"standard_name": f"projection_{axis}_coordinate", "units": "m"}
    return {}


def _describe_variable(name: str, field: Field) -> dict[str, Any]:
    level = field.level
    named = level is not None and name.endswith((f"_{level.label}", f"_{level.value:g}"))
    if level is None or not (level.dim or named):
        return {"name": str(field.name), "level": None}
    coordinate = field.dataset.variables.get(level.name, xr.Variable((), 0))
    described = _describe_coordinate(level.name, coordinate)
    attrs = described["attrs"]
    if "units" not in attrs and level.always_named and level.name not in ("model_level", "hybrid"):
        # WeatherBench 2 gives no units. Model levels stop short of 200.
        top = np.max(coordinate.values)
        if top >= 200:
            attrs["units"] = "Pa" if top > 1100 else "hPa"
    if hectopascals(attrs.get("units")):
        attrs |= {"standard_name": "air_pressure", "positive": "down"}
    elif attrs.get("standard_name", "").endswith("_coordinate"):
        # A parametric coordinate is invalid without its formula's terms.
        del attrs["standard_name"]
        if level.value % 1 == 0:
            attrs |= {"standard_name": "model_level_number", "units": "1"}
    elif attrs.get("units") == "m" and (kind := {"down": "depth", "up": "height"}.get(attrs.get("positive"))):
        attrs.setdefault("standard_name", kind)
    if "positive" in attrs:
        attrs["axis"] = "Z"
    values = np.atleast_1d(coordinate.values)
    described |= {"value": level.value, "descending": bool(values[0] > values[-1])}
    return {"name": str(field.name), "level": described}


def stored_layout(tidy: xr.Dataset) -> str:
    """Return the layout with the values of y and x added, which is enough to write maps without an input file."""
    axes = {axis: tidy[axis].to_numpy().tolist() for axis in ("y", "x")}
    return json.dumps(json.loads(tidy.attrs["layout"]) | axes)


def restore_layout(forecast: xr.Dataset, tidy: xr.Dataset, renaming: bool = True) -> xr.Dataset:
    """Put variables on (..., y, x), named as in `tidy`, into its files' layout. They stay lazy.

    Variables on one level dimension share it, so each is NaN at the levels where only another was forecast.
    """
    layout = json.loads(tidy.attrs["layout"])
    y, x = layout["axes"]["y"], layout["axes"]["x"]
    order = {"y": _indexer(y["order"]), "x": _indexer(x["order"])}
    mapping = layout["grid_mapping"]
    coords = {name: found.variable for name, found in forecast.coords.items() if {"y", "x"}.isdisjoint(found.dims)}
    for axis, described in layout["axes"].items():
        if described["name"]:
            coords[described["name"]] = _coordinate(described["dim"], tidy[axis].values[order[axis]], described)
    for kind, described in layout["sheets"].items():
        values = tidy[kind].isel(order).values
        values = wrap_longitude(values, described["least"] - TOLERANCE) if kind == "longitude" else values
        coords[described["name"]] = _coordinate((y["dim"], x["dim"]), values, described)

    variables: dict[Any, xr.Variable] = {}
    stacks: dict[tuple[str, str], dict[float, xr.Variable]] = defaultdict(dict)
    levels: dict[str, dict[str, Any]] = {}
    for name, array in forecast.data_vars.items():
        if not {"y", "x"} <= set(array.dims):
            variables[name] = array.variable
            continue
        moved = array.variable.transpose(..., "y", "x").isel(order)
        attrs = _restored_attrs(str(name), tidy, array)
        if mapping["name"]:
            attrs["grid_mapping"] = mapping["name"]
        variable = xr.Variable((*moved.dims[:-2], y["dim"], x["dim"]), moved.data, attrs)
        origin = (renaming and layout["variables"].get(name)) or {"name": name, "level": None}
        if (level := origin["level"]) is None:
            variables[origin["name"]] = variable
            continue
        dim = level["name"]
        if levels.setdefault(dim, level)["attrs"].get("units") != level["attrs"].get("units"):
            dim = f"{dim}_{origin['name']}"
            levels[dim] = level
        stacks[origin["name"], dim][level["value"]] = variable

    for dim, level in levels.items():
        on_dim = {name: stack for (name, along), stack in stacks.items() if along == dim}
        heights = sorted(set().union(*on_dim.values()), reverse=level["descending"])
        coords[dim] = _coordinate(dim, np.array(heights), level)
        for name, stack in on_dim.items():
            # ERA5 has a z at the surface and a z on levels.
            variables[f"{name}_{dim}" if name in variables else name] = _stack_levels(stack, dim, heights)
    if mapping["name"]:
        variables[mapping["name"]] = xr.Variable((), np.int32(0), mapping["attrs"])
    restored = xr.Dataset(variables, coords, forecast.attrs)
    return along_points(restored, tidy, layout[POINTS]) if POINTS in layout else restored


def along_points(row: xr.Dataset, tidy: xr.Dataset, layout: Mapping[str, Any]) -> xr.Dataset:
    """Turn maps of one row into variables along a mesh's own dimension, with its coordinates. Angles are in degrees."""
    points, dim = Points.of(tidy), layout["dim"]
    north, east = points.north[0], points.east[0]
    attrs = [{"standard_name": f"projection_{axis}_coordinate", "units": layout["units"] or "m"} for axis in "yx"]
    if points.geographic:
        attrs = [LATITUDE, LONGITUDE]
    coords = {
        name: xr.Variable(dim, values, described, {"_FillValue": None})
        for name, values, described in zip(layout["names"], (north, east), attrs, strict=True)
    }
    return row.isel(y=0).rename_dims(x=dim).assign_coords(coords)


def _indexer(order: list[int]) -> slice | list[int]:
    """Turn an order into a slice where one will do, which dask takes without copying or splitting chunks."""
    ascending = list(range(len(order)))
    if order == ascending:
        return slice(None)
    return slice(None, None, -1) if order == ascending[::-1] else order


def _coordinate(dims: str | tuple[str, str], values: np.ndarray, described: dict[str, Any]) -> xr.Variable:
    return xr.Variable(dims, values.astype(described["dtype"]), described["attrs"], {"_FillValue": None})


def _restored_attrs(name: str, tidy: xr.Dataset, array: xr.DataArray) -> dict[str, Any]:
    original = tidy[name].attrs if name in tidy else {}
    attrs = {key: original[key] for key in RESTORED_ATTRS if key in original} | array.attrs
    attrs.pop("family", None)
    if attrs.get("units", "").startswith("J") and attrs.get("standard_name", "").endswith(("flux", "flux_in_air")):
        # ERA5 gives accumulated energy the standard name of a power.
        del attrs["standard_name"]
    if "units" in attrs:
        attrs["units"] = CF_SPELLINGS.get(attrs["units"], attrs["units"])
    return {"long_name": original.get("family", name)} | attrs


def _stack_levels(stack: dict[float, xr.Variable], dim: str, values: list[float]) -> xr.Variable:
    first = next(iter(stack.values()))
    layers = [stack[value] if value in stack else xr.full_like(first, np.nan) for value in values]
    stacked = xr.Variable.concat(layers, dim).transpose(*first.dims[:-2], dim, *first.dims[-2:])
    stacked.attrs = first.attrs
    return stacked
