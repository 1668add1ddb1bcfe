"""The network for the rows of a table. Shapes: k copies, b rows, w channels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hybridcast.models.layouts import TableLayout

# The gates move this many times as fast as the weights, so that they can close within a short run.
GATE_PACE = 5.0


class CopiedLinear(nn.Module):
    """A linear layer with weights of its own for each copy, from (k, b, inputs) to (k, b, outputs)."""

    def __init__(self, copies: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(copies * inputs, outputs) * gain / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(copies * outputs))

    def forward(self, hidden: Tensor) -> Tensor:
        copies = len(hidden)
        return torch.baddbmm(self.bias.unflatten(0, (copies, 1, -1)), hidden, self.weight.unflatten(0, (copies, -1)))


class TableMLP(nn.Module):
    """Several perceptrons side by side, behind one learned gate for each predictor.

    A plain perceptron is misled by predictors that don't matter, which trees pass over (Grinsztajn et al. 2022). The
    `penalty` on the gates closes those.
    """

    owners: Tensor

    def __init__(
        self,
        layout: TableLayout,
        *,
        #: The width of the hidden layers. `null` follows from the number of rows.
        width: int = 48,
        #: The number of hidden layers.
        depth: int = 2,
        #: The rate of dropout.
        dropout: float = 0.1,
        #: The number of perceptrons that are averaged. `null` follows from the number of rows.
        copies: int = 8,
    ) -> None:
        super().__init__()
        if min(width, depth, copies) < 1:
            raise ValueError(f"width={width}, depth={depth} and copies={copies} must be positive")
        self.copies, self.dropout = copies, nn.Dropout(dropout)
        self.register_buffer("owners", torch.tensor(layout.owners), persistent=False)
        self.gates = nn.Parameter(torch.full((1 + max(layout.owners),), 1 / GATE_PACE))
        self.embedding = nn.Linear(layout.features, copies * width)
        self.hidden = nn.ModuleList(CopiedLinear(copies, width, width) for _ in range(depth - 1))
        self.head = CopiedLinear(copies, width, layout.outputs, gain=0.1)

    def forward(self, features: Tensor) -> Tensor:
        """Map (b, features) to (k, b, outputs)."""
        hidden = self.embedding(features * GATE_PACE * self.gates[self.owners])
        hidden = hidden.unflatten(1, (self.copies, -1)).transpose(0, 1)
        for layer in (*self.hidden, self.head):
            # The copies share their dropout, since drawing it takes longer than their arithmetic.
            hidden = layer(F.silu(hidden) * self.dropout(torch.ones_like(hidden[0])))
        return hidden

    def penalty(self) -> Tensor:
        """Return the sum of the gates' sizes."""
        return GATE_PACE * self.gates.abs().sum()
