"""Where the cells of a map lie."""

from dataclasses import dataclass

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

    def __str__(self) -> str:
        north, east = ("latitude", "longitude") if self.geographic else ("y", "x")
        return (
            f"{self.shape[0]} × {self.shape[1]} cells, {north} {self.north.min():g} to {self.north.max():g}, "
            f"{east} {self.east[0, 0]:g} to {self.east[0, -1]:g}"
        )
