"""The baseline `open_loop`, which shows what a hybrid's assimilation is worth."""

import torch

from hybridcast.data.batches import Batch
from hybridcast.data.store import ArrayStore
from hybridcast.tasks.base import without_tf32
from hybridcast.tasks.baselines.base import WindowBaseline
from hybridcast.tasks.hybrid.forecast import HybridForecastTask
from hybridcast.tasks.model import Model, Prediction


class WithoutAssimilation(WindowBaseline):
    name = "open_loop"
    description = "is the hybrid's own simulation, which no observation corrects"
    order = 27
    colour = "#5fa8a0"
    reads_weather = True

    @classmethod
    def suits(cls, model: Model, store: ArrayStore) -> bool:
        return isinstance(model.tasks[0], HybridForecastTask)

    @torch.no_grad()
    @without_tf32()
    def predict(self, batch: Batch) -> Prediction:
        hybrid = self.tasks[0]
        assert isinstance(hybrid, HybridForecastTask)
        return Prediction(hybrid.targets.within_bounds(hybrid.open_loop.forecast(hybrid.on_device(batch))).cpu())
