"""The areas that a mesh's points stand for: from its polygons, or from the Voronoi cells of the points alone.

Positions are (..., 3) vectors, on the unit sphere or in a plane. Cells are small, and so count as flat.
"""

import numpy as np

from hybridcast.core.points import Points

# A triangle whose circle has a radius of over so many spacings bridges a hole, or lies along the edge.
WIDEST_CIRCLE = 2.0
# A point at the edge keeps at least this share of the square of its spacing.
LEAST_SHARE = 0.02


def polygon_areas(corners: np.ndarray) -> np.ndarray:
    """Measure (polygon, corner, 3) polygons. One with fewer corners repeats its first or its last."""
    spokes = corners - corners[:, :1]
    return np.linalg.norm(np.cross(spokes[:, :-1], spokes[:, 1:]).sum(1), axis=-1) / 2


def node_areas(nodes: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Share each face's area equally among its corners. `faces` are (face, corner) nodes, with −1 for none."""
    is_corner = faces >= 0
    shares = polygon_areas(nodes[np.where(is_corner, faces, faces[:, :1])]) / is_corner.sum(1)
    return np.bincount(faces[is_corner], np.repeat(shares, is_corner.sum(1)), len(nodes))


def voronoi_areas(points: Points) -> np.ndarray:
    """Measure the places that are nearer to each point than to any other, up to the mesh's edges and holes.

    Points that coincide share their cell. Those that span no area, as along a line, all weigh the same.
    """
    from scipy.spatial import QhullError

    rounded = np.round(points.vectors / (1e-4 * points.spacings.min()))
    _, first, inverse, copies = np.unique(rounded, axis=0, return_index=True, return_inverse=True, return_counts=True)
    vectors, spacings = points.vectors[first], points.spacings[first]
    try:
        triangles = _triangulation(vectors, points.geographic)
    except (QhullError, ValueError):
        return np.ones(points.count)
    corners = vectors[triangles]
    # Each corner's opposite side, and the cotangent of its angle.
    sides = np.roll(corners, -1, axis=1) - np.roll(corners, 1, axis=1)
    squares, areas = (sides**2).sum(-1), polygon_areas(corners)
    kept = np.sqrt(squares.prod(1)) < 4 * areas * WIDEST_CIRCLE * spacings[triangles].mean(1)
    triangles, squares, areas = triangles[kept], squares[kept], areas[kept]
    cotangents = (squares.sum(1, keepdims=True) - 2 * squares) / (4 * areas[:, None])
    # A corner's part of a triangle lies along its own two sides (Meyer et al. 2003).
    halves = squares * cotangents / 8
    cells = np.bincount(triangles.ravel(), (halves.sum(1, keepdims=True) - halves).ravel(), len(vectors))
    cells = np.where(cells == 0, spacings**2, np.maximum(cells, LEAST_SHARE * spacings**2))
    return (cells / copies)[inverse.ravel()]


def _triangulation(vectors: np.ndarray, on_sphere: bool) -> np.ndarray:
    """Return Delaunay's (triangle, 3) corners."""
    from scipy.spatial import ConvexHull, Delaunay

    centre = vectors.mean(0)
    if not on_sphere:
        return Delaunay((vectors - centre)[:, :2]).simplices
    if (vectors @ centre).min() <= 1e-6:
        return ConvexHull(vectors).simplices
    # The stereographic projection keeps circles, and so the triangles, and has more digits for a small region.
    axes = np.linalg.svd(centre[None])[2]
    heights = np.abs(vectors @ axes[0])
    return Delaunay(vectors @ axes[1:].T / (1 + heights[:, None])).simplices
