"""Means and covariances of forecasts and observations, for each site and lead on its own.

Groups are merged by the update of Chan, Golub and LeVeque. It loses no digits to a large mean, and it leaves the
variance of constant values at exactly 0.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Moments(NamedTuple):
    """f is the forecast and o the observation. `ff`, `oo` and `fo` sum products of departures from their means."""

    size: np.ndarray
    mean_f: np.ndarray
    mean_o: np.ndarray
    ff: np.ndarray
    oo: np.ndarray
    fo: np.ndarray


def single_moments(forecast: Tensor, truth: Tensor) -> Tensor:
    """Return the (..., moments) of each pair of values alone. A pair that lacks a value has a size of 0."""
    known = ~(forecast.isnan() | truth.isnan())
    f, o = forecast.double().where(known, 0.0), truth.double().where(known, 0.0)
    zero = torch.zeros_like(f)
    return torch.stack([known.double(), f, o, zero, zero, zero], dim=-1)


def merged(parts: Tensor, groups: Tensor) -> Tensor:
    """Merge (part, ..., moments) into (group, ..., moments). `groups` numbers each part's group from 0."""

    def total(values: Tensor) -> Tensor:
        return values.new_zeros(int(groups.max()) + 1, *values.shape[1:]).index_add_(0, groups, values)

    counts, f, o, ff, oo, fo = parts.unbind(-1)
    count = total(counts)
    mean_f, mean_o = total(counts * f) / count.clamp_min(1), total(counts * o) / count.clamp_min(1)
    f, o = f - mean_f[groups], o - mean_o[groups]
    products = total(ff + counts * f * f), total(oo + counts * o * o), total(fo + counts * f * o)
    return torch.stack([count, mean_f, mean_o, *products], dim=-1)


def merged_along(parts: Tensor, dim: int) -> Tensor:
    """Merge all parts along one dimension, which is kept with a length of 1."""
    return merged(parts.movedim(dim, 0), torch.zeros(parts.shape[dim], dtype=torch.long)).movedim(0, dim)
