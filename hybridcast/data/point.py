"""The cell of a grid at a point."""

from collections.abc import Sequence

import numpy as np

from hybridcast.data.grid import Grid
from hybridcast.errors import UserError

# Of the distance to a cell's farthest neighbour: a little more than to its own corner.
REACH = 0.6


def find_cell(grid: Grid, at: Sequence[float] | None, key: str = "at") -> tuple[int, int]:
    """Find the row and column nearest to [latitude, longitude], or else [y, x]. None gives the middle cell."""
    if at is None:
        return grid.shape[0] // 2, grid.shape[1] // 2
    form = "[latitude,longitude]" if grid.geographic else "[y,x]"
    try:
        north, east = (float(value) for value in np.ravel(at))
    except (TypeError, ValueError):
        raise UserError(f"{key}={at} must be two numbers: {form}.") from None
    if grid.geographic:
        cells, point = unit_vectors(grid.north, grid.east), unit_vectors(north, east)
    else:
        cells, point = np.stack([grid.north, grid.east], axis=-1), np.array([north, east])
    distances = np.nan_to_num(np.linalg.norm(cells - point, axis=-1), nan=np.inf)
    # The cells of a pole lie in one place, and the longitude chooses among them.
    nearest = np.where(distances <= distances.min() + 1e-9, abs(wrap_longitude(grid.east - east, -180)), np.inf)
    row, column = (int(each) for each in np.unravel_index(nearest.argmin(), grid.shape))
    around = cells[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2] - cells[row, column]
    inside = distances[row, column] <= REACH * np.nanmax(np.linalg.norm(around, axis=-1), initial=1e-6)
    if not inside or (grid.geographic and abs(north) > 90):
        raise UserError(f"{key}=[{north:g},{east:g}] lies outside the grid ({grid}). Give a {form} within it.")
    return row, column


def wrap_longitude(longitude: np.ndarray, west: float) -> np.ndarray:
    """Express longitudes in the range [west, west + 360)."""
    return longitude - 360 * np.floor((longitude - west) / 360)


def unit_vectors(latitude: np.ndarray | float, longitude: np.ndarray | float) -> np.ndarray:
    """Convert degrees to (..., 3) points on the unit sphere, where the poles and the date line are nothing special."""
    north, east = np.radians(latitude, dtype=float), np.radians(longitude, dtype=float)
    return np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], axis=-1)
