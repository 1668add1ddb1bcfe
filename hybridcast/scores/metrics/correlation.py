"""Correlations of forecasts and observations."""

import numpy as np
from torch import Tensor

from hybridcast.scores.metrics import Totals, at_sites, metric, on_maps
from hybridcast.scores.sums import Points, PointwiseSum


@PointwiseSum
def anomaly_product(points: Points) -> Tensor:
    return (points.forecast - points.climatology).mul_(points.truth - points.climatology)


@PointwiseSum
def forecast_power(points: Points) -> Tensor:
    return (points.forecast - points.climatology).square_()


@PointwiseSum
def observed_power(points: Points) -> Tensor:
    return (points.truth - points.climatology).square_()


@metric(sums=[anomaly_product, forecast_power, observed_power], suits=on_maps)
def acc(totals: Totals) -> np.ndarray:
    """Return Σ f′o′ / √(Σ f′² · Σ o′²) of departures from the climatology, uncentred, over all starts and cells."""
    return totals.sums[anomaly_product] / np.sqrt(totals.sums[forecast_power] * totals.sums[observed_power])


@metric(suits=at_sites)
def r(totals: Totals) -> np.ndarray:
    """Return Pearson's correlation."""
    return totals.moments.fo / np.sqrt(totals.moments.ff * totals.moments.oo)
