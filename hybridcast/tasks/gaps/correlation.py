"""The correlation between the errors of fills, which gives the uncertainty of their sum.

Errors within a gap share the model's mistake about that stretch, and errors in different gaps share its bias. The
correlation of two errors is therefore modelled as a mixture of shapes that decay with their distance, plus a second
mixture if both lie in one gap. The weights are fitted to the products of the errors on validation.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from scipy.signal import fftconvolve

# The shapes decay over these numbers of steps. Within a gap there are two more: one decays over a share of the gap's
# length, and one is constant.
SCALES, SHARE_OF_GAP = 4.0 ** np.arange(8), 1 / 3
SHAPES = len(SCALES) + 2


class Errors(NamedTuple):
    """A record's errors and their expected sizes, which are 0 where nothing was scored, and its (gap, 2) bounds."""

    errors: np.ndarray
    sizes: np.ndarray
    gaps: np.ndarray


class Correlation(NamedTuple):
    """The weights of the shapes for any two errors, and those that are added for two of one gap."""

    anywhere: np.ndarray
    within: np.ndarray

    @classmethod
    def cautious(cls) -> "Correlation":
        """Return what is assumed until validation has been seen: a gap's errors are all alike."""
        return cls(np.zeros(SHAPES), np.eye(SHAPES)[-1])

    @classmethod
    def fit(cls, records: Iterable[Errors]) -> "Correlation":
        """Fit the weights to pairs of errors in different gaps, and then to the residuals of pairs within one gap."""
        apart, together = _Regression(), list[tuple[int, np.ndarray]]()
        for record in records:
            both = np.stack([record.errors, record.sizes])
            products = _lagged_products(both)
            for length, rows in _by_length(record.gaps):
                own = _lagged_products(both[:, rows]).sum(axis=1)
                products[:, : length - 1] -= own
                together.append((length, own))
            apart.add(_shapes(len(record.errors), in_gap=False), *products)
        anywhere, inside = apart.solve(), _Regression()
        for length, (errors, sizes) in together:
            inside.add(_shapes(length), errors - sizes * (_shapes(length) @ anywhere), sizes)
        return cls(anywhere, inside.solve()) if inside.sums.any() else cls.cautious()

    def gap_variances(self, sizes: np.ndarray) -> np.ndarray:
        """Return the variance of the sum of each of some gaps, from the (gap, step) sizes of their errors."""
        correlations = (_shapes(sizes.shape[1]) @ (self.anywhere + self.within)).clip(max=1)
        return (sizes**2).sum(axis=1) + 2 * _lagged_products(sizes) @ correlations

    def variance(self, sizes: np.ndarray, gaps: np.ndarray) -> float:
        """Return the variance of the sum over a stretch of a record, whose `sizes` are 0 outside its (gap, 2) gaps."""
        shared = _shapes(len(sizes), in_gap=False) @ self.anywhere
        products, total = _lagged_products(sizes), 0.0
        for length, rows in _by_length(gaps):
            total += self.gap_variances(sizes[rows]).sum()
            products[: length - 1] -= _lagged_products(sizes[rows]).sum(axis=0)
        return float(total + 2 * products.clip(min=0) @ shared.clip(max=1))


class _Regression:
    """The sums of a least-squares fit of the shapes, with no negative weight, to correlations at many lags."""

    def __init__(self) -> None:
        self.sums = np.zeros((SHAPES, SHAPES + 1))

    def add(self, shapes: np.ndarray, errors: np.ndarray, sizes: np.ndarray) -> None:
        """Add the (lag,) sums of the products of errors, and of their sizes. Their ratio is the correlation."""
        has_pairs = sizes > 1e-9 * sizes.max(initial=0)  # The Fourier transform leaves rounding errors at other lags.
        self.sums += shapes[has_pairs].T @ np.column_stack([shapes * sizes[:, None], errors])[has_pairs]

    def solve(self) -> np.ndarray:
        products, moments = self.sums[:, :-1], self.sums[:, -1]
        scale = np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), 1))
        root = np.linalg.cholesky(products / np.outer(scale, scale) + 1e-6 * np.eye(SHAPES))
        return nnls(root.T, np.linalg.solve(root, moments / scale))[0] / scale


def _shapes(length: int, in_gap: bool = True) -> np.ndarray:
    """Return the (lag, shape) values at the lags from 1 within a stretch. Only a gap has the last two shapes."""
    shapes = np.exp(-np.arange(1, length)[:, None] / np.r_[SCALES, SHARE_OF_GAP * length, np.inf])
    if not in_gap:
        shapes[:, len(SCALES) :] = 0
    return shapes


def _lagged_products(values: np.ndarray) -> np.ndarray:
    """Return the sums of the products of (..., step) values with those 1, 2 and so on steps later."""
    values = values.astype(np.float64)
    return fftconvolve(values, values[..., ::-1], axes=-1)[..., values.shape[-1] :]


def _by_length(gaps: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each length of the (gap, 2) bounds, with the (gap, step) steps of the gaps that have it."""
    lengths = gaps[:, 1] - gaps[:, 0]
    for length in np.unique(lengths).tolist():
        yield length, gaps[lengths == length, :1] + np.arange(length)
