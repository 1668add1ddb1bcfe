"""Transferring values that were fitted at some points to other points, by interpolation from the nearest neighbours."""

import warnings
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from hybridcast.core.domain import Domain
from hybridcast.core.neighbours import inverse_distance
from hybridcast.core.points import Points, Stations
from hybridcast.data.statistics import Climatology

NEIGHBOURS = 6


class PointTransfer:
    """An interpolation from the `source` points to the `target` points. A point in both sets keeps its own value."""

    def __init__(self, source: Points, target: Points) -> None:
        self.source, self.target = source, target
        self.positions = source.positions_of(target)
        self.neighbours = inverse_distance(source.vectors, target.vectors, NEIGHBOURS)
        known = self.positions >= 0
        self.neighbours.indices[known, 0] = self.positions[known]
        self.neighbours.weights[known] = np.eye(self.neighbours.weights.shape[1])[0]

    def __call__(self, value: Any) -> Any:
        """Transfer each (..., 1, point) array in a value, which may be a nest of dataclasses and dictionaries."""
        if isinstance(value, np.ndarray) and value.ndim > 2 and value.shape[-2:] == self.source.shape:
            return self.neighbours.mean_of_known(value)
        if isinstance(value, dict):
            return {key: self(each) for key, each in value.items()}
        if is_dataclass(value) and not isinstance(value, type | Domain):
            return replace(value, **{each.name: self(getattr(value, each.name)) for each in fields(value) if each.init})
        return value

    def adjoint(self, weights: np.ndarray) -> np.ndarray:
        """Turn the (..., target) weights of a sum over transferred values into those of the (..., source) values."""
        summed = np.zeros((self.source.count, *weights.shape[:-1]), weights.dtype)
        for indices, shares in zip(self.neighbours.indices.T, self.neighbours.weights.T, strict=True):
            np.add.at(summed, indices, np.moveaxis(weights * shares, -1, 0))
        return np.ascontiguousarray(np.moveaxis(summed, 0, -1))


def from_neighbours(values: np.ndarray, points: Points, is_known: np.ndarray) -> np.ndarray:
    """Replace the (..., point) values of the points that are not known by those of the nearest that are."""
    if is_known.all() or not is_known.any():
        return values
    neighbours = inverse_distance(points.vectors[is_known], points.vectors[~is_known], NEIGHBOURS)
    values = values.copy()
    values[..., ~is_known] = neighbours.mean_of_known(values[..., is_known])
    return values


def completed(climatology: Climatology, domain: Domain) -> Climatology:
    """Fill in the seasons that a station missed in training from its neighbours, shifted to the station's own level.

    This lets a station that opened later be forecast. On a grid or a mesh, a place without values is masked, and stays
    so.
    """
    if not isinstance(domain, Stations):
        return climatology
    table, mean = climatology.table.copy(), climatology.mean.copy()
    for target in range(table.shape[3]):
        own = table[0, :, :, target, 0]
        counts = np.isfinite(own).sum((0, 1))
        is_whole = counts == counts.max()
        around = from_neighbours(own, domain, is_whole)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            shift = np.nan_to_num(np.nanmean(own - around, axis=(0, 1)))
            own[:] = np.where(np.isnan(own), around + shift, own)
            mean[:, target, 0, ~is_whole] = np.nanmean(own, axis=(0, 1))[~is_whole]
    return Climatology(table, mean)
