"""Scaling between the files' units and the numbers that a network works with."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from hybridcast.core.categories import code_of
from hybridcast.core.data_settings import TransformName


@dataclass(frozen=True)
class Transform:
    """A function of `data.transform`, applied before standardising. This base is the identity."""

    knee: float  # Where a transform bends, in the files' units.
    minimum: ClassVar[float] = -torch.inf  # Lower values can't be recovered.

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


TRANSFORMS: dict[TransformName | None, type[Transform]] = {None: Transform, "log": Log, "sqrt": Sqrt}


@dataclass(frozen=True)
class Statistics:
    """One variable's statistics in the training split. `mean`, `std` and `change` are taken after the transform."""

    mean: float = 0.0
    std: float = 1.0
    change: float = 1.0  # The root-mean-square of what a map network gives, such as a step's change, in `std`s.
    variance: float = 1.0  # In the files' units.
    gappy: bool = False
    transform: TransformName | None = None
    knee: float = 1.0  # Where the transform bends, in the files' units.
    lower: float | None = None  # The bounds of its forecasts, in the files' units.
    upper: float | None = None
    span: float | None = None  # From the least value to the greatest, in `std`s.
    direct: bool = False  # Whether it is predicted as it is, and not as a change.
    nonnegative: bool = False
    skewed: bool | None = None  # It is judged from the data, unless a model that is fine-tuned has settled it.
    classes: dict[str, float] = field(default_factory=dict)  # A category's labels, each with its share of training.

    @classmethod
    def of_classes(cls, shares: dict[str, float], gappy: bool) -> "Statistics":
        """Describe a category. Scaling leaves its codes as they are, and its variance is that of its indicators."""
        return cls(variance=1 - sum(share**2 for share in shares.values()), gappy=bool(gappy), classes=shares)

    def build_transform(self) -> Transform:
        return TRANSFORMS[self.transform](self.knee)


class Clamp(torch.autograd.Function):
    """A clamp whose gradient passes beyond a bound where it leads back. A plain one would never bring rain back."""

    @staticmethod
    def forward(context: Any, values: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        clamped = values.clamp(lower, upper)
        context.save_for_backward(values - clamped)
        return clamped

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return gradients[0] * (gradients[0] * context.saved_tensors[0] >= 0), None, None


class Scaler(nn.Module):
    """A module that standardises (batch, time, channel, *space) values, whose channels are the given variables.

    Among a model's inputs, a category is an indicator for each of its classes. Those follow the other variables.
    """

    mean: Tensor
    std: Tensor
    gappy: Tensor
    bounds: Tensor
    codes: Tensor
    shares: Tensor

    def __init__(self, statistics: Sequence[Statistics], space_dimensions: int) -> None:
        super().__init__()
        self.statistics = list(statistics)
        self.transforms = [each.build_transform() for each in statistics]
        self.is_transformed = any(each.transform for each in statistics)
        for name in ("mean", "std"):
            values = torch.tensor([getattr(each, name) for each in statistics])
            self.register_buffer(name, values.reshape(len(values), *[1] * space_dimensions), persistent=False)
        self.is_bounded = any((each.lower, each.upper) != (None, None) for each in statistics)
        lower = [-torch.inf if each.lower is None else each.lower for each in statistics]
        upper = [torch.inf if each.upper is None else each.upper for each in statistics]
        self.register_buffer("bounds", torch.tensor([lower, upper]).reshape(2, *self.mean.shape), persistent=False)
        gappy = [channel for channel, each in enumerate(statistics) if each.gappy]
        self.register_buffer("gappy", torch.tensor(gappy, dtype=torch.long), persistent=False)
        self.numeric = [channel for channel, each in enumerate(statistics) if not each.classes]
        self.class_channels = [channel for channel, each in enumerate(statistics) for _ in each.classes]
        codes = [code_of(label) for each in statistics for label in each.classes]
        shares = [share for each in statistics for share in each.classes.values()]
        for name, numbers in (("codes", codes), ("shares", shares)):
            values = torch.tensor(numbers).reshape(len(numbers), *[1] * space_dimensions)
            self.register_buffer(name, values, persistent=False)

    @property
    def feature_count(self) -> int:
        return len(self.numeric) + len(self.class_channels) + len(self.gappy)

    def forward(self, values: Tensor) -> Tensor:
        if self.is_transformed:
            values = torch.stack([each.forward(values[:, :, k]) for k, each in enumerate(self.transforms)], dim=2)
        return (values - self.mean) / self.std

    def scaled_bounds(self) -> Tensor:
        return torch.where(self.bounds.isinf(), self.bounds, self(self.bounds[None])[0])

    def bounded(self, scaled: Tensor) -> Tensor:
        """Clamp scaled values to their bounds, keeping the gradients that lead back within them."""
        return Clamp.apply(scaled, *self.scaled_bounds()) if self.is_bounded else scaled

    def within_bounds(self, values: Tensor) -> Tensor:
        """Clamp values in the files' units to their bounds."""
        return values.clamp(self.bounds[0], self.bounds[1]) if self.is_bounded else values

    def inverse(self, scaled: Tensor) -> Tensor:
        values = scaled * self.std + self.mean
        if self.is_transformed:
            values = torch.stack([each.inverse(values[:, :, k]) for k, each in enumerate(self.transforms)], dim=2)
        if self.is_bounded:  # What stood at a bound comes back as just that, and not a rounding error beside it.
            lower, upper = self.scaled_bounds()
            values = torch.where(scaled <= lower, self.bounds[0], torch.where(scaled >= upper, self.bounds[1], values))
        return self.within_bounds(values)

    def with_indicators(self, values: Tensor) -> Tensor:
        """Replace the categories' codes, scaled or not, by indicators. All are 0 for a missing or unknown class."""
        if not self.class_channels:
            return values
        indicators = values[:, :, self.class_channels] == self.codes.to(values.device)
        return torch.cat([values[:, :, self.numeric], indicators.to(values.dtype)], dim=2)

    def _centred(self, scaled: Tensor) -> Tensor:
        """Take each class's share from its indicator, so that the zeros of an unknown class are training's mean."""
        if not self.class_channels:
            return scaled
        numbers, indicators = scaled.tensor_split([len(self.numeric)], dim=2)
        counts = [len(each.classes) for each in self.statistics if each.classes]
        categories = zip(indicators.split(counts, dim=2), self.shares.split(counts), strict=True)
        return torch.cat([numbers, *(own - shares * own.sum(2, keepdim=True) for own, shares in categories)], dim=2)

    def features(self, values: Tensor) -> Tensor:
        """Scale the values, fill missing ones with the mean, and add a flag for each variable that had gaps."""
        scaled = self._centred(self.with_indicators(self(values))).nan_to_num(0.0)
        if not len(self.gappy):
            return scaled
        return torch.cat([scaled, values[:, :, self.gappy].isnan().to(values.dtype)], dim=2)


def fill_forward(values: Tensor) -> Tensor:
    """Replace each NaN of (batch, time, ...) values by the last value before it, where there is one."""
    missing = values.isnan()
    if not torch.compiler.is_exporting() and not missing.any():
        return values
    steps = torch.arange(values.shape[1], device=values.device).reshape(-1, *[1] * (values.ndim - 2))
    return values.gather(1, torch.where(missing, 0, steps).cummax(dim=1).values)


def cycle_features(phases: Tensor, cycles: tuple[bool, bool], dim: int = -1) -> Tensor:
    """Return the sines and cosines of the phases of day and year along `dim`, for the `cycles` that are in use."""
    first = 0 if cycles[0] else 1
    angles = 2 * torch.pi * phases.narrow(dim, first, sum(cycles))
    return torch.cat([angles.sin(), angles.cos()], dim=dim)
