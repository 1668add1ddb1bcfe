"""The efficiencies of hydrology, which are 1 for a perfect forecast."""

from collections.abc import Iterator

import numpy as np

from hybridcast.scores.metrics import Case, Metric
from hybridcast.scores.metrics.basic import squared_error
from hybridcast.scores.metrics.correlation import pearson
from hybridcast.scores.sums import Totals


def nse(totals: Totals) -> np.ndarray:
    """Return 1 − MSE / σo² (Nash and Sutcliffe 1970)."""
    return 1 - totals.sums[squared_error] / totals.moments.oo


def kge(totals: Totals) -> np.ndarray:
    """Return 1 − √((r − 1)² + (α − 1)² + (β − 1)²), with α = σf / σo and β = μf / μo (Gupta et al. 2009)."""
    return 1 - np.sqrt((pearson(totals) - 1) ** 2 + (alpha(totals) - 1) ** 2 + (beta(totals) - 1) ** 2)


def alpha(totals: Totals) -> np.ndarray:
    return np.sqrt(totals.moments.ff / totals.moments.oo)


def beta(totals: Totals) -> np.ndarray:
    return totals.moments.mean_f / totals.moments.mean_o


def metrics(case: Case) -> Iterator[Metric]:
    if case.at_sites:
        yield Metric("nse", [squared_error], nse)
        yield Metric("kge", [], kge)
        yield Metric("kge_alpha", [], alpha)
        yield Metric("kge_beta", [], beta)
