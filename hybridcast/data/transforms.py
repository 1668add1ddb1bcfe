"""The functions of `data.transform`, which are applied to a variable before it is standardised."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from hybridcast.core.settings import TransformName


@dataclass(frozen=True)
class Transform(ABC):
    """A rising function of each value. One that bends does so at `knee`, which is fitted on the training split."""

    knee: float
    minimum: ClassVar[float] = -torch.inf  # Lower values can't be recovered.

    @abstractmethod
    def forward(self, values: Tensor) -> Tensor:
        """Transform values in the files' units."""

    @abstractmethod
    def inverse(self, values: Tensor) -> Tensor:
        """Return transformed values to the files' units."""


class Identity(Transform):
    def forward(self, values: Tensor) -> Tensor:
        return values

    def inverse(self, values: Tensor) -> Tensor:
        return values


class Log(Transform):
    """The function log(1 + x / knee), which is finite at 0."""

    minimum = 0.0

    def forward(self, values: Tensor) -> Tensor:
        return (values.clamp_min(0) / self.knee).log1p()

    def inverse(self, values: Tensor) -> Tensor:
        return values.clamp(0, 60).expm1() * self.knee


class Sqrt(Transform):
    minimum = 0.0

    def forward(self, values: Tensor) -> Tensor:
        # The root's slope is infinite at 0.
        return values.clamp_min(torch.finfo(torch.float32).tiny).sqrt()

    def inverse(self, values: Tensor) -> Tensor:
        return values.clamp_min(0).square()


TRANSFORMS: dict[TransformName | None, type[Transform]] = {None: Identity, "log": Log, "sqrt": Sqrt}
