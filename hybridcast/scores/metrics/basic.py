"""The size of the errors."""

from collections.abc import Iterator

import numpy as np

from hybridcast.scores.metrics import Case, Metric
from hybridcast.scores.sums import PointwiseSum

error = PointwiseSum(lambda points: points.error)
absolute_error = PointwiseSum(lambda points: points.error.abs())
squared_error = PointwiseSum(lambda points: points.error.square())


def metrics(case: Case) -> Iterator[Metric]:
    # The root is taken last, as in WeatherBench 2 (Rasp et al. 2024).
    yield Metric("rmse", [squared_error], lambda totals: np.sqrt(totals.mean(squared_error)))
    yield Metric("mae", [absolute_error], lambda totals: totals.mean(absolute_error))
    yield Metric("bias", [error], lambda totals: totals.mean(error))
    if case.at_sites:
        # Forecasting benchmarks report the MSE of the training split's z-scores.
        yield Metric("nmse", [squared_error], lambda totals: totals.mean(squared_error) / totals.training_variance)
