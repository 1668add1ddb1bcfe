"""Losses over (batch, time, target, *space) values, whose truth is NaN where it is missing."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.core.settings import LossSettings
from hybridcast.scores.distributions import fair_crps, pinball

# Keeps a nearly constant site from taking over the NSE loss (Kratzert et al. 2019).
NSE_FLOOR = 0.1
TINY = 1e-8


def kge_loss(forecast: Tensor, truth: Tensor, weight: Tensor) -> Tensor:
    """1 − KGE (Gupta et al. 2009) of all the batch's values together. `weight` sums to 1, or to 0."""
    means = [(weight * values).sum() for values in (forecast, truth)]
    forecast, truth = forecast - means[0], truth - means[1]
    spreads = [((weight * values**2).sum() + TINY).sqrt() for values in (forecast, truth)]
    r = (weight * forecast * truth).sum() / (spreads[0] * spreads[1])
    variability, bias = spreads[0] / spreads[1] - 1, (means[0] - means[1]) / means[1].abs().clamp_min(1e-2)
    return ((r - 1) ** 2 + variability**2 + bias**2 + TINY).sqrt() * (spreads[1] > 10 * TINY**0.5)


class Loss(nn.Module):
    """The weighted mean of each target's own loss."""

    spreads: Tensor

    def __init__(self, settings: LossSettings, targets: Sequence[str], zeros: Sequence[float], spreads: Tensor) -> None:
        """`zeros` are where each target's physical zero lies once scaled, and `spreads` the sites' deviations."""
        super().__init__()
        for key in ("kinds", "weights"):
            for name in getattr(settings, key).keys() - set(targets):
                raise UserError(f"loss.{key} names {name}, which is not a target. {did_you_mean(name, targets)}")
        self.kinds = [settings.kinds.get(name, settings.kind) for name in targets]
        self.levels = tuple(settings.quantiles)
        weights = [settings.weights.get(name, 1.0) for name in targets]
        if not any(weights):
            raise UserError("loss.weights are all 0, so nothing would be learnt. Give a target some weight.")
        self.shares, self.zeros = [weight / sum(weights) for weight in weights], list(zeros)
        self.register_buffer("spreads", spreads, persistent=False)

    def forward(self, forecast: Tensor, truth: Tensor, site: Tensor, weight: Tensor | float = 1.0) -> Tensor:
        """`forecast` may have members or quantiles first. `weight` broadcasts to one target's (batch, time, *space)."""
        draws, total = forecast.reshape(-1, *truth.shape), forecast.new_zeros(())
        for channel, (f, o) in enumerate(zip(draws.unbind(3), truth.unbind(2), strict=True)):
            w = ~o.isnan() * weight
            loss = self.of_target(channel, f, o.nan_to_num(0.0), w / w.sum().clamp_min(TINY), site)
            total = total + self.shares[channel] * loss
        return total

    def of_target(self, channel: int, draws: Tensor, truth: Tensor, weight: Tensor, site: Tensor) -> Tensor:
        """Members are scored by the CRPS, whatever the kind; `nse` still evens out their sites."""
        kind, errors = self.kinds[channel], draws - truth
        if kind == "nse":
            errors = errors / (self.spreads[site, channel] + NSE_FLOOR).reshape(-1, *[1] * (truth.ndim - 1))
        if kind == "quantile":
            terms = pinball(errors, self.levels).mean(0)
        elif len(draws) > 1:
            terms = fair_crps(errors.sort(dim=0).values)
        elif kind == "kge":
            return kge_loss(draws[0] - self.zeros[channel], truth - self.zeros[channel], weight)
        elif kind == "huber":
            terms = F.huber_loss(draws[0], truth, reduction="none")
        else:
            terms = errors[0].abs() if kind == "mae" else errors[0].square()
        return (weight * terms).sum()
