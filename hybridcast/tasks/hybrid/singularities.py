"""Naming the equation of a process model that has no finite value or gradient, as a square root has none at 0."""

from contextlib import suppress
from functools import partial

import torch
from torch import Tensor

from hybridcast.core.errors import UserError, listing
from hybridcast.physics.process import Process, Values, arguments


def watch_gradients(process: Process, given: Values, results: Values) -> None:
    """Make the backward pass stop, and say why, before a gradient that isn't finite reaches a learned parameter.

    `given` and `results` are the (batch, time) values that the process model took and returned.
    """
    learned = [name for name, value in given.items() if value.requires_grad]
    values = {name: value.detach() for name, value in (given | results).items()}

    def check(parameter: str, gradient: Tensor) -> None:
        # Parameters that aren't finite come from a network that has diverged, which the trainer reports.
        if gradient.isfinite().all() or not all(values[name].isfinite().all() for name in learned):
            return
        faults = _faults(process, values, learned) or [f"the loss has no finite gradient by {parameter}"]
        raise UserError(
            f"In the process model {type(process).__name__}, {listing(faults[:3])}. Look in its equations and "
            "penalties for a root, power, logarithm or division at or below 0, and guard it, as in "
            "x.clamp_min(1e-6).sqrt()."
        )

    for name in learned:
        given[name].register_hook(partial(check, name))


def _faults(process: Process, values: Values, learned: list[str]) -> list[str]:
    """Run each method again on whole series, and describe the results whose value or gradient isn't finite."""
    values = {name: value.clone().requires_grad_(name in (*learned, *process.states)) for name, value in values.items()}
    faults: list[str] = []
    for method in [getattr(process, name) for name in ("before", "step", "after") if hasattr(process, name)]:
        with torch.enable_grad(), suppress(RuntimeError):  # A step that couples samples may not take whole series.
            taken = arguments(method, values)
            inputs = {name: each.detach().requires_grad_(each.requires_grad) for name, each in taken.items()}
            results = method(**inputs)
            faults += [fault for name, result in results.items() for fault in _result_faults(name, result, inputs)]
            values |= results
    return faults


def _result_faults(name: str, result: Tensor, inputs: Values) -> list[str]:
    if not result.isfinite().all():
        return [f"{name} is not finite"]
    free = {each: value for each, value in inputs.items() if value.requires_grad}
    if not result.requires_grad:
        return []
    gradients = torch.autograd.grad(result.sum(), list(free.values()), retain_graph=True, materialize_grads=True)
    singular = [each for each, gradient in zip(free, gradients, strict=True) if not gradient.isfinite().all()]
    return [f"{name} has no finite gradient by {each}" for each in singular]
