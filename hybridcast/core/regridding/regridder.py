"""The regridder: sparse weights that carry values from one set of cells to other cells, or to points."""

import math
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from hybridcast.core.domain import Places
from hybridcast.core.regridding.cells import Cells, Stencil
from hybridcast.core.regridding.lookup import cells_of
from hybridcast.core.regridding.overlaps import overlaps

Method = Literal["bilinear", "conservative", "nearest", "commonest", "sum"]
# If the cells with values have less than this share of a result's weight, the overlap is only the rounding of
# coordinates, and the result is NaN.
SLIVER = 1e-4
# Codes of classes that were packed are no further than this from whole numbers.
PACKING = 0.01


class Regridder:
    """A weighted mean of the cells that have a value. A result is NaN if none of its cells has one.

    `weights` are (result, cell), both flat. Only the cells that have a weight are read.
    """

    def __init__(
        self, weights: sparse.csr_array, source_shape: tuple[int, ...], shape: tuple[int, ...], sliver: float = SLIVER
    ) -> None:
        weights.eliminate_zeros()
        self.source_shape, self.shape, self.sliver = source_shape, shape, sliver
        is_used = np.bincount(weights.indices, minlength=weights.shape[1]) > 0
        self.used, columns = np.flatnonzero(is_used), (is_used.cumsum() - 1)[weights.indices]
        self.weights = sparse.csr_array((weights.data, columns, weights.indptr), (weights.shape[0], len(self.used)))
        self.totals = self.weights.sum(axis=1)[:, None]

    @classmethod
    def of(cls, stencil: Stencil, source: Cells, shape: tuple[int, ...], sliver: float = SLIVER) -> Self:
        """Make the regridder of an interpolation. The points that aren't inside get no value."""
        points, neighbours = stencil.cells.shape
        entries = (stencil.weights * stencil.inside[:, None]).ravel(), stencil.cells.flatten()
        weights = sparse.csr_array((*entries, neighbours * np.arange(points + 1)), (points, math.prod(source.shape)))
        return cls(weights, source.shape, shape, sliver)

    @property
    def reached(self) -> np.ndarray:
        """Mark the (*shape) results that some cell contributes to."""
        return self.totals.reshape(self.shape) > 0

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Turn (..., *source_shape) values into float32 (..., *shape) results."""
        leading = values.shape[: values.ndim - len(self.source_shape)]
        used = values.reshape(*leading, math.prod(self.source_shape))[..., self.used]
        return self.of_used(used)

    def of_used(self, values: np.ndarray) -> np.ndarray:
        """Turn the (..., cell) values of the cells in `used` into float32 (..., *shape) results."""
        columns = values.reshape(math.prod(values.shape[:-1]), len(self.used)).T
        return np.ascontiguousarray(self._combine(columns).T, np.float32).reshape(*values.shape[:-1], *self.shape)

    def _combine(self, values: np.ndarray) -> np.ndarray:
        """Turn (cell, map) values into (result, map) ones."""
        sums, weights = self._sums(values)
        return np.divide(sums, weights, out=np.full(sums.shape, np.nan), where=weights > self.sliver * self.totals)

    def _sums(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the weighted sums of the values that there are, and the sums of their weights."""
        known = np.isfinite(values)
        if known.all():
            return self.weights @ values, self.totals
        return self.weights @ np.where(known, values, 0), self.weights @ known


class Summing(Regridder):
    """A weighted sum, for amounts per cell such as a population."""

    def _combine(self, values: np.ndarray) -> np.ndarray:
        sums, weights = self._sums(values)
        return np.where(weights > self.sliver * self.totals, sums, np.nan)


class Commonest(Regridder):
    """The value with the greatest weight, for classes. Of two that weigh the same, it is the lower."""

    def _combine(self, values: np.ndarray) -> np.ndarray:
        if not (np.abs(values - values.round()) > PACKING).any():
            values = values.round()
        entries = self.weights.tocoo()
        shares = entries.data / self.totals[entries.row, 0]
        results = np.full((self.weights.shape[0], values.shape[1]), np.nan)
        for result, own in zip(results.T, values.T, strict=True):
            classes, codes = np.unique(own, return_inverse=True)
            known = np.isfinite(own)[entries.col]
            places = entries.row[known], codes[entries.col[known]]
            votes = sparse.csr_array((shares[known], places), (len(result), len(classes))).tocoo()
            ranked = np.lexsort((votes.col, -votes.data.round(6), votes.row))
            winners = ranked[np.diff(votes.row[ranked], prepend=-1) > 0]
            winners = winners[votes.data[winners] > self.sliver]
            result[votes.row[winners]] = classes[votes.col[winners]]
        return results


def to_points(
    source: Places | Cells, north: ArrayLike, east: ArrayLike, method: Literal["bilinear", "nearest"] = "bilinear"
) -> Regridder:
    """Make the regridder from a grid or mesh to latitudes and longitudes of any shape, or to y and x if it has none.

    Longitudes may follow either convention. A point outside the grid's cells is not `reached`, and gets NaN.
    """
    cells = source if isinstance(source, Cells) else cells_of(source)
    north, east = np.broadcast_arrays(np.asarray(north, float), np.asarray(east, float))
    stencil = cells.stencil(north.ravel(), east.ravel())
    if method == "nearest":
        nearest = cells.nearest(north.ravel(), east.ravel())[:, None]
        stencil = Stencil(nearest, np.ones(nearest.shape), stencil.inside)
    return Regridder.of(stencil, cells, north.shape)


def to_cells(source: Cells, target: Cells, method: Method) -> Regridder:
    """Make the regridder from one grid's cells to another's."""
    if method == "bilinear" or method == "nearest":
        return to_points(source, target.north, target.east, method)
    areas = overlaps(source, target)
    if method == "sum":
        areas.data /= source.areas[areas.indices]
    kind = {"conservative": Regridder, "commonest": Commonest, "sum": Summing}[method]
    return kind(areas, source.shape, target.shape)


def to_groups(groups: np.ndarray, areas: np.ndarray, shape: tuple[int, ...]) -> Regridder:
    """Make the regridder that averages cells by area, into the results whose flat indices are their `groups`."""
    entries = areas.ravel().astype(float), (groups.ravel(), np.arange(groups.size))
    return Regridder(sparse.csr_array(entries, (math.prod(shape), groups.size)), groups.shape, shape, sliver=0)
