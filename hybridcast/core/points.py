"""The domains of scattered places: the points of a mesh, and the stations of a network.

Their values are held as a map of one row, (..., 1, point). So whatever treats a map's cells alike, as scaling, losses
and scores do, serves points too.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from hybridcast.core.domain import TOLERANCE, Domain, Grid, Places, normalised, unit_vectors, wrap_longitude
from hybridcast.core.errors import counted, listing
from hybridcast.core.neighbours import nearest

if TYPE_CHECKING:
    import xarray as xr

# A tidy Dataset has this attribute if its maps are the points of a mesh, or if its sites are to form a network.
POINTS = "points"
# The coordinates of a tidy mesh that lies in a plane.
NORTHING, EASTING = "northing", "easting"
# The spacing is measured on the circle that holds this many neighbours.
SPACING_NEIGHBOURS = 8
# The latent grid has at most MAX_CELLS_PER_POINT cells for each point, however the points cluster, and at least
# MIN_SIDE cells along each side.
MAX_CELLS_PER_POINT, MIN_SIDE = 3, 4
# A periodic latent grid has a multiple of this many columns, so that patches fit evenly round the globe.
COLUMN_MULTIPLE = 8
# A place belongs to its nearest point if it lies within this many of that point's spacings.
REACH = 1.5


@dataclass(frozen=True, eq=False)
class Points(Places):
    """The (1, point) positions and areas of a mesh's points, in the order of the files.

    Where a trained model runs on other points than its own, `trained` are those of its training.
    """

    periodic: bool = False
    trained: "Points | None" = field(default=None, repr=False)

    noun = "points"

    @classmethod
    def of(cls, tidy: "xr.Dataset") -> Self:
        geographic = "latitude" in tidy.coords
        names = ("latitude", "longitude") if geographic else (NORTHING, EASTING)
        north, east, area = (tidy[name].to_numpy() for name in (*names, "area"))
        return cls(north, east, area, geographic)

    @property
    def count(self) -> int:
        return self.area.size

    @cached_property
    def vectors(self) -> np.ndarray:
        """The (point, 3) positions, between which distances are straight lines."""
        return self.as_vectors(self.north[0], self.east[0])

    def as_vectors(self, north: np.ndarray, east: np.ndarray) -> np.ndarray:
        """Convert coordinates to (..., 3) positions on the unit sphere or, for a mesh in a plane, in that plane."""
        if self.geographic:
            return unit_vectors(north, east)
        return np.stack([east, north, np.zeros_like(north)], axis=-1, dtype=float)

    @cached_property
    def spacings(self) -> np.ndarray:
        """The (point,) sides of the squares that each point would have if all lay as densely as those around it."""
        distances, _ = nearest(self.vectors, self.vectors, SPACING_NEIGHBOURS + 1)
        sides = distances[:, -1] * math.sqrt(math.pi / distances.shape[1])
        return np.where(sides > 0, sides, np.median(sides[sides > 0]) if sides.any() else 1e-3)

    @property
    def spacing(self) -> float:
        """The usual distance between the points of training, in the units of the `vectors`."""
        return float(np.median((self.trained or self).spacings))

    def displaced(self, offsets: np.ndarray) -> np.ndarray:
        """Return the (point, offset, 3) positions that lie (offset, 2) spacings north and east of each point."""
        northward, eastward = np.array([[0.0, 1.0, 0.0]]), np.array([[1.0, 0.0, 0.0]])
        if self.geographic:
            northward, eastward = (
                unit_vectors(self.north[0] + 90, self.east[0]),
                unit_vectors(0 * self.east[0], self.east[0] + 90),
            )
        moved = self.vectors[:, None] + self.spacing * offsets @ np.stack([northward, eastward], axis=1)
        return normalised(moved) if self.geographic else moved

    def covers(self, vectors: np.ndarray, reach: float = REACH) -> tuple[np.ndarray, np.ndarray]:
        """Return the point nearest to each of the (..., 3) positions, and whether it is within `reach` spacings."""
        distances, indices = (each[..., 0] for each in nearest(self.vectors, vectors, 1))
        return indices, distances <= reach * self.spacings[indices]

    def grid_around(self, spacing: float, most: int, fineness: int = 1) -> Grid:
        """Lay a regular grid over the points, with `fineness` cells to a spacing but about `most` cells at most."""
        step, narrowing, periodic = spacing, 1.0, False
        (south, north), (west, east) = (self.north.min(), self.north.max()), (self.east.min(), self.east.max())
        if self.geographic:
            step, around = math.degrees(spacing), np.sort(self.east[0] % 360)
            gaps = np.diff(around, prepend=around[-1] - 360)
            west = float(wrap_longitude(around[gaps.argmax()], -180))
            east, periodic = west + 360 - gaps.max(), gaps.max() < 45
            # Cells are square halfway between the middle latitude and the one that is nearest to the equator.
            narrowing = max(0.1, math.cos(math.radians(np.clip(0, south, north) / 2 + (south + north) / 4)))
        height, width = north - south, (360 if periodic else east - west) * narrowing
        margin = step / 2
        step = max(step / fineness, math.sqrt(height * width / most), (height + width) / most)
        margin = max(margin, step / 2)
        limit = 90 if self.geographic else math.inf
        rows = _centres(max(south - margin, -limit), min(north + margin, limit), step)
        if periodic:
            count = COLUMN_MULTIPLE * math.ceil(width / step / COLUMN_MULTIPLE)
            columns = (np.arange(count) + 0.5) * 360 / count - 180
        else:
            columns = _centres(west - margin / narrowing, east + margin / narrowing, step / narrowing)
        norths, easts = np.meshgrid(rows, columns, indexing="ij")
        area = np.cos(np.radians(norths)) if self.geographic else np.ones_like(norths)
        return Grid(norths, easts, area, self.geographic, bool(periodic))

    @cached_property
    def latent_grid(self) -> Grid:
        """The regular grid on which a network works, which has about the spacing of the points of training."""
        if self.trained:
            return self.trained.latent_grid
        return self.grid_around(self.spacing, MAX_CELLS_PER_POINT * self.count)

    def positions_of(self, other: "Points") -> np.ndarray:
        """Return where each of the other's points is among these, or −1."""
        indices, is_same = self.covers(other.vectors, TOLERANCE)
        return np.where(is_same, indices, -1)

    def listed(self, chosen: np.ndarray) -> str:
        """Name the marked points for a message."""
        return listing(f"[{self.north[0, each]:g},{self.east[0, each]:g}]" for each in np.flatnonzero(chosen))

    def around(self, row: int, column: int) -> tuple[slice | np.ndarray, ...]:
        return slice(None), nearest(self.vectors, self.vectors[column], SPACING_NEIGHBOURS + 1)[1]

    def boundary(self, cells: int) -> np.ndarray:
        """Mark all points as lying within a boundary of any width, since they have no rows to count."""
        return np.full(self.shape, cells > 0)

    def matches(self, other: Domain) -> bool:
        if not isinstance(other, Points) or (self.shape, self.geographic) != (other.shape, other.geographic):
            return False
        return bool((np.linalg.norm(self.vectors - other.vectors, axis=1) <= TOLERANCE * self.spacing).all())

    def extent(self, sites: int = 1) -> str:
        return counted(self.count, "point")


@dataclass(frozen=True, eq=False)
class Stations(Points):
    """Sites that are forecast together. They are known by their `ids`, and each has the same weight."""

    ids: tuple[str, ...] = ()

    noun = "stations"
    weighting = "pooled over all stations"

    @classmethod
    def of(cls, tidy: "xr.Dataset") -> Self:
        north, east = (tidy[name].to_numpy().astype(float)[None] for name in ("latitude", "longitude"))
        return cls(north, east, np.ones_like(north), geographic=True, ids=tuple(map(str, tidy["site"].to_numpy())))

    def positions_of(self, other: Points) -> np.ndarray:
        """Match a station by its id, or by its position if the id is unknown or the station has moved."""
        positions = {name: position for position, name in enumerate(self.ids)}
        by_id = np.array([positions.get(name, -1) for name in getattr(other, "ids", [None] * other.count)])
        stayed = np.linalg.norm(self.vectors[by_id] - other.vectors, axis=1) <= self.spacing / 2
        return np.where((by_id >= 0) & stayed, by_id, super().positions_of(other))

    def matches(self, other: Domain) -> bool:
        return isinstance(other, Stations) and self.ids == other.ids and super().matches(other)

    def place(self, site: str, position: tuple[int, ...]) -> str:
        return self.ids[position[-1]]

    def listed(self, chosen: np.ndarray) -> str:
        return listing(self.ids[each] for each in np.flatnonzero(chosen))

    def extent(self, sites: int = 1) -> str:
        return counted(self.count, "station")


def _centres(first: float, last: float, step: float) -> np.ndarray:
    """Return the centres of equal cells, of about this size, between two edges."""
    count = max(MIN_SIDE, round((last - first) / step))
    return first + (np.arange(count) + 0.5) * (last - first) / count


def grid_behind(domain: Domain) -> Domain:
    """Return the domain on which a network works, which for points is their latent grid."""
    return domain.latent_grid if isinstance(domain, Points) else domain


def places_of(tidy: "xr.Dataset") -> Places:
    """Return the domain of a tidy Dataset of maps, of a mesh, or of sites that form a network."""
    if POINTS not in tidy.attrs:
        return Grid.of(tidy)
    return Stations.of(tidy) if "site" in tidy.dims else Points.of(tidy)
