"""The grid that maps are regridded to: a file's, a trained model's, or one that is made from a size of cell."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from hybridcast.core.domain import TOLERANCE, Grid, Places, unit_vectors, wrap_longitude
from hybridcast.core.errors import UserError
from hybridcast.core.points import POINTS
from hybridcast.core.regridding.cells import Rectilinear
from hybridcast.core.regridding.lookup import cells_of
from hybridcast.io.maps.axes import find_plane
from hybridcast.io.maps.bounds import Bounds
from hybridcast.io.maps.geometry import FileGrid, crop, find_grid
from hybridcast.io.maps.meshes import FilePoints
from hybridcast.io.maps.pieces import Field, Piece
from hybridcast.io.maps.restore import LATITUDE, LONGITUDE, describe_layout

# More cells than this come from a mistaken size.
MAX_CELLS = 10**8


@dataclass(frozen=True, eq=False)
class Destination:
    """A grid, and how files lay it out: the `axes`, `sheets` and `grid_mapping` of `describe_layout`."""

    grid: FileGrid
    described: Mapping[str, Any]

    @classmethod
    def of_field(cls, field: Field, grid: FileGrid) -> Self:
        layout = describe_layout({"": Piece(field, grid, {}, None, np.zeros(1, int), None)})
        return cls(grid, {key: value for key, value in layout.items() if key != "variables"})

    @classmethod
    def of_dataset(cls, dataset: xr.Dataset) -> Self:
        """Take the grid of a Dataset's first map or, if it has none, that of its coordinates."""
        shapes = [*(each.dims for each in dataset.variables.values() if each.ndim > 1), tuple(dataset.dims)]
        if (plane := next(filter(None, (find_plane(dataset, dims) for dims in shapes)), None)) is None:
            raise UserError("it holds no grid. Give a file with maps, or with axes of latitude and longitude.")
        dims = plane.y_dim, plane.x_dim
        dataset = dataset.assign(_map=(dims, np.broadcast_to(np.float32(0), [dataset.sizes[dim] for dim in dims])))
        field = Field(dataset, "_map", "_map", plane, None)
        return cls.of_field(field, find_grid(dataset, plane, field.grid_mapping()[1], "data.grid"))

    @classmethod
    def stored(cls, grid: Places, layout: str) -> Self:
        """Rebuild the grid of a store or a model from its domain and its `stored_layout`."""
        described = json.loads(layout) if layout else cls._plain_layout(grid)
        y, x = (np.array(described[axis]) for axis in "yx")
        rows, columns = (np.argsort(described["axes"][axis]["order"]) for axis in "yx")
        regular = grid.geographic and bool(np.allclose(grid.north, y[:, None], atol=1e-3))
        named = all(axis["name"] for axis in described["axes"].values())
        stated = described.get("bounds")
        bounds = Bounds(*(xr.Variable((axis, "end"), stated[axis]) for axis in "yx")) if stated else None
        cells = grid.north, grid.east, grid.area, grid.geographic, grid.periodic
        projection = described["grid_mapping"]["attrs"] if named else None
        placed = FileGrid(*cells, rows, columns, y, x, regular, projection=projection, bounds=bounds)
        if POINTS in described:
            placed = FilePoints(*cells, rows, columns, y, x, False, described[POINTS])
        return cls(placed, {key: described[key] for key in ("axes", "sheets", "grid_mapping")})

    @classmethod
    def _plain_layout(cls, grid: Places) -> dict[str, Any]:
        """Make up the `stored_layout` that an older checkpoint lacks, with the rows and columns in the grid's order."""
        north, east = grid.coordinates
        if isinstance(cells := cells_of(grid), Rectilinear):
            y, x = cells.y, cells.x
            dataset = xr.Dataset(coords={north: y, east: x})
        else:
            y, x = map(np.arange, grid.shape)
            dataset = xr.Dataset(coords={north: (grid.dims, grid.north), east: (grid.dims, grid.east)})
        layout: dict[str, Any] = {**cls.of_dataset(dataset).described, "y": y, "x": x}
        layout["axes"] = {axis: each | {"order": range(len(layout[axis]))} for axis, each in layout["axes"].items()}
        return layout

    @property
    def layout(self) -> dict[str, Any]:
        """The entries of a tidy Dataset's layout that describe this grid. Any `bounds` are in the files' order."""
        grid, orders = self.grid, {"y": np.argsort(self.grid.rows), "x": np.argsort(self.grid.columns)}
        axes = {axis: self.described["axes"][axis] | {"order": order.tolist()} for axis, order in orders.items()}
        layout = {**self.described, "axes": axes}
        if grid.bounds and isinstance(cells := grid.cells, Rectilinear):
            edges = {"y": cells.y_edges, "x": cells.x_edges}
            layout["bounds"] = {axis: np.c_[each[:-1], each[1:]][orders[axis]].tolist() for axis, each in edges.items()}
        return layout

    def cropped(self, region: Mapping[str, Sequence[float]]) -> Self:
        return replace(self, grid=crop(self.grid, region))

    def with_cells_of(self, sizes: tuple[float, float]) -> Self:
        """Lay a regular grid over this one, with cells of these degrees or, on a grid without latitudes, units.

        Its cells fill a regular grid's from the south-western corner, as far as whole ones fit. Any other is enclosed.
        """
        grid, cells = self.grid, self.grid.cells
        if not isinstance(cells, Rectilinear):
            if not grid.geographic:
                raise UserError(f"a mesh needs latitudes and longitudes to be regridded, and this one has {grid}.")
            y, x = _enclosing(grid, sizes)
        else:
            y = _tiling(cells.y_edges, sizes[0], closes=grid.geographic and np.ptp(cells.y_edges) > 180 - 1e-3)
            x = _tiling(cells.x_edges, sizes[1], closes=grid.periodic)
            if grid.periodic and abs(cells.x[0]) < 1e-3:  # It keeps a column on the prime meridian.
                x = x - x[0]
        if min(len(y), len(x)) < 2:
            raise UserError(
                f"it leaves fewer than two rows or columns of {grid}. Give a smaller size, in "
                f"{'degrees' if grid.geographic else 'the units of y and x'}, or a factor such as data.grid=2x."
            )
        if len(y) * len(x) > MAX_CELLS:
            raise UserError(f"it makes {len(y):,} × {len(x):,} cells of {grid}. Give a larger size.")
        if grid.regular and grid.x.min() < 0:
            x = wrap_longitude(x, -180)
        if grid.regular or not grid.geographic:
            return self._with_axes(y, x)
        return self.of_dataset(xr.Dataset(coords={"lat": ("lat", y, LATITUDE), "lon": ("lon", x, LONGITUDE)}))

    def in_blocks(self, factor: int) -> Self:
        """Make a grid whose cells are blocks of so many rows and columns of this one's."""
        grid, cells = self.grid, self.grid.cells
        if min(grid.shape) < 2 * factor:
            raise UserError(f"it leaves fewer than two rows or columns of {grid}. Give a smaller factor, or degrees.")
        if grid.regular and isinstance(cells, Rectilinear):
            north, east = (factor * float(np.median(np.diff(axis))) for axis in (cells.y, cells.x))
            return self.with_cells_of((north, east))
        y, x = (_block_means(axis, factor) for axis in (grid.y, grid.x))
        if not grid.geographic:
            return self._with_axes(y, x)
        centres = _block_means(_block_means(unit_vectors(grid.north, grid.east), factor).swapaxes(0, 1), factor).T
        north, east = np.arctan2(centres[2], np.hypot(*centres[:2])), np.arctan2(centres[1], centres[0])
        return self._with_axes(y, x, {"latitude": np.degrees(north), "longitude": np.degrees(east)})

    def _with_axes(self, y: np.ndarray, x: np.ndarray, sheets: Mapping[str, np.ndarray] | None = None) -> Self:
        """Make a grid with this one's names, projection and direction of rows, from axes and (y, x) positions."""
        axes, mapping = self.described["axes"], self.described["grid_mapping"]
        dims = axes["y"]["dim"], axes["x"]["dim"]
        coords: dict[str, Any] = {}
        for axis, values in zip(axes.values(), (y, x), strict=True):
            if axis["name"]:
                coords[axis["name"]] = axis["dim"], values, axis["attrs"]
        for kind, values in (sheets or {}).items():
            coords[self.described["sheets"][kind]["name"]] = dims, values, self.described["sheets"][kind]["attrs"]
        if mapping["name"]:
            coords[mapping["name"]] = (), 0, mapping["attrs"]
        dataset = xr.Dataset({"_map": (dims, np.broadcast_to(np.float32(0), (len(y), len(x))))}, coords)
        order = {dims[0]: slice(None, None, -1 if self.grid.rows[0] > self.grid.rows[-1] else 1), dims[1]: x.argsort()}
        return self.of_dataset(dataset.isel(order))


def _tiling(edges: np.ndarray, size: float, closes: bool) -> np.ndarray:
    """Return the centres of cells that start at the first edge. If the axis `closes`, they are sized to fill it."""
    length = edges[-1] - edges[0]
    count = round(length / size) if closes else math.floor(length / size + TOLERANCE)
    step = length / max(count, 1) if closes else size
    return (edges[0] + step * (np.arange(min(count, MAX_CELLS)) + 0.5)).round(9)


def _enclosing(grid: Grid, sizes: tuple[float, float]) -> tuple[np.ndarray, np.ndarray]:
    """Return the latitudes and longitudes of cells that enclose a grid's centres, with edges at whole multiples."""
    east = np.unique(wrap_longitude(grid.east[np.isfinite(grid.east)], -180))
    gaps = np.diff(east, append=east[0] + 360)
    west, width = east[(gaps.argmax() + 1) % len(east)], 360 - gaps.max()
    spans = (np.nanmin(grid.north), np.nanmax(grid.north)), (west, west + width)
    rows, columns = (
        size * np.array([math.floor(low / size), math.floor(high / size) + 1])
        for (low, high), size in zip(spans, sizes, strict=True)
    )
    rows, is_round = rows.clip(-90, 90), grid.periodic or gaps.max() < max(2 * sizes[1], 4 * np.median(gaps))
    columns = np.array([-180.0, 180]) if is_round else columns
    return _tiling(rows, sizes[0], closes=np.ptp(rows) == 180), _tiling(columns, sizes[1], closes=is_round)


def _block_means(values: np.ndarray, factor: int) -> np.ndarray:
    """Average whole blocks along the first axis."""
    blocks = len(values) // factor
    return values[: blocks * factor].reshape(blocks, factor, *values.shape[1:]).mean(axis=1)
