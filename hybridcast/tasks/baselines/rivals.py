"""The baselines `linear` and `trees`, which are fitted after training and stored in the checkpoint."""

from hybridcast.core.errors import UserError
from hybridcast.data.batches import Batch
from hybridcast.data.store import ArrayStore
from hybridcast.tasks.baselines.base import WindowBaseline
from hybridcast.tasks.model import Model, Prediction


class RivalBaseline(WindowBaseline):
    """The rival of this name that the first checkpoint holds."""

    reads_weather = True

    @classmethod
    def suits(cls, model: Model, store: ArrayStore) -> bool:
        """Accept a checkpoint that holds the rival, unless the rival is the model itself or can't reach as far."""
        task = model.tasks[0]
        is_the_model = len(model.tasks) == 1 and task.settings.model.kind == cls.name
        if cls.name not in task.rivals or is_the_model:
            return False
        try:
            task.rivals[cls.name].window_for(model.info.window.future)
        except UserError:
            return False
        return True

    def predict(self, batch: Batch) -> Prediction:
        return self.tasks[0].rivals[self.name].predict(batch)


class Trees(RivalBaseline):
    name = "trees"
    description = "are gradient-boosted trees (LightGBM) on the model's inputs"
    order = 24
    colour = "#7b4fa3"


class Linear(RivalBaseline):
    name = "linear"
    description = (
        "is a ridge regression on the model's inputs, EMOS in post-processing, or pattern scaling in emulation"
    )
    order = 26
    colour = "#262626"
