"""The task of `model=linear` and `model=trees`."""

from typing import Any

from torch import Tensor, nn

from hybridcast.core.errors import UserError
from hybridcast.core.settings import RIVAL_NAMES, Settings
from hybridcast.data.batches import Batch, batch_first
from hybridcast.data.datamodule import WindowDataModule
from hybridcast.data.info import DatasetInfo
from hybridcast.data.windows import WindowSpec
from hybridcast.tasks.rivals.fitting import fit_rival, rival_class
from hybridcast.tasks.window import WindowTask


class RivalTask(WindowTask):
    """A task whose model is the one of its `rivals` that `model.kind` names. It has no weights, and takes no steps."""

    def __init__(self, info: DatasetInfo, settings: Settings) -> None:
        super().__init__(info, settings)
        if (kind := rival_class(settings.model.kind, info)) is None:
            raise UserError(
                f"model={settings.model.kind} takes site series, not maps. Choose model=linear or a network."
            )
        self.kind = kind
        self.network = nn.Module()

    @classmethod
    def suits(cls, info: Any, settings: Settings) -> bool:
        return isinstance(info, DatasetInfo) and settings.model.kind in RIVAL_NAMES

    def fit(self, datamodule: WindowDataModule) -> None:
        """Fit the model, which takes the place of a Trainer's `fit`."""
        self.rivals[self.kind.name] = fit_rival(self.kind, self, datamodule)

    def window_for(self, horizon: int) -> WindowSpec:
        return self.kind(self.info, self.settings).window_for(horizon)

    def realizations(self, batch: Batch) -> Tensor:
        return self.rivals[self.kind.name].predict(batch).realizations

    def forward(self, batch: Batch) -> Tensor:
        return batch_first(self.predict(batch).values)
