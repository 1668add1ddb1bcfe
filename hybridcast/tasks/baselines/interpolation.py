"""The baseline `interpolation`."""

from hybridcast.data.batches import Batch
from hybridcast.data.store import ArrayStore
from hybridcast.tasks.baselines.base import WindowBaseline
from hybridcast.tasks.maps import SameTimeTask
from hybridcast.tasks.model import Model, Prediction


class Interpolation(WindowBaseline):
    """The baseline of downscaling, which is each target's coarse counterpart on the fine grid."""

    name = "interpolation"
    description = "is the coarse input, interpolated bilinearly"
    order = 40

    @classmethod
    def suits(cls, model: Model, store: ArrayStore) -> bool:
        task = model.tasks[0]
        return isinstance(task, SameTimeTask) and any(channel is not None for channel in task.coarse_channels)

    def predict(self, batch: Batch) -> Prediction:
        task = self.tasks[0]
        assert isinstance(task, SameTimeTask)
        return Prediction(task.interpolation(batch).cpu())
