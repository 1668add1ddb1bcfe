"""The pictures of values at points, in which each pixel shows its nearest point."""

from functools import cached_property, lru_cache

import numpy as np
from matplotlib.axes import Axes

from hybridcast.core.domain import wrap_longitude
from hybridcast.core.neighbours import Neighbours, kriging
from hybridcast.core.points import Points
from hybridcast.report.style import INK

PIXELS = 120_000
# So few points are each marked with a dot.
MAX_DOTS = 600
CONTOUR_NEIGHBOURS, CONTOUR_NUGGET = 6, 0.02


class PointPicture:
    """A fine `grid` around some points. Pixels that are far from all, as land is from an ocean's mesh, are blank."""

    def __init__(self, points: Points) -> None:
        self.points, self.grid = points, points.grid_around(points.spacing, PIXELS, fineness=30)
        self.pixels = points.as_vectors(self.grid.north, self.grid.east)
        self.nearest, self.is_covered = points.covers(self.pixels)
        self.east = wrap_longitude(points.east[0], self.grid.east.mean() - 180) if points.geographic else points.east[0]

    def cells(self, values: np.ndarray) -> np.ndarray:
        """Turn (1, point) values into the (y, x) picture of their Voronoi cells."""
        return np.where(self.is_covered, values[0, self.nearest], np.nan)

    @cached_property
    def _neighbours(self) -> Neighbours:
        return kriging(self.points.vectors, self.pixels, CONTOUR_NEIGHBOURS, CONTOUR_NUGGET)

    def smooth(self, values: np.ndarray) -> np.ndarray:
        """Interpolate (1, point) values to the pixels, for contours."""
        return np.where(self.is_covered, self._neighbours.interpolate(values[0]), np.nan)

    def pixel(self, point: int) -> tuple[int, int]:
        """Return the row and the column of a point."""
        row = np.abs(self.grid.north[:, 0] - self.points.north[0, point]).argmin()
        return int(row), int(np.abs(self.grid.east[0] - self.east[point]).argmin())

    def draw_dots(self, axes: Axes) -> None:
        if self.points.count <= MAX_DOTS:
            axes.scatter(self.east, self.points.north[0], 1.5, INK, linewidths=0, zorder=3)


@lru_cache(maxsize=2)
def picture_of(points: Points) -> PointPicture:
    return PointPicture(points)
