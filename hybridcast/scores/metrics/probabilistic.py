"""Metrics of forecasts that state their uncertainty."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from hybridcast.scores.distributions import Quantiles
from hybridcast.scores.metrics import Case, Metric
from hybridcast.scores.metrics.basic import absolute_error, squared_error
from hybridcast.scores.sums import Fields, Totals, weight


def crps(fields: Fields) -> Tensor:
    assert fields.distribution is not None
    return fields.total(fields.distribution.crps(fields.truth))


def quantile_score(fields: Fields) -> Tensor:
    assert isinstance(fields.distribution, Quantiles)
    return fields.total(fields.distribution.quantile_score(fields.truth))


def variance(fields: Fields) -> Tensor:
    assert fields.distribution is not None
    return fields.total(fields.distribution.variance)


def covered(fields: Fields) -> Tensor:
    assert fields.distribution is not None
    lower, upper = fields.distribution.interval
    return fields.total((lower <= fields.truth) & (fields.truth <= upper))


def metrics(case: Case) -> Iterator[Metric]:
    """Yield the CRPS and the measures of calibration. A `spread_error_ratio` should be 1 (Fortin et al. 2014)."""
    if case.distribution is None:
        if case.any_distribution:  # The CRPS of a single value is its absolute error.
            yield Metric("crps", [absolute_error], lambda totals: totals.mean(absolute_error))
        return
    nominal, inflation = case.distribution.nominal, case.distribution.inflation

    def spread_error_ratio(totals: Totals) -> np.ndarray:
        return np.sqrt(inflation * totals.sums[variance] / totals.sums[squared_error])

    # Version 0.1.0 approximated the CRPS of quantiles. The runs that it could make keep their scores.
    score = quantile_score if isinstance(case.distribution, Quantiles) and not case.settings.forecasts else crps
    yield Metric("crps", [score], lambda totals: totals.mean(score))
    yield Metric("spread", [variance], lambda totals: np.sqrt(totals.mean(variance)))
    yield Metric("spread_error_ratio", [variance, squared_error], spread_error_ratio)
    yield Metric("coverage", [covered], lambda totals: totals.mean(covered))
    yield Metric("nominal_coverage", [], lambda totals: np.where(totals.sums[weight] > 0, nominal, np.nan))
