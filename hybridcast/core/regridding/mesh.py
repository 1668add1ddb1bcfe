"""The geometry of a mesh's points: Delaunay's triangles to interpolate in, and Voronoi's cells to average over."""

from contextlib import suppress
from functools import cached_property

import numpy as np
from scipy.spatial import Delaunay, QhullError

from hybridcast.core.neighbours import nearest
from hybridcast.core.points import REACH, Points
from hybridcast.core.regridding.cells import Cells, Stencil, polygon_areas, tangents
from hybridcast.core.regridding.overlaps import PAIRS, clipped

# A triangle with a side of more than this many spacings spans a hole in the mesh, such as a continent.
LONGEST_SIDE = 3.0
# Outside the triangles, a position takes the value of a point within this many spacings.
OWN_CELL = 0.7
# A Voronoi cell is made by clipping a hexagon against this many neighbours.
NEIGHBOURS = 18
# Each hemisphere's triangulation includes the other's points up to this sine of latitude.
OVERLAP = 0.5


class Scattered(Cells):
    """Points in no order, each of which stands for the area that is nearer to it than to any other."""

    def __init__(self, points: Points) -> None:
        super().__init__(points.north, points.east, points.geographic)
        self.points = points

    def stencil(self, north: np.ndarray, east: np.ndarray) -> Stencil:
        """Interpolate linearly in the triangle around each position."""
        is_placed, closest = np.isfinite(north + east), self.nearest(north, east)
        wanted, spacings = self.points.as_vectors(np.nan_to_num(north), np.nan_to_num(east)), self.points.spacings
        inside = np.linalg.norm(wanted - self.points.vectors[closest], axis=1) <= OWN_CELL * spacings[closest]
        cells, weights = closest[:, None].repeat(3, axis=1), np.full((len(north), 3), 1 / 3)
        vertices = self._triangles_around(wanted)
        corners = self.points.vectors[vertices] - wanted[:, None]
        following = np.roll(corners, -1, axis=1)
        # A corner weighs as much as the triangle that the position makes with the other two.
        areas = np.cross(following, np.roll(corners, -2, axis=1))
        shares = (areas * areas.sum(axis=1, keepdims=True)).sum(axis=-1).clip(min=0)
        sides = np.linalg.norm(following - corners, axis=-1).max(axis=1)
        usable = (vertices[:, 0] >= 0) & (sides <= LONGEST_SIDE * spacings[vertices].max(axis=1)) & shares.any(axis=1)
        cells[usable], weights[usable] = vertices[usable], shares[usable] / shares[usable].sum(axis=1, keepdims=True)
        return Stencil(cells, weights, (inside | usable) & is_placed)

    def _triangles_around(self, wanted: np.ndarray) -> np.ndarray:
        """Return the (position, 3) points at the corners of the triangle around each position, or −1.

        Each hemisphere is projected stereographically from the other's pole, which keeps circles and so the triangles.
        A plane lies at the height 0, where that changes nothing.
        """
        vertices, points = np.full((len(wanted), 3), -1), self.points.vectors
        for sign, chosen in ((1, wanted[:, 2] >= 0), (-1, wanted[:, 2] < 0)):
            near = np.flatnonzero(sign * points[:, 2] > -OVERLAP)
            if not chosen.any() or len(near) < 3:
                continue
            flat, sought = (each[:, :2] / (1 + sign * each[:, 2:]) for each in (points[near], wanted[chosen]))
            with suppress(QhullError):  # The points may lie on a line.
                triangles = Delaunay(flat - flat[0])
                found = triangles.find_simplex(sought - flat[0])
                vertices[chosen] = np.where(found[:, None] >= 0, near[triangles.simplices[found]], -1)
        return vertices

    @cached_property
    def corners(self) -> np.ndarray:
        """Return the Voronoi cells, which at a coast end after a little more than a spacing."""
        centres, angles = self.points.vectors, np.arange(6) * np.pi / 3
        hexagon, others = np.c_[np.cos(angles), np.sin(angles)], nearest(centres, centres, NEIGHBOURS + 1)[1][:, 1:]
        blocks = []
        for rows in np.array_split(np.arange(len(centres)), len(centres) // PAIRS + 1):
            outward = hexagon @ tangents(self.north[0, rows], self.east[0, rows])
            own = centres[rows, None]
            around = own + REACH * self.points.spacings[rows, None, None] * outward
            blocks.append(clipped(around, own - centres[others[rows]]))
        most = max(block.shape[1] for block in blocks)
        return np.concatenate([np.pad(each, [(0, 0), (0, most - each.shape[1]), (0, 0)], "edge") for each in blocks])

    @cached_property
    def areas(self) -> np.ndarray:
        return np.abs(polygon_areas(self.corners))

    @property
    def widths(self) -> np.ndarray:
        return self.points.spacings
