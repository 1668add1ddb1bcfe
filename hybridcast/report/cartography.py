"""The drawing of a field on its grid, with coordinates and the right aspect."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.ticker import FuncFormatter, MaxNLocator

from hybridcast.core.domain import Grid, unit_vectors, wrap_longitude
from hybridcast.report.style import INK

EARTH_RADIUS_KM = 6371.0
# A figure has no pixels for more rows or columns than this.
MAX_CELLS = 480


def thinning(grid: Grid) -> tuple[slice, slice]:
    """Return the rows and columns that are drawn."""
    every = slice(None, None, math.ceil(max(grid.shape) / MAX_CELLS))
    return every, every


def thinned(grid: Grid) -> Grid:
    cells = thinning(grid)
    return Grid(grid.north[cells], grid.east[cells], grid.area[cells], grid.geographic, grid.periodic)


def latitude(degrees: float) -> str:
    side = "N" if degrees > 0 else "S"
    return f"{abs(round(degrees, 4)):g}°{side}" if degrees else "0°"


def longitude(degrees: float) -> str:
    east = round((degrees + 180) % 360 - 180, 4)
    side = "E" if east > 0 else "W"
    return f"{abs(east):g}°{side}" if east not in (0, -180) else f"{abs(east):g}°"


def place(grid: Grid, row: int, column: int) -> str:
    north, east = float(grid.north[row, column]), float(grid.east[row, column])
    return f"{latitude(round(north, 2))} {longitude(round(east, 2))}" if grid.geographic else f"y={north:g} x={east:g}"


def rectilinear(grid: Grid) -> bool:
    return bool((grid.north == grid.north[:, :1]).all() and (grid.east == grid.east[:1]).all())


def spacing_km(grid: Grid, axis: int) -> float:
    """Return the area-weighted mean distance between neighbouring cells of a geographic grid, or NaN without any."""
    points = unit_vectors(grid.north, grid.east)
    arcs = 2 * np.arcsin(np.linalg.norm(np.diff(points, axis=axis), axis=-1).clip(max=2) / 2)
    weights = np.delete(grid.area, 0, axis) * np.isfinite(arcs)
    return float(EARTH_RADIUS_KM * np.nansum(arcs * weights) / np.nansum(weights)) if arcs.size else math.nan


def _edges(centres: np.ndarray) -> np.ndarray:
    if len(centres) == 1:
        return centres[0] + np.array([-0.5, 0.5])
    middles = (centres[1:] + centres[:-1]) / 2
    return np.concatenate([[2 * centres[0] - middles[0]], middles, [2 * centres[-1] - middles[-1]]])


def _plane(grid: Grid) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the edges of the columns and the rows, and how much longer a unit of y is than one of x."""
    if not rectilinear(grid):
        aspect = spacing_km(grid, 0) / spacing_km(grid, 1)
        return np.arange(grid.shape[1] + 1) - 0.5, np.arange(grid.shape[0] + 1) - 0.5, aspect if aspect > 0 else 1.0
    x, y = _edges(grid.east[0]), _edges(grid.north[:, 0])
    if not grid.geographic:
        return x, y, 1.0
    y = y.clip(-90, 90)
    return x, y, 1 / math.cos(math.radians((y[0] + y[-1]) / 2))


def height_to_width(grid: Grid) -> float:
    """Return the drawn map's height over its width. A sliver is stretched, so that it can be seen."""
    x, y, aspect = _plane(grid)
    return float(np.clip(aspect * np.ptp(y) / np.ptp(x), 1 / 8, 8))


def draw_map(axes: Axes, grid: Grid, values: np.ndarray, **colours: Any) -> QuadMesh:
    """Draw (y, x) values. The `colours` are pcolormesh's arguments.

    A projected or rotated grid is drawn in its own rows and columns, under parallels and meridians.
    """
    x, y, _ = _plane(grid)
    axes.grid(False)
    mesh = axes.pcolormesh(x, y, values, **colours)
    axes.set_box_aspect(height_to_width(grid))
    axes.spines[:].set_visible(True)
    if not rectilinear(grid):
        axes.set(xticks=[], yticks=[])
        _graticule(axes, grid)
    elif grid.geographic:
        for axis, edges, label in ((axes.xaxis, x, longitude), (axes.yaxis, y, latitude)):
            steps = [1, 1.5, 3, 4.5, 6, 9, 10] if np.ptp(edges) > 60 else [1, 2, 5, 10]
            axis.set_major_locator(MaxNLocator(4, steps=steps))
            axis.set_major_formatter(FuncFormatter(lambda value, _, label=label: label(value)))
    else:
        axes.set(xlabel="x", ylabel="y")
        axes.locator_params(nbins=3)
    return mesh


def _graticule(axes: Axes, grid: Grid) -> None:
    if min(grid.shape) < 2:
        return
    middle = np.nan_to_num(grid.east[grid.shape[0] // 2, grid.shape[1] // 2])
    across = wrap_longitude(grid.east - middle, -180)
    # Longitude jumps on the far side of a pole, where every meridian would be drawn.
    east = np.ma.masked_where(~(np.abs(across) < 150), middle + across)
    for degrees, label in ((np.ma.masked_invalid(grid.north), latitude), (east, longitude)):
        low, high = degrees.min(), degrees.max()
        locator = MaxNLocator(4, steps=[1, 2, 3, 5])
        levels = np.arange(-360, 361, 60) if high - low > 180 else locator.tick_values(low, high)
        lines = axes.contour(degrees, levels, colors=INK, linewidths=0.4, linestyles="solid")
        for text in axes.clabel(lines, fmt=label, fontsize=7):
            text.set_bbox({"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5})
