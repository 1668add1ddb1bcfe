"""Inflation: moving members away from a centre, until their spread is as large as their mean's error.

Members are (member, batch, time, target, y, x), in the files' units.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

# The factors are limited, because a short validation split could give any factor, and members that are inflated beyond
# these limits no longer look like weather.
LEAST, GREATEST = 0.5, 2.0


def area_means(maps: Tensor, area: Tensor) -> Tensor:
    """Average (..., y, x) maps over the cells that have values."""
    return (maps * area).nansum((-2, -1)) / (area * ~maps.isnan()).sum((-2, -1))


def inflated(members: Tensor, centre: Tensor, factors: Tensor, bounds: Tensor) -> Tensor:
    """Multiply the departures by (..., time, target) factors, or by less where a member would cross the `bounds`."""
    departures = members - centre
    lower, upper = bounds
    limits = (torch.where(departures < 0, lower, upper) - centre) / departures
    room = limits.masked_fill(departures == 0, torch.inf).amin(0).clamp_min(1.0)
    return (centre + departures * factors[..., None, None].minimum(room)).clamp(lower, upper)


class FittedInflation(nn.Module):
    """An inflation factor for each lead and target, fitted on validation, where errors are larger than in training.

    The centre is the control forecast, which has no noise. Around their own mean the members would no longer be
    independent, and the fair CRPS would flatter them.
    """

    factors: Tensor

    def __init__(self, leads: int, targets: int) -> None:
        super().__init__()
        self.register_buffer("factors", torch.ones(leads, targets))

    def fit(self, cases: Iterable[tuple[Tensor, Tensor, Tensor]], area: Tensor) -> None:
        """Fit the factors to members, their control forecast and the truth."""
        sums = torch.zeros(4, *self.factors.shape, dtype=torch.float64)
        for members, control, truth in cases:
            error, shift = control - truth, members.mean(0) - control
            terms = torch.stack([error**2, error * shift, shift**2, members.var(0) * (1 + 1 / len(members))])
            sums += (terms * area * error.isfinite()).nansum((1, 4, 5))
        # The factor f solves f² · variance = (error + f · shift)².
        errors, products, shifts, variances = sums
        excess = (variances - shifts).where(variances > shifts, torch.nan)
        factors = (products + (products**2 + errors * excess).sqrt()) / excess
        self.factors.copy_(factors.nan_to_num(1.0).clamp(LEAST, GREATEST))

    def forward(self, members: Tensor, control: Tensor, bounds: Tensor, earlier: Tensor | int = 0) -> Tensor:
        """Inflate the members. `earlier` is the (batch, 1) number of steps that their rollout had taken before."""
        leads = earlier + torch.arange(1, members.shape[2] + 1, device=members.device)
        fitted = leads.clamp_max(len(self.factors))
        # Beyond the fitted leads the factor fades, since the members tend to the climate's own spread.
        return inflated(members, control, 1 + (self.factors[fitted - 1] - 1) * (fitted / leads)[..., None], bounds)


def inflated_to_error(members: Tensor, squared_errors: Tensor, area: Tensor, bounds: Tensor) -> Tensor:
    """Inflate each map of several deterministic models, given one such model's (lead, target) mean squared errors.

    Models that differ in their seed make much the same errors, so they spread far too little by themselves.
    """
    count, variances = len(members), area_means(members.var(0), area)
    leads = min(variances.shape[1], len(squared_errors))
    # The ensemble mean has a smaller error than one member, and the error of a mean of few members should exceed their
    # spread.
    wanted = (squared_errors[:leads] - variances[:, :leads] * (count - 1) / count) * count / (count + 1)
    lacking = (wanted - variances[:, :leads]).clamp_min(0.0)
    lacking = lacking[:, torch.arange(variances.shape[1]).clamp_max(leads - 1)]  # Later leads have no known error.
    factors = (1 + lacking / variances).sqrt().nan_to_num(1.0, posinf=1.0)
    return inflated(members, members.mean(0), factors, bounds)
