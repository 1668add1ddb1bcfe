"""The drawing of a field on its grid, with coastlines, coordinates and the right aspect."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection, QuadMesh
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import FuncFormatter, MaxNLocator

from hybridcast.core.domain import EARTH_RADIUS_KM, Grid, Places, unit_vectors, wrap_longitude
from hybridcast.report.coastlines import shores
from hybridcast.report.style import BACKDROP, INK

P = TypeVar("P", bound=Places)

# A figure has no pixels for more rows or columns than this.
MAX_CELLS = 480
# Beyond this many rows or columns, the cells are too small to see, and filled contours would only cost time.
MAX_SMOOTHED = 200
# To find a point on a projected grid, the search starts from the nearest of SEEDS² sample cells.
SEEDS = 16
# A map of sites has a margin of this share of their extent, and of at least so many degrees.
MARGIN, MIN_MARGIN = 0.06, 0.3


def thinning(grid: Places) -> tuple[slice, slice]:
    """Return the rows and columns that are drawn. Points are all kept."""
    every = slice(None, None, math.ceil(max(grid.shape) / MAX_CELLS) if isinstance(grid, Grid) else 1)
    return every, every


@lru_cache(maxsize=4)
def thinned(grid: P) -> P:
    cells = thinning(grid)
    return replace(grid, north=grid.north[cells], east=grid.east[cells], area=grid.area[cells])


def latitude(degrees: float) -> str:
    side = "N" if degrees > 0 else "S"
    return f"{abs(round(degrees, 4)):g}°{side}" if degrees else "0°"


def longitude(degrees: float) -> str:
    east = round((degrees + 180) % 360 - 180, 4)
    side = "E" if east > 0 else "W"
    return f"{abs(east):g}°{side}" if east not in (0, -180) else f"{abs(east):g}°"


def place(grid: Places, row: int, column: int) -> str:
    north, east = float(grid.north[row, column]), float(grid.east[row, column])
    return f"{latitude(round(north, 2))} {longitude(round(east, 2))}" if grid.geographic else f"y={north:g} x={east:g}"


def rectilinear(grid: Places) -> bool:
    return bool((grid.north == grid.north[:, :1]).all() and (grid.east == grid.east[:1]).all())


def centred(grid: P) -> tuple[P, np.ndarray]:
    """Turn a global grid so that its seam is the date line. Also return the columns in their new order."""
    columns = np.arange(grid.shape[1])
    if not (grid.periodic and grid.geographic and rectilinear(grid)):
        return grid, columns
    east = wrap_longitude(grid.east, -180)
    columns = np.argsort(east[0])
    return replace(grid, north=grid.north[:, columns], east=east[:, columns], area=grid.area[:, columns]), columns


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


@lru_cache(maxsize=4)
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


def _centres(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Return where the middles of the columns and of the rows are drawn."""
    if rectilinear(grid):
        return grid.east[0], grid.north[:, 0]
    return np.arange(grid.shape[1]), np.arange(grid.shape[0])


def draw_map(axes: Axes, grid: Grid, values: np.ndarray, **colours: Any) -> QuadMesh:
    """Draw (y, x) values with their coordinates. The `colours` are pcolormesh's arguments."""
    mesh = draw_cells(axes, grid, values, **colours)
    axes.set_box_aspect(height_to_width(grid))
    draw_coordinates(axes, grid)
    return mesh


def draw_cells(axes: Axes, grid: Grid, values: np.ndarray, **colours: Any) -> QuadMesh:
    """Draw (y, x) values under the coastlines. A projected or rotated grid is drawn in its own rows and columns."""
    x, y, _ = _plane(grid)
    axes.grid(False)
    mesh = axes.pcolormesh(x, y, values, rasterized=True, **colours)
    _frame(axes, grid)
    return mesh


def grid_around(north: np.ndarray, east: np.ndarray) -> Grid:
    """Return a coarse grid that holds some places with a margin. It may cross the date line."""
    around = np.sort(east % 360)
    west = around[np.diff(around, prepend=around[-1] - 360).argmax()]
    spans = np.array([[north.min(), north.max()], [west, wrap_longitude(east % 360, west).max()]])
    spans += max(MIN_MARGIN, MARGIN * np.ptp(spans, axis=1).max() / 2) * np.array([-1, 1])
    edges = [np.linspace(first, last, SEEDS + 1) for first, last in (spans[0].clip(-90, 90), spans[1])]
    rows, columns = np.meshgrid(*((each[1:] + each[:-1]) / 2 for each in edges), indexing="ij")
    return Grid(rows, columns, np.ones_like(rows), geographic=True, periodic=False)


def draw_sites(
    axes: Axes, grid: Grid, north: np.ndarray, east: np.ndarray, values: np.ndarray, width: float, **colours: Any
) -> PathCollection:
    """Draw a dot for each site on the `grid_around` them, in a figure of this width. The lowest values lie on top."""
    order = np.argsort(-values)
    x = wrap_longitude(east, grid.east.mean() - 180)
    size = width * np.clip(80 / math.sqrt(len(values)), 1, 9)
    dots = axes.scatter(
        x[order], north[order], size, values[order], edgecolors=INK, linewidths=0.3, zorder=3, **colours
    )
    axes.grid(False)
    _frame(axes, grid)
    axes.set_box_aspect(height_to_width(grid))
    draw_coordinates(axes, grid)
    return dots


def _frame(axes: Axes, grid: Grid) -> None:
    """Bound the axes by the grid's edges, and draw the coastlines within them."""
    x, y, _ = _plane(grid)
    axes.spines[:].set_visible(True)
    axes.set(xlim=x[[0, -1]], ylim=y[[0, -1]])
    if (coast := coastline(grid)) is not None:
        axes.add_artist(PathPatch(coast, fill=False, edgecolor=INK, linewidth=0.6, joinstyle="round", zorder=2.5))


def _to_the_edges(grid: Grid, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return x, y and values for contours, with the outer cells' values repeated at the map's edges."""
    (x_edges, y_edges, _), (x, y) = _plane(grid), _centres(grid)
    padded = np.ma.masked_invalid(np.pad(values, 1, mode="edge"))
    return np.r_[x_edges[0], x, x_edges[-1]], np.r_[y_edges[0], y, y_edges[-1]], padded


def fill_contours(axes: Axes, grid: Grid, values: np.ndarray, levels: np.ndarray, **colours: Any) -> None:
    """Cover the cells with colours that are interpolated between them. Cells beside missing ones still show."""
    if max(grid.shape) <= MAX_SMOOTHED and np.isfinite(values).any():
        axes.contourf(*_to_the_edges(grid, values), levels, **colours)


def draw_contours(axes: Axes, grid: Grid, values: np.ndarray, levels: np.ndarray, colour: str) -> None:
    """Draw lines of equal value, and label every other level."""
    if not np.isfinite(values).any():
        return
    lines = axes.contour(*_to_the_edges(grid, values), levels, colors=colour, linewidths=0.6, linestyles="solid")
    for level, pieces in list(zip(levels, lines.allsegs, strict=True))[::2]:
        # matplotlib's own labels take longer than all the rest of a map.
        longest = max(pieces, key=len, default=np.zeros((0, 2)))
        if len(longest) > min(grid.shape) / 2:
            words = f"{level:z.6g}".replace("-", "−")
            x, y = longest[len(longest) // 2]
            axes.text(x, y, words, size=6.5, ha="center", va="center", bbox=BACKDROP, clip_on=True)


def hatch_cells(axes: Axes, grid: Grid, marked: np.ndarray) -> None:
    """Hatch the marked cells. Each is given by its four corners, so that the hatching ends at its edges."""
    if marked.any():
        x, y = (edges.repeat(2)[1:-1] for edges in _plane(grid)[:2])
        corners = marked.repeat(2, axis=0).repeat(2, axis=1).astype(float)
        axes.contourf(x, y, corners, [0.5, 1.5], colors=[(1, 1, 1, 0.3)], hatches=["///"])


def mark_cell(axes: Axes, grid: Grid, row: int, column: int) -> None:
    x, y = _centres(grid)
    cross: dict[str, Any] = {"color": "white", "markeredgecolor": "black", "markeredgewidth": 0.9, "markersize": 8}
    axes.plot(x[column], y[row], "X", clip_on=False, zorder=4, **cross)


def draw_coordinates(axes: Axes, grid: Grid, north: bool = True, east: bool = True) -> None:
    """Label the two axes, or one of them. A projected grid gets parallels and meridians where it would get both."""
    x, y, _ = _plane(grid)
    for axis, edges, label, name, wanted in (
        (axes.xaxis, x, longitude, "x", east),
        (axes.yaxis, y, latitude, "y", north),
    ):
        if not (wanted and rectilinear(grid)):
            axis.set_ticks([])
        elif grid.geographic:
            steps = [1, 1.5, 3, 4.5, 6, 9, 10] if np.ptp(edges) > 60 else [1, 2, 5, 10]
            # A label at the very edge would run into that of the next map.
            inner = np.interp([0.03, 0.97] if name == "x" else [0, 1], [0, 1], edges[[0, -1]])
            ticks = [tick for tick in MaxNLocator(4, steps=steps).tick_values(*inner) if inner[0] <= tick <= inner[1]]
            axis.set_ticks(ticks, list(map(label, ticks)))
        else:
            axis.set_major_locator(MaxNLocator(3))
            axis.set_major_formatter(FuncFormatter(lambda value, _, name=name: f"{name}={value:g}"))
    if north and east and not rectilinear(grid):
        _graticule(axes, grid)


@lru_cache(maxsize=4)
def coastline(grid: Grid) -> Path | None:
    """Return the shores on a map of the grid, in the coordinates in which it is drawn."""
    if not grid.geographic or min(grid.shape) < 2:
        return None
    x_edges, y_edges, _ = _plane(grid)
    east, north, _, joined = shores(np.nanmax([0, *(grid.shape[axis] * spacing_km(grid, axis) for axis in (0, 1))]))
    if rectilinear(grid):
        x, y = wrap_longitude(east, x_edges[[0, -1]].mean() - 180), north
        inside = (x >= x_edges[0]) & (x <= x_edges[-1]) & (y >= y_edges[0]) & (y <= y_edges[-1])
        drawn = (inside[1:] | inside[:-1]) & (np.abs(np.diff(x)) < 180)
    else:
        y, x = _in_rows_and_columns(grid, unit_vectors(north, east)).T
        drawn = np.hypot(np.diff(x), np.diff(y)) < max(grid.shape) / 3  # A longer line crosses the grid's seam.
    drawn &= joined[:-1]
    continues = np.r_[False, drawn]
    kept = continues | np.r_[drawn, False]
    codes = np.where(continues, Path.LINETO, Path.MOVETO)
    return Path(np.column_stack([x, y])[kept], codes[kept]) if kept.any() else None


def _in_rows_and_columns(grid: Grid, points: np.ndarray) -> np.ndarray:
    """Return the fractional (point, 2) row and column of (point, 3) unit vectors, or NaN beyond the grid.

    A checkpoint knows its cells' positions but not their projection, so this inverts them by Newton's method.
    """
    cells, last = unit_vectors(grid.north, grid.east), np.array(grid.shape) - 1
    slopes = np.stack(np.gradient(cells, axis=(0, 1)), axis=-1)
    known = np.isfinite(slopes).all((2, 3)) & np.isfinite(cells).all(2)
    found = np.full((len(points), 2), np.nan)
    if not known.any():
        return found
    inverses = np.linalg.pinv(np.nan_to_num(slopes))
    seeds = np.argwhere(known)
    seeds = seeds[np.random.default_rng(0).permutation(len(seeds))[: SEEDS**2]]
    middle = cells[known].mean(0)
    near = points @ middle >= (cells[known] @ middle).min() - np.linalg.norm(slopes[known], axis=1).max()
    points = points[near]
    positions = seeds[(points.astype("f4") @ cells[tuple(seeds.T)].T.astype("f4")).argmax(1)].astype(float)
    for _ in range(6):
        cell = np.rint(np.nan_to_num(positions)).clip(0, last).astype(int)
        offsets = points - cells[tuple(cell.T)]
        positions = cell + np.einsum("pij,pj->pi", inverses[tuple(cell.T)], offsets)
    reach = 2 * np.linalg.norm(slopes[tuple(cell.T)], axis=(1, 2))
    arrived = (np.abs(positions - cell) <= 1).all(1) & (np.linalg.norm(offsets, axis=1) <= reach)
    found[near] = np.where(arrived[:, None], positions, np.nan)
    return found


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
        lines = axes.contour(degrees, levels, colors=INK, linewidths=0.4, linestyles="dotted")
        for text in axes.clabel(lines, fmt=label, fontsize=7):
            text.set_bbox(BACKDROP)
