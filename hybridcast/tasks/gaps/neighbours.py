"""Sums and interpolations over the measured values on both sides of a step.

Shapes: b windows, n steps in view, t steps of a window.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class Ends(NamedTuple):
    """The (side, b, t) places of the nearest measured steps before and after each step, and their shares in a line."""

    places: Tensor
    distances: Tensor
    shares: Tensor

    @classmethod
    def of(cls, known: Tensor, steps: slice) -> "Ends":
        """Find the ends for the `steps` of a (b, n) mask. A side with no measured step gets distance n and share 0."""
        count, so_far = known.shape[1], known.cumsum(dim=1)
        earlier = so_far[:, steps] - known[:, steps].long()
        places = torch.stack([torch.searchsorted(so_far, each) for each in (earlier, so_far[:, steps] + 1)])
        found = torch.stack([earlier > 0, places[1] < count])
        distances = torch.where(found, (places - torch.arange(count, device=known.device)[steps]).abs(), count)
        nearness = found / distances
        return cls(places.clamp_max(count - 1), distances, nearness / nearness.sum(dim=0).clamp_min(1e-9))

    def values(self, series: Tensor) -> Tensor:
        """Return the (side, b, t) values of a (b, n) series at the ends, and 0 where there is no end."""
        return torch.stack([series.gather(1, places) for places in self.places]) * (self.shares > 0)

    def line(self, series: Tensor) -> Tensor:
        """Interpolate a (b, n) series linearly. With one end only, that end's value holds."""
        return (self.shares * self.values(series)).sum(dim=0)


def cycle_sums(series: Tensor, steps: slice, period: int) -> Tensor:
    """Sum (..., n) values over all the steps that are at nearly the same point of the cycle as each of the `steps`."""
    if period > series.shape[-1]:
        return torch.zeros_like(series[..., steps])
    aligned = F.pad(series, (-steps.start % period, (steps.start - series.shape[-1]) % period))
    sums = aligned.unflatten(-1, (-1, period)).sum(dim=-2)
    sums = sums + (sums.roll(1, -1) + sums.roll(-1, -1)) / 2
    return sums[..., torch.arange(steps.stop - steps.start, device=series.device) % period]


def shifted(series: Tensor, steps: slice, lag: int) -> Tensor:
    """Return the (..., t) values that lie `lag` steps after each of the `steps`."""
    return series[..., steps.start + lag : steps.stop + lag]
