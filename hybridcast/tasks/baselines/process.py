"""The baseline `process`."""

import torch

from hybridcast.data.batches import Batch
from hybridcast.data.store import ArrayStore
from hybridcast.tasks.baselines.base import WindowBaseline
from hybridcast.tasks.hybrid.task import HybridTask
from hybridcast.tasks.model import Model, Prediction


class ProcessAlone(WindowBaseline):
    """A hybrid's process model with constant parameters, which the hybrid fits alongside its networks."""

    name = "process"
    description = "is the process model alone, with one fitted value for each parameter"
    order = 30
    colour = "#cc79a7"

    @classmethod
    def suits(cls, model: Model, store: ArrayStore) -> bool:
        return isinstance(model.tasks[0], HybridTask)

    @torch.no_grad()
    def predict(self, batch: Batch) -> Prediction:
        hybrid = self.tasks[0]
        assert isinstance(hybrid, HybridTask)
        (values,), _ = hybrid.simulate(hybrid.on_device(batch), ("process",))
        return Prediction(hybrid.bindings.targets(values).cpu())
