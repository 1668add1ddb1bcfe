"""Losses over (batch, time, target, *space) values, whose truth is NaN where it is missing."""

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.core.registry import present_trust, resolve
from hybridcast.core.settings import AUTO, HYBRID, LossSettings, Settings
from hybridcast.scores.distributions import fair_crps, pinball

# Keeps a nearly constant site from taking over the NSE loss (Kratzert et al. 2019).
NSE_FLOOR = 0.1
TINY = 1e-8


class Target(NamedTuple):
    """One target's part of a batch."""

    values: Tensor  # (batch, time, *space), scaled, and 0 where missing.
    weight: Tensor  # Shaped like the values, and 0 where they are missing. It sums to 1, or to 0.
    zero: float  # Where the physical zero lies once scaled.
    spread: Tensor  # (batch,): the standard deviation at each sample's site.
    usual_spread: Tensor  # The median of that over all sites.


class PointLoss:
    """A loss of a single forecast. An ensemble's members are scored by the fair CRPS instead."""

    def __call__(self, members: Tensor, target: Target) -> Tensor:
        """Return the loss of (member, batch, time, *space) forecasts."""
        if len(members) > 1:
            return (target.weight * fair_crps((members - target.values).sort(dim=0).values)).sum()
        return self.deterministic_loss(members[0], target)

    def deterministic_loss(self, forecast: Tensor, target: Target) -> Tensor:
        """Return the loss of a single (batch, time, *space) forecast."""
        raise NotImplementedError


class MeanLoss(PointLoss):
    """The weighted mean of a function's loss for each value."""

    def __init__(self, function: Callable[[Tensor, Tensor], Tensor]) -> None:
        self.function = function

    def deterministic_loss(self, forecast: Tensor, target: Target) -> Tensor:
        return (target.weight * self.function(forecast, target.values)).sum()


class NSELoss(MeanLoss):
    """The mean loss of errors that are divided by their site's standard deviation, so that every site counts alike."""

    def floor(self, target: Target) -> Tensor | float:
        return NSE_FLOOR

    def __call__(self, members: Tensor, target: Target) -> Tensor:
        spread = (target.spread + self.floor(target)).reshape(-1, *[1] * (target.values.ndim - 1))
        errors = (members - target.values) / spread
        return super().__call__(errors, target._replace(values=torch.zeros_like(target.values)))


class RelativeNSELoss(NSELoss):
    """An NSE loss whose floor follows the median site. It suits sites whose levels lie far apart, such as wells."""

    def floor(self, target: Target) -> Tensor | float:
        return NSE_FLOOR * target.usual_spread


class WindowNSELoss(RelativeNSELoss):
    """An NSE loss in which each window counts alike, so that a weekly record weighs as much as a daily one."""

    def __call__(self, members: Tensor, target: Target) -> Tensor:
        totals = target.weight.sum(dim=tuple(range(1, target.weight.ndim)), keepdim=True)
        weight = target.weight / totals.clamp_min(TINY) / (totals > 0).sum().clamp_min(1)
        return super().__call__(members, target._replace(weight=weight))


class KGELoss(PointLoss):
    """1 − KGE (Gupta et al. 2009) of all the batch's values together."""

    def deterministic_loss(self, forecast: Tensor, target: Target) -> Tensor:
        forecast, truth, weight = forecast - target.zero, target.values - target.zero, target.weight
        forecast_mean, truth_mean = (weight * forecast).sum(), (weight * truth).sum()
        forecast, truth = forecast - forecast_mean, truth - truth_mean
        forecast_std, truth_std = (((weight * values**2).sum() + TINY).sqrt() for values in (forecast, truth))
        correlation = (weight * forecast * truth).sum() / (forecast_std * truth_std)
        variability = forecast_std / truth_std - 1
        bias = (forecast_mean - truth_mean) / truth_mean.abs().clamp_min(1e-2)
        truth_varies = truth_std > 10 * TINY**0.5  # The KGE of a constant is undefined, and counts as no loss.
        return ((correlation - 1) ** 2 + variability**2 + bias**2 + TINY).sqrt() * truth_varies


class UserLoss(MeanLoss):
    """The user's function, or an instance of the user's class, which `key=kind` names."""

    def __init__(self, key: str, kind: str, options: dict[str, Any]) -> None:
        self.name = f"{key}={kind}"
        function = resolve(key, kind, {})
        try:
            if "reduction" in inspect.signature(function).parameters:  # torch's losses would average the values.
                options = {"reduction": "none"} | options
            if inspect.isclass(function):
                function, options = function(**options), {}
            inspect.signature(function).bind("forecast", "target", **options)
        except (TypeError, ValueError) as error:
            raise UserError(f"{self.name} can't be called with (forecast, target) and its keys: {error}.") from error
        super().__init__(partial(function, **options))

    def deterministic_loss(self, forecast: Tensor, target: Target) -> Tensor:
        # The function may return NaN where the truth is missing, which must reach neither the sum nor the gradient.
        observed = target.weight > 0
        losses = self.function(torch.where(observed, forecast, forecast.detach()), target.values)
        if not isinstance(losses, Tensor) or losses.shape != forecast.shape:
            found = f"the shape {tuple(losses.shape)}" if isinstance(losses, Tensor) else f"a {type(losses).__name__}"
            raise UserError(
                f"{self.name} must return a tensor with a loss for each value, here of shape {tuple(forecast.shape)}, "
                f"and it returns {found}. Leave the mean to hybridcast, which masks and weights the values."
            )
        return (target.weight * torch.where(observed, losses, 0.0)).sum()


def quantile_loss(levels: Sequence[float], quantiles: Tensor, target: Target) -> Tensor:
    """Return the mean pinball loss of (level, batch, time, *space) quantiles."""
    return (target.weight * pinball(quantiles - target.values, tuple(levels)).mean(0)).sum()


TargetLoss = Callable[[Tensor, Target], Tensor]
BUILT_IN: dict[str, TargetLoss] = {
    "mse": MeanLoss(partial(F.mse_loss, reduction="none")),
    "mae": MeanLoss(partial(F.l1_loss, reduction="none")),
    "huber": MeanLoss(partial(F.huber_loss, reduction="none")),
    "nse": NSELoss(partial(F.mse_loss, reduction="none")),
    "nse_window": WindowNSELoss(partial(F.mse_loss, reduction="none")),
    "nse_huber": RelativeNSELoss(partial(F.huber_loss, reduction="none")),
    "kge": KGELoss(),
}


def target_loss(settings: LossSettings, target: str | None = None) -> TargetLoss:
    """Build a target's loss, which is `loss.kind` unless `loss.kinds` names the target."""
    key, kind, options = "loss.kind", settings.kind, settings.options
    if target is not None and target in settings.kinds:
        key, kind, options = f"loss.kinds.{target}", settings.kinds[target], {}
    built_in = BUILT_IN | {"quantile": partial(quantile_loss, settings.quantiles)}
    return built_in.get(kind) or UserLoss(key, kind, options)


def with_chosen_loss(settings: Settings, post_processes: bool) -> Settings:
    """Settle `loss.kind=auto`, once it is known whether `data.forecasts` holds a forecast of a target."""
    if settings.loss.kind != AUTO or (settings.model.kind == AUTO and not post_processes):
        return settings  # Each network of such a blend chooses its own loss.
    kind = "nse_huber" if settings.model.summaries else "mse"
    if post_processes and settings.model.members == 1 and settings.model.kind != HYBRID and not settings.loss.kinds:
        kind = "quantile"
    return settings.model_copy(update={"loss": settings.loss.model_copy(update={"kind": kind})})


def check_losses(settings: Settings) -> None:
    """Refuse, before any data is read, a loss that can't be built."""
    loss = with_chosen_loss(settings, post_processes=False).loss
    for target in (None, *loss.kinds):
        target_loss(loss, target)


class Loss(nn.Module):
    """The weighted mean of each target's own loss."""

    spreads: Tensor
    usual_spreads: Tensor

    def __init__(self, settings: LossSettings, targets: Sequence[str], zeros: Sequence[float], spreads: Tensor) -> None:
        """Take each target's physical zero once scaled, and the (site, target) standard deviations."""
        super().__init__()
        for key in ("kinds", "weights"):
            if unknown := sorted(getattr(settings, key).keys() - set(targets)):
                name = unknown[0]
                raise UserError(f"loss.{key} names {name}, which is not a target. {did_you_mean(name, targets)}")
        self.settings, self.targets, self.zeros = settings, targets, zeros
        self.trust = present_trust()
        weights = [settings.weights.get(name, 1.0) for name in targets]
        if not any(weights):
            raise UserError("loss.weights are all 0, so nothing would be learnt. Give a target some weight.")
        self.shares = [weight / sum(weights) for weight in weights]
        self.register_buffer("spreads", spreads, persistent=False)
        usual = spreads.masked_fill(spreads == 0, torch.nan).nanmedian(dim=0).values.nan_to_num(1.0)
        self.register_buffer("usual_spreads", usual, persistent=False)

    @cached_property
    def losses(self) -> list[TargetLoss]:
        """Each target's loss. The losses are built on first use, so that loading a checkpoint imports no user code."""
        with self.trust.granted():
            return [target_loss(self.settings, name) for name in self.targets]

    def forward(self, forecast: Tensor, truth: Tensor, site: Tensor, weight: Tensor | float = 1.0) -> Tensor:
        """Return the loss of a forecast, which may have members or quantiles as a further first dimension.

        `weight` broadcasts to one target's (batch, time, *space).
        """
        by_target = forecast.reshape(-1, *truth.shape).unbind(3)
        total = forecast.new_zeros(())
        for channel, (forecasts, values) in enumerate(zip(by_target, truth.unbind(2), strict=True)):
            weights = ~values.isnan() * weight
            weights = weights / weights.sum().clamp_min(TINY)
            spreads = self.spreads[site, channel], self.usual_spreads[channel]
            target = Target(values.nan_to_num(0.0), weights, self.zeros[channel], *spreads)
            total = total + self.shares[channel] * self.losses[channel](forecasts, target)
        return total
