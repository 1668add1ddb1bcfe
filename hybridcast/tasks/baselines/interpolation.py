"""The baseline `interpolation`."""

from hybridcast.data.batches import Batch
from hybridcast.data.store import ArrayStore
from hybridcast.tasks.baselines.base import WindowBaseline
from hybridcast.tasks.model import Model, Prediction
from hybridcast.tasks.same_time import SameTimeTask


class Interpolation(WindowBaseline):
    """In downscaling, each target's coarse counterpart on the fine grid."""

    name = "interpolation"
    description = "is the coarse input, interpolated bilinearly"
    order = 40

    @classmethod
    def suits(cls, model: Model, store: ArrayStore) -> bool:
        task = model.tasks[0]
        return isinstance(task, SameTimeTask) and any(source is not None for source in task.sources)

    def predict(self, batch: Batch) -> Prediction:
        task = self.tasks[0]
        assert isinstance(task, SameTimeTask)
        return Prediction(task.interpolation(batch).cpu())
