"""The grid of a file and its cell areas, as models see them: y ascending, x eastward and contiguous."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, singledispatch
from typing import Any

import numpy as np
import xarray as xr

from hybridcast.core.domain import Grid, unit_vectors, wrap_longitude
from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.core.regridding.cells import (
    Cells,
    Curvilinear,
    Rectilinear,
    halfway_corners,
    halfway_edges,
    spherical_edges,
)
from hybridcast.core.regridding.lookup import cells_of
from hybridcast.core.units import size_in
from hybridcast.io.maps.axes import Plane, axis_role, read_2d
from hybridcast.io.maps.bounds import Bounds

log = logging.getLogger(__name__)

# Degrees. float32 holds a longitude near 360 to about 3e-5.
TOLERANCE = 1e-4
REGION_KEYS = ("latitude", "longitude", "y", "x")


@dataclass(frozen=True, eq=False)
class FileGrid(Grid):
    """A grid with its 1-D axes, and the position in the file of each of its `rows` and `columns`."""

    rows: np.ndarray
    columns: np.ndarray
    y: np.ndarray
    x: np.ndarray
    regular: bool  # y and x are themselves latitude and longitude.
    # The attributes of the grid mapping that y and x are in. It is None if they only count rows and columns.
    projection: Mapping[str, Any] | None = field(default=None, kw_only=True)
    bounds: Bounds | None = field(default=None, kw_only=True)

    @cached_property
    def cells(self) -> Cells:
        """The geometry of the cells, within the bounds that the file states or else halfway between the centres."""
        cells = cells_of(self)
        if self.bounds and isinstance(cells, Rectilinear):
            edges = self.bounds.edges(cells.y, cells.x, self.rows, self.columns, self.geographic)
            return Rectilinear(cells.y, cells.x, self.geographic, self.periodic, edges)
        if self.bounds and isinstance(cells, Curvilinear):
            corners = self.bounds.corners(cells.centres, self.rows, self.columns)
            return Curvilinear(self.north, self.east, self.periodic, corners)
        return cells

    @cached_property
    def box(self) -> tuple[slice, slice]:
        """The block of the file's rows and columns that holds the grid."""
        rows, columns = (slice(int(order.min()), int(order.max()) + 1) for order in (self.rows, self.columns))
        return rows, columns

    @property
    def box_shape(self) -> tuple[int, int]:
        rows, columns = self.box
        return rows.stop - rows.start, columns.stop - columns.start

    def orient(self, block: np.ndarray) -> np.ndarray:
        """Put (time, y, x) values of the box, which are in the file's order, into the grid's order."""
        rows, columns = self.box
        return block.take(self.rows - rows.start, axis=1).take(self.columns - columns.start, axis=2)

    def can_join(self, other: "FileGrid") -> bool:
        """Tell whether two files' cells differ by no more than the rounding of their coordinates."""
        if self.shape != other.shape:
            return False
        if not (self.geographic and other.geographic):
            return all(
                np.allclose(axis, other_axis, rtol=2e-7, atol=1e-3 * np.ptp(axis) / len(axis))
                for axis, other_axis in ((self.y, other.y), (self.x, other.x))
            )
        apart = np.abs(self.north - other.north) + np.abs(wrap_longitude(self.east - other.east, -180))
        # GRIB 1 rounds to a thousandth of a degree.
        limit = min(2e-3, max(TOLERANCE, 0.1 * np.nanmax(np.abs(np.diff(self.north, axis=0)), initial=0)))
        return not (apart > limit).any()

    def own_coordinates(self) -> dict[str, Any]:
        """Return the coordinates that a tidy Dataset needs for this grid, beyond those of any."""
        return {}

    def tidy_attributes(self) -> dict[str, Any]:
        return {"periodic": self.periodic}

    def own_layout(self) -> dict[str, Any]:
        """Return what a layout must record of this grid beyond its axes."""
        return {}

    def __str__(self) -> str:
        if self.regular or not self.geographic:
            return super().__str__()
        return f"{super().__str__()}, y {self.y[0]:g} to {self.y[-1]:g}, x {self.x[0]:g} to {self.x[-1]:g}"


def find_grid(dataset: xr.Dataset, plane: Plane, mapping: Mapping[str, Any], source: str) -> FileGrid:
    """Work out a file's grid. `mapping` holds the attributes of its CF grid mapping, if it has one."""
    y, x = (
        np.asarray(dataset.variables[name].values if name else np.arange(dataset.sizes[dim]), dtype=np.float64)
        for name, dim in ((plane.y, plane.y_dim), (plane.x, plane.x_dim))
    )
    # One column may be repeated, as where a global grid ends with its first one again.
    repeated = len(np.unique(y)) < len(y) or len(np.unique(x)) < len(x) - 1
    if repeated or not (y.size and x.size and np.isfinite(y).all() and np.isfinite(x).all()):
        raise UserError(f"{source}: {plane.y_dim} or {plane.x_dim} has missing or repeated values. Mend the file.")
    kind = _grid_kind(dataset, plane, mapping, y)
    rows = np.argsort(y)
    columns, periodic = (np.argsort(x), False) if kind == "flat" else _eastward(x)
    latitude = longitude = None
    if kind == "regular":
        latitude, longitude = np.meshgrid(y[rows], _unwrap(x[columns], periodic), indexing="ij")
    elif plane.latitude and plane.longitude:
        latitude, longitude = (_degrees(dataset.variables[name], plane) for name in (plane.latitude, plane.longitude))
        if not plane.y and np.nansum(np.diff(latitude, axis=0)) < 0:
            rows = rows[::-1]
        if not plane.x and np.nansum(wrap_longitude(np.diff(longitude, axis=1), -180)) < 0:
            columns = columns[::-1]
        latitude, longitude = latitude[np.ix_(rows, columns)], wrap_longitude(longitude[np.ix_(rows, columns)], -180)
    elif mapping and plane.y and plane.x:
        # A projection in feet says so itself, but kilometres are only the axes' own.
        scale = max(1.0, size_in("m", dataset.variables[plane.x].attrs.get("units")) or 1.0)
        latitude, longitude = _unproject(mapping, y[rows] * scale, x[columns] * scale, source)
    y = y[rows] if plane.y else y
    x = x[columns] if plane.x else x
    if kind != "flat":
        areas = _spherical_areas(y, _unwrap(x, periodic), periodic)
    elif latitude is not None and longitude is not None:
        areas, periodic = _curvilinear_areas(latitude, longitude), _is_periodic(latitude, longitude)
    else:
        areas = np.outer(np.diff(halfway_edges(y)), np.diff(halfway_edges(x)))
    north, east = np.meshgrid(y, x, indexing="ij") if latitude is None or longitude is None else (latitude, longitude)
    cells, regular = (north, east, areas, latitude is not None, periodic), kind == "regular"
    projection = dict(mapping) if plane.y and plane.x else None
    bounds = Bounds.stated(dataset, plane, of_axes=regular or latitude is None)
    return FileGrid(*cells, rows, columns, y, x, regular, projection=projection, bounds=bounds)


@singledispatch
def crop(grid: FileGrid, region: Mapping[str, Sequence[float]]) -> FileGrid:
    """Crop a grid to the smallest block of rows and columns that holds every cell whose centre is in the region."""
    if not region:
        return grid
    inside = _inside(grid, region)
    if not inside.any():
        asked = " ".join(f"data.region.{key}=[{bounds[0]},{bounds[1]}]" for key, bounds in region.items())
        raise UserError(f"{asked} holds no cell of the grid ({grid}). Widen or move it; longitudes go west to east.")
    rows = np.flatnonzero(inside.any(axis=1))
    rows = np.arange(rows[0], rows[-1] + 1)
    columns = np.flatnonzero(inside.any(axis=0))
    width = len(grid.x)
    if grid.periodic and len(columns) < width:
        # Start after the widest gap, so that a region across the seam is in one piece.
        start = (np.diff(columns, append=columns[0] + width).argmax() + 1) % len(columns)
        columns = (columns[start] + np.arange((columns[start - 1] - columns[start]) % width + 1)) % width
    elif grid.regular and (np.diff(columns) > 1).any():
        raise UserError(
            f"data.region.longitude takes the two ends of the grid ({grid}) and not its middle. Give it as [west,east]."
        )
    else:
        columns = np.arange(columns[0], columns[-1] + 1)
    cells = np.ix_(rows, columns)
    y, x = grid.y[rows], grid.x[columns]
    periodic = grid.periodic and len(columns) == width
    east = np.tile(_unwrap(x, periodic), (len(y), 1)) if grid.regular else grid.east[cells]
    grid = replace(grid, north=grid.north[cells], east=east, area=grid.area[cells], periodic=periodic)
    return replace(grid, rows=grid.rows[rows], columns=grid.columns[columns], y=y, x=x)


def _inside(grid: FileGrid, region: Mapping[str, Sequence[float]]) -> np.ndarray:
    """Mark the (y, x) cells whose centres are in the region."""
    coordinates = {"y": grid.y[:, None], "x": grid.x}
    if grid.geographic:
        coordinates |= {"latitude": grid.north, "longitude": grid.east}
    if grid.regular:
        renamed = {"y": "latitude", "x": "longitude"}
        region = {renamed.get(key, key): bounds for key, bounds in region.items()}
    return inside_region(coordinates, region, grid.shape)


def inside_region(
    coordinates: Mapping[str, np.ndarray], region: Mapping[str, Sequence[float]], shape: tuple[int, int]
) -> np.ndarray:
    """Mark the places whose `coordinates`, which broadcast to the shape, are in the region."""
    inside = np.ones(shape, dtype=bool)
    for key, bounds in region.items():
        first, last = _parse_bounds(key, bounds)
        if (values := coordinates.get(key)) is None:
            usable = " and ".join(f"data.region.{each}" for each in coordinates)
            raise UserError(f"data.region.{key}: the grid has no {key}. Use {usable}.")
        if key == "longitude":
            span = 360 if last - first >= 360 else (last - first) % 360
            inside &= wrap_longitude(values, first - TOLERANCE) <= first + span + TOLERANCE
        else:
            slack = TOLERANCE if key == "latitude" else 2e-7 * np.abs(values).max()
            inside &= (values >= min(first, last) - slack) & (values <= max(first, last) + slack)
    return inside


def _parse_bounds(key: str, bounds: Any) -> tuple[float, float]:
    if key not in REGION_KEYS:
        raise UserError(f"data.region.{key} is not a key. {did_you_mean(key, REGION_KEYS)}")
    try:
        first, last = (float(bound) for bound in (None if isinstance(bounds, str) else bounds))  # type: ignore[union-attr]
    except (TypeError, ValueError):
        raise UserError(f"data.region.{key}={bounds} must be two numbers, as in 'data.region.{key}=[40,60]'.") from None
    return first, last


def _grid_kind(dataset: xr.Dataset, plane: Plane, mapping: Mapping[str, Any], y: np.ndarray) -> str:
    """Classify a grid as "regular" or "rotated" if y and x are angles on a sphere, and else as "flat"."""
    if not plane.y or not plane.x or np.abs(y).max() > 90 + TOLERANCE:
        return "flat"
    projection = mapping.get("grid_mapping_name")
    y_variable, x_variable = dataset.variables[plane.y], dataset.variables[plane.x]
    rotated = plane.y in ("rlat", "grid_latitude") or y_variable.attrs.get("standard_name") == "grid_latitude"
    if rotated or projection == "rotated_latitude_longitude":
        return "rotated"
    named = (axis_role(plane.y, y_variable), axis_role(plane.x, x_variable)) == ("latitude", "longitude")
    if plane.latitude:
        # Some curvilinear files call their index axes lat and lon.
        same = np.allclose(read_2d(dataset.variables[plane.latitude], plane.y_dim, plane.x_dim), y[:, None], atol=1e-3)
        return "regular" if same else "flat"
    in_degrees = all(str(axis.attrs.get("units")).startswith("degree") for axis in (y_variable, x_variable))
    return "regular" if named or in_degrees or projection == "latitude_longitude" else "flat"


def _eastward(x: np.ndarray) -> tuple[np.ndarray, bool]:
    """Order the columns eastward, without a repeated one, and tell whether they go round the globe."""
    columns = np.argsort(x)
    columns = columns[x[columns] < x.min() + 360 - TOLERANCE]
    columns = columns[np.argsort(wrap_longitude(x[columns], -TOLERANCE), kind="stable")]
    east = wrap_longitude(x[columns], -TOLERANCE)
    distinct = np.diff(east, prepend=-np.inf) > 0
    columns, east = columns[distinct], east[distinct]
    gaps = np.diff(east, append=east[0] + 360)
    widest = int(gaps.argmax())
    if len(gaps) > 2 and gaps[widest] < 1.5 * np.median(np.delete(gaps, widest)):
        return columns, True
    return np.roll(columns, -widest - 1), False


def _unwrap(x: np.ndarray, periodic: bool) -> np.ndarray:
    """Turn eastward longitudes into increasing numbers that don't depend on the file's convention."""
    west = wrap_longitude(x[:1], (0 if periodic else -180) - TOLERANCE)[0]
    return wrap_longitude(x, west - TOLERANCE)


def _degrees(variable: xr.Variable, plane: Plane) -> np.ndarray:
    values = read_2d(variable, plane.y_dim, plane.x_dim)
    return np.degrees(values) if str(variable.attrs.get("units")).startswith("rad") else values


def _unproject(
    mapping: Mapping[str, Any], y: np.ndarray, x: np.ndarray, source: str
) -> tuple[np.ndarray, np.ndarray] | tuple[None, None]:
    try:
        import pyproj

        to_globe = pyproj.Transformer.from_crs(pyproj.CRS.from_cf(dict(mapping)), "EPSG:4326", always_xy=True)
        east, north = np.meshgrid(x, y)
        longitude, latitude = to_globe.transform(east, north, errcheck=True)
    except (ImportError, RuntimeError, KeyError, ValueError) as error:
        log.warning("%s: no latitudes could be had from the grid mapping (%s); y and x give the areas.", source, error)
        return None, None
    return latitude, wrap_longitude(longitude, -180)


def _spherical_areas(latitude: np.ndarray, longitude: np.ndarray, periodic: bool) -> np.ndarray:
    """Compute (y, x) areas from increasing 1-D angles in degrees, about the true pole or a rotated one."""
    rows, columns = spherical_edges(latitude, longitude, periodic)
    return np.outer(np.diff(np.sin(np.radians(rows))), np.radians(np.diff(columns)))


def _curvilinear_areas(latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
    """Compute (y, x) areas from 2-D centres, in three dimensions so that poles and the date line need no care."""
    if min(latitude.shape) < 2:
        return np.ones(latitude.shape)
    corners = halfway_corners(unit_vectors(latitude, longitude))
    diagonals = corners[1:, 1:] - corners[:-1, :-1], corners[1:, :-1] - corners[:-1, 1:]
    areas = np.linalg.norm(np.cross(*diagonals), axis=-1) / 2
    # Ocean models leave the coordinates of some land cells missing.
    known = np.isfinite(areas)
    return np.where(known, areas, np.median(areas[known]) if known.any() else 1.0)


def _is_periodic(latitude: np.ndarray, longitude: np.ndarray) -> bool:
    """Tell whether the last column of a curvilinear grid is the first one's neighbour."""
    if latitude.shape[1] < 4:
        return False
    first, before_last, last = (unit_vectors(latitude[:, i], longitude[:, i]) for i in (0, -2, -1))
    across, step = (np.nansum(np.linalg.norm(last - other, axis=-1)) for other in (first, before_last))
    return bool(0.5 * step < across < 1.5 * step)
