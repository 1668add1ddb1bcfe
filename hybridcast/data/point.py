"""The cell of a grid at a point."""

from collections.abc import Sequence

import numpy as np

from hybridcast.data.grid import Grid
from hybridcast.errors import UserError

# Of the distance to a cell's farthest neighbour: a little more than to its own corner.
REACH = 0.6


def find_cell(grid: Grid, at: Sequence[float] | None, key: str = "at") -> tuple[int, int]:
    """The row and column nearest to a latitude and longitude or, on a grid without those, a y and x."""
    if at is None:
        return grid.shape[0] // 2, grid.shape[1] // 2
    form = "[latitude,longitude]" if grid.geographic else "[y,x]"
    try:
        north, east = (float(value) for value in np.ravel(at))
    except (TypeError, ValueError):
        raise UserError(f"{key}={at} must be two numbers: {form}.") from None
    cells = _positions(grid, grid.north, grid.east)
    distances = np.nan_to_num(np.linalg.norm(cells - _positions(grid, north, east), axis=-1), nan=np.inf)
    # The cells of a pole lie in one place, and the longitude chooses among them.
    nearest = np.where(distances <= distances.min() + 1e-9, abs((grid.east - east + 180) % 360 - 180), np.inf)
    row, column = (int(each) for each in np.unravel_index(nearest.argmin(), grid.shape))
    around = cells[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2] - cells[row, column]
    inside = distances[row, column] <= REACH * np.nanmax(np.linalg.norm(around, axis=-1), initial=1e-6)
    if not inside or (grid.geographic and abs(north) > 90):
        raise UserError(f"{key}=[{north:g},{east:g}] lies outside the grid ({grid}). Give a {form} within it.")
    return row, column


def _positions(grid: Grid, north: np.ndarray | float, east: np.ndarray | float) -> np.ndarray:
    """Points in space, between which distances know nothing of the date line or of a convention for longitudes."""
    if not grid.geographic:
        return np.stack([north, east], axis=-1)
    north, east = np.radians(north, dtype=float), np.radians(east, dtype=float)
    return np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], axis=-1)
