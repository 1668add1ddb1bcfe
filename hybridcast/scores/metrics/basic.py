"""The size of the errors."""

import numpy as np
from torch import Tensor

from hybridcast.scores.metrics import Totals, at_sites, metric
from hybridcast.scores.sums import Points, PointwiseSum


@PointwiseSum
def error(points: Points) -> Tensor:
    return points.error


@PointwiseSum
def absolute_error(points: Points) -> Tensor:
    return points.error.abs()


@PointwiseSum
def squared_error(points: Points) -> Tensor:
    return points.error.square()


@metric(sums=[squared_error])
def rmse(totals: Totals) -> np.ndarray:
    """Return √mean((f − o)²). The root is taken last, as in WeatherBench 2 (Rasp et al. 2024)."""
    return np.sqrt(totals.mean(squared_error))


@metric(sums=[absolute_error])
def mae(totals: Totals) -> np.ndarray:
    return totals.mean(absolute_error)


@metric(sums=[error])
def bias(totals: Totals) -> np.ndarray:
    return totals.mean(error)


@metric(sums=[squared_error], suits=at_sites)
def nmse(totals: Totals) -> np.ndarray:
    """Return the MSE of the training split's z-scores, as forecasting benchmarks report it."""
    return totals.mean(squared_error) / totals.training_variance
