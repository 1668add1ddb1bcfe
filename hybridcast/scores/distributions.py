"""Forecasts that state their uncertainty. Values are (batch, time, target, *space); members come first."""

import math
from bisect import bisect_left
from functools import cached_property, reduce
from itertools import pairwise
from statistics import NormalDist
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

MEMBER, QUANTILE = "member", "quantile"
LOWER, UPPER = 0.05, 0.95


class Distribution(Protocol):
    """A forecast whose `interval` should hold the share `nominal` of the observations, which is 90% if possible."""

    centre: Tensor
    nominal: float
    # The mean squared error of a calibrated forecast's centre, in units of its variance.
    inflation: float

    @property
    def variance(self) -> Tensor: ...

    @property
    def interval(self) -> tuple[Tensor, Tensor]: ...

    def crps(self, truth: Tensor) -> Tensor: ...


def _along_first_dimension(values: list[float] | tuple[float, ...], like: Tensor) -> Tensor:
    return like.new_tensor(values).reshape(-1, *[1] * (like.ndim - 1))


def fair_crps(errors: Tensor) -> Tensor:
    """Return mean |xᵢ − y| − Σ |xᵢ − xⱼ| / 2n(n − 1) (Ferro 2014), which doesn't favour large ensembles.

    `errors` are the members less the truth, in rising order, which makes the second sum one of n terms.
    """
    n = len(errors)
    weights = _along_first_dimension([(2 * rank + 1 - n) / (n * (n - 1)) for rank in range(n)], errors)
    return errors.abs().mean(0) - (weights * errors).sum(0)


def pinball(errors: Tensor, levels: tuple[float, ...]) -> Tensor:
    """Return twice the quantile loss of each level, whose integral over the levels is the CRPS."""
    return 2 * ((errors > 0).to(errors.dtype) - _along_first_dimension(levels, errors)) * errors


class Members:
    """An ensemble. The k-th lowest of n members stands for the quantile k / (n + 1), so a 90% interval takes 19."""

    def __init__(self, values: Tensor) -> None:
        n = len(values)
        self.values, self.centre = values, values.mean(0)
        self.inflation = (n + 1) / n  # Fortin et al. 2014
        self.lower_rank = max(LOWER * (n + 1), 1.0)
        self.nominal = 1 - 2 * self.lower_rank / (n + 1)

    @cached_property
    def ranked(self) -> Tensor:
        return self.values.sort(dim=0).values

    @cached_property
    def variance(self) -> Tensor:
        squares = ((each - self.centre).double().square() for each in self.values)
        return reduce(Tensor.add_, squares) / (len(self.values) - 1)

    @cached_property
    def interval(self) -> tuple[Tensor, Tensor]:
        ranked, whole, part = self.ranked, math.floor(self.lower_rank), self.lower_rank % 1
        return ranked[whole - 1].lerp(ranked[whole], part), ranked[-whole].lerp(ranked[-whole - 1], part)

    def crps(self, truth: Tensor) -> Tensor:
        return fair_crps(self.ranked - truth)


class PooledForecasts(Members):
    """The forecasts of several deterministic models, which are not a sample from a larger ensemble."""

    def crps(self, truth: Tensor) -> Tensor:
        """Return the CRPS of these very values, mean |xᵢ − y| − Σ |xᵢ − xⱼ| / 2n², which is above the fair one."""
        errors = self.ranked - truth
        return fair_crps(errors).lerp(errors.abs().mean(0), 1 / len(errors))


class Quantiles:
    """Quantiles at rising `levels`. The variance is that of a normal distribution with the same interval.

    The centre is the median, which is interpolated between its neighbours if it is not among the levels.
    """

    inflation = 1.0

    def __init__(self, values: Tensor, levels: tuple[float, ...]) -> None:
        self.values, self.levels = values, levels
        above = bisect_left(levels, 0.5)
        self.centre = values[above]
        if levels[above] > 0.5:
            share = (0.5 - levels[above - 1]) / (levels[above] - levels[above - 1])
            self.centre = values[above - 1].lerp(values[above], share)
        lower, upper = (LOWER, UPPER) if {LOWER, UPPER} <= set(levels) else (levels[0], levels[-1])
        self.interval, self.nominal = (values[levels.index(lower)], values[levels.index(upper)]), upper - lower
        deviations = NormalDist().inv_cdf(upper) - NormalDist().inv_cdf(lower)
        self.variance = ((self.interval[1] - self.interval[0]) / deviations).double().square()

    def crps(self, truth: Tensor) -> Tensor:
        """Return the exact CRPS of the distribution that is uniform between neighbouring quantiles.

        The probability beyond the outermost quantiles is placed on those quantiles. Because this is the CRPS of a real
        distribution, it can't flatter the forecast as an approximation could.
        """
        errors, levels = self.values - truth, _along_first_dimension(self.levels, self.values)
        tails = levels[0] ** 2 * errors[0].abs() + (1 - levels[-1]) ** 2 * errors[-1].abs()
        tails += 2 * levels[0] * (1 - levels[0]) * errors[0].clamp_min(0)
        tails -= 2 * levels[-1] * (1 - levels[-1]) * errors[-1].clamp_max(0)
        # Between two levels, the loss is a parabola on either side of the truth, which Simpson's rule integrates.
        below = (errors[:-1] / (errors[:-1] - errors[1:])).nan_to_num(0.0).clamp(0, 1)
        total = torch.zeros_like(below)
        for start, end in ((0 * below, below), (below, 1 + 0 * below)):
            for share, weight in ((start, 1), ((start + end) / 2, 4), (end, 1)):
                error, level = errors[:-1].lerp(errors[1:], share), levels[:-1].lerp(levels[1:], share)
                total += weight / 3 * (end - start) * ((error > 0).to(error.dtype) - level) * error
        return tails + (levels.diff(dim=0) * total).sum(0)

    def quantile_score(self, truth: Tensor) -> Tensor:
        """Integrate the quantile loss by the trapezoid rule, with a loss of 0 at the levels 0 and 1.

        This approximates the CRPS from below: by about 3% with the default levels, and by more with fewer.
        """
        edges = (0.0, *self.levels, 1.0)
        widths = [(above - below) / 2 for below, above in zip(edges, edges[2:], strict=False)]
        return (_along_first_dimension(widths, self.values) * pinball(self.values - truth, self.levels)).sum(0)


class MeanCentredQuantiles(Quantiles):
    """Quantiles whose central forecast is the distribution's mean, as it is for an ensemble.

    The median would be a biased forecast of a skewed variable such as rain.
    """

    def __init__(self, values: Tensor, levels: tuple[float, ...]) -> None:
        super().__init__(values, levels)
        edges = [0.0, *((below + above) / 2 for below, above in pairwise(levels)), 1.0]
        self.centre = (_along_first_dimension(edges, values).diff(dim=0) * values).sum(0)


class Gaussian:
    """A normal distribution with a standard `deviation` that broadcasts to its `centre`."""

    nominal, inflation = UPPER - LOWER, 1.0

    def __init__(self, centre: Tensor, deviation: Tensor) -> None:
        self.centre, self.deviation = centre, deviation
        self.variance = deviation.double().square().expand_as(centre)
        reach = NormalDist().inv_cdf(UPPER) * deviation
        self.interval = centre - reach, centre + reach

    def crps(self, truth: Tensor) -> Tensor:
        """Return σ (z (2Φ(z) − 1) + 2φ(z) − 1/√π) (Gneiting et al. 2005)."""
        error = truth - self.centre
        z = error / self.deviation.clamp_min(torch.finfo(torch.float32).tiny)
        density = (-z.square() / 2).exp() / math.sqrt(2 * math.pi)
        return error * (z / math.sqrt(2)).erf() + self.deviation * (2 * density - 1 / math.sqrt(math.pi))


class DistributionAxis(NamedTuple):
    """The dimension of a forecast's members or quantiles, and its labels."""

    dimension: str
    labels: tuple[float, ...]
    members: type[Members] = Members
    quantiles: type[Quantiles] = Quantiles

    @property
    def centre_name(self) -> str:
        return "median" if self.dimension == QUANTILE and self.quantiles is Quantiles else "mean"

    def distribution(self, values: Tensor) -> Members | Quantiles:
        return self.members(values) if self.dimension == MEMBER else self.quantiles(values, self.labels)
