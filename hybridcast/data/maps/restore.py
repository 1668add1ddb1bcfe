"""From tidy maps back to the names, axes and levels of the files that they came from."""

import json
from collections import defaultdict
from typing import Any

import numpy as np
import xarray as xr

from hybridcast.data.maps.geometry import TOLERANCE, wrapped
from hybridcast.units import CF_SPELLINGS

RESTORED_ATTRS = ("units", "long_name", "standard_name")


def stored_layout(tidy: xr.Dataset) -> str:
    """The layout with the grid's axes, which is enough to write maps that no input file has."""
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
    coords = {name: coordinate.variable for name, coordinate in forecast.coords.items()}
    coords = {name: coordinate for name, coordinate in coords.items() if not {"y", "x"} & set(coordinate.dims)}
    for axis, described in layout["axes"].items():
        if described["name"]:
            coords[described["name"]] = _coordinate(described["dim"], tidy[axis].values[order[axis]], described)
    for kind, described in layout["sheets"].items():
        values = tidy[kind].isel(order).values
        values = wrapped(values, described["least"] - TOLERANCE) if kind == "longitude" else values
        coords[described["name"]] = _coordinate((y["dim"], x["dim"]), values, described)

    variables: dict[Any, xr.Variable] = {}
    stacks: dict[tuple[str, str], dict[float, xr.Variable]] = defaultdict(dict)
    levels: dict[str, dict[str, Any]] = {}
    for name, array in forecast.data_vars.items():
        if not {"y", "x"} <= set(array.dims):
            variables[name] = array.variable
            continue
        moved = array.variable.transpose(..., "y", "x").isel(order)
        attrs = _attrs(str(name), tidy, array) | ({"grid_mapping": mapping["name"]} if mapping["name"] else {})
        variable = xr.Variable((*moved.dims[:-2], y["dim"], x["dim"]), moved.data, attrs)
        origin = (renaming and layout["variables"].get(name)) or {"name": name, "level": None}
        if (level := origin["level"]) is None:
            variables[origin["name"]] = variable
            continue
        dim = level["name"]
        if levels.setdefault(dim, level)["attrs"].get("units") != level["attrs"].get("units"):
            levels[dim := f"{dim}_{origin['name']}"] = level
        stacks[origin["name"], dim][level["value"]] = variable

    for dim, level in levels.items():
        held = {value for (_, along), stack in stacks.items() if along == dim for value in stack}
        coords[dim] = _coordinate(dim, np.array(sorted(held, reverse=level["descending"])), level)
        for (name, along), stack in stacks.items():
            if along == dim:
                # ERA5 has a z at the surface and a z on levels.
                variables[f"{name}_{dim}" if name in variables else name] = _stacked(
                    stack, dim, sorted(held, reverse=level["descending"])
                )
    if mapping["name"]:
        variables[mapping["name"]] = xr.Variable((), np.int32(0), mapping["attrs"])
    return xr.Dataset(variables, coords, forecast.attrs)


def _indexer(order: list[int]) -> slice | list[int]:
    """A slice where one will do, which dask takes without copying or splitting chunks."""
    ascending = list(range(len(order)))
    return slice(None) if order == ascending else slice(None, None, -1) if order == ascending[::-1] else order


def _coordinate(dims: str | tuple[str, str], values: np.ndarray, described: dict[str, Any]) -> xr.Variable:
    return xr.Variable(dims, values.astype(described["dtype"]), described["attrs"], {"_FillValue": None})


def _attrs(name: str, tidy: xr.Dataset, array: xr.DataArray) -> dict[str, Any]:
    own = tidy[name].attrs if name in tidy else {}
    attrs = {key: own[key] for key in RESTORED_ATTRS if key in own} | array.attrs
    # The files' cell_methods speak of a time dimension, which a forecast doesn't have.
    attrs = {
        key: value for key, value in attrs.items() if key != "family" and (key, value) != ("cell_methods", own.get(key))
    }
    if attrs.get("units", "").startswith("J") and attrs.get("standard_name", "").endswith(("flux", "flux_in_air")):
        # ERA5 gives accumulated energy the standard name of a power.
        del attrs["standard_name"]
    if "units" in attrs:
        attrs["units"] = CF_SPELLINGS.get(attrs["units"], attrs["units"])
    return {"long_name": own.get("family", name)} | attrs


def _stacked(stack: dict[float, xr.Variable], dim: str, values: list[float]) -> xr.Variable:
    first = next(iter(stack.values()))
    layers = [stack[value] if value in stack else xr.full_like(first, np.nan) for value in values]
    stacked = xr.Variable.concat(layers, dim).transpose(*first.dims[:-2], dim, *first.dims[-2:])
    stacked.attrs = first.attrs
    return stacked
