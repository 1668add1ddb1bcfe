"""The part of a block that acts on each token alone."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def swiglu_width(width: int, multiplier: float | None = None, multiple_of: int = 256) -> int:
    """⌊8D/3⌋, which gives SwiGLU the weights of an MLP of width 4D, scaled and rounded up."""
    hidden = int(8 * width // 3 * (multiplier or 1))
    return multiple_of * math.ceil(hidden / multiple_of)


class SwiGLU(nn.Module):
    """down(silu(gate x) · up x), with gate and up in one matrix."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gate_up = nn.Linear(width, 2 * hidden, bias=False)
        self.down = nn.Linear(hidden, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.gate_up(x).chunk(2, dim=-1)
        # Compiled, silu's gradient would take the exponential twice.
        return self.down((gate * gate.sigmoid() if torch.compiler.is_compiling() else F.silu(gate)) * up)


class ReluMLP(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.up = nn.Linear(width, hidden)
        self.down = nn.Linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(F.relu(self.up(x)))
