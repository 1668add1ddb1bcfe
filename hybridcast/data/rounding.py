"""Rounding the maps that are fitted on a large grid, such as its climatology, so that a checkpoint can compress them.

They are rounded when they are fitted, so a run uses the very values that its checkpoint stores.
"""

import math

import numpy as np

# A map of so many cells counts as large. A global grid of 1° has 65,160.
LARGE_CELLS = 50_000
# A value moves by at most this share of its cell's standard deviation in time, except in this share of calmest cells.
MAX_ERROR, CALMEST = 1 / 32, 0.1


def is_large(shape: tuple[int, ...]) -> bool:
    return math.prod(shape) >= LARGE_CELLS


def rounded(values: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """Round (..., variable, y, x) values, given their (variable, y, x) deviations in time.

    Each variable becomes whole multiples of one power of two. One that never varies stays as it is.
    """
    values = values.copy()
    for variable, deviation in enumerate(deviations):
        if (varying := deviation[deviation > 0]).size:
            step = 2.0 ** math.floor(math.log2(2 * MAX_ERROR * np.quantile(varying, CALMEST)))
            values[..., variable, :, :] = np.round(values[..., variable, :, :].astype(float) / step) * step
    return values
