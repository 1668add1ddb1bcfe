"""Forecasts that need no model. Where one has nothing to go on, the climatology stands in for it, so that every
forecast is scored on the same values."""

import numpy as np
import torch
from torch import Tensor

from hybridcast.core.time_axis import DAY
from hybridcast.data.batches import Batch, batch_first
from hybridcast.data.scaling import fill_forward
from hybridcast.data.store import ArrayStore, Index
from hybridcast.data.windows import Windows


def persistence(batch: Batch, climatology: Tensor) -> Tensor:
    """The last value observed in the history."""
    last = fill_forward(batch_first(batch.past)[:, :, : climatology.shape[2]])[:, -1:]
    return torch.where(last.isnan(), climatology, last)


def season_length(index: Index) -> int | None:
    """The steps of a day or, for daily and longer steps, of a year. None where the sites don't span one."""
    time_axis = index.time_axis
    steps = round((DAY if time_axis.duration < DAY else time_axis.year) / time_axis.duration)
    return steps if not index.domain.dims and 1 < steps < len(index.times) / len(index.sites) else None


class SeasonalRepeat:
    """The value at the same point of the last season that had been seen when the forecast started."""

    def __init__(self, store: ArrayStore, season: int) -> None:
        self.store, self.season, index = store, season, store.index
        ordinals = index.time_axis.ordinals(index.times)
        # One sorted key for site and time, so that a gap within the season doesn't shift the look-up.
        self.keys = index.site_of * (np.ptp(ordinals) + season * index.time_axis.stride + 1) + ordinals

    def __call__(self, windows: Windows, climatology: Tensor) -> Tensor:
        back = -np.arange(1, windows.spec.future + 1) % self.season
        wanted = self.keys[windows.last_seen, None] - back * self.store.index.time_axis.stride
        rows = np.searchsorted(self.keys, wanted)
        values = self.store.values[rows, : climatology.shape[2]]
        values[self.keys[rows] != wanted] = np.nan
        repeated = torch.from_numpy(values)
        return torch.where(repeated.isnan(), climatology, repeated)
