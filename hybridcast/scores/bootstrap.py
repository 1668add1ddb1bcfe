"""Confidence intervals by the circular block bootstrap (Politis and Romano 1992).

Errors of neighbouring times are alike, so time is resampled in blocks. Every site, cell and lead goes with its time.
"""

import math
from statistics import NormalDist

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

CONFIDENCE = 0.95
RESAMPLES = 2000
LEAST_BLOCKS = 5


def block_length(steps: int, memory: int) -> int:
    """√steps balances the length of blocks against their number. `memory` is how many steps are known to be linked."""
    return max(round(math.sqrt(steps)), memory, 1)


def resampled_sums(series: np.ndarray, block: int) -> np.ndarray:
    """The (resample, ...) sums over time of (time, ...) series, all of which are resampled at the same times."""
    steps = len(series)
    # Differences of a running sum would lose every block after one huge error.
    blocks = sliding_window_view(np.concatenate([series, series[: block - 1]]), block, axis=0).sum(-1)
    starts = np.random.default_rng(0).integers(steps, size=(round(steps / block), RESAMPLES))
    return sum((blocks[each] for each in starts), np.zeros((RESAMPLES, *series.shape[1:])))


def interval(resampled: np.ndarray, blocks: int) -> tuple[float, float]:
    """Percentiles of the resampled statistic, widened as Student's t would for so few blocks (Hesterberg 2015)."""
    known = resampled[np.isfinite(resampled)]
    if blocks < LEAST_BLOCKS or len(known) < CONFIDENCE * len(resampled):
        return math.nan, math.nan
    z, freedom = NormalDist().inv_cdf((1 + CONFIDENCE) / 2), blocks - 1
    t = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)  # Cornish and Fisher
    tail = NormalDist().cdf(-t * math.sqrt(blocks / freedom))
    lower, upper = np.quantile(known, [tail, 1 - tail])
    return float(lower), float(upper)
