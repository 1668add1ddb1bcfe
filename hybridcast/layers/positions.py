"""Where a token is: rotary angles for queries and keys, and tables that are added to the tokens."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

BASE = 10_000.0
Table = Literal["learned", "sinusoidal", "none"]


def frequencies(pairs: int, base: float = BASE) -> Tensor:
    """Return the radians per position of each channel pair: base^(−2k/d), with d = 2·pairs."""
    return base ** (-torch.arange(pairs) / max(pairs, 1))


def sequence_angles(length: int, channels: int, start: int = 0) -> Tensor:
    """Return the (length, channels / 2) angles of the positions from `start` on."""
    return torch.outer(torch.arange(start, start + length), frequencies(channels // 2))


def map_angles(rows: int, columns: int, channels: int, period: float | None = None, base: float = BASE) -> Tensor:
    """Return (rows · columns, channels / 2) angles, of which half turn by row and half by column.

    Where the map wraps after `period` columns, each pair makes a whole number of turns on the way round, so that the
    last column is as near to the first as to any other neighbour.
    """
    row_pairs = channels // 4
    across = frequencies(channels // 2 - row_pairs, base)
    if period is not None:
        one_turn = 2 * math.pi / period
        across = (across / one_turn).round() * one_turn
        across[:1] = across[:1].clamp_min(one_turn)  # On a few columns, every pair would round to no turn at all.
    row, column = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).T
    return torch.cat([torch.outer(row, frequencies(row_pairs, base)), torch.outer(column, across)], dim=1)


def rotate(x: Tensor, angles: Tensor) -> Tensor:
    """Apply RoPE, which turns the channel pairs (2k, 2k+1) of (..., tokens, d) by the (tokens, d / 2) angles."""
    if not torch.compiler.is_compiling():  # One pass over the tokens, in complex numbers, which the compiler lacks.
        pairs = torch.view_as_complex(x.to(angles.dtype).unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * torch.polar(torch.ones_like(angles), angles)).flatten(-2)
    even, odd = x.unflatten(-1, (-1, 2)).unbind(-1)
    cos, sin = angles.cos(), angles.sin()
    return torch.stack([even * cos - odd * sin, even * sin + odd * cos], dim=-1).flatten(-2)


def evens_first(weight: Tensor, head_width: int) -> Tensor:
    """Reorder a projection's rows so that each head gives its even channels and then its odd ones."""
    return weight.unflatten(0, (-1, head_width // 2, 2)).transpose(1, 2).flatten(0, 2)


def rotate_halves(x: Tensor, angles: Tensor) -> Tensor:
    """Apply RoPE to channels that are in the order of `evens_first`."""
    even, odd = x.chunk(2, dim=-1)
    cos, sin = torch.stack([angles.cos(), angles.sin()])  # Stacked, they aren't worked out again for each sample.
    return torch.cat([even * cos - odd * sin, even * sin + odd * cos], dim=-1)


class PositionTable(nn.Module):
    """A vector that is added to each token: learned, or the sines (even channels) and cosines (odd) of its angles."""

    table: Tensor

    def __init__(self, kind: Table, angles: Tensor, deviation: float = 0.02) -> None:
        super().__init__()
        waves = torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2)
        if kind == "learned":
            self.table = nn.Parameter(deviation * torch.randn_like(waves))
        else:
            self.register_buffer("table", waves if kind == "sinusoidal" else torch.zeros_like(waves), persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens + self.table[: tokens.shape[1]]
