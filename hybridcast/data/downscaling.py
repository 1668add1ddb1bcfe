"""`data.coarse`: inputs on a coarser grid, which are interpolated to the targets' and called `coarse_NAME`."""

import json
from collections.abc import Callable, Collection

import dask.array
import numpy as np
import xarray as xr

from hybridcast.core.domain import Grid
from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.map_settings import CoarseSettings
from hybridcast.core.regridding.cells import Cells, Rectilinear, halfway_edges
from hybridcast.core.regridding.lookup import cells_of
from hybridcast.core.regridding.regridder import Regridder, to_groups
from hybridcast.core.time_axis import DAY
from hybridcast.core.trajectories import TRAJECTORIES, TRAJECTORY, trajectories_of
from hybridcast.data.decoding import native_time_axis
from hybridcast.data.roles import COARSE, available
from hybridcast.data.store import BLOCK_VALUES
from hybridcast.io.maps.names import short_name
from hybridcast.io.reader import Reader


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


def _records(tidy: xr.Dataset) -> dict[str, xr.Variable]:
    """Return the coordinates that say which maps there are."""
    return {name: tidy[name].variable for name in (TRAJECTORY, "time", "recorded") if name in tidy.coords}


def _check_trajectories(fine: xr.Dataset, coarse: xr.Dataset) -> None:
    labels = [[each.label for each in trajectories_of(maps)] for maps in (fine, coarse)]
    if labels[0] != labels[1]:
        ours, theirs = (listing(each) if len(each) > 1 else "one" for each in labels)
        raise UserError(
            f"The trajectories differ: data.path has {ours}, and data.coarse.path {theirs}. Give both the same, as "
            "with data.select."
        )


def join_coarse(fine: xr.Dataset, coarse: xr.Dataset) -> xr.Dataset:
    """Add the interpolated coarse maps to the fine ones, at the times that they share."""
    if "time" in fine.dims:
        _check_trajectories(fine, coarse)
        fine, coarse = _at_shared_times(fine, coarse)
        if TRAJECTORY in fine.dims:
            fine = fine.assign_coords(recorded=fine["recorded"].variable & coarse["recorded"].variable)
    else:
        fine = fine.assign_coords(_records(coarse)).assign_attrs({TRAJECTORIES: coarse.attrs.get(TRAJECTORIES, "[]")})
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
            + "Give maps with cells of that size, or train on inputs like these."
        )


def trained_sizes(coarse: xr.Dataset, fine: xr.Dataset) -> list[float] | None:
    """Return the degrees of the coarse cells in training, if a regular fine grid is now given finer ones."""
    known = json.loads(fine.attrs["layout"])["coarse"]
    are_finer = (np.array(spacing(coarse)) < 0.9 * np.array(known)).all()
    return known if are_finer and _is_regular(coarse) and _is_regular(fine) and max(known) <= 90 else None


def spacing(tidy: xr.Dataset) -> list[float]:
    """Return the distance between cells along y and along x."""
    return tidy.attrs.get("spacing") or [float(np.median(np.diff(tidy[axis]))) for axis in ("y", "x")]


def block_means(tidy: xr.Dataset, factor: int) -> xr.Dataset:
    """Average blocks of cells by area, skipping missing cells. The last block of a row or column may be smaller."""
    area = tidy["area"].to_numpy()
    if factor >= min(area.shape):
        raise UserError(f"data.coarse.factor={factor} leaves too little of {Grid.of(tidy)}. Lower it.")
    blocks = {axis: np.arange(tidy.sizes[axis]) // factor for axis in ("y", "x")}
    centres = {axis: np.bincount(each, _axis(tidy, axis)) / np.bincount(each) for axis, each in blocks.items()}
    shape = len(centres["y"]), len(centres["x"])
    means = to_groups(blocks["y"][:, None] * shape[1] + blocks["x"], area, shape)
    maps = {name: (each.dims, _apply_to_maps(means, each, shape, area.size), each.attrs) for name, each in tidy.items()}
    kept = {name: tidy.attrs[name] for name in ("periodic", TRAJECTORIES) if name in tidy.attrs}
    return xr.Dataset(maps, centres | _records(tidy), kept | {"spacing": [factor * each for each in spacing(tidy)]})


def _apply_to_maps(function: Callable, maps: xr.DataArray, shape: tuple[int, ...], cells: int) -> dask.array.Array:
    """Lazily apply a function from (time, y, x) to (time, *shape), in blocks sized for `cells` values a map."""
    if TRAJECTORY in maps.dims:
        return dask.array.stack([_apply_to_maps(function, each, shape, cells) for each in maps])
    longest_chunk = max(maps.chunks[0]) if maps.chunks else len(maps)
    steps = min(max(1, BLOCK_VALUES // cells), longest_chunk)
    whole = maps.variable.chunk({"time": steps, "y": -1, "x": -1}).data
    return whole.map_blocks(function, chunks=(whole.chunks[0], *shape), meta=np.empty((0, 0, 0), np.float32))


def _is_regular(tidy: xr.Dataset) -> bool:
    """Tell whether y and x are themselves latitude and longitude."""
    return "latitude" in tidy.coords and bool(np.allclose(tidy["latitude"], tidy["y"].to_numpy()[:, None], atol=1e-3))


def _axis(tidy: xr.Dataset, axis: str) -> np.ndarray:
    """Return y or x as increasing numbers, which the files' own longitudes are not across their seam."""
    values = tidy[axis].to_numpy().astype(float)
    return np.unwrap(values, period=360) if (np.diff(values) < 0).any() else values


def _placed(coarse: xr.Dataset, fine: xr.Dataset) -> tuple[Cells, np.ndarray, np.ndarray]:
    """Return the coarse cells, and the fine centres among them: along the axes that they share, or on the globe."""
    y, x, periodic = _axis(coarse, "y"), _axis(coarse, "x"), coarse.attrs["periodic"]
    is_on_axes = "layout" not in coarse.attrs
    if not is_on_axes and not _is_regular(coarse) and not _is_regular(fine):
        layouts = [json.loads(each.attrs["layout"]) for each in (coarse, fine)]
        named = all(axis["name"] for axis in layouts[0]["axes"].values())
        is_on_axes = named and layouts[0]["grid_mapping"]["attrs"] == layouts[1]["grid_mapping"]["attrs"]
    is_on_globe = "latitude" in coarse.coords and "latitude" in fine.coords
    if min(len(y), len(x)) < 2 or not (is_on_axes or is_on_globe):
        raise UserError(
            "The coarse maps need two or more rows and columns, and either latitudes and longitudes as the fine maps "
            "have, or the y and x of the fine maps' own projection."
        )
    north, east = np.meshgrid(_axis(fine, "y"), _axis(fine, "x"), indexing="ij")
    if not is_on_axes:
        north, east = fine["latitude"].to_numpy(), fine["longitude"].to_numpy()
        if not _is_regular(coarse):
            return cells_of(Grid.of(coarse)), north, east
    # The values at the edge go on for a whole cell.
    edges = [
        np.r_[each[0] - np.diff(each).max(), halfway_edges(each)[1:-1], each[-1] + np.diff(each).max()]
        for each in (y, x)
    ]
    return Rectilinear(y, x, not is_on_axes, periodic, (edges[0], edges[1])), north, east


def interpolated(coarse: xr.Dataset, fine: xr.Dataset) -> dict[str, xr.Variable]:
    """Interpolate coarse maps bilinearly to the fine cells."""
    cells, north, east = _placed(coarse, fine)
    regridder = Regridder.of(cells.stencil(north.ravel(), east.ravel()), cells, north.shape, sliver=0)
    if (np.isfinite(north + east) & ~regridder.reached).any():
        raise UserError(
            f"The coarse maps, {Grid.of(coarse)}, don't cover the fine ones, {Grid.of(fine)}. Give larger coarse "
            "maps, or train on a smaller data.region."
        )
    return {
        str(name): xr.Variable(each.dims, _apply_to_maps(regridder, each, north.shape, 4 * north.size), each.attrs)
        for name, each in coarse.items()
    }
