"""The geometry of a grid's cells: where a position lies among them, and where their edges and corners are."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from hybridcast.core.domain import REACH, TOLERANCE, normalised, unit_vectors, wrap_longitude

# A cell that is this many times as wide as nearly all others has a false position, as an ocean model's land may have.
DISTORTED = 10
# Distances on the unit sphere that differ by less than this are equal.
TIE = 1e-9
NEWTON_STEPS = 8


class Stencil(NamedTuple):
    """The (point, neighbour) flat indices and weights of an interpolation, and which points lie within the cells."""

    cells: np.ndarray
    weights: np.ndarray
    inside: np.ndarray


class Cells(ABC):
    """Cells with the centres `north` and `east`, which are in degrees if `geographic`. Positions are flat arrays."""

    def __init__(self, north: np.ndarray, east: np.ndarray, geographic: bool) -> None:
        self.north, self.east, self.geographic = north, east, geographic
        self.shape: tuple[int, ...] = north.shape

    @abstractmethod
    def stencil(self, north: np.ndarray, east: np.ndarray) -> Stencil:
        """Find the weights that interpolate to positions. Beyond the outermost centres, the edge values are kept."""

    @property
    @abstractmethod
    def corners(self) -> np.ndarray:
        """Return the (cell, corner, 3) corners on the unit sphere, in order around each cell."""

    @property
    @abstractmethod
    def areas(self) -> np.ndarray:
        """Return the flat areas, on the unit sphere or in the axes' units."""

    @property
    def widths(self) -> np.ndarray:
        """Return the flat sides of squares with about the cells' areas."""
        return np.sqrt(self.areas)

    def vectors(self, north: np.ndarray, east: np.ndarray) -> np.ndarray:
        """Return positions in a space where the nearest by a straight line is the nearest on the ground."""
        return unit_vectors(north, east) if self.geographic else np.stack([north, east], axis=-1).astype(float)

    @cached_property
    def _search(self) -> tuple[KDTree, np.ndarray]:
        """Return a tree of the centres that are known, and their flat indices."""
        known = np.flatnonzero(np.isfinite(self.north + self.east))
        centres = self.vectors(self.north.flat[known], self.east.flat[known])
        return KDTree(centres, balanced_tree=False), known

    def nearest(self, north: np.ndarray, east: np.ndarray) -> np.ndarray:
        """Return the flat index of the centre nearest to each position.

        Among equally near centres, such as the cells of a pole, the nearest in longitude is chosen, and then the
        first.
        """
        (tree, known), points = self._search, np.nan_to_num(self.vectors(north, east))
        nearest, undecided, count = np.zeros(len(points), int), np.arange(len(points)), 3
        while len(undecided):
            count = min(count, len(known))
            distances, found = tree.query(points[undecided], k=range(1, count + 1))
            tied, found = distances <= distances[:, :1] + TIE, known[found]
            across = np.abs(wrap_longitude(self.east.flat[found] - np.nan_to_num(east[undecided, None]), -180))
            first = np.lexsort((found, np.where(tied, across, np.inf)))[:, :1]
            nearest[undecided] = np.take_along_axis(found, first, axis=1)[:, 0]
            undecided = undecided[tied[:, -1] & (count < len(known))]
            count *= 4
        return nearest


class Rectilinear(Cells):
    """Cells between lines of constant y and x, both increasing. `edges` are those lines, if the files state them."""

    def __init__(
        self,
        y: np.ndarray,
        x: np.ndarray,
        geographic: bool,
        periodic: bool,
        edges: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        north, east = np.broadcast_arrays(y[:, None], x)
        super().__init__(north, east, geographic)
        self.y, self.x, self.periodic = y, x, periodic
        halfway = spherical_edges(y, x, periodic) if geographic else (halfway_edges(y), halfway_edges(x))
        self.y_edges, self.x_edges = edges or halfway

    def stencil(self, north: np.ndarray, east: np.ndarray) -> Stencil:
        x, inside = self.x, _within(self.y_edges, north) & np.isfinite(east)
        if self.periodic:
            x, east = np.append(x, x[0] + 360), wrap_longitude(east, x[0])
        else:
            east = self.near_middle(east)
            inside &= _within(self.x_edges, east)
        rows, columns = np.interp(north, self.y, np.arange(len(self.y))), np.interp(east, x, np.arange(len(x)))
        return Stencil(*_bilinear(rows, columns, self.shape, self.periodic), inside)

    def near_middle(self, east: np.ndarray) -> np.ndarray:
        """Express longitudes as the numbers that are nearest to those of the cells."""
        return wrap_longitude(east, (self.x[0] + self.x[-1]) / 2 - 180) if self.geographic else east

    @property
    def corners(self) -> np.ndarray:
        return _around_cells(unit_vectors(*np.meshgrid(self.y_edges, self.x_edges, indexing="ij")))

    @property
    def measures(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the edges in coordinates in which a cell's area is its height times its width."""
        if self.geographic:
            return np.sin(np.radians(self.y_edges)), np.radians(self.x_edges)
        return self.y_edges, self.x_edges

    @property
    def areas(self) -> np.ndarray:
        return np.outer(*map(np.diff, self.measures)).ravel()


class Curvilinear(Cells):
    """Rows and columns of cells anywhere on the sphere. `corners` are (y, x, corner, 3), if the files state them."""

    def __init__(self, north: np.ndarray, east: np.ndarray, periodic: bool, corners: np.ndarray | None = None) -> None:
        super().__init__(north, east, geographic=True)
        self.periodic, self._stated_corners = periodic, corners
        self.centres = unit_vectors(north, east)

    def stencil(self, north: np.ndarray, east: np.ndarray) -> Stencil:
        nearest, points = self.nearest(north, east), unit_vectors(north, east)
        start = np.array(np.unravel_index(nearest, self.shape), float)
        place, found = self._solve(start, north, east)
        # Beside cells that have no position, a point within the nearest cell takes its value.
        near = np.linalg.norm(self.centres.reshape(-1, 3)[nearest] - points, axis=-1) <= self._reach.flat[nearest]
        within = (
            np.abs(place - (np.array(self.shape)[:, None] - 1) / 2) <= np.array(self.shape)[:, None] / 2 + TOLERANCE
        )
        inside = np.where(found, within[0] & (within[1] | self.periodic), near)
        rows, columns = np.where(found, place, start)
        columns = columns % self.shape[1] if self.periodic else columns.clip(0, self.shape[1] - 1)
        return Stencil(*_bilinear(rows.clip(0, self.shape[0] - 1), columns, self.shape, self.periodic), inside)

    def _solve(self, start: np.ndarray, north: np.ndarray, east: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Find by Newton's method the (2, point) fractional rows and columns, and mark those that it has found.

        They are where the bilinear surface through the centres lies neither north nor east of the point.
        """
        height, width = self.shape
        plane = tangents(north, east)
        place, step = start.copy(), np.zeros_like(start)
        for _ in range(NEWTON_STEPS):
            row, column = np.floor(place).astype(int)
            row = row.clip(0, max(height - 2, 0))
            column = column if self.periodic else column.clip(0, max(width - 2, 0))
            first, right, above, last = (
                np.einsum("pij,pj->ip", plane, self.centres[(row + up) % height, (column + across) % width])
                for up, across in ((0, 0), (0, 1), (1, 0), (1, 1))
            )
            up, across, twist = place[0] - row, place[1] - column, first - right - above + last
            by_row, by_column = above - first + across * twist, right - first + up * twist
            offset = first + up * (above - first) + across * by_column
            with np.errstate(divide="ignore", invalid="ignore"):
                step = np.stack([_cross(offset, by_column), _cross(by_row, offset)]) / _cross(by_row, by_column)
            place -= np.nan_to_num(step, posinf=0, neginf=0).clip(-1, 1)
        found = (np.abs(step) < 1e-4).all(axis=0) & (np.abs(place - start) < 3).all(axis=0)
        nearest = self.centres[tuple(start.astype(int))]
        return place, found & ((nearest * unit_vectors(north, east)).sum(axis=-1) > 0)

    @cached_property
    def _reach(self) -> np.ndarray:
        """Return the (y, x) distance within which a point is surely in each cell, or only just beyond it."""
        reach = np.full(self.shape, np.nan)
        for axis in (0, 1):
            steps = np.moveaxis(np.linalg.norm(np.diff(self.centres, axis=axis), axis=-1), axis, 0)
            along = np.moveaxis(reach, axis, 0)
            along[1:], along[:-1] = np.fmax(along[1:], steps), np.fmax(along[:-1], steps)
        return REACH * np.nan_to_num(reach, nan=1e-6)

    @cached_property
    def corners(self) -> np.ndarray:
        if self._stated_corners is not None:
            corners = self._stated_corners.reshape(-1, *self._stated_corners.shape[2:])
        elif self.periodic:
            corners = _around_cells(halfway_corners(self.centres[:, np.r_[-1 : self.shape[1], 0]])[:, 1:-1])
        else:
            corners = _around_cells(halfway_corners(self.centres))
        # A cell next to one without a position has no halfway corners, so it gets a square that is sized by its reach.
        centres, north, east = self.centres.reshape(-1, 1, 3), self.north.ravel(), self.east.ravel()
        square = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) @ tangents(north, east)
        own = centres + square * self._reach.reshape(-1, 1, 1) / (2 * REACH)
        corners = np.where(np.isnan(corners).any(axis=(1, 2), keepdims=True), own, corners)
        radii = np.linalg.norm(corners - centres, axis=-1).max(axis=1)
        corners[radii > DISTORTED * np.nanquantile(radii, 0.95)] = np.nan
        return normalised(corners)

    @cached_property
    def areas(self) -> np.ndarray:
        return np.abs(polygon_areas(self.corners))


def tangents(north: np.ndarray, east: np.ndarray) -> np.ndarray:
    """Return the (..., 2, 3) directions east and north at some positions."""
    return np.stack([unit_vectors(0 * north, east + 90), unit_vectors(north + 90, east)], axis=-2)


def halfway_edges(centres: np.ndarray) -> np.ndarray:
    """Compute the n + 1 edges of n cells along the first axis, halfway between the centres or extrapolated."""
    if len(centres) == 1:
        return np.concatenate([centres - 0.5, centres + 0.5])
    padded = np.concatenate([2 * centres[:1] - centres[1:2], centres, 2 * centres[-1:] - centres[-2:-1]])
    return (padded[:-1] + padded[1:]) / 2


def spherical_edges(latitude: np.ndarray, longitude: np.ndarray, periodic: bool) -> tuple[np.ndarray, np.ndarray]:
    """Compute the edges of rows and columns from increasing angles in degrees, about the true pole or a rotated one."""
    rows = halfway_edges(latitude).clip(-90, 90)
    if not periodic:
        return rows, halfway_edges(longitude)
    for end, pole in ((0, -90), (-1, 90)):
        # The last row of a global Gaussian grid stops a little short of the pole, with no room for another.
        if abs(pole - rows[end]) < 0.99 * abs(rows[end] - latitude[end]):
            rows[end] = pole
    return rows, halfway_edges(np.r_[longitude[-1] - 360, longitude, longitude[0] + 360])[1:-1]


def halfway_corners(centres: np.ndarray) -> np.ndarray:
    """Compute the (y + 1, x + 1, 3) corners between (y, x, 3) centres on the unit sphere."""
    corners = halfway_edges(halfway_edges(centres).swapaxes(0, 1)).swapaxes(0, 1)
    return normalised(corners)


def polygon_areas(corners: np.ndarray) -> np.ndarray:
    """Compute the areas of (polygon, corner, 3) polygons on the unit sphere, which are negative if clockwise.

    Each is a fan of triangles, whose solid angles are those of Van Oosterom and Strackee (1983).
    """
    first, second, third = corners[:, :1], corners[:, 1:-1], corners[:, 2:]
    volumes = (first * np.cross(second - first, third - first)).sum(axis=-1)
    cosines = (first * second + second * third + third * first).sum(axis=-1)
    return 2 * np.arctan2(volumes, 1 + cosines).sum(axis=-1)


def _around_cells(corners: np.ndarray) -> np.ndarray:
    """Turn the (y + 1, x + 1, 3) corners that cells share into (cell, 4, 3) corners of their own."""
    return np.stack([corners[:-1, :-1], corners[:-1, 1:], corners[1:, 1:], corners[1:, :-1]], axis=2).reshape(-1, 4, 3)


def _within(edges: np.ndarray, values: np.ndarray) -> np.ndarray:
    slack = TOLERANCE * np.diff(edges).max()
    return (values >= edges[0] - slack) & (values <= edges[-1] + slack)


def _cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first[0] * second[1] - first[1] * second[0]


def _bilinear(
    rows: np.ndarray, columns: np.ndarray, shape: tuple[int, ...], periodic: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (point, 4) cells around fractional rows and columns, with weights that are 0 for a NaN."""
    height, width = shape
    row = np.nan_to_num(rows).astype(int).clip(max=max(height - 2, 0))
    column = np.nan_to_num(columns).astype(int).clip(max=width - 1 if periodic else max(width - 2, 0))
    up, across = rows - row, columns - column
    cells = [(row + i) % height * width + (column + j) % width for i in (0, 1) for j in (0, 1)]
    weights = [vertical * horizontal for vertical in (1 - up, up) for horizontal in (1 - across, across)]
    return np.stack(cells, axis=-1), np.nan_to_num(np.stack(weights, axis=-1))
