"""Running a process model on a batch, with several sets of parameters at once, and watching its gradients."""

from contextlib import suppress
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcast.core.errors import UserError, listing
from hybridcast.core.time_axis import DAY
from hybridcast.data.batches import Batch, batch_first
from hybridcast.data.info import DatasetInfo
from hybridcast.data.store import Index
from hybridcast.physics.process import CALENDAR, Process, Restart, Run, Values, arguments, methods_of
from hybridcast.tasks.hybrid.bindings import Bindings

DAYS = "time"  # Among the variables, the days since 1970. No variable of the files can have that name.


def series_of(batch: Batch, steps: int | None = None) -> Tensor:
    """Return the (batch, time, variable) values of the window's last `steps`, or of all. What is hidden is NaN."""
    past, future = batch_first(batch.past), batch_first(batch.future)
    past = past[:, max(0, past.shape[1] + future.shape[1] - steps) :] if steps else past
    return torch.cat([past, F.pad(future, (past.shape[2] - future.shape[2], 0), value=torch.nan)], dim=1)


def variables_of(batch: Batch, data: DatasetInfo | Index, steps: int | None = None) -> Values:
    """Return each variable but the targets, and the calendar, as (batch, time) over the window or its last `steps`."""
    series, roles = series_of(batch, steps), data.roles
    drivers, length = series[:, :, series.shape[2] - len(roles.drivers) :], series.shape[1]
    statics = batch_first(batch.statics).expand(-1, length, -1)
    values = [*drivers.unbind(2), *statics.unbind(2), *batch.phases[:, -length:].unbind(2)]
    last = torch.as_tensor(batch.coordinates.valid_times[:, -1:])
    seconds = last + data.time_axis.duration * torch.arange(1 - length, 1)
    days = (seconds.double() / DAY).float().to(series.device)
    return dict(zip((*roles.drivers, *roles.statics, *CALENDAR), values, strict=True)) | {DAYS: days}


def last_steps(values: Values, steps: int) -> Values:
    """Keep the last steps of whatever varies in time."""
    return {name: each[..., -steps:] if each.ndim else each for name, each in values.items()}


def process_inputs(bindings: Bindings, raw: Values, sets: list[Values]) -> tuple[Values, list[int], Tensor]:
    """Return what the process model is given, each set's number of components, and the steps that lack a forcing.

    A set's parameters broadcast to (component, batch, time). The components of all sets are laid end to end, as one
    (component × batch, time) batch, since the time loop's cost is mostly its length.
    """
    forcings, gaps = bindings.forcings(raw)
    calendar = {name: raw[name] for name in CALENDAR}
    inputs = [forcings | bindings.mixed(raw, forcings, each) | calendar | each for each in sets]
    counts = [max(len(value) if value.ndim == 3 else 1 for value in each.values()) for each in sets]
    samples, steps = raw[CALENDAR[0]].shape

    def joined(name: str) -> Tensor:
        """Join the sets. What is constant in time stays a single column in memory."""
        length = max(torch.atleast_1d(each[name]).shape[-1] for each in inputs)
        parts = [each[name].expand(count, samples, length) for each, count in zip(inputs, counts, strict=True)]
        return torch.cat(parts).flatten(0, 1).expand(-1, steps)

    given = {name: joined(name) for name in (*forcings, *CALENDAR, *bindings.process.parameters)}
    return given, counts, gaps.expand(samples, steps)


def run_process(bindings: Bindings, given: Values, restart: Restart | None = None) -> Run:
    """Run the process model in full precision. The run's results also hold what it was given."""
    try:
        with torch.autocast(given[CALENDAR[0]].device.type, enabled=False):
            run = bindings.process.run_from(restart, given)
    except ValueError as error:
        raise UserError(f"physics.kind={bindings.physics.kind}: {error}.") from error
    watch_gradients(bindings.process, given, run.results)
    return Run(given | run.results, run.stepped)


def component_means(bindings: Bindings, values: Values, counts: list[int], site: Tensor) -> list[Values]:
    """Average (component × batch, time) values over each set's components."""
    means: list[Values] = [{} for _ in counts]
    for name, each in values.items():
        for result, components in zip(means, each.unflatten(0, (-1, len(site))).split(counts), strict=True):
            result[name] = components.mean(0) if len(components) > 1 else components[0]
    return [bindings.at_sites(each, site) for each in means]


def simulate(
    bindings: Bindings, batch: Batch, sets: list[Values], restart: Restart | None = None
) -> tuple[list[Values], Tensor]:
    """Return every (batch, time) quantity after the warm-up for each set, and the steps that lack a forcing."""
    process, steps = bindings.process, batch.future.shape[1]
    given, counts, gaps = process_inputs(bindings, variables_of(batch, bindings.info), sets)
    if not process.states and not hasattr(process, "after"):  # Only a process model with a memory needs the warm-up.
        given = last_steps(given, steps)
    results = last_steps(run_process(bindings, given, restart).results, steps)
    return component_means(bindings, results, counts, batch.site), gaps[:, -steps:]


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
    for method in methods_of(process):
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
