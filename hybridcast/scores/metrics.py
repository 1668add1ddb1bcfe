"""Metrics as functions of weighted sums, so that they don't depend on how the values were batched."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hybridcast.scores.distributions import Distribution

# A variance this small beside the mean square is rounding error: the values are constant.
CONSTANT = 1e-11


class Sums(NamedTuple):
    """Weighted sums. f is the forecast and o the observation, each less a reference.

    The reference is the climatology for maps, which makes them anomalies, and the variable's mean for sites.
    """

    weight: np.ndarray
    f: np.ndarray
    o: np.ndarray
    ff: np.ndarray
    oo: np.ndarray
    fo: np.ndarray
    absolute_error: np.ndarray
    squared_error: np.ndarray


def summed(forecast: Tensor, truth: Tensor, reference: Tensor, area: Tensor) -> Tensor:
    """The (..., sums) of (..., cell) values over their cells, leaving out those where either is missing."""
    f, o = forecast.double() - reference, truth.double() - reference
    missing = (f + o).isnan()
    f, o = f.masked_fill_(missing, 0.0), o.masked_fill_(missing, 0.0)
    error = f - o
    terms = (~missing).double(), f, o, f * f, o * o, f * o, error.abs(), error * error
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
    return terms.masked_fill_((distribution.centre + truth).isnan(), 0.0)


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
        "bias": (sums.f - sums.o) / sums.weight,
    }


def map_metrics(sums: Sums) -> dict[str, np.ndarray]:
    """ACC = Σ f′o′ / √(Σ f′² · Σ o′²), uncentred, over all starts and cells together."""
    return errors(sums) | {"acc": sums.fo / np.sqrt(sums.ff * sums.oo)}


def site_metrics(sums: Sums, reference: np.ndarray, training_variance: np.ndarray) -> dict[str, np.ndarray]:
    """NSE = 1 − MSE / σo² (Nash and Sutcliffe 1970).

    KGE = 1 − √((r − 1)² + (α − 1)² + (β − 1)²), with α = σf / σo and β = μf / μo (Gupta et al. 2009).
    NMSE is the MSE of the training split's z-scores, as forecasting benchmarks report it.
    """
    mean_f, mean_o, mse = sums.f / sums.weight, sums.o / sums.weight, sums.squared_error / sums.weight
    var_f, var_o = _variance(sums.ff / sums.weight, mean_f), _variance(sums.oo / sums.weight, mean_o)
    r = (sums.fo / sums.weight - mean_f * mean_o) / np.sqrt(var_f * var_o)
    alpha, beta = np.sqrt(var_f / var_o), (mean_f + reference) / (mean_o + reference)
    return errors(sums) | {
        "nmse": mse / training_variance,
        "r": r,
        "nse": 1 - mse / var_o,
        "kge": 1 - np.sqrt((r - 1) ** 2 + (alpha - 1) ** 2 + (beta - 1) ** 2),
        "kge_alpha": alpha,
        "kge_beta": beta,
    }


def _variance(mean_square: np.ndarray, mean: np.ndarray) -> np.ndarray:
    variance = mean_square - mean**2
    return np.where(variance > CONSTANT * mean_square, variance, 0.0)
