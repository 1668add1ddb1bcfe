"""The scale on which a target is post-processed, and on which its errors are about symmetric."""

import math
from dataclasses import dataclass

from torch import Tensor

from hybridcast.data.info import DatasetInfo
from hybridcast.data.roles import is_rain
from hybridcast.data.scaling import Clamp
from hybridcast.tasks.summaries.window import is_skewed


@dataclass(frozen=True)
class LinearScale:
    """Standardised values. A value beyond a bound stands for the bound, which gives the bound a point mass."""

    mean: float
    std: float
    lower: float  # The bounds are in the files' units.
    upper: float

    def forward(self, values: Tensor) -> Tensor:
        return (values.clamp(self.lower, self.upper) - self.mean) / self.std

    def inverse(self, scaled: Tensor) -> Tensor:
        return Clamp.apply(scaled * self.std + self.mean, *self.bounds(scaled))

    def bounds(self, like: Tensor) -> Tensor:
        return like.new_tensor([self.lower, self.upper])


class RootScale(LinearScale):
    """The square roots of amounts such as rain (Messner et al. 2014). A negative root stands for a dry step."""

    def forward(self, values: Tensor) -> Tensor:
        return super().forward(values).sqrt()

    def inverse(self, scaled: Tensor) -> Tensor:
        return super().inverse(scaled * scaled.abs())


def scale_of(info: DatasetInfo, name: str) -> LinearScale:
    """Choose a target's scale. One that is never negative and has a long tail is an amount, whatever its name."""
    statistics = info.statistics[name]
    std = statistics.variance**0.5 or 1.0
    lower = -math.inf if statistics.lower is None else statistics.lower
    upper = math.inf if statistics.upper is None else statistics.upper
    is_amount = is_rain(name, info.attributes[name]) or is_skewed(info, name)
    if statistics.transform or (statistics.nonnegative and is_amount):
        return RootScale(0.0, std, max(lower, 0.0), upper)
    return LinearScale(statistics.mean, std, lower, upper)
