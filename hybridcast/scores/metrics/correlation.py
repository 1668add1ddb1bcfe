"""Correlations of forecasts and observations."""

from collections.abc import Iterator

import numpy as np

from hybridcast.scores.metrics import Case, Metric
from hybridcast.scores.sums import PointwiseSum, Totals

anomaly_product = PointwiseSum(lambda at: (at.forecast - at.climatology).mul_(at.truth - at.climatology))
forecast_power = PointwiseSum(lambda at: (at.forecast - at.climatology).square_())
observed_power = PointwiseSum(lambda at: (at.truth - at.climatology).square_())
forecast_sum, observed_sum = PointwiseSum(lambda at: at.forecast), PointwiseSum(lambda at: at.truth)
forecast_square, observed_square = PointwiseSum(lambda at: at.forecast**2), PointwiseSum(lambda at: at.truth**2)
product = PointwiseSum(lambda at: at.forecast * at.truth)
# A variance below this share of the mean square is only the rounding of the sums.
ROUNDING = 1e-13


def acc(totals: Totals) -> np.ndarray:
    """Return Σ f′o′ / √(Σ f′² · Σ o′²) of departures from the climatology, uncentred, over all starts and cells."""
    return totals.sums[anomaly_product] / np.sqrt(totals.sums[forecast_power] * totals.sums[observed_power])


def pearson(totals: Totals) -> np.ndarray:
    return totals.moments.fo / np.sqrt(totals.moments.ff * totals.moments.oo)


def pearson_of_sums(totals: Totals) -> np.ndarray:
    """Return the correlation from plain sums, which unlike the moments can be gathered for any group of values."""
    f, o, ff, oo, fo = map(totals.mean, SERIES_R.sums)
    spreads = [
        np.where(square - mean**2 > ROUNDING * square, square - mean**2, 0) for mean, square in ((f, ff), (o, oo))
    ]
    return (fo - f * o) / np.sqrt(spreads[0] * spreads[1])


ACC = Metric("acc", [anomaly_product, forecast_power, observed_power], acc)
SERIES_R = Metric("r", [forecast_sum, observed_sum, forecast_square, observed_square, product], pearson_of_sums)


def metrics(case: Case) -> Iterator[Metric]:
    if case.at_sites:
        yield Metric("r", [], pearson)
    # At sites, the seasonal cycle alone gives r a high value. Runs on anomalies or indices therefore get the ACC too.
    series = case.settings.series
    if not case.at_sites or any(case.settings.anomalies.values()) or (series and series.of_indices):
        yield ACC
