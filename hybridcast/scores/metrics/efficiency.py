"""The efficiencies of hydrology, which are 1 for a perfect forecast."""

import numpy as np

from hybridcast.scores.metrics import Totals, at_sites, metric
from hybridcast.scores.metrics.basic import squared_error
from hybridcast.scores.metrics.correlation import r


@metric(sums=[squared_error], suits=at_sites)
def nse(totals: Totals) -> np.ndarray:
    """Return 1 − MSE / σo² (Nash and Sutcliffe 1970)."""
    return 1 - totals.sums[squared_error] / totals.moments.oo


@metric(suits=at_sites)
def kge(totals: Totals) -> np.ndarray:
    """Return 1 − √((r − 1)² + (α − 1)² + (β − 1)²) (Gupta et al. 2009)."""
    return 1 - np.sqrt((r(totals) - 1) ** 2 + (kge_alpha(totals) - 1) ** 2 + (kge_beta(totals) - 1) ** 2)


@metric(suits=at_sites)
def kge_alpha(totals: Totals) -> np.ndarray:
    """Return α = σf / σo."""
    return np.sqrt(totals.moments.ff / totals.moments.oo)


@metric(suits=at_sites)
def kge_beta(totals: Totals) -> np.ndarray:
    """Return β = μf / μo."""
    return totals.moments.mean_f / totals.moments.mean_o
