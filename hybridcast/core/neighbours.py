"""Interpolation between scattered positions, from each target's nearest sources.

Positions are (..., 3) vectors, on the unit sphere or in a plane. The cost is linear in their number.
"""

from typing import NamedTuple

import numpy as np

# The kriging systems of this many targets are solved together.
BLOCK = 4096


class Neighbours(NamedTuple):
    """The (*target, neighbour) sources that make up each target's value, nearest first, and their weights."""

    indices: np.ndarray
    weights: np.ndarray

    def interpolate(self, values: np.ndarray) -> np.ndarray:
        """Turn (..., source) values into (..., *target) ones."""
        return (values[..., self.indices] * self.weights).sum(-1)

    def mean_of_known(self, values: np.ndarray) -> np.ndarray:
        """Interpolate from those neighbours that have a value, or give NaN. The weights must not be negative."""
        with np.errstate(invalid="ignore"):
            return (self.interpolate(np.nan_to_num(values)) / self.interpolate(~np.isnan(values))).astype(values.dtype)


def nearest(sources: np.ndarray, targets: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the (*target, neighbour) distances and positions of the nearest sources, at most `count` of them."""
    from scipy.spatial import KDTree  # Every command imports the domains, and few need SciPy.

    return KDTree(sources).query(targets, list(range(1, min(count, len(sources)) + 1)))


def inverse_distance(sources: np.ndarray, targets: np.ndarray, count: int) -> Neighbours:
    """Weight the neighbours by the inverse fourth power of their distance, so that the nearest few decide."""
    distances, indices = nearest(sources, targets, count)
    relative = distances / distances[..., -1:].clip(min=1e-12)
    weights = (relative + 0.05) ** -4
    return Neighbours(indices, (weights / weights.sum(-1, keepdims=True)).astype(np.float32))


def kriging(sources: np.ndarray, targets: np.ndarray, count: int, nugget: float) -> Neighbours:
    """Weight the neighbours by ordinary kriging, which follows a field's slope and discounts clustered sources.

    The covariance is Matérn's of order 5/2, whose length is the distance to the farthest neighbour. The `nugget` is the
    variance of a source's own noise beside that of the field, and a larger one smooths more.
    """
    distances, indices = nearest(sources, targets.reshape(-1, 3), count)
    weights = np.empty(indices.shape, np.float32)
    for start in range(0, len(indices), BLOCK):
        block = slice(start, start + BLOCK)
        length = distances[block, -1:].clip(min=1e-12)
        around = (sources[indices[block]] - sources[indices[block, :1]]) / length[..., None]
        apart = np.linalg.norm(around[:, :, None] - around[:, None], axis=-1)
        covariance = _matern(apart) + nugget * np.eye(indices.shape[1])
        sides = np.stack([_matern(distances[block] / length), np.ones(distances[block].shape)], axis=-1)
        simple, of_mean = np.moveaxis(np.linalg.solve(covariance, sides), -1, 0)
        # The amount by which the weights fall short of 1 is given to the neighbourhood's mean.
        weights[block] = simple + (1 - simple.sum(-1, keepdims=True)) * of_mean / of_mean.sum(-1, keepdims=True)
    shape = *targets.shape[:-1], -1
    return Neighbours(indices.reshape(shape), weights.reshape(shape))


def _matern(distances: np.ndarray) -> np.ndarray:
    scaled = np.sqrt(5) * distances
    return (1 + scaled + scaled**2 / 3) * np.exp(-scaled)
