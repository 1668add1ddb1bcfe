"""Stepping states through time, with exact gradients at little more than the cost of the bare loop.

Autograd through a loop records, and then replays, some tens of tiny operations for every step. Here the loop runs
with no record. The steps are then taken again all at once, from their now known states, and the adjoint equation
carries the gradient back in time with one small product a step.

Shapes: s states, b batch, t time.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Step = Callable[..., dict[str, Tensor]]


def trajectory(step: Step, series: dict[str, Tensor], initial: dict[str, Tensor]) -> Tensor:
    """The (s, b, t) states at the start of each step."""
    history: list[Tensor] = []
    with torch.inference_mode():
        states = initial
        for values in zip(*(each.detach().T.contiguous().unbind() for each in series.values()), strict=True):
            history += states.values()
            results = step(**dict(zip(series, values, strict=True)), **states)
            states = {name: results[name] for name in initial}
    return torch.stack(history).unflatten(0, (-1, len(initial))).permute(1, 2, 0).contiguous()


class Adjoint(torch.autograd.Function):
    """Gives the states at the steps' `starts` the gradient of being the `ends` of the steps before."""

    @staticmethod
    def forward(ctx: Any, ends: Tensor, starts: Tensor, jacobians: Tensor) -> Tensor:
        """`jacobians` are (t, b, end, start)."""
        ctx.save_for_backward(jacobians)
        return starts.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        direct = gradient.permute(2, 1, 0)[:, :, None].contiguous()
        adjoints = [torch.zeros_like(direct[0])]
        for own, jacobian in zip(direct.unbind()[:0:-1], ctx.saved_tensors[0].unbind()[:0:-1], strict=True):
            adjoints.append(torch.baddbmm(own, adjoints[-1], jacobian))
        return torch.stack(adjoints[::-1])[:, :, 0].permute(2, 1, 0), None, None


def integrate(step: Step, series: dict[str, Tensor], initial: dict[str, Tensor]) -> dict[str, Tensor]:
    """What `step` returns at each time, as (b, t), for (b, t) `series` and (b,) `initial` states."""
    starts = trajectory(step, series, initial)
    if torch.is_grad_enabled():
        free = [start.requires_grad_() for start in starts.clone()]
        results = step(**series, **dict(zip(initial, free, strict=True)))
        ends = [results[name] for name in initial]
        jacobians = starts.new_zeros(len(ends), *starts.shape)
        for row, end in zip(jacobians, ends, strict=True):
            if end.requires_grad:
                torch.stack(torch.autograd.grad(end.sum(), free, retain_graph=True, materialize_grads=True), out=row)
        starts = Adjoint.apply(torch.stack(ends), starts, jacobians.permute(3, 2, 0, 1).contiguous())
    return step(**series, **dict(zip(initial, starts, strict=True)))
