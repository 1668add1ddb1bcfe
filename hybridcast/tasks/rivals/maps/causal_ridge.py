"""Ridge regressions for all leads at once, in which no lead uses a forcing or a boundary of a later one."""

import torch
from torch import Tensor

from hybridcast.data.windows import WindowSpec

# A predictor: the step and the variable of its map, and two numbers that the regression defines.
Term = tuple[int, int, int, int]


def cheapest(costs: dict[Term, float], count: int) -> Tensor:
    """Return the (term, 4) terms of least cost, in the order of their steps."""
    return torch.tensor(sorted(sorted(costs, key=costs.__getitem__)[:count]), dtype=torch.long).reshape(-1, 4)


def age(step: int, window: WindowSpec) -> int:
    """Count the steps from a map to the end of the history. Each map after that counts as one step away."""
    return window.history - 1 - step if step < window.history else 1


def solve(gram: Tensor, moments: Tensor, penalties: Tensor, terms: Tensor, window: WindowSpec) -> Tensor:
    """Return the (..., term, lead, output) weights, given XᵀX as (..., term, term) and XᵀY in the weights' shape.

    The `penalties` of the terms are relative to the mean of the diagonal. Each lead uses a leading subset of the
    `terms`, whose Cholesky factor is a corner of the whole one, so one factor serves all leads.
    """
    scale = gram.diagonal(dim1=-2, dim2=-1).mean(-1, keepdim=True).clamp_min(1e-3)
    factor = torch.linalg.cholesky(gram + torch.diag_embed(scale * penalties)).to(moments.dtype)
    is_usable = terms[:, :1] <= torch.arange(window.past, window.length)
    halfway = torch.linalg.solve_triangular(factor, moments.flatten(-2), upper=False).reshape(moments.shape)
    weights = torch.linalg.solve_triangular(factor.mT, (halfway * is_usable[..., None]).flatten(-2), upper=True)
    return weights.reshape(moments.shape)
