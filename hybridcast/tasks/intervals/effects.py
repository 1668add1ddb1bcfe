"""Each global parameter's effect on the errors, and the part of that effect which the networks can't mimic.

If a network can mimic part of a parameter's effect, that part says nothing about the parameter. The effect is
therefore regressed on the responses to changes of the networks' weights, and only the residual counts, as in double
machine learning (Chernozhukov et al. 2018). The changes are those of the conjugate gradient method, which takes the
most useful first.

Shapes: n errors, p global parameters.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from hybridcast.tasks.hybrid.parameters import Parameters
from hybridcast.tasks.intervals.misfits import Misfit

# A change moves the scaled values by about this much: far more than rounding does, and little enough to be linear.
NUDGE = 1e-3
MOST_CHANGES, PATIENCE, LEAST_GAIN = 100, 8, 0.01
# One in this many samples is held out of the regression, to stop it before it overfits.
HELD_OUT = 4
SCALE_PROBES = 6


class Effects(NamedTuple):
    """The (n,) errors and their (n, p) derivatives, after regressing out a number of `changes` of the networks."""

    errors: np.ndarray
    derivatives: np.ndarray
    whole_sizes: np.ndarray  # (p,): the norms of the derivatives before that regression.
    changes: int


def own_effects(misfit: Misfit, network: Parameters) -> Effects:
    errors = misfit.errors()
    derivatives = torch.stack([_derivative(misfit, network, name, errors) for name in network.global_names], dim=1)
    weights: list[Tensor] = [weight for group in network.groups for weight in group.parameters()]
    responses = _useful_responses(misfit, weights, errors, derivatives) if weights else derivatives[:, :0]
    columns = torch.cat([errors[:, None], derivatives], dim=1).cpu().double()
    basis, _ = torch.linalg.qr(responses.cpu().double())
    rest = (columns - basis @ (basis.T @ columns)).numpy()
    return Effects(rest[:, 0], rest[:, 1:], columns[:, 1:].norm(dim=0).numpy(), responses.shape[1])


def _derivative(misfit: Misfit, network: Parameters, name: str, errors: Tensor) -> Tensor:
    """Differentiate by a parameter's own value, with a step away from its nearer bound."""
    chosen, value = network.chosen[name], network.constants()[name].item()
    span = chosen.upper - chosen.lower
    step = float(np.clip(10 * NUDGE * abs(value), 0.01 * NUDGE * span, NUDGE * span))
    step = step if value < chosen.lower + span / 2 else -step
    logit = network.globals[network.global_names.index(name)]
    share = torch.tensor((value + step - chosen.lower) / span, dtype=torch.float64)
    return (_errors_with(misfit, [logit], share.logit().to(logit)[None]) - errors) / step


@torch.no_grad()
def _errors_with(misfit: Misfit, weights: list[Tensor], values: Tensor) -> Tensor:
    """Return the errors that other values of the weights would give."""
    sizes, trained = [weight.numel() for weight in weights], parameters_to_vector(weights)

    def assign(vector: Tensor) -> None:
        for weight, part in zip(weights, vector.split(sizes), strict=True):
            weight.copy_(part.view_as(weight))

    try:
        assign(values)
        return misfit.errors()
    finally:
        assign(trained)


def _useful_responses(misfit: Misfit, weights: list[Tensor], errors: Tensor, derivatives: Tensor) -> Tensor:
    """Return the (n, change) responses of the errors to those changes of the weights that mimic the derivatives."""
    random = np.random.default_rng(0)
    is_held_out = torch.from_numpy(random.permutation(misfit.units.max() + 1)[misfit.units] % HELD_OUT == 0)
    fitted = (~is_held_out).to(errors)
    trained, scales = parameters_to_vector(weights).detach(), _scales(misfit, weights, errors, random)
    rest = derivatives / derivatives.norm(dim=0).clamp_min(1e-30)
    count, most = rest.shape[1], min(MOST_CHANGES, len(errors) // 4)
    changes, responses = trained.new_zeros(most, len(trained)), errors.new_zeros(most, len(errors))
    best, kept = _log_volume(rest[is_held_out]), 0
    for number in range(most):
        if number >= kept + max(PATIENCE, 2 * count):
            break
        aim = _beyond_the_others(rest * fitted[:, None], number % count)
        change = _orthonormal(scales * misfit.gradient(aim, weights), changes[:number], 1.0)
        response = _errors_with(misfit, weights, trained + NUDGE * scales * change) - errors
        changes[number], responses[number] = change, _orthonormal(response, responses[:number], fitted)
        rest = rest - responses[number, :, None] * ((responses[number] * fitted) @ rest)
        if (volume := _log_volume(rest[is_held_out])) < best - LEAST_GAIN:
            best, kept = volume, number + 1
    return responses[:kept][responses[:kept].any(dim=1)].T


def _scales(misfit: Misfit, weights: list[Tensor], errors: Tensor, random: np.random.Generator) -> Tensor:
    """Estimate the change of each weight that moves the errors by an RMS of 1, so that all weights get their turn."""
    probes = (torch.from_numpy(random.choice([-1.0, 1.0], len(errors))).to(errors) for _ in range(SCALE_PROBES))
    squares = torch.stack([misfit.gradient(probe, weights) ** 2 for probe in probes]).mean(0) / len(errors)
    return (squares + 1e-3 * squares.mean()).clamp_min(1e-12).rsqrt()


def _beyond_the_others(columns: Tensor, chosen: int) -> Tensor:
    """Return the part of one column that no combination of the others has."""
    gram = columns.T.double() @ columns.double()
    inverse = torch.linalg.inv(gram + 1e-7 * torch.eye(len(gram), device=gram.device))
    return columns @ (inverse[chosen] / inverse[chosen, chosen]).float()


def _orthonormal(vector: Tensor, rows: Tensor, counted: Tensor | float) -> Tensor:
    """Make a vector of length 1 at right angles to the rows, as far as its `counted` entries go, or else of zeros."""
    length = (vector * counted).norm()
    for _ in range(2):  # One pass leaves rounding errors along the rows.
        vector = vector - (rows @ (vector * counted)) @ rows
    left = (vector * counted).norm()
    return vector / left if left > 1e-5 * length else torch.zeros_like(vector)


def _log_volume(columns: Tensor) -> float:
    """Measure how much the columns tell of the parameters together."""
    gram = columns.T.double() @ columns.double()
    return float(torch.logdet(gram + 1e-7 * torch.eye(len(gram), device=gram.device)))
