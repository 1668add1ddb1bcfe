"""Correlations of forecasts and observations."""

from collections.abc import Iterator

import numpy as np

from hybridcast.scores.metrics import Case, Metric
from hybridcast.scores.sums import PointwiseSum, Totals

anomaly_product = PointwiseSum(lambda at: (at.forecast - at.climatology).mul_(at.truth - at.climatology))
forecast_power = PointwiseSum(lambda at: (at.forecast - at.climatology).square_())
observed_power = PointwiseSum(lambda at: (at.truth - at.climatology).square_())


def acc(totals: Totals) -> np.ndarray:
    """Return Σ f′o′ / √(Σ f′² · Σ o′²) of departures from the climatology, uncentred, over all starts and cells."""
    return totals.sums[anomaly_product] / np.sqrt(totals.sums[forecast_power] * totals.sums[observed_power])


def pearson(totals: Totals) -> np.ndarray:
    return totals.moments.fo / np.sqrt(totals.moments.ff * totals.moments.oo)


def metrics(case: Case) -> Iterator[Metric]:
    if case.at_sites:
        yield Metric("r", [], pearson)
    else:
        yield Metric("acc", [anomaly_product, forecast_power, observed_power], acc)
