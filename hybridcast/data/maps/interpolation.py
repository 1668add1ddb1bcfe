"""Tidy maps from one grid to another: block means, and bilinear interpolation."""

import json
from functools import partial

import dask.array
import numpy as np
import xarray as xr

from hybridcast.data.archive import BLOCK_VALUES
from hybridcast.data.grid import Grid
from hybridcast.errors import UserError


def spacing(tidy: xr.Dataset) -> list[float]:
    return tidy.attrs.get("spacing") or [float(np.median(np.diff(tidy[axis]))) for axis in ("y", "x")]


def block_means(tidy: xr.Dataset, factor: int) -> xr.Dataset:
    """By area, over the cells that have a value. The last block of a row or a column may be smaller."""
    if factor >= min(tidy["area"].shape):
        raise UserError(f"data.coarse.factor={factor} leaves too little of {Grid.of(tidy)}. Lower it.")
    starts = {axis: np.arange(0, tidy.sizes[axis], factor) for axis in ("y", "x")}
    area, shape = tidy["area"].to_numpy(), tuple(map(len, starts.values()))

    def sums(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(np.add.reduceat(values, starts["y"], axis=-2), starts["x"], axis=-1)

    def means(maps: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return (sums(np.nan_to_num(maps) * area) / sums(~np.isnan(maps) * area)).astype(np.float32)

    centres = {axis: [each.mean() for each in np.split(tidy[axis].to_numpy(), at[1:])] for axis, at in starts.items()}
    maps = {name: (each.dims, _by_map(means, each, shape, area.size), each.attrs) for name, each in tidy.items()}
    return xr.Dataset(
        maps,
        centres | {"time": tidy["time"]},
        {"periodic": tidy.attrs["periodic"], "spacing": [factor * each for each in spacing(tidy)]},
    )


def _by_map(function: object, maps: xr.DataArray, shape: tuple[int, ...], cells: int) -> dask.array.Array:
    steps = min(max(1, BLOCK_VALUES // cells), *(map(max, (maps.chunks or [[len(maps)]])[:1])))
    whole = maps.variable.chunk({"time": steps, "y": -1, "x": -1}).data
    return whole.map_blocks(function, chunks=(whole.chunks[0], *shape), meta=np.empty((0, 0, 0), np.float32))


def _is_regular(tidy: xr.Dataset) -> bool:
    """Whether y and x are themselves latitude and longitude."""
    return "latitude" in tidy.coords and bool(np.allclose(tidy["latitude"], tidy["y"].to_numpy()[:, None], atol=1e-3))


def _neighbours(axis: np.ndarray, wanted: np.ndarray, wraps: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """The positions on either side of each value, and the second's weight. None if one lies over a cell outside."""
    count, step = len(axis), np.diff(axis).max()
    if wraps:
        axis, wanted = np.append(axis, axis[0] + 360), (wanted - axis[0]) % 360 + axis[0]
    elif np.nanmin(wanted) < axis[0] - step or np.nanmax(wanted) > axis[-1] + step:
        return None
    place = np.interp(wanted, axis, np.arange(len(axis)))
    before = np.nan_to_num(place).astype(int).clip(max=len(axis) - 2)
    return before, (before + 1) % count, place - before


def _bilinear(rows: tuple[np.ndarray, ...], columns: tuple[np.ndarray, ...], maps: np.ndarray) -> np.ndarray:
    """Beyond the outermost centres the edge's value goes on. A missing corner leaves its weight to the others."""
    total = weights = np.zeros((len(maps), *rows[0].shape))
    for row, down in ((rows[0], 1 - rows[2]), (rows[1], rows[2])):
        for column, across in ((columns[0], 1 - columns[2]), (columns[1], columns[2])):
            corner = maps[:, row, column]
            total = total + np.nan_to_num(corner) * down * across
            weights = weights + ~np.isnan(corner) * down * across
    with np.errstate(invalid="ignore"):
        return (total / weights).astype(np.float32)


def interpolated(coarse: xr.Dataset, fine: xr.Dataset) -> dict[str, xr.Variable]:
    """The coarse maps at the fine cells. The coarse grid is of latitudes and longitudes, or in the fine one's axes."""
    y, x = (coarse[axis].to_numpy().astype(float) for axis in ("y", "x"))
    north, east = (each.to_numpy() for each in xr.broadcast(fine["y"], fine["x"]))
    comparable = min(len(y), len(x)) > 1
    if _is_regular(coarse) and "latitude" in fine.coords:
        middle = (x[0] + x[-1]) / 2
        north, east = fine["latitude"].to_numpy(), (fine["longitude"].to_numpy() - middle + 180) % 360 + middle - 180
    elif "layout" in coarse.attrs:
        mappings = [json.loads(each.attrs["layout"])["grid_mapping"]["attrs"] for each in (coarse, fine)]
        named = all(axis["name"] for axis in json.loads(coarse.attrs["layout"])["axes"].values())
        comparable &= named and mappings[0] == mappings[1] and _is_regular(coarse) == _is_regular(fine)
    if not comparable:
        raise UserError(
            "The coarse maps need two or more rows and columns, either of latitude and longitude, or along the y and "
            "x of the fine maps' own projection. Regrid them."
        )
    rows, columns = _neighbours(y, north, False), _neighbours(x, east, coarse.attrs["periodic"])
    if rows is None or columns is None:
        raise UserError(
            f"The coarse maps, {Grid.of(coarse)}, don't cover the fine ones, {Grid.of(fine)}. Give larger coarse "
            "maps, or train on a smaller data.region."
        )
    function = partial(_bilinear, rows, columns)
    return {
        str(name): xr.Variable(each.dims, _by_map(function, each, north.shape, 4 * north.size), each.attrs)
        for name, each in coarse.items()
    }
