"""A grid in the one orientation that models see: y ascending, x eastward and contiguous."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from hybridcast.data.maps import area
from hybridcast.data.maps.axes import Plane, role, sheet
from hybridcast.errors import UserError, did_you_mean
from hybridcast.units import size_in

log = logging.getLogger(__name__)

# Degrees. float32 holds a longitude near 360 to about 3e-5.
TOLERANCE = 1e-4
REGION_KEYS = ("latitude", "longitude", "y", "x")


@dataclass(frozen=True, eq=False)
class Grid:
    """`rows` and `columns` say where in the file each row and column lies. The 2-D arrays are (y, x)."""

    rows: np.ndarray
    columns: np.ndarray
    y: np.ndarray
    x: np.ndarray
    latitude: np.ndarray | None
    longitude: np.ndarray | None
    area: np.ndarray
    periodic: bool
    regular: bool  # y and x are themselves latitude and longitude

    def taken(self, rows: np.ndarray, columns: np.ndarray) -> "Grid":
        cells = np.ix_(rows, columns)
        return replace(
            self,
            rows=self.rows[rows],
            columns=self.columns[columns],
            y=self.y[rows],
            x=self.x[columns],
            latitude=None if self.latitude is None else self.latitude[cells],
            longitude=None if self.longitude is None else self.longitude[cells],
            area=self.area[cells],
            periodic=self.periodic and len(columns) == len(self.columns),
        )

    def matches(self, other: "Grid") -> bool:
        if self is other or self.area.shape != other.area.shape:
            return self is other
        if self.latitude is None or self.longitude is None or other.latitude is None or other.longitude is None:
            return all(
                np.allclose(mine, theirs, rtol=2e-7, atol=1e-3 * np.ptp(mine) / len(mine))
                for mine, theirs in ((self.y, other.y), (self.x, other.x))
            )
        apart = np.abs(self.latitude - other.latitude) + np.abs(wrapped(self.longitude - other.longitude, -180))
        # GRIB 1 rounds to a thousandth of a degree.
        limit = min(2e-3, max(TOLERANCE, 0.1 * np.nanmax(np.abs(np.diff(self.latitude, axis=0)), initial=0)))
        return not (apart > limit).any()

    def __str__(self) -> str:
        y, x = ("latitude", "longitude") if self.regular else ("y", "x")
        text = f"{len(self.y)}x{len(self.x)}, {y} {self.y[0]:g} to {self.y[-1]:g}, {x} {self.x[0]:g} to {self.x[-1]:g}"
        if self.regular or self.latitude is None or self.longitude is None:
            return text
        return f"{text}, from latitude {self.latitude[0, 0]:g}, longitude {self.longitude[0, 0]:g}"


def wrapped(longitude: np.ndarray, west: float) -> np.ndarray:
    """The same longitudes in [west, west + 360)."""
    return longitude - 360 * np.floor((longitude - west) / 360)


def find_grid(dataset: xr.Dataset, plane: Plane, mapping: Mapping[str, Any], source: str) -> Grid:
    """`mapping` holds the attributes of the CF grid-mapping variable, if there is one."""
    y, x = (
        np.asarray(dataset.variables[name].values if name else np.arange(dataset.sizes[dim]), dtype=np.float64)
        for name, dim in ((plane.y, plane.y_dim), (plane.x, plane.x_dim))
    )
    if not (y.size and x.size and np.isfinite(y).all() and np.isfinite(x).all()) or any(
        len(np.unique(values)) < len(values) - spare for values, spare in ((y, 0), (x, 1))
    ):
        raise UserError(f"{source}: {plane.y_dim} or {plane.x_dim} has missing or repeated values. Mend the file.")
    kind = _kind(dataset, plane, mapping, y)
    rows, columns, periodic = np.argsort(y), np.argsort(x), False
    if kind != "flat":
        columns, periodic = _eastward(x)
    latitude = longitude = None
    if kind == "regular":
        latitude, longitude = np.meshgrid(y[rows], _unwrapped(x[columns], periodic), indexing="ij")
    elif plane.latitude and plane.longitude:
        latitude, longitude = (_degrees(dataset.variables[name], plane) for name in (plane.latitude, plane.longitude))
        if not plane.y and np.nansum(np.diff(latitude, axis=0)) < 0:
            rows = rows[::-1]
        if not plane.x and np.nansum(wrapped(np.diff(longitude, axis=1), -180)) < 0:
            columns = columns[::-1]
        latitude, longitude = latitude[np.ix_(rows, columns)], wrapped(longitude[np.ix_(rows, columns)], -180)
    elif mapping and plane.y and plane.x:
        # A projection in feet says so itself, but kilometres are only the axes' own.
        scale = max(1.0, size_in("m", dataset.variables[plane.x].attrs.get("units")) or 1.0)
        latitude, longitude = _projected(mapping, y[rows] * scale, x[columns] * scale, source)
    y = y[rows] if plane.y else y
    x = x[columns] if plane.x else x
    if kind != "flat":
        areas = area.on_sphere(y, _unwrapped(x, periodic), periodic)
    elif latitude is not None and longitude is not None:
        areas, periodic = area.curvilinear(latitude, longitude), area.closes(latitude, longitude)
    else:
        areas = np.outer(np.diff(area.edges(y)), np.diff(area.edges(x)))
    return Grid(rows, columns, y, x, latitude, longitude, areas, periodic, kind == "regular")


def cropped(grid: Grid, region: Mapping[str, Sequence[float]]) -> Grid:
    """The smallest block of rows and columns that holds every cell whose centre is in the region."""
    if not region:
        return grid
    inside = np.ones(grid.area.shape, dtype=bool)
    for key, bounds in region.items():
        first, last = _bounds(key, bounds)
        if grid.regular:
            key = {"y": "latitude", "x": "longitude"}.get(key, key)
        values = {"y": grid.y[:, None], "x": grid.x[None, :]}[key] if key in "yx" else getattr(grid, key)
        if values is None:
            raise UserError(f"data.region.{key}: the grid has no {key}. Use data.region.y and data.region.x.")
        if key == "longitude":
            span = 360 if last - first >= 360 else (last - first) % 360
            inside &= wrapped(values, first - TOLERANCE) <= first + span + TOLERANCE
        else:
            slack = TOLERANCE if key == "latitude" else 2e-7 * np.abs(values).max()
            inside &= (values >= min(first, last) - slack) & (values <= max(first, last) + slack)
    if not inside.any():
        asked = " ".join(f"data.region.{key}=[{bounds[0]},{bounds[1]}]" for key, bounds in region.items())
        raise UserError(f"{asked} holds no cell of the grid ({grid}). Widen or move it; longitudes go west to east.")
    rows, columns = np.flatnonzero(inside.any(axis=1)), np.flatnonzero(inside.any(axis=0))
    width = len(grid.x)
    if grid.periodic and len(columns) < width:
        start = (np.diff(columns, append=columns[0] + width).argmax() + 1) % len(columns)
        columns = (columns[start] + np.arange((columns[start - 1] - columns[start]) % width + 1)) % width
    elif grid.regular and (np.diff(columns) > 1).any():
        raise UserError(
            f"data.region.longitude takes the two ends of the grid ({grid}) and not its middle. Give it as [west,east]."
        )
    else:
        columns = np.arange(columns[0], columns[-1] + 1)
    grid = grid.taken(np.arange(rows[0], rows[-1] + 1), columns)
    if grid.regular:
        return replace(grid, longitude=np.tile(_unwrapped(grid.x, grid.periodic), (len(grid.y), 1)))
    return grid


def _bounds(key: str, bounds: Any) -> tuple[float, float]:
    if key not in REGION_KEYS:
        raise UserError(f"data.region.{key} is not a key. {did_you_mean(key, REGION_KEYS)}")
    try:
        first, last = (float(bound) for bound in (None if isinstance(bounds, str) else bounds))  # type: ignore[union-attr]
    except (TypeError, ValueError):
        raise UserError(f"data.region.{key}={bounds} must be two numbers, as in 'data.region.{key}=[40,60]'.") from None
    return first, last


def _kind(dataset: xr.Dataset, plane: Plane, mapping: Mapping[str, Any], y: np.ndarray) -> str:
    """regular or rotated if y and x are angles on a sphere, else flat."""
    if not plane.y or not plane.x or np.abs(y).max() > 90 + TOLERANCE:
        return "flat"
    projection = mapping.get("grid_mapping_name")
    y_variable, x_variable = dataset.variables[plane.y], dataset.variables[plane.x]
    rotated = plane.y in ("rlat", "grid_latitude") or y_variable.attrs.get("standard_name") == "grid_latitude"
    if rotated or projection == "rotated_latitude_longitude":
        return "rotated"
    named = (role(plane.y, y_variable), role(plane.x, x_variable)) == ("latitude", "longitude")
    if plane.latitude:
        # Some curvilinear files call their index axes lat and lon.
        same = np.allclose(sheet(dataset.variables[plane.latitude], plane.y_dim, plane.x_dim), y[:, None], atol=1e-3)
        return "regular" if same else "flat"
    in_degrees = all(str(axis.attrs.get("units")).startswith("degree") for axis in (y_variable, x_variable))
    return "regular" if named or in_degrees or projection == "latitude_longitude" else "flat"


def _eastward(x: np.ndarray) -> tuple[np.ndarray, bool]:
    """The order of the columns, without a repeated one, and whether they go round the globe."""
    columns = np.argsort(x)
    columns = columns[x[columns] < x.min() + 360 - TOLERANCE]
    columns = columns[np.argsort(wrapped(x[columns], -TOLERANCE), kind="stable")]
    east = wrapped(x[columns], -TOLERANCE)
    distinct = np.diff(east, prepend=-np.inf) > 0
    columns, east = columns[distinct], east[distinct]
    gaps = np.diff(east, append=east[0] + 360)
    widest = int(gaps.argmax())
    if len(gaps) > 2 and gaps[widest] < 1.5 * np.median(np.delete(gaps, widest)):
        return columns, True
    return np.roll(columns, -widest - 1), False


def _unwrapped(x: np.ndarray, periodic: bool) -> np.ndarray:
    """Eastward longitudes as increasing numbers that don't depend on the file's convention."""
    west = wrapped(x[:1], (0 if periodic else -180) - TOLERANCE)[0]
    return wrapped(x, west - TOLERANCE)


def _degrees(variable: xr.Variable, plane: Plane) -> np.ndarray:
    values = sheet(variable, plane.y_dim, plane.x_dim)
    return np.degrees(values) if str(variable.attrs.get("units")).startswith("rad") else values


def _projected(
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
    return latitude, wrapped(longitude, -180)
