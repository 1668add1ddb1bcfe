"""The areas that the cells of two grids share, which are the weights of conservative regridding."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from hybridcast.core.domain import normalised
from hybridcast.core.regridding.cells import Cells, Rectilinear, polygon_areas

# This many pairs of cells are clipped at once.
PAIRS = 2**15
# A parallel is not a great circle, so a cell between two parallels is cut into strips STRIP_DEGREES wide, or wider if
# a grid would have more than MAX_STRIPS.
STRIP_DEGREES, MAX_STRIPS = 0.125, 2**19


def overlaps(source: Cells, target: Cells) -> sparse.csr_array:
    """Compute the (target, source) areas of overlap.

    They are exact between two rectilinear grids. Any other cell is a polygon whose sides are great circles.
    """
    if not (isinstance(source, Rectilinear) and isinstance(target, Rectilinear)):
        most = max(1, MAX_STRIPS // max(source.north.size, target.north.size))
        (sources, source_strips), (targets, target_strips) = _strips(source, most), _strips(target, most)
        areas = _polygon_overlaps(sources, targets).tocoo()
        cells = areas.row // target_strips, areas.col // source_strips
        return sparse.csr_array((areas.data, cells), shape=(target.north.size, source.north.size))
    (source_y, source_x), (target_y, target_x) = source.measures, target.measures
    turns = 2 * np.pi * np.arange(-2, 3) if source.geographic else [0]
    columns = sum(_interval_overlaps(source_x + turn, target_x) for turn in turns)
    return sparse.csr_array(sparse.kron(_interval_overlaps(source_y, target_y), columns, format="csr"))


def _interval_overlaps(source: np.ndarray, target: np.ndarray) -> sparse.csr_array:
    """Compute the (target, source) lengths that the intervals between two sets of increasing edges share."""
    edges = np.union1d(source, target)
    edges = edges[(edges >= max(source[0], target[0])) & (edges <= min(source[-1], target[-1]))]
    rows, columns = (np.searchsorted(each, edges[:-1], side="right") - 1 for each in (target, source))
    return sparse.csr_array((np.diff(edges), (rows, columns)), shape=(len(target) - 1, len(source) - 1))


def _strips(cells: Cells, most: int) -> tuple[np.ndarray, int]:
    """Return the corners of the polygons that make up the cells, and their number per cell, which is up to `most`."""
    if not isinstance(cells, Rectilinear):
        return cells.corners, 1
    count = min(most, math.ceil(np.diff(cells.x_edges).max() / STRIP_DEGREES))
    edges = np.interp(np.arange(len(cells.x) * count + 1) / count, np.arange(len(cells.x_edges)), cells.x_edges)
    return Rectilinear(cells.y, (edges[1:] + edges[:-1]) / 2, True, False, (cells.y_edges, edges)).corners, count


def _polygon_overlaps(source: np.ndarray, target: np.ndarray) -> sparse.csr_array:
    """Compute the (target, source) areas that two sets of convex (cell, corner, 3) polygons share."""
    inward = np.cross(target, np.roll(target, -1, axis=1) - target) * np.sign(polygon_areas(target))[:, None, None]
    # A cell at a pole has a side of no length, which rounding would give a direction.
    inward[np.linalg.norm(inward, axis=-1) < 1e-12] = 0
    found = [(np.empty(0), np.empty(0, int), np.empty(0, int))]
    for rows, columns in _neighbours(source, target):
        outside = np.einsum("psi,pci->psc", inward[rows], source[columns]) < 0
        meet = ~outside.all(axis=2).any(axis=1)
        rows, columns, cut = rows[meet], columns[meet], outside[meet].any(axis=(1, 2))
        areas = np.empty(len(rows))
        areas[~cut] = polygon_areas(source[columns[~cut]])
        areas[cut] = polygon_areas(clipped(source[columns[cut]], inward[rows[cut]]))
        found.append((np.abs(areas), rows, columns))
    areas, rows, columns = map(np.concatenate, zip(*found, strict=True))
    return sparse.csr_array((areas, (rows, columns)), shape=(len(target), len(source)))


def _circles(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return which cells have a usable shape, and the centres and radii of the balls that hold those."""
    centres = normalised(corners.mean(axis=1))
    radii = np.linalg.norm(corners - centres[:, None], axis=-1).max(axis=1)
    usable = np.flatnonzero(np.abs(polygon_areas(corners)) > 0)
    return usable, centres[usable], radii[usable]


def _neighbours(source: np.ndarray, target: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield blocks of the targets and the sources that are near enough to overlap."""
    (sources, source_centres, source_radii), (targets, centres, radii) = _circles(source), _circles(target)
    sizes = np.log2(source_radii / source_radii.max()).astype(int)
    # Sources are searched by size, since the largest cells' radius would find too many of the smallest.
    for size in np.unique(sizes):
        alike = np.flatnonzero(sizes == size)
        tree, reach = KDTree(source_centres[alike], balanced_tree=False), radii + source_radii[alike].max()
        counts = tree.query_ball_point(centres, reach, return_length=True)
        for block in np.split(np.arange(len(targets)), np.flatnonzero(np.diff(counts.cumsum() // PAIRS)) + 1):
            rows = block.repeat(counts[block])
            columns = alike[np.concatenate(tree.query_ball_point(centres[block], reach[block])).astype(int)]
            apart = np.linalg.norm(centres[rows] - source_centres[columns], axis=-1)
            near = apart <= radii[rows] + source_radii[columns]
            yield targets[rows[near]], sources[columns[near]]


def clipped(polygons: np.ndarray, inward: np.ndarray) -> np.ndarray:
    """Cut (pair, corner, 3) polygons by great circles with these (pair, side, 3) normals, as Sutherland and Hodgman do.

    Each cut may add a corner. A polygon with fewer corners than the array has room for repeats its last corner.
    """
    for side in range(inward.shape[1]):
        height = np.einsum("pci,pi->pc", polygons, inward[:, side])
        following, next_height = np.roll(polygons, -1, axis=1), np.roll(height, -1, axis=1)
        crosses = (height >= 0) != (next_height >= 0)
        share = np.divide(height, height - next_height, out=np.zeros_like(height), where=crosses)
        crossings = polygons + share[..., None] * (following - polygons)
        slots = len(polygons), 2 * polygons.shape[1]
        candidates = np.stack([polygons, crossings], axis=2).reshape(*slots, 3)
        kept = np.stack([height >= 0, crosses], axis=2).reshape(slots)
        counts = kept.sum(axis=1, keepdims=True)
        ranks = np.minimum(np.arange(counts.max(initial=3)), (counts - 1).clip(0))
        order = np.take_along_axis(np.argsort(~kept, axis=1, kind="stable"), ranks, axis=1)
        polygons = candidates[np.arange(len(order))[:, None], order]
    return normalised(polygons)
