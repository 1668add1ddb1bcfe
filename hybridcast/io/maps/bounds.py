"""The bounds of cells that a file states, which are read only if its maps are regridded."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from hybridcast.core.domain import TOLERANCE, unit_vectors, wrap_longitude
from hybridcast.core.regridding.cells import halfway_corners
from hybridcast.io.maps.axes import Plane


@dataclass(frozen=True, eq=False)
class Bounds:
    """The (y, 2) and (x, 2) bounds of rows and columns, or the (y, x, corner) latitudes and longitudes of corners.

    They are in the file's order. Its `rows` and `columns` are those that a grid has of it.
    """

    north: xr.Variable
    east: xr.Variable

    @classmethod
    def stated(cls, dataset: xr.Dataset, plane: Plane, of_axes: bool) -> "Bounds | None":
        """Find the bounds of the 1-D axes or, unless `of_axes`, those of the 2-D latitudes and longitudes."""
        both = plane.y_dim, plane.x_dim
        if of_axes:
            north, east = _bounds_of(dataset, plane.y, both[:1]), _bounds_of(dataset, plane.x, both[1:])
        else:
            north, east = _bounds_of(dataset, plane.latitude, both), _bounds_of(dataset, plane.longitude, both)
        if north is None or east is None or {north.shape[-1], east.shape[-1]} != {2 if of_axes else 4}:
            return None
        return cls(north, east)

    def edges(
        self, y: np.ndarray, x: np.ndarray, rows: np.ndarray, columns: np.ndarray, in_degrees: bool
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the edges around increasing centres, or None if the bounds don't hold those side by side."""
        if self.north.ndim != 2:
            return None
        north, east = self.north.values[rows].astype(float), self.east.values[columns].astype(float)
        if in_degrees:
            north, east = north.clip(-90, 90), wrap_longitude(east, x[:, None] - 180)
        along_y, along_x = _joined(y, north), _joined(x, east)
        if along_y is None or along_x is None:
            return None
        if in_degrees and abs(along_x[-1] - along_x[0] - 360) < TOLERANCE * np.diff(along_x).min():
            along_x[-1] = along_x[0] + 360
        return along_y, along_x

    def corners(self, centres: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray | None:
        """Return the (y, x, 4, 3) corners in order around (y, x, 3) centres, or None if they aren't those cells'."""
        if self.north.ndim != 3:
            return None
        corners = unit_vectors(*(each.values[np.ix_(rows, columns)] for each in (self.north, self.east)))
        outward = corners - corners.mean(axis=2, keepdims=True)
        size = np.nanmedian(np.linalg.norm(halfway_corners(centres)[1:, 1:] - centres, axis=-1))
        misplaced = np.linalg.norm(corners.mean(axis=2) - centres, axis=-1)
        if not np.nanmedian(misplaced) < size / 2 < np.nanmedian(np.linalg.norm(outward, axis=-1)):
            return None
        # Some models list the corners row by row, and not around the cell.
        first = outward[:, :, :1]
        angles = np.arctan2((np.cross(first, outward) * centres[:, :, None]).sum(-1), (first * outward).sum(-1))
        return np.take_along_axis(corners, angles.argsort(axis=2)[..., None], axis=2)


def _bounds_of(dataset: xr.Dataset, name: str | None, dims: Sequence[str]) -> xr.Variable | None:
    """Return a coordinate's bounds on its `dims` and one more. Joining files may have repeated them in time."""
    if name is None:
        return None
    coordinate = dataset.variables[name]
    stated = coordinate.attrs.get("bounds") or coordinate.encoding.get("bounds")
    names = (stated, f"{name}_bnds", f"{name}_bounds", f"vertices_{name}")
    bounds = next((dataset.variables[each] for each in names if each in dataset.variables), None)
    if bounds is None or not set(dims) < set(bounds.dims):
        return None
    *repeated, corner = (dim for dim in bounds.dims if dim not in dims)
    return bounds.isel(dict.fromkeys(repeated, 0)).transpose(*dims, corner)


def _joined(centres: np.ndarray, bounds: np.ndarray) -> np.ndarray | None:
    """Join (n, 2) bounds into n + 1 edges, if each cell holds its centre and starts where the one before it ends."""
    low, high = np.sort(bounds, axis=1).T
    slack = TOLERANCE * (high - low)
    holds = (low < high) & (low - slack <= centres) & (centres <= high + slack)
    return np.append(low, high[-1]) if holds.all() and (np.abs(low[1:] - high[:-1]) <= slack[1:]).all() else None
