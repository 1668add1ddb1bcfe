"""The baseline `interpolation`."""

from hybridcast.data.batches import Batch
from hybridcast.data.store import ArrayStore
from hybridcast.tasks.baselines.base import WindowBaseline
from hybridcast.tasks.maps import coarse_channels, interpolation
from hybridcast.tasks.model import Model, Prediction


class Interpolation(WindowBaseline):
    """The baseline of downscaling, which is each target's coarse counterpart on the fine grid."""

    name = "interpolation"
    description = "is the coarse input, interpolated bilinearly"
    order = 40

    @classmethod
    def suits(cls, model: Model, store: ArrayStore) -> bool:
        channels = coarse_channels(model.info, model.settings)
        return not model.info.window.horizon and any(channel is not None for channel in channels)

    def predict(self, batch: Batch) -> Prediction:
        return Prediction(interpolation(batch, coarse_channels(self.info, self.settings)).cpu())
