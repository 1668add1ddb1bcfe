"""The autocorrelation of the targets' anomalies in the training split, by which the baseline `damped` fades them."""

import math
from collections.abc import Callable

import numpy as np
import torch

from hybridcast.data.rounding import is_large
from hybridcast.data.store import BLOCK_VALUES, ArrayStore

# Beyond so many values in all, the places share one correlation for each lead and target.
MAX_STORED = 2**20
# At most about so many values of maps are read, and so many pairs of values are multiplied.
MAX_READ, MAX_PAIRS = 2**24, 2**25
# A place's own correlation is pulled towards that of all places, which counts for so many pairs of values.
POOLED_PAIRS = 10
LARGE_MAP_STEP = 1 / 128


def fit_autocorrelation(
    store: ArrayStore, training: np.ndarray, leads: int, anomalies_at: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Return the (site + 1, lead, target, *space) correlations. The last site is for unknown ones, and for maps.

    `anomalies_at` gives the (row, target, *space) anomalies of some rows. Only pairs within one stretch of training
    count. Where the places share their correlations, their dimensions have a length of 1.
    """
    index, rows = store.index, np.flatnonzero(training)
    field, is_map = (len(index.roles.targets), *index.domain.shape), bool(index.domain.dims)
    records, size = 1 if is_map else len(index.model_sites), math.prod(field)
    is_shared = records * leads * size > MAX_STORED
    stretch_of = np.cumsum(~(index.continues[rows] & (np.diff(rows, prepend=-2) == 1)))
    length = max(leads, BLOCK_VALUES // (4 * size))
    starts = np.arange(0, len(rows), length)
    starts = starts[:: math.ceil(len(rows) * size / MAX_READ) if is_map else 1]
    share = min(1.0, MAX_PAIRS / (min(len(starts) * length, len(rows)) * size * leads))
    random, space = np.random.default_rng(0), tuple(range(-len(index.domain.dims), 0))
    kept = (1, leads, field[0], *[1] * len(space)) if is_shared else (records, leads, *field)
    sums = torch.zeros(*kept[:2], 4, *kept[2:], dtype=torch.float64)
    for start in starts:
        part = slice(start, start + length + leads)
        values, stretch = torch.from_numpy(anomalies_at(rows[part])), stretch_of[part]
        record = torch.from_numpy(index.site_of[rows[part]].clip(max=len(sums) - 1))
        count = min(length, len(values))
        drawn = np.sort(random.choice(count, math.ceil(share * count), replace=False))
        for lead in range(1, leads + 1):
            first = drawn[drawn + lead < len(values)]
            first = first[stretch[first] == stretch[first + lead]]
            before, after = values[first], values[first + lead]
            products = before * after
            terms = torch.stack([torch.ones_like(products), products, before**2, after**2], dim=1)
            terms = terms.masked_fill_(products.isnan()[:, None], 0.0)
            terms = terms.sum(space, keepdim=True) if is_shared and space else terms
            sums[:, lead - 1].index_add_(0, record[first], terms.double())
    correlations = _correlations(sums, space).float().numpy()[-1 if len(sums) == 1 else 0 :]
    if is_large(index.domain.shape) and not is_shared:  # A checkpoint compresses rounded maps.
        return np.round(correlations / LARGE_MAP_STEP) * LARGE_MAP_STEP
    return correlations


def _correlations(sums: torch.Tensor, space: tuple[int, ...]) -> torch.Tensor:
    """Turn (site, lead, sum, target, *space) sums into correlations, with one more site for the mean of all."""
    pairs, products, before, after = sums.unbind(2)
    own = products / (before * after).sqrt()
    pairs, own = pairs * own.isfinite(), own.nan_to_num(0.0, 0.0, 0.0)
    pooled = (pairs * own).sum((0, *space), keepdim=True) / pairs.sum((0, *space), keepdim=True).clamp_min(1)
    shrunk = (pairs * own + POOLED_PAIRS * pooled) / (pairs + POOLED_PAIRS)
    return shrunk if len(sums) == 1 else torch.cat([shrunk, pooled])
