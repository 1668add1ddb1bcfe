"""`data.coarse`: inputs on a coarser grid, which are interpolated to the targets' and called `coarse_NAME`."""

import json
from collections.abc import Callable, Collection
from functools import partial

import dask.array
import numpy as np
import xarray as xr

from hybridcast.core.data_settings import CoarseSettings
from hybridcast.core.domain import Grid
from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.core.time_axis import DAY
from hybridcast.data.decoding import native_time_axis
from hybridcast.data.roles import COARSE, available
from hybridcast.data.store import BLOCK_VALUES
from hybridcast.io.maps.names import short_name

# A function that reads the named variables, or all of them, into a tidy Dataset.
Reader = Callable[[Collection[str] | None], xr.Dataset]


def coarse_maps(read: Reader, names: Collection[str] | None) -> xr.Dataset:
    """Read the coarse maps of the `names` that start with `coarse_` or, if none does, all that vary in time."""
    wanted = [name.removeprefix(COARSE) for name in names or () if name.startswith(COARSE)]
    coarse = read(wanted or None)
    timed = [name for name, each in coarse.items() if "time" in each.dims]
    families = {coarse[name].attrs.get("family") for name in timed}
    if absent := set(wanted) - {*timed, *families}:
        name = min(absent)
        raise UserError(f"The coarse maps have no {name} that varies in time. {did_you_mean(name, available(coarse))}")
    if not timed:
        raise UserError("None of the coarse maps varies in time.")
    return coarse[timed]


def _at_shared_times(fine: xr.Dataset, coarse: xr.Dataset) -> list[xr.Dataset]:
    stamp = "%Y-%m-%d %H:%M:%S"
    if min(fine.sizes["time"], coarse.sizes["time"]) > 1:
        time_axis, other = native_time_axis(fine), native_time_axis(coarse)
        if time_axis != other:
            raise UserError(
                f"The fine maps have steps of {time_axis.span()} ({time_axis.calendar} calendar), and the coarse ones "
                f"of {other.span()} ({other.calendar}). Give both the same."
            )
        if time_axis.duration >= DAY:  # Products stamp a day or a month at its start or in its middle.
            stamp = "%Y-%m" if time_axis.months else "%Y-%m-%d"
    fine_times, coarse_times = (np.array(each.indexes["time"].strftime(stamp), str) for each in (fine, coarse))
    shared, *rows = np.intersect1d(fine_times, coarse_times, return_indices=True)
    if not len(shared):
        raise UserError(
            f"data.path and data.coarse.path share no time: they start at {fine_times[0]} and {coarse_times[0]}. "
            "Give files of the same period and times of day."
        )
    pairs = zip((fine, coarse), rows, strict=True)
    return [maps if len(kept) == maps.sizes["time"] else maps.isel(time=kept) for maps, kept in pairs]


def join_coarse(fine: xr.Dataset, coarse: xr.Dataset) -> xr.Dataset:
    """Add the interpolated coarse maps to the fine ones, at the times that they share."""
    if "time" in fine.dims:
        fine, coarse = _at_shared_times(fine, coarse)
    else:
        fine = fine.assign_coords(time=coarse["time"])
    inputs = {COARSE + name: each for name, each in interpolated(coarse, fine).items()}
    for variable in inputs.values():
        if "family" in variable.attrs:
            variable.attrs["family"] = COARSE + variable.attrs["family"]
    layout = json.dumps(json.loads(fine.attrs["layout"]) | {"coarse": spacing(coarse)})
    synthetic = fine.attrs.get("simulated") or coarse.attrs.get("simulated")
    return fine.assign(inputs).assign_attrs(layout=layout, simulated=synthetic)


def with_coarse(
    read: Reader, read_coarse: Reader, names: Collection[str] | None, settings: CoarseSettings
) -> xr.Dataset:
    """Read the fine maps with their coarse inputs, which are other files or the fine maps' block means."""
    fine = read(None if names is None else [name for name in names if not name.startswith(COARSE)])
    if "area" not in fine.coords:  # The roles' check names what is missing.
        return fine
    coarse = coarse_maps(read if settings.factor else read_coarse, names)
    return join_coarse(fine, block_means(coarse, settings.factor) if settings.factor else coarse)


def counterparts(targets: Collection[str], inputs: Collection[str]) -> dict[str, str]:
    """Return, for each target that has one, the coarse input that is the same variable."""
    coarse = {short_name(name.removeprefix(COARSE)): name for name in inputs if name.startswith(COARSE)}
    return {name: coarse[short_name(name)] for name in targets if short_name(name) in coarse}


def check_spacing(layout: str, trained: str) -> None:
    """Refuse coarse cells of another size than in training, given the two layouts."""
    given, known = (json.loads(each)["coarse"] for each in (layout, trained))
    if not np.allclose(given, known, rtol=0.1):
        raise UserError(
            "The model was trained on coarse cells of {:g} × {:g}, and these are {:g} × {:g}. ".format(*known, *given)
            + "Regrid them, or train on inputs like these."
        )


def spacing(tidy: xr.Dataset) -> list[float]:
    """Return the distance between cells along y and along x."""
    return tidy.attrs.get("spacing") or [float(np.median(np.diff(tidy[axis]))) for axis in ("y", "x")]


def block_means(tidy: xr.Dataset, factor: int) -> xr.Dataset:
    """Average blocks of cells by area, skipping missing cells. The last block of a row or column may be smaller."""
    if factor >= min(tidy["area"].shape):
        raise UserError(f"data.coarse.factor={factor} leaves too little of {Grid.of(tidy)}. Lower it.")
    starts = {axis: np.arange(0, tidy.sizes[axis], factor) for axis in ("y", "x")}
    area = tidy["area"].to_numpy()
    shape = len(starts["y"]), len(starts["x"])

    def sums(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(np.add.reduceat(values, starts["y"], axis=-2), starts["x"], axis=-1)

    def means(maps: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return (sums(np.nan_to_num(maps) * area) / sums(~np.isnan(maps) * area)).astype(np.float32)

    centres = {axis: [each.mean() for each in np.split(tidy[axis].to_numpy(), at[1:])] for axis, at in starts.items()}
    maps = {name: (each.dims, _apply_to_maps(means, each, shape, area.size), each.attrs) for name, each in tidy.items()}
    return xr.Dataset(
        maps,
        centres | {"time": tidy["time"]},
        {"periodic": tidy.attrs["periodic"], "spacing": [factor * each for each in spacing(tidy)]},
    )


def _apply_to_maps(function: Callable, maps: xr.DataArray, shape: tuple[int, ...], cells: int) -> dask.array.Array:
    """Lazily apply a function from (time, y, x) to (time, *shape), in blocks sized for `cells` values a map."""
    longest_chunk = max(maps.chunks[0]) if maps.chunks else len(maps)
    steps = min(max(1, BLOCK_VALUES // cells), longest_chunk)
    whole = maps.variable.chunk({"time": steps, "y": -1, "x": -1}).data
    return whole.map_blocks(function, chunks=(whole.chunks[0], *shape), meta=np.empty((0, 0, 0), np.float32))


def _is_regular(tidy: xr.Dataset) -> bool:
    """Tell whether y and x are themselves latitude and longitude."""
    return "latitude" in tidy.coords and bool(np.allclose(tidy["latitude"], tidy["y"].to_numpy()[:, None], atol=1e-3))


def _neighbours(axis: np.ndarray, wanted: np.ndarray, wraps: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Find the positions on either side of each value and the second's weight, or None if a value lies outside."""
    count, step = len(axis), np.diff(axis).max()
    if wraps:
        axis, wanted = np.append(axis, axis[0] + 360), (wanted - axis[0]) % 360 + axis[0]
    elif np.nanmin(wanted) < axis[0] - step or np.nanmax(wanted) > axis[-1] + step:
        return None
    place = np.interp(wanted, axis, np.arange(len(axis)))
    before = np.nan_to_num(place).astype(int).clip(max=len(axis) - 2)
    return before, (before + 1) % count, place - before


def _bilinear(rows: tuple[np.ndarray, ...], columns: tuple[np.ndarray, ...], maps: np.ndarray) -> np.ndarray:
    """Interpolate (time, y, x) maps. Edge values extend outwards, and a missing corner's weight goes to the others."""
    total = weights = np.zeros((len(maps), *rows[0].shape))
    for row, down in ((rows[0], 1 - rows[2]), (rows[1], rows[2])):
        for column, across in ((columns[0], 1 - columns[2]), (columns[1], columns[2])):
            corner = maps[:, row, column]
            total = total + np.nan_to_num(corner) * down * across
            weights = weights + ~np.isnan(corner) * down * across
    with np.errstate(invalid="ignore"):
        return (total / weights).astype(np.float32)


def interpolated(coarse: xr.Dataset, fine: xr.Dataset) -> dict[str, xr.Variable]:
    """Interpolate coarse maps to the fine cells. They must be on latitude and longitude, or on the fine axes."""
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
        str(name): xr.Variable(each.dims, _apply_to_maps(function, each, north.shape, 4 * north.size), each.attrs)
        for name, each in coarse.items()
    }
