"""Weighted sums over the cells of a batch. Metrics are functions of them, so no score depends on the batch size."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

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
    weights: Tensor  # (cell,), in float64.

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


# A sum gives (batch, time, target, ...) values, which are then added up over the batches.
Sum = Callable[[Fields], Tensor]


@dataclass(frozen=True)
class PointwiseSum:
    """A decorator that makes a sum of a function that gives a term for each point. Missing points are left out."""

    term: Callable[[Points], Tensor]


@PointwiseSum
def weight(points: Points) -> Tensor:
    return torch.ones_like(points.error)


def sum_batch(sums: Collection[Sum | PointwiseSum], fields: Fields) -> dict[Sum | PointwiseSum, Tensor]:
    """Return each of the `sums` over the cells, as (batch, time, target, ...) values."""
    shape = fields.truth.shape[:3]
    pointwise = {each: fields.weights.new_zeros(shape) for each in sums if isinstance(each, PointwiseSum)}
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
