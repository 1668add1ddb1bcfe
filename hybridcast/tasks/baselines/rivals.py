"""The baselines `linear` and `trees`, which are fitted after training and stored in the checkpoint."""

from hybridcast.data.batches import Batch
from hybridcast.data.store import ArrayStore
from hybridcast.tasks.baselines.base import WindowBaseline
from hybridcast.tasks.model import Model, Prediction


class RivalBaseline(WindowBaseline):
    """The rival of this name that the first checkpoint holds."""

    reads_weather = True

    @classmethod
    def suits(cls, model: Model, store: ArrayStore) -> bool:
        """Accept a checkpoint that holds the rival, unless the rival is the model itself."""
        task = model.tasks[0]
        is_the_model = model is task and task.settings.model.kind == cls.name
        return cls.name in task.rivals and not is_the_model

    def predict(self, batch: Batch) -> Prediction:
        return self.tasks[0].rivals[self.name].predict(batch)


class Trees(RivalBaseline):
    name = "trees"
    description = "are gradient-boosted trees (LightGBM) on the model's inputs"
    order = 24
    colour = "#7b4fa3"


class Linear(RivalBaseline):
    name = "linear"
    description = "is a ridge regression on the model's inputs, or EMOS in post-processing"
    order = 26
    colour = "#262626"
