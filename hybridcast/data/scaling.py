"""Between the files' units and the numbers that a network works with."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from hybridcast.settings import Transform


@dataclass(frozen=True)
class Statistics:
    """Of one variable over the training split. `mean`, `std` and `change` are taken after the transform."""

    mean: float = 0.0
    std: float = 1.0
    change: float = 1.0  # The root-mean-square change over one step, in units of `std`.
    variance: float = 1.0  # In the files' units.
    gappy: bool = False
    transform: Transform | None = None
    knee: float = 1.0  # The logarithm is log(1 + x / knee), which is finite at 0.


def transformed(values: Tensor, statistics: Statistics) -> Tensor:
    if statistics.transform == "log":
        return (values.clamp_min(0) / statistics.knee).log1p()
    if statistics.transform == "sqrt":
        # The root's slope is infinite at 0.
        return values.clamp_min(torch.finfo(torch.float32).tiny).sqrt()
    return values


def untransformed(values: Tensor, statistics: Statistics) -> Tensor:
    if statistics.transform == "log":
        return values.clamp(0, 60).expm1() * statistics.knee
    return values.clamp_min(0).square() if statistics.transform == "sqrt" else values


class Scaler(nn.Module):
    """Standardises (batch, time, channel, *space) values, whose channels are the given variables."""

    mean: Tensor
    std: Tensor
    gappy: Tensor

    def __init__(self, statistics: Sequence[Statistics], space_dimensions: int) -> None:
        super().__init__()
        self.statistics = list(statistics)
        self.transforms = any(each.transform for each in statistics)
        for name in ("mean", "std"):
            values = torch.tensor([getattr(each, name) for each in statistics])
            self.register_buffer(name, values.reshape(len(values), *[1] * space_dimensions), persistent=False)
        gappy = [channel for channel, each in enumerate(statistics) if each.gappy]
        self.register_buffer("gappy", torch.tensor(gappy, dtype=torch.long), persistent=False)

    @property
    def feature_count(self) -> int:
        return len(self.statistics) + len(self.gappy)

    def forward(self, values: Tensor) -> Tensor:
        if self.transforms:
            values = torch.stack([transformed(values[:, :, k], each) for k, each in enumerate(self.statistics)], dim=2)
        return (values - self.mean) / self.std

    def inverse(self, scaled: Tensor) -> Tensor:
        values = scaled * self.std + self.mean
        if self.transforms:
            return torch.stack([untransformed(values[:, :, k], each) for k, each in enumerate(self.statistics)], dim=2)
        return values

    def features(self, values: Tensor) -> Tensor:
        """Scaled values with the mean for missing ones, and a flag for each variable that had gaps in training."""
        return torch.cat([self(values).nan_to_num(0.0), values[:, :, self.gappy].isnan().to(values.dtype)], dim=2)


def fill_forward(values: Tensor) -> Tensor:
    """Replace each NaN of (batch, time, ...) values by the last value before it, where there is one."""
    missing = values.isnan()
    if not missing.any():
        return values
    steps = torch.arange(values.shape[1], device=values.device).reshape(-1, *[1] * (values.ndim - 2))
    return values.gather(1, torch.where(missing, 0, steps).cummax(dim=1).values)


def cycle_features(phases: Tensor, cycles: tuple[bool, bool]) -> Tensor:
    """Sines and cosines of those of the (..., 2) phases, day and year, that are in use."""
    angles = 2 * torch.pi * phases[..., [k for k, used in enumerate(cycles) if used]]
    return torch.cat([angles.sin(), angles.cos()], dim=-1)
