"""Where the cells of a map lie."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

# Of a cell's width: coordinates stored as float32 or rounded by another program still match.
TOLERANCE = 0.01


@dataclass(frozen=True, eq=False)
class Grid:
    """(y, x) arrays. `north` and `east` are degrees where the grid is `geographic`, else the files' own y and x."""

    north: np.ndarray
    east: np.ndarray
    area: np.ndarray
    geographic: bool
    periodic: bool

    @classmethod
    def of(cls, tidy: xr.Dataset) -> "Grid":
        geographic = "latitude" in tidy.coords
        north, east = (tidy["latitude"], tidy["longitude"]) if geographic else xr.broadcast(tidy["y"], tidy["x"])
        return cls(north.to_numpy(), east.to_numpy(), tidy["area"].to_numpy(), geographic, bool(tidy.attrs["periodic"]))

    @property
    def shape(self) -> tuple[int, int]:
        return self.area.shape[0], self.area.shape[1]

    def rim(self, cells: int) -> np.ndarray:
        """Whether each cell is within so many of an edge. A grid that goes round the globe has none in the east."""
        row, column = (np.minimum(np.arange(size), np.arange(size)[::-1]) < cells for size in self.shape)
        return row[:, None] | (column & (not self.periodic))

    def matches(self, other: "Grid") -> bool:
        if self.shape != other.shape:
            return False
        across = self.east - other.east
        if self.geographic:
            across = (across + 180) % 360 - 180
        cell = max(np.ptp(self.north) / self.shape[0], 1e-3)
        return bool(np.hypot(self.north - other.north, across).max() <= TOLERANCE * cell)

    def find(self, part: "Grid") -> tuple[np.ndarray, np.ndarray] | None:
        """Return the rows and the columns at which another grid's cells lie in this one, or None if some don't."""

        def nearest(among: Any, cell: tuple[int, int]) -> int:
            across = self.east[among] - part.east[cell]
            across = (across + 180) % 360 - 180 if self.geographic else across
            return int(np.nan_to_num(np.hypot(self.north[among] - part.north[cell], across), nan=np.inf).argmin())

        # One cell is sought in the whole grid, and the others in its row and its column.
        y, x = divmod(int(np.isfinite(part.north + part.east).argmax()), part.shape[1])
        row, column = divmod(nearest(..., (y, x)), self.shape[1])
        rows = np.array([nearest(np.s_[:, column], (each, x)) for each in range(part.shape[0])])
        columns = np.array([nearest(row, (y, each)) for each in range(part.shape[1])])
        block = np.ix_(rows, columns)
        found = replace(self, north=self.north[block], east=self.east[block], area=self.area[block])
        return (rows, columns) if part.matches(found) else None

    def __str__(self) -> str:
        north, east = ("latitude", "longitude") if self.geographic else ("y", "x")
        return (
            f"{self.shape[0]} × {self.shape[1]} cells, {north} {self.north.min():g} to {self.north.max():g}, "
            f"{east} {self.east[0, 0]:g} to {self.east[0, -1]:g}"
        )
