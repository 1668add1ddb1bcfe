"""A noise vector that scales and shifts a network's normalised activations, as in FGN (Alet et al. 2025).

One vector acts on all of a sample's tokens, so a member differs from the next as a whole. In a convolutional network it
also seeds fields of noise, from which a member draws its own small features.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

SIZE = 32
# The scale and shift start with this deviation. Strong noise would undo what deterministic training has learnt.
STRENGTH = 0.05
FIELDS, FIELD_STRENGTH = 4, 0.06
# A function that returns white noise of a (batch, y, x, FIELDS) shape.
Draw = Callable[[tuple[int, ...]], Tensor]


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


class NoiseField(nn.Module):
    """A place where white noise enters (batch, y, x, width) maps. It has no weights, and without noise does nothing."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        # What draws the fields, and the (width, FIELDS) matrix that spreads them over the channels.
        self.source: tuple[Draw, Tensor] | None = None

    def forward(self, maps: Tensor) -> Tensor:
        if self.source is None:
            return maps
        draw, weight = self.source
        return maps + draw((*maps.shape[:3], FIELDS)).to(maps.device) @ weight.T


class SeededFields:
    """A `Draw` that seeds each sample's fields with bits of its noise vector, so that they are as repeatable as it."""

    def __init__(self, vector: Tensor) -> None:
        seeds = vector[:, 0].float().contiguous().view(torch.int32).abs().tolist()
        self.generators = [torch.Generator().manual_seed(seed) for seed in seeds]

    def __call__(self, shape: tuple[int, ...]) -> Tensor:
        own = shape[0] // len(self.generators), *shape[1:]  # A sample may have been cut into tiles.
        return torch.cat([torch.randn(own, generator=generator) for generator in self.generators])


def with_present_noise(network: nn.Module, run: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Make `run` give the network the noise that it has now, whenever it is called.

    By the time that a backward pass computes something again, an ensemble has gone on to other steps and members.
    """
    values = {place: place.value for place in network.modules() if isinstance(place, Modulation)}
    sources = {field: field.source for field in network.modules() if isinstance(field, NoiseField)}
    seeded = [source[0] for source in sources.values() if source and isinstance(source[0], SeededFields)]
    states = {generator: generator.get_state() for fields in seeded for generator in fields.generators}

    def put_in(values: dict[Modulation, Any], sources: dict[NoiseField, Any]) -> None:
        for place, value in values.items():
            place.value = value
        for field, source in sources.items():
            field.source = source

    def replayed(*args: Any, **kwargs: Any) -> Tensor:
        current = {place: place.value for place in values}, {field: field.source for field in sources}
        for generator, state in states.items():
            generator.set_state(state)
        put_in(values, sources)
        try:
            return run(*args, **kwargs)
        finally:
            put_in(*current)

    return replayed


def close_to_noise(network: nn.Module) -> None:
    """Take out the places where noise would enter a part of a network."""
    for module in list(network.modules()):
        for name, child in module.named_children():
            if isinstance(child, Modulation):
                setattr(module, name, nn.Identity())


class Noise(nn.Module):
    """The source of noise for every place in a network. The network's own weights and names stay as they are."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.places = [module for module in network.modules() if isinstance(module, Modulation)]
        self.widths = [2 * place.width for place in self.places]
        self.weight = nn.Parameter(torch.randn(sum(self.widths), SIZE) * STRENGTH)
        self.fields = [module for module in network.modules() if isinstance(module, NoiseField)]
        self.field_weights = nn.ParameterList(torch.randn(each.width, FIELDS) * FIELD_STRENGTH for each in self.fields)
        self.pending: Iterator[Tensor] = iter(())
        self.vector: Tensor | None = None  # The (batch, SIZE) noise that is being applied.
        self.fields_of: Callable[[Tensor], Draw] = SeededFields  # An exported graph is given its fields instead.

    @property
    def shapes(self) -> tuple[list[int], list[int]]:
        """The widths of the places, which two networks must share to share their noise."""
        return self.widths, [field.width for field in self.fields]

    @contextmanager
    def playing(self, vectors: Tensor) -> Iterator[None]:
        """Apply (steps, batch, SIZE) vectors within the block: the first at once, and the next at each `advance`."""
        self.pending = iter(vectors)
        self.advance()
        try:
            yield
        finally:
            self.pending, self.vector = iter(()), None
            for place in self.places:
                place.value = None
            for field in self.fields:
                field.source = None

    def advance(self) -> None:
        if (vector := next(self.pending, None)) is not None:
            self.vector = vector
            # Scaled so that a step of the optimiser changes the noise's strength by about the learning rate.
            values = (vector @ self.weight.T).float() / SIZE**0.5
            for place, value in zip(self.places, values.split(self.widths, dim=1), strict=True):
                place.value = value.contiguous()
            if self.fields:
                draw = self.fields_of(vector)
                for field, weight in zip(self.fields, self.field_weights, strict=True):
                    field.source = draw, weight
