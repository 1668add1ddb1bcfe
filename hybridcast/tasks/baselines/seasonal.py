"""The baseline `seasonal`."""

import numpy as np
import torch

from hybridcast.data.batches import Batch
from hybridcast.data.store import ArrayStore
from hybridcast.tasks.baselines.base import WindowBaseline
from hybridcast.tasks.baselines.persistence import Persistence
from hybridcast.tasks.model import Model, Prediction


class Seasonal(WindowBaseline):
    """The value at the same point of the last season that had been seen when the forecast started."""

    name = "seasonal"
    description = "repeats the value of a day, or a year, before"
    order = 60
    colour = "#009e73"

    def prepare(self, store: ArrayStore, training: bool) -> None:
        super().prepare(store, training)
        index = store.index
        self.season = index.time_axis.season
        ordinals = index.time_axis.ordinals(index.times)
        # One sorted key for site and time, so that a gap within the season doesn't shift the look-up.
        self.keys = index.site_of * (np.ptp(ordinals) + self.season * index.time_axis.stride + 1) + ordinals

    @classmethod
    def suits(cls, model: Model, store: ArrayStore) -> bool:
        """Accept forecasts of sites whose records span more than a season."""
        index = store.index
        spans_season = 1 < index.time_axis.season < len(index.times) / len(index.sites)
        return Persistence.suits(model, store) and not index.domain.dims and spans_season

    def predict(self, batch: Batch) -> Prediction:
        windows = batch.coordinates.windows
        steps_back = -np.arange(1, windows.spec.future + 1) % self.season
        wanted = self.keys[windows.last_seen, None] - steps_back * self.store.index.time_axis.stride
        rows = np.searchsorted(self.keys, wanted)
        values = self.store.values[rows, : len(self.info.roles.targets)]
        values[self.keys[rows] != wanted] = np.nan
        return Prediction(torch.from_numpy(values))
