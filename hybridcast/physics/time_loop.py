"""Stepping states through time, with exact gradients at little more than the cost of the bare loop.

Autograd through a loop records, and then replays, some tens of tiny operations for every step. Here the loop runs
with no record. The steps are then taken again all at once, from their now known states, and the adjoint equation
carries the gradient back in time with one small product a step.

That holds for a step that works value by value. One that couples samples, as rivers in a network do, gets the plain
loop instead.

Shapes: s states, b batch, t time.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from hybridcast.physics.traced_step import Step, traced

TRIAL_STEPS = 32
# The two loops agree within this share of the largest value. Rounding alone stays far below it.
TRIAL_TOLERANCE = 1e-3


def trajectory(step: Step, series: dict[str, Tensor], initial: dict[str, Tensor]) -> Tensor:
    """Return the (s, b, t) states at the start of each step, with no gradient."""
    if replay := traced(step, series, initial):
        return replay.trajectory(series)
    history: list[Tensor] = []
    with torch.inference_mode():
        states = initial
        for values in zip(*(each.detach().T.contiguous().unbind() for each in series.values()), strict=True):
            history += states.values()
            results = step(**dict(zip(series, values, strict=True)), **states)
            states = {name: results[name] for name in initial}
    return torch.stack(history).unflatten(0, (-1, len(initial))).permute(1, 2, 0).contiguous()


class Adjoint(torch.autograd.Function):
    """The identity on the states at the steps' `starts`, whose gradient flows to the `ends` of the steps before."""

    @staticmethod
    def forward(ctx: Any, ends: Tensor, starts: Tensor, jacobians: Tensor) -> Tensor:
        """Return the (s, b, t) `starts`, and keep the (t, b, end, start) `jacobians` of the steps."""
        ctx.save_for_backward(jacobians)
        return starts.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        direct = gradient.permute(2, 1, 0)[:, :, None].contiguous()
        adjoints = [torch.zeros_like(direct[0])]
        for source, jacobian in zip(direct.unbind()[:0:-1], ctx.saved_tensors[0].unbind()[:0:-1], strict=True):
            adjoints.append(torch.baddbmm(source, adjoints[-1], jacobian))
        return torch.stack(adjoints[::-1])[:, :, 0].permute(2, 1, 0), None, None


def integrate(step: Step, series: dict[str, Tensor], initial: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the (b, t) results of `step` at each time, for (b, t) `series` and (b,) `initial` states."""
    starts = trajectory(step, series, initial)
    if torch.is_grad_enabled():
        free = [start.requires_grad_() for start in starts.clone()]
        results = step(**series, **dict(zip(initial, free, strict=True)))
        ends = [results[name] for name in initial]
        jacobians = starts.new_zeros(len(ends), *starts.shape)
        for row, end in zip(jacobians, ends, strict=True):
            if end.requires_grad:
                gradients = torch.autograd.grad(end.sum(), free, retain_graph=True, materialize_grads=True)
                row.copy_(torch.stack(gradients).detach())  # In torch 2.9, the materialised zeros require gradients.
        starts = Adjoint.apply(torch.stack(ends), starts, jacobians.permute(3, 2, 0, 1).contiguous())
    return step(**series, **dict(zip(initial, starts, strict=True)))


def integrate_plainly(step: Step, series: dict[str, Tensor], initial: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return what `integrate` does, for any step, by a slow loop that autograd records."""
    states, history = initial, []
    for values in zip(*(each.unbind(1) for each in series.values()), strict=True):
        history.append(step(**dict(zip(series, values, strict=True)), **states))
        states = {name: history[-1][name] for name in initial}
    shape = next(iter(initial.values())).shape
    return {name: torch.stack([results[name].expand(shape) for results in history], dim=1) for name in history[0]}


def integrate_by_scan(step: Step, series: dict[str, Tensor], initial: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return what `integrate_plainly` does, by one operator, which an exported graph holds for any number of steps."""
    names = list(step(**{name: each[:, 0] for name, each in series.items()}, **initial))

    def one_step(*values: Tensor) -> list[Tensor]:
        results = step(**dict(zip((*initial, *series), values, strict=True)))
        # The operator takes no result that shares its memory with another.
        return [results[name].expand_as(values[0]).clone() for name in (*initial, *names)]

    by_time = [each.T.contiguous() for each in series.values()]
    outputs = torch.ops.higher_order.scan(one_step, list(initial.values()), by_time, additional_inputs=())
    return {name: each.T for name, each in zip(names, outputs[len(initial) :], strict=True)}


@torch.inference_mode(False)
@torch.enable_grad()
def suits_adjoint(step: Step, series: dict[str, Tensor], initial: dict[str, Tensor]) -> bool:
    """Tell whether `integrate` gives the plain loop's values and gradients over the first steps of these series."""
    series = {name: each[:, :TRIAL_STEPS].detach().clone() for name, each in series.items()}
    initial = {name: each.clone() for name, each in initial.items()}
    free = [each.requires_grad_() for each in series.values() if each.is_floating_point()]

    def outcome(loop: Callable[..., dict[str, Tensor]]) -> list[Tensor]:
        results = torch.stack(torch.broadcast_tensors(*loop(step, series, initial).values()))
        if not results.requires_grad:
            return list(results)
        # Under equal weights, an exchange between samples that conserves their sum would go unseen.
        weights = torch.rand(results.shape, generator=torch.Generator().manual_seed(0)).to(results)
        return [*results.detach(), *torch.autograd.grad(results, free, weights, materialize_grads=True)]

    exact = outcome(integrate_plainly)
    try:
        return all(_agree(*pair) for pair in zip(outcome(integrate), exact, strict=True))
    except (RuntimeError, IndexError):  # The step can't take whole series.
        return False


def _agree(fast: Tensor, exact: Tensor) -> bool:
    """Compare the values that are finite in both."""
    fast, exact = (each.where(fast.isfinite() & exact.isfinite(), 0) for each in (fast, exact))
    return bool((fast - exact).abs().max() <= TRIAL_TOLERANCE * exact.abs().max().clamp_min(TRIAL_TOLERANCE))
