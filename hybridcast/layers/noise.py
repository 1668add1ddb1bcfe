"""A noise vector that scales and shifts a network's normalised activations, as in FGN (Alet et al. 2025).

One vector acts on all of a sample's tokens, so a member differs from the next as a whole, not cell by cell.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

SIZE = 32
# The scale and shift start with this deviation. Strong noise would undo what deterministic training has learnt.
STRENGTH = 0.05


class Modulation(nn.Module):
    """A place where noise enters (batch, n, width) tokens. It has no weights, and without noise does nothing."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.value: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        if self.value is None:
            return x
        # A sample that the network has cut into several rows, such as tiles, has the same noise in each.
        scale, shift = self.value.repeat_interleave(len(x) // len(self.value), dim=0)[:, None].chunk(2, dim=-1)
        return torch.addcmul(shift, x, 1 + scale)


class Noise(nn.Module):
    """The source of noise for every `Modulation` of a network. The network's own weights and names stay as they are."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.places = [module for module in network.modules() if isinstance(module, Modulation)]
        self.widths = [2 * place.width for place in self.places]
        self.weight = nn.Parameter(torch.randn(sum(self.widths), SIZE) * STRENGTH)
        self.pending: Iterator[Tensor] = iter(())

    @contextmanager
    def playing(self, vectors: Tensor) -> Iterator[None]:
        """Apply (steps, batch, SIZE) vectors within the block: the first at once, and the next at each `advance`."""
        self.pending = iter(vectors)
        self.advance()
        try:
            yield
        finally:
            self.pending = iter(())
            for place in self.places:
                place.value = None

    def advance(self) -> None:
        if (vector := next(self.pending, None)) is not None:
            # Scaled so that a step of the optimiser changes the noise's strength by about the learning rate.
            values = (vector @ self.weight.T).float() / SIZE**0.5
            for place, value in zip(self.places, values.split(self.widths, dim=1), strict=True):
                place.value = value.contiguous()
