"""The baseline `persistence`."""

import torch

from hybridcast.data.batches import Batch
from hybridcast.data.scaling import fill_forward
from hybridcast.data.store import ArrayStore
from hybridcast.tasks.baselines.base import WindowBaseline
from hybridcast.tasks.model import Model, Prediction


class Persistence(WindowBaseline):
    """The last value observed in the history."""

    name = "persistence"
    description = "repeats the last value seen"
    order = 50
    colour = "#d55e00"

    @classmethod
    def suits(cls, model: Model, store: ArrayStore) -> bool:
        return model.info.window.horizon > 0

    def predict(self, batch: Batch) -> Prediction:
        """Read the history from the store, since a batch hides that of the diagnostics."""
        windows = batch.coordinates.windows
        history = self.store.values[windows.rows[:, : windows.spec.past], : len(self.info.roles.targets)]
        last = fill_forward(torch.from_numpy(history))[:, -1:]
        return Prediction(last.repeat_interleave(windows.spec.future, dim=1))
