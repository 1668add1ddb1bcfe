"""The sums and moments that are gathered over batches. Metrics are functions of them, whatever the batch size."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hybridcast.core.thresholds import Threshold
from hybridcast.scores.distributions import Distribution

# Pointwise sums take several float64 copies of their values, so a large map is summed in pieces of this many cells.
PIECE_CELLS = 2**14


@dataclass(frozen=True, eq=False)
class Fields:
    """One forecast for a batch. Values are (batch, time, target, *space), in the files' units and NaN where missing."""

    forecast: Tensor
    truth: Tensor
    climatology: Tensor
    distribution: Distribution | None
    weights: Tensor  # (cell,), in float64. With (cell, region), each sum gains that last dimension.
    levels: Mapping[Threshold, Tensor]  # The (batch, target) values at which events begin.

    @cached_property
    def missing(self) -> Tensor:
        return (self.forecast - self.truth).isnan()

    def total(self, values: Tensor) -> Tensor:
        """Return the (batch, time, target) weighted sum of `values` over the cells with a forecast and a truth."""
        by_cell = values.masked_fill(self.missing, 0).reshape(*self.truth.shape[:3], -1)
        return by_cell.double() @ self.weights


class Points(NamedTuple):
    """Some cells of `Fields`, as (batch, time, target, cell) values in float64."""

    forecast: Tensor
    truth: Tensor
    climatology: Tensor
    error: Tensor  # The forecast less the truth.


@dataclass(frozen=True)
class PointwiseSum:
    """The weighted sum of a term of each point. Missing points are left out."""

    term: Callable[[Points], Tensor]


# A sum that needs whole maps or the forecast's distribution is given as a function of the `Fields` instead. It returns
# (batch, time, target, ...) values.
Sum = PointwiseSum | Callable[[Fields], Tensor]
weight = PointwiseSum(lambda points: torch.ones_like(points.error))


def sum_batch(sums: Collection[Sum], fields: Fields) -> dict[Sum, Tensor]:
    """Return each of the `sums` over the cells, as (batch, time, target, ...) values."""
    shape = fields.truth.shape[:3]
    pointwise = {
        each: fields.weights.new_zeros(*shape, *fields.weights.shape[1:])
        for each in sums
        if isinstance(each, PointwiseSum)
    }
    by_cell = [each.reshape(*shape, -1) for each in (fields.forecast, fields.truth, fields.climatology)]
    for start in range(0, len(fields.weights), PIECE_CELLS):
        cells = slice(start, start + PIECE_CELLS)
        forecast, truth, climatology = (each[..., cells].double() for each in by_cell)
        points = Points(forecast, truth, climatology, forecast - truth)
        missing = points.error.isnan()
        has_gaps = missing.any()
        for each, total in pointwise.items():
            terms = each.term(points).double()
            total += (terms.masked_fill(missing, 0.0) if has_gaps else terms) @ fields.weights[cells]
    return {each: pointwise[each] if isinstance(each, PointwiseSum) else each(fields) for each in sums}


class Moments(NamedTuple):
    """The means of forecasts f and observations o, and the summed products of departures from those means."""

    size: np.ndarray
    mean_f: np.ndarray
    mean_o: np.ndarray
    ff: np.ndarray
    oo: np.ndarray
    fo: np.ndarray


def single_moments(forecast: Tensor, truth: Tensor) -> Tensor:
    """Return the (..., moments) of each pair of values alone. A pair that lacks a value has a size of 0."""
    known = ~(forecast.isnan() | truth.isnan())
    f, o = forecast.double().where(known, 0.0), truth.double().where(known, 0.0)
    zero = torch.zeros_like(f)
    return torch.stack([known.double(), f, o, zero, zero, zero], dim=-1)


def merged(parts: Tensor, groups: Tensor) -> Tensor:
    """Merge (part, ..., moments) into (group, ..., moments). `groups` numbers each part's group from 0.

    The update of Chan, Golub and LeVeque loses no digits to a large mean, and gives constant values no variance at all.
    """

    def total(values: Tensor) -> Tensor:
        return values.new_zeros(int(groups.max()) + 1, *values.shape[1:]).index_add_(0, groups, values)

    counts, f, o, ff, oo, fo = parts.unbind(-1)
    count = total(counts)
    mean_f, mean_o = total(counts * f) / count.clamp_min(1), total(counts * o) / count.clamp_min(1)
    f, o = f - mean_f[groups], o - mean_o[groups]
    products = total(ff + counts * f * f), total(oo + counts * o * o), total(fo + counts * f * o)
    return torch.stack([count, mean_f, mean_o, *products], dim=-1)


def merged_along(parts: Tensor, dim: int) -> Tensor:
    """Merge all parts along one dimension, which is kept with a length of 1."""
    return merged(parts.movedim(dim, 0), torch.zeros(parts.shape[dim], dtype=torch.long)).movedim(0, dim)


class Totals(NamedTuple):
    """One forecast's sums over all batches, as (site, lead, target) arrays."""

    sums: Mapping[Sum, np.ndarray]
    moments: Moments  # These are gathered at sites only.
    training_variance: np.ndarray  # (target,)

    def mean(self, of: Sum) -> np.ndarray:
        return self.sums[of] / self.sums[weight]
