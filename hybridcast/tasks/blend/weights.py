"""Fitting a blend's weights to its parts' errors on validation, by least squares on the simplex (Breiman 1996).

Shapes: w windows, t future steps, which are the l leads, c targets, p parts.
"""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor

from hybridcast.data.batches import Coordinates
from hybridcast.data.store import Index
from hybridcast.data.windows import WindowSpec

BLOCKS = 5
# A value counts half if even the best part's squared error is this many times the site's mean, as in a rare flood.
OUTLIER = 20.0
# Leads share their errors under a Gaussian kernel on the logarithm of the lead, with this deviation.
SMOOTHING = 0.5
# The pull towards weights that are inverse to the parts' mean squared errors is worth this many independent times.
SHRINKAGE = 5.0


@dataclass(frozen=True)
class CrossFit:
    """Weights for each block of validation's time, which were fitted on the other blocks."""

    starts: np.ndarray  # The first valid time of each block.
    weights: Tensor  # (block, l, c, p)

    def at(self, times: np.ndarray) -> Tensor:
        """Return the (w, t, c, p) weights of (w, t) valid times."""
        blocks = torch.from_numpy(np.searchsorted(self.starts[1:], times, side="right"))
        return self.weights[blocks, torch.arange(self.weights.shape[1])]


class ValidationErrors:
    """The products of the parts' errors at each window and step, averaged over a map. Weights are fitted to them."""

    def __init__(self, index: Index, window: WindowSpec) -> None:
        self.index, self.leads = index, window.lead_count
        self.area = torch.tensor(index.domain.weights.ravel(), dtype=torch.float64)
        self.batches: list[tuple[Tensor, np.ndarray, np.ndarray]] = []

    def add(self, coordinates: Coordinates, errors: Tensor) -> None:
        """Add a batch's (p, w, t, c, *space) errors. A value counts only where every part has one."""
        errors = errors.double().reshape(*errors.shape[:4], -1)
        times, sites = coordinates.valid_times, self.index.site_of[coordinates.windows.first]
        if coordinates.windows.spec.causal:  # Each step counts as a window, since much of a whole record isn't scored.
            window, step = coordinates.windows.is_scored.nonzero()
            errors, times, sites = errors[:, window, step, None], times[window, step, None], sites[window]
        area = self.area * errors.isfinite().all(0)
        errors = errors.nan_to_num(0.0, 0.0, 0.0)
        products = torch.einsum("pwtcx,qwtcx->wtcpq", errors * area / area.sum(-1, keepdim=True), errors)
        self.batches.append((products, times, sites))

    def fit(self) -> tuple[Tensor, CrossFit]:
        """Return the (l, c, p) weights that fit all errors, and those that leave out each block of time.

        A horizon on either side of a block is left out with it, since its errors are tied to the block's.
        """
        products = torch.cat([each[0] for each in self.batches])
        times, sites = (np.concatenate([each[field] for each in self.batches]) for field in (1, 2))
        observed = np.unique(times[products[..., 0, 0].isfinite().any(-1).numpy()])
        blocks = np.array_split(observed, min(BLOCKS, len(observed)))
        weights = []
        for block in blocks:
            first, last = self.index.time_axis.advance(block[[0, -1]], np.array([-self.leads, self.leads]))
            weights.append(fit_weights(products, times, sites, (times < first) | (times > last), self.leads))
        cross_fit = CrossFit(np.array([block[0] for block in blocks]), torch.stack(weights))
        return fit_weights(products, times, sites, np.ones_like(times, bool), self.leads), cross_fit


def fit_weights(products: Tensor, times: np.ndarray, sites: np.ndarray, used: np.ndarray, leads: int) -> Tensor:
    """Return (l, c, p) weights for the `used` (w, t) among (w, t, c, p, p) products of errors, at (w,) sites."""
    counted = products[..., 0, 0].isfinite() & torch.from_numpy(used)[..., None]
    products = products.where(counted[..., None, None], 0.0)
    squares, site = products.diagonal(dim1=-2, dim2=-1), torch.from_numpy(sites)

    def site_total(values: Tensor) -> Tensor:
        return values.new_zeros(sites.max() + 1, leads, values.shape[2]).index_add(0, site, values)[site]

    # Errors are scaled so that a large site counts no more than a small one, as in the scores' median over sites.
    site_mean = site_total(squares.mean(-1)) / site_total(counted.double())
    importance = (1 / (site_mean + squares.amin(-1) / OUTLIER)).nan_to_num(0.0, 0.0)
    sums = (products * importance[..., None, None]).sum(0)
    logarithms = torch.arange(1, leads + 1, dtype=torch.float64).log()
    kernel = (-((logarithms[:, None] - logarithms) / SMOOTHING).square() / 2).exp()
    sums = torch.einsum("kl,lcpq->kcpq", kernel, sums)
    independent_times = max(1, len(np.unique(times[used]))) / math.sqrt(leads)
    # The constant gives equal weights where there is no error to go by.
    ridge = sums.diagonal(dim1=-2, dim2=-1) * SHRINKAGE / independent_times + 1e-9
    return minimise_on_simplex(sums + torch.diag_embed(ridge)).float()


def minimise_on_simplex(matrices: Tensor) -> Tensor:
    """Return the (..., p) x ≥ 0 with sum 1 that minimise xᵀAx, for (..., p, p) positive definite A.

    Parts are few, so this solves for every subset of them, and takes the best solution that has no negative weight.
    """
    subsets = matrices.new_tensor(list(product((0, 1), repeat=matrices.shape[-1]))[1:])
    restricted = matrices[..., None, :, :] * subsets[:, :, None] * subsets[:, None] + torch.diag_embed(1 - subsets)
    solutions = torch.linalg.solve(restricted, subsets[..., None].expand(*restricted.shape[:-1], 1))[..., 0]
    # The minimum on a subset is 1 / Σ A⁻¹1.
    totals = solutions.sum(-1).where((solutions >= 0).all(-1), 0.0)
    best = solutions.take_along_dim(totals.argmax(-1)[..., None, None], dim=-2)[..., 0, :]
    return best / best.sum(-1, keepdim=True)
