"""Running a process model on a batch, with several sets of parameters at once, and watching its gradients."""

from contextlib import suppress
from functools import partial

import torch
from torch import Tensor

from hybridcast.core.errors import UserError, listing
from hybridcast.data.batches import Batch, batch_first
from hybridcast.data.roles import Roles
from hybridcast.physics.process import CALENDAR, Process, Values, arguments
from hybridcast.tasks.hybrid.bindings import Bindings


def variables_of(batch: Batch, roles: Roles) -> Values:
    """Return each variable but the targets by its name, as (batch, time) over the whole window."""
    series = torch.cat([batch_first(batch.past), batch_first(batch.future)], dim=1)
    statics = batch_first(batch.statics).expand(-1, series.shape[1], -1)
    return dict(zip(roles.names[len(roles.targets) :], [*series.unbind(2), *statics.unbind(2)], strict=True))


def calendar_of(batch: Batch) -> Values:
    return dict(zip(CALENDAR, batch.phases.unbind(2), strict=True))


def simulate(bindings: Bindings, batch: Batch, sets: list[Values]) -> tuple[list[Values], Tensor]:
    """Return every (batch, time) quantity after the warm-up for each set, and the steps that lack a forcing.

    A set's parameters broadcast to (component, batch, time), and its quantities are the means over its components.
    All sets run as one batch, since the time loop's cost is mostly its length.
    """
    process, raw, past = bindings.process, variables_of(batch, bindings.info.roles), batch.past.shape[1]
    forcings, gaps = bindings.forcings(raw)
    inputs = [forcings | bindings.mixed(raw, forcings, each) | calendar_of(batch) | each for each in sets]
    counts = [max(len(value) if value.ndim == 3 else 1 for value in each.values()) for each in sets]
    samples, steps = batch.phases.shape[:2]
    start = 0 if process.states or hasattr(process, "after") else past  # Only a memory needs the warm-up.

    def joined(name: str) -> Tensor:
        """Lay the sets' components end to end. What is constant in time stays a single column in memory."""
        length = max(torch.atleast_1d(each[name]).shape[-1] for each in inputs)
        parts = [each[name].expand(count, samples, length) for each, count in zip(inputs, counts, strict=True)]
        return torch.cat(parts).flatten(0, 1).expand(-1, steps)[:, start:]

    given = {name: joined(name) for name in (*forcings, *CALENDAR, *process.parameters)}
    try:
        with torch.autocast(batch.phases.device.type, enabled=False):
            outputs = process(given)
    except ValueError as error:
        raise UserError(f"physics.kind={bindings.physics.kind}: {error}.") from error
    watch_gradients(process, given, outputs)
    results: list[Values] = [{} for _ in sets]
    for name, values in (given | outputs).items():
        by_set = values[:, past - start :].unflatten(0, (-1, samples)).split(counts)
        for result, components in zip(results, by_set, strict=True):
            result[name] = components.mean(0) if len(components) > 1 else components[0]
    return [bindings.at_sites(each, batch.site) for each in results], gaps.expand(samples, steps)[:, past:]


def watch_gradients(process: Process, given: Values, results: Values) -> None:
    """Make the backward pass stop, and say why, before a gradient that isn't finite reaches a learned parameter.

    `given` and `results` are the (batch, time) values that the process model took and returned.
    """
    learned = [name for name, value in given.items() if value.requires_grad]
    values = {name: value.detach() for name, value in (given | results).items()}

    def check(parameter: str, gradient: Tensor) -> None:
        # Parameters that aren't finite come from a network that has diverged, which the trainer reports.
        if gradient.sum().isfinite() or not all(values[name].isfinite().all() for name in learned):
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
    if not result.requires_grad:
        return []
    free = {each: value for each, value in inputs.items() if value.requires_grad}
    gradients = torch.autograd.grad(result.sum(), list(free.values()), retain_graph=True, materialize_grads=True)
    singular = [each for each, gradient in zip(free, gradients, strict=True) if not gradient.isfinite().all()]
    return [f"{name} has no finite gradient by {each}" for each in singular]
