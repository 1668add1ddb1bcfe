"""The domain: the places that one time step of a record covers, such as a site or the cells of a grid."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from hybridcast.core.errors import counted

if TYPE_CHECKING:
    import xarray as xr

# Grids match within this fraction of a cell, which allows for float32 and for another program's rounding.
TOLERANCE = 0.01
# A point is in a cell within this fraction of the way to its farthest neighbour: a little beyond its own corner.
REACH = 0.6
# A grid crosses the seam of its longitudes if they leave a gap of more degrees than this.
SEAM = 90
EARTH_RADIUS_KM = 6371.0
POSITION_UNITS = {"latitude": "degrees_north", "longitude": "degrees_east"}


class Domain(ABC):
    """What one time step covers: a `Site`, or the `Places` of a map. Values are (..., variable, *shape)."""

    dims: ClassVar[tuple[str, ...]]
    noun: ClassVar[str]  # What messages call data on such a domain.
    weighting: ClassVar[str] = "weighted by area"  # How a map's places count in its scores, in words.
    # Whether a step without any value counts as observed, so that windows pass over it. Otherwise it is a gap.
    keeps_empty_steps: ClassVar[bool]

    @property
    @abstractmethod
    def weights(self) -> np.ndarray:
        """Return the (*shape) weight of each place in a spatial mean."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.weights.shape

    @abstractmethod
    def boundary(self, cells: int) -> np.ndarray:
        """Mark the (*shape) places that lie within `cells` cells of an edge."""

    @abstractmethod
    def matches(self, other: "Domain") -> bool:
        """Tell whether another domain covers the same places in the same order."""

    @abstractmethod
    def place(self, site: str, position: tuple[int, ...]) -> str:
        """Name the place of the value at a position in a site's (..., *shape) array."""

    @abstractmethod
    def record_sizes(self, sites: int) -> dict[str, int]:
        """Return the name and size of the dimension along which an output lists its `sites`. Maps need none."""

    @abstractmethod
    def extent(self, sites: int) -> str:
        """Count in words the places that are covered by this number of sites' records."""

    def describe(self, sites: int) -> str:
        """Describe the places that are covered by this number of sites' records."""
        return self.extent(sites)


@dataclass(frozen=True)
class Site(Domain):
    """One station or catchment, which has a single value of each variable at each step."""

    dims = ()
    noun = "site series"
    keeps_empty_steps = True

    @property
    def weights(self) -> np.ndarray:
        return np.ones((), np.float32)

    def boundary(self, cells: int) -> np.ndarray:
        """Mark the site as lying within a boundary of any width, since it has no interior."""
        return np.array(cells > 0)

    def matches(self, other: Domain) -> bool:
        return isinstance(other, Site)

    def place(self, site: str, position: tuple[int, ...]) -> str:
        return site

    def record_sizes(self, sites: int) -> dict[str, int]:
        return {"site": sites}

    def extent(self, sites: int) -> str:
        return counted(sites, "site")

    def __str__(self) -> str:
        return self.noun


@dataclass(frozen=True, eq=False)
class Places(Domain):
    """The (y, x) centres and areas of a map's places. Centres are in degrees if `geographic`, else the files' y and x.

    A map is `periodic` if its last column is the neighbour of its first.
    """

    north: np.ndarray
    east: np.ndarray
    area: np.ndarray
    geographic: bool
    periodic: bool

    dims = ("y", "x")
    noun = "maps"
    keeps_empty_steps = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.area.shape[0], self.area.shape[1]

    @property
    def weights(self) -> np.ndarray:
        return self.area

    @property
    def coordinates(self) -> dict[str, np.ndarray]:
        """Return the (y, x) centres of the cells, under the names of their two axes."""
        north, east = ("latitude", "longitude") if self.geographic else ("y", "x")
        return {north: self.north, east: self.east}

    def place(self, site: str, position: tuple[int, ...]) -> str:
        cell = ", ".join(f"{name} {centres[position[-2:]]:g}" for name, centres in self.coordinates.items())
        return f"{cell} in {site}" if site else cell

    def record_sizes(self, sites: int) -> dict[str, int]:
        return {}

    @abstractmethod
    def extent(self, sites: int = 1) -> str:
        """Count the places in words."""

    @abstractmethod
    def around(self, row: int, column: int) -> tuple[slice | np.ndarray, ...]:
        """Return the index of a place's neighbours."""

    def describe(self, sites: int) -> str:
        return str(self)

    def _west_and_east(self) -> tuple[float, float]:
        """Return the ends of the cells from west to east, which on a projected grid lie in different rows."""
        east = np.unique(self.east[np.isfinite(self.east)])
        gaps = np.diff(east)
        if self.geographic and gaps.size and gaps.max() > max(SEAM, 360 - (east[-1] - east[0])):
            return east[gaps.argmax() + 1], east[gaps.argmax()]
        return east[0], east[-1]

    def __str__(self) -> str:
        north, east = self.coordinates
        first, last = self._west_and_east()
        return (
            f"{self.extent()}, {north} {np.nanmin(self.north):g} to {np.nanmax(self.north):g}, "
            f"{east} {first:g} to {last:g}"
        )


@dataclass(frozen=True, eq=False)
class Grid(Places):
    """Cells in rows and columns, whose neighbours in the array are their neighbours on the ground."""

    @classmethod
    def of(cls, tidy: "xr.Dataset") -> "Grid":
        geographic = "latitude" in tidy.coords
        if geographic:
            north, east = tidy["latitude"].to_numpy(), tidy["longitude"].to_numpy()
        else:
            north, east = np.meshgrid(tidy["y"].to_numpy(), tidy["x"].to_numpy(), indexing="ij")
        return cls(north, east, tidy["area"].to_numpy(), geographic, bool(tidy.attrs["periodic"]))

    def boundary(self, cells: int) -> np.ndarray:
        """Mark the (y, x) cells within `cells` of an edge. A periodic grid has no eastern or western edge."""
        row, column = (np.minimum(np.arange(size), np.arange(size)[::-1]) < cells for size in self.shape)
        return row[:, None] | (column & (not self.periodic))

    def matches(self, other: Domain) -> bool:
        if not isinstance(other, Grid) or self.shape != other.shape:
            return False
        cell = max((np.nanmax(self.north) - np.nanmin(self.north)) / self.shape[0], 1e-3)
        # Ocean models leave the coordinates of some land cells missing. The other cells decide.
        return bool(np.nanmax(self._distances(..., other.north, other.east)) <= TOLERANCE * cell)

    def find(self, part: "Grid") -> tuple[np.ndarray, np.ndarray] | None:
        """Return the rows and the columns at which another grid's cells lie in this one, or None if some don't."""

        def nearest(among: Any, cell: tuple[int, int]) -> int:
            distances = self._distances(among, part.north[cell], part.east[cell])
            return int(np.nan_to_num(distances, nan=np.inf).argmin())

        # One cell is sought in the whole grid, and the others in its row and its column.
        y, x = divmod(int(np.isfinite(part.north + part.east).argmax()), part.shape[1])
        row, column = divmod(nearest(..., (y, x)), self.shape[1])
        rows = np.array([nearest(np.s_[:, column], (each, x)) for each in range(part.shape[0])])
        columns = np.array([nearest(row, (y, each)) for each in range(part.shape[1])])
        block = np.ix_(rows, columns)
        found = replace(self, north=self.north[block], east=self.east[block], area=self.area[block])
        return (rows, columns) if part.matches(found) else None

    def _distances(self, cells: Any, north: np.ndarray, east: np.ndarray) -> np.ndarray:
        """Measure from the indexed cells to other positions in the grid's units, the short way round the globe."""
        across = self.east[cells] - east
        return np.hypot(self.north[cells] - north, wrap_longitude(across, -180) if self.geographic else across)

    def around(self, row: int, column: int) -> tuple[slice | np.ndarray, ...]:
        return slice(max(row - 1, 0), row + 2), slice(max(column - 1, 0), column + 2)

    def extent(self, sites: int = 1) -> str:
        return f"{self.shape[0]} × {self.shape[1]} cells"


def wrap_longitude(longitude: np.ndarray, west: float) -> np.ndarray:
    """Express longitudes in the range [west, west + 360)."""
    return longitude - 360 * np.floor((longitude - west) / 360)


def unit_vectors(latitude: np.ndarray | float, longitude: np.ndarray | float) -> np.ndarray:
    """Convert degrees to (..., 3) points on the unit sphere, where the poles and the date line are nothing special."""
    north, east = np.radians(latitude, dtype=float), np.radians(longitude, dtype=float)
    return np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], axis=-1)


def normalised(vectors: np.ndarray) -> np.ndarray:
    """Move (..., 3) points onto the unit sphere."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def chord(distance_km: float) -> float:
    """Return the straight distance between the unit vectors of two places that lie this far apart on a great circle."""
    return 2 * np.sin(min(distance_km / EARTH_RADIUS_KM, np.pi) / 2)
