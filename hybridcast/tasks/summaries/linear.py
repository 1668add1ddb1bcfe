"""Linear maps that are solved for before training, and stay fixed."""

import logging

import torch
import torch.nn.functional as F
from torch import Tensor, nn

log = logging.getLogger(__name__)
FOLDS = 5
# Each is a multiple of the number of rows, for standardised features.
PENALTIES = (1e-4, 1e-3, 1e-2, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 1e4)
# Outputs that lack at most this share of the rows are fitted together, with 0 for what they lack.
FEW_GAPS = 0.03
# The most systems times the cube of their columns that are solved, which takes about half a minute.
MAX_WORK = 5e11


def observed_together(outputs: Tensor) -> list[list[int]]:
    """Group the columns of (row, output) values, so that the outputs of a group have nearly the same rows."""
    missing = outputs.isnan()
    missing = missing[~missing.all(dim=1)]
    groups: dict[bytes, list[int]] = {}
    for column, gaps in enumerate(missing.T):
        key = b"" if gaps.sum() <= FEW_GAPS * len(gaps) else gaps.numpy().tobytes()
        groups.setdefault(key, []).append(column)
    return list(groups.values())


class NormalEquations:
    """A ridge regression on rows whose outputs may be NaN. `distrust` multiplies each input's penalty."""

    def __init__(self, inputs: Tensor, outputs: Tensor, distrust: Tensor | float = 1.0) -> None:
        observed = ~outputs.isnan().all(dim=1)
        x, y = F.pad(inputs[observed], (0, 1), value=1.0).double(), outputs[observed].nan_to_num(0.0).double()
        folds = list(zip(x.tensor_split(FOLDS), y.tensor_split(FOLDS), strict=True))
        self.grams = torch.stack([rows.T @ rows for rows, _ in folds])
        self.moments = torch.stack([rows.T @ values for rows, values in folds])
        self.shrinkage = max(1, len(x)) * F.pad(torch.ones(inputs.shape[1]) * distrust, (0, 1), value=1.0).diag()
        self.penalties = PENALTIES if len(x) >= FOLDS else PENALTIES[-1:]

    def best_penalties(self) -> Tensor:
        """Cross-validate each output's penalty on blocks of consecutive rows, since neighbours are alike."""
        grams, moments, errors = self.grams, self.moments, []
        for penalty in self.penalties:
            held_out = torch.linalg.solve(grams.sum(0) + penalty * self.shrinkage - grams, moments.sum(0) - moments)
            errors.append((held_out * (grams @ held_out - 2 * moments)).sum(dim=(0, 1)))
        return torch.tensor(self.penalties)[torch.stack(errors).argmin(0)]

    def solve(self, penalties: Tensor) -> Tensor:
        """Return the (input + 1, output) weights under each output's penalty. The last row is the constant."""
        gram, weights = self.grams.sum(0), self.moments.sum(0)
        for penalty in penalties.unique():
            chosen = penalties == penalty
            weights[:, chosen] = torch.linalg.solve(gram + penalty * self.shrinkage, weights[:, chosen])
        return weights


class Ridge(nn.Module):
    """A ridge regression from (..., inputs) to (..., outputs) values."""

    weight: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(inputs + 1, outputs))

    def fit(self, inputs: Tensor, outputs: Tensor) -> None:
        equations = NormalEquations(inputs, outputs)
        self.weight.copy_(equations.solve(equations.best_penalties()))

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs @ self.weight[:-1]).float() + self.weight[-1]


class RidgeByLead(nn.Module):
    """A ridge regression for each lead, on a window's (batch, 1, feature) state and its (batch, time, feature) steps.

    The steps of a simulation share one lead.
    """

    weight: Tensor

    def __init__(self, leads: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(leads, inputs + 1, outputs))

    def fit(self, state: Tensor, steps: Tensor, outputs: Tensor, distrust: Tensor) -> None:
        """Fit each lead. Penalties are chosen anew at the leads 1, 2, 4, 8 and so on."""
        (leads, columns, _), groups = self.weight.shape, observed_together(outputs.flatten(0, 1))
        if len(groups) * (leads + leads.bit_length() * FOLDS * len(PENALTIES)) * columns**3 > MAX_WORK:
            log.warning("There are too many variables and leads to solve for a regression. The network starts without.")
            return
        for group in groups:
            by_lead = zip(steps.chunk(leads, 1), outputs[..., group].chunk(leads, 1), strict=True)
            for lead, (here, values) in enumerate(by_lead):
                rows = torch.cat([state.expand(-1, here.shape[1], -1), here], dim=2)
                equations = NormalEquations(rows.flatten(0, 1), values.flatten(0, 1), distrust)
                if (lead + 1).bit_count() == 1:
                    penalties = equations.best_penalties()
                self.weight[lead][:, group] = equations.solve(penalties).to(self.weight.dtype)

    def forward(self, state: Tensor, steps: Tensor) -> Tensor:
        of_state, of_steps, constant = self.weight.split([state.shape[2], steps.shape[2], 1], dim=1)
        from_state = torch.einsum("bf,lfc->blc", state[:, 0], of_state)
        from_steps = torch.einsum("blf,lfc->blc", steps, of_steps)
        return from_state.float() + from_steps.float() + constant[:, 0]
