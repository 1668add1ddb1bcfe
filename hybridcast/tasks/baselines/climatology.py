"""The baseline `climatology`, which also gives the anomalies of the ACC and fills the other baselines' gaps."""

import logging

import torch

from hybridcast.data.batches import Batch
from hybridcast.tasks.baselines.base import WindowBaseline
from hybridcast.tasks.model import Prediction

log = logging.getLogger(__name__)


class Climatology(WindowBaseline):
    """The training split's mean for the time of year and of day. With `data.anomalies`, it has the trend too."""

    name = "climatology"
    description = "is the mean for the time of year and day, by default of the training period"
    order = 90
    colour = "#8a939e"
    # The number of windows that were predicted, and for how many of them the training mean was used instead.
    windows, unseen = 0, 0.0

    def predict(self, batch: Batch) -> Prediction:
        times, axis = batch.coordinates.valid_times, self.store.index.time_axis
        values, unseen = self.info.normals(batch.site.cpu().numpy(), times, axis)
        self.windows += len(values)
        self.unseen += unseen * len(values)
        return Prediction(torch.from_numpy(values))

    def predict_beside(self, batch: Batch, model: Prediction, climatology: Prediction) -> Prediction:
        return climatology

    def warn(self, split: str) -> None:
        if self.unseen:
            share = max(self.unseen / self.windows, 0.01)
            log.warning(
                f"Training never saw the season or the site of {share:.0%} of `{split}`. "
                "There the climatology is only the training mean, which is easier to beat than a true one."
            )
