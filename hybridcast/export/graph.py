"""What is exported: a module from plain tensors to plain tensors, which describes them and makes up an example."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from hybridcast.core.categories import code_of
from hybridcast.data.scaling import Statistics

Tensors = dict[str, Tensor]
BATCH = "batch"
# In a rollout, the output whose name starts so is the next call's input.
NEXT = "next_"
# An example's values lie about so many standard deviations from their means, and this share of them is missing.
EXAMPLE_SPREAD, EXAMPLE_GAPS = 0.5, 0.05


@dataclass(frozen=True)
class Port:
    """One input or output. `sizes` has the dimensions after the batch, and `details` goes into the description."""

    name: str
    sizes: Mapping[str, int]
    meaning: str
    details: Mapping[str, Any] = field(default_factory=dict)
    dtype: str = "float32"
    free: Mapping[str, str] = field(default_factory=dict)  # The name of the size of any other dimension that varies.
    least: int = 1  # The least size of such a dimension.

    @property
    def shape(self) -> list[int | str]:
        return [BATCH, *(self.free.get(dim, size) for dim, size in self.sizes.items())]

    def describe(self) -> dict[str, Any]:
        layout = {"dimensions": [BATCH, *self.sizes], "shape": self.shape, "dtype": self.dtype}
        return {"name": self.name, "meaning": self.meaning, **layout, **self.details}


class Trial(NamedTuple):
    """The calls of a made-up example, and the first output that the model itself gives for each.

    A rollout has several calls, and its later ones lack the inputs that are fed back.
    """

    calls: list[Tensors]
    expected: list[Tensor]
    deviations: Tensor  # The standard deviation of each channel in training, which broadcasts to an output.


class Graph(nn.Module):
    """A trained model behind plain inputs and outputs. A subclass lists those, and implements the methods below."""

    inputs: list[Port]
    outputs: list[Port]

    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        results = self.compute({port.name: each for port, each in zip(self.inputs, values, strict=True)})
        return tuple(results[port.name].contiguous() for port in self.outputs)

    def compute(self, given: Tensors) -> Tensors:
        """Turn the inputs into the outputs, both by name."""
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        """Return the parts of the description that don't belong to a single input or output."""
        raise NotImplementedError

    def trial(self, samples: int) -> Trial:
        """Make up an example with so many samples, and predict it as `predict` would."""
        raise NotImplementedError


def made_up(statistics: Statistics, shape: tuple[int, ...], random: np.random.Generator) -> Tensor:
    """Draw plausible values of a variable. All samples but the first lack a few."""
    if statistics.classes:
        values = torch.tensor(random.choice([code_of(label) for label in statistics.classes], shape))
    else:
        scaled = statistics.mean + EXAMPLE_SPREAD * statistics.std * random.standard_normal(shape)
        values = statistics.build_transform().inverse(torch.tensor(scaled))
        values = values.abs() if statistics.nonnegative else values
    is_missing = random.random(shape) < EXAMPLE_GAPS
    is_missing[0] = False
    return values.float().masked_fill(torch.from_numpy(is_missing), torch.nan)
