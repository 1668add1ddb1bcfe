"""The cells of a domain, and the one among them that is nearest to a position."""

from collections.abc import Mapping, Sequence

import numpy as np

from hybridcast.core.domain import REACH, Places
from hybridcast.core.errors import UserError
from hybridcast.core.points import Points
from hybridcast.core.regridding.cells import Cells, Curvilinear, Rectilinear
from hybridcast.core.regridding.mesh import Scattered

# Degrees by which the centres of a row or a column may differ, if they were computed in float32.
STRAIGHT = 1e-4


def cells_of(grid: Places) -> Cells:
    """Describe the cells of a grid or a mesh, which end halfway between their centres."""
    if isinstance(grid, Points):
        return Scattered(grid)
    y, x = grid.north[:, 0].astype(float), grid.east[0].astype(float)
    if not grid.geographic:
        return Rectilinear(y, x, False, False)
    if (np.abs(grid.north - y[:, None]) < STRAIGHT).all() and (np.abs(grid.east - x) < STRAIGHT).all():
        x = np.unwrap(x, period=360) if (np.diff(x) < 0).any() else x
        if (np.diff(y) > 0).all() and (np.diff(x) > 0).all():
            return Rectilinear(y, x, True, grid.periodic)
    return Curvilinear(grid.north, grid.east, grid.periodic)


def find_cells(grid: Places, positions: Mapping[str, Sequence[float]]) -> list[tuple[int, int]]:
    """Find the row and column nearest to each [latitude, longitude], or else [y, x], by the key that gives it."""
    cells, found = cells_of(grid), []
    form = "[latitude,longitude]" if grid.geographic else "[y,x]"
    for key, at in positions.items():
        try:
            north, east = (float(value) for value in np.ravel(at))
        except (TypeError, ValueError):
            raise UserError(f"{key}={at} must be two numbers: {form}.") from None
        row, column = cell = divmod(int(cells.nearest(np.array([north]), np.array([east]))[0]), grid.shape[1])
        centre, around = cells.vectors(grid.north[cell], grid.east[cell]), grid.around(row, column)
        distances = np.linalg.norm(cells.vectors(grid.north[around], grid.east[around]) - centre, axis=-1)
        distance = np.linalg.norm(cells.vectors(np.array(north), np.array(east)) - centre)
        if not distance <= REACH * np.nanmax(distances, initial=1e-6) or (grid.geographic and abs(north) > 90):
            raise UserError(f"{key}=[{north:g},{east:g}] lies outside the grid ({grid}). Give a {form} within it.")
        found.append(cell)
    return found


def find_cell(grid: Places, at: Sequence[float] | None) -> tuple[int, int]:
    """Find the row and column nearest to one position. None gives the middle cell."""
    return (grid.shape[0] // 2, grid.shape[1] // 2) if at is None else find_cells(grid, {"at": at})[0]
