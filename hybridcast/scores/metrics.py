"""Metrics as functions of weighted sums, so that they don't depend on how the values were batched."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hybridcast.scores.distributions import Distribution
from hybridcast.scores.moments import Moments


class Sums(NamedTuple):
    """Weighted sums of the errors, and of products of f and o: the forecast's and the observation's anomalies."""

    weight: np.ndarray
    error: np.ndarray
    absolute_error: np.ndarray
    squared_error: np.ndarray
    ff: np.ndarray
    oo: np.ndarray
    fo: np.ndarray


def summed(forecast: Tensor, truth: Tensor, climatology: Tensor, area: Tensor) -> Tensor:
    """Return the (..., sums) of (..., cell) values over their cells, leaving out those where either is missing."""
    forecast, truth = forecast.double(), truth.double()
    error, f, o = forecast - truth, forecast - climatology, truth - climatology
    missing = error.isnan()
    error, f, o = (each.masked_fill_(missing, 0.0) for each in (error, f, o))
    terms = (~missing).double(), error, error.abs(), error * error, f * f, o * o, f * o
    return torch.stack([term @ area for term in terms], dim=-1)


class SpreadSums(NamedTuple):
    """Weighted sums, for a forecast that states its uncertainty."""

    crps: np.ndarray
    variance: np.ndarray
    covered: np.ndarray


def spread_terms(distribution: Distribution, truth: Tensor) -> Tensor:
    """What `SpreadSums` sum, along a first dimension; 0 where a value is missing."""
    lower, upper = distribution.interval
    terms = torch.stack([distribution.crps(truth), distribution.variance, (lower <= truth) & (truth <= upper)])
    return terms.masked_fill_(distribution.centre.isnan() | truth.isnan(), 0.0)


def spread_metrics(sums: Sums, spreads: SpreadSums, nominal: float, inflation: float) -> dict[str, np.ndarray]:
    """A calibrated forecast has a `spread_error_ratio` of 1, whatever its size, and its nominal coverage."""
    return {
        "crps": spreads.crps / sums.weight,
        "spread": np.sqrt(spreads.variance / sums.weight),
        "spread_error_ratio": np.sqrt(inflation * spreads.variance / sums.squared_error),
        "coverage": spreads.covered / sums.weight,
        "nominal_coverage": np.where(sums.weight > 0, nominal, np.nan),
    }


def errors(sums: Sums) -> dict[str, np.ndarray]:
    """RMSE takes its root last, as WeatherBench 2's does."""
    return {
        "rmse": np.sqrt(sums.squared_error / sums.weight),
        "mae": sums.absolute_error / sums.weight,
        "bias": sums.error / sums.weight,
    }


def map_metrics(sums: Sums) -> dict[str, np.ndarray]:
    """ACC = Σ f′o′ / √(Σ f′² · Σ o′²), uncentred, over all starts and cells together."""
    return errors(sums) | {"acc": sums.fo / np.sqrt(sums.ff * sums.oo)}


def site_metrics(sums: Sums, moments: Moments, training_variance: np.ndarray) -> dict[str, np.ndarray]:
    """NSE = 1 − MSE / σo² (Nash and Sutcliffe 1970).

    KGE = 1 − √((r − 1)² + (α − 1)² + (β − 1)²), with α = σf / σo and β = μf / μo (Gupta et al. 2009).
    NMSE is the MSE of the training split's z-scores, as forecasting benchmarks report it.
    """
    r = moments.fo / np.sqrt(moments.ff * moments.oo)
    alpha, beta = np.sqrt(moments.ff / moments.oo), moments.mean_f / moments.mean_o
    return errors(sums) | {
        "nmse": sums.squared_error / sums.weight / training_variance,
        "r": r,
        "nse": 1 - sums.squared_error / moments.oo,
        "kge": 1 - np.sqrt((r - 1) ** 2 + (alpha - 1) ** 2 + (beta - 1) ** 2),
        "kge_alpha": alpha,
        "kge_beta": beta,
    }
