"""The task of `model=linear` and `model=trees`."""

import logging
from typing import Any

from torch import Tensor, nn

from hybridcast.core.errors import UserError, listing
from hybridcast.core.settings import AUTO, RIVAL_NAMES, ModelSettings, OptimizerSettings, Settings
from hybridcast.data.batches import Batch, batch_first
from hybridcast.data.datamodule import WindowDataModule
from hybridcast.data.info import DatasetInfo
from hybridcast.data.sample_sources import SAMPLE_SOURCES
from hybridcast.data.windows import WindowSpec
from hybridcast.tasks.base import Task
from hybridcast.tasks.networks import NETWORKS, NetworkFactory
from hybridcast.tasks.rivals.fitting import fit_rival, rival_class
from hybridcast.tasks.window import WindowTask

log = logging.getLogger(__name__)


def check_rival(settings: Settings) -> None:
    """Refuse, before any data is read, the settings that only a network can follow.

    Those that merely size or tune a network get a notice, since an experiment or a sweep brings them along.
    """
    model = f"model={settings.model.kind}"
    if source := SAMPLE_SOURCES.get(settings.data.source):
        raise UserError(f"{model} is for sites and maps. For this data, use model={source.model}.")
    if settings.model.members > 1:
        raise UserError(f"{model} makes no ensemble. For uncertainty at sites, give loss.kind=quantile.")
    for key, value in {
        "init_from": settings.init_from,
        "freeze": settings.freeze,
        "task.kind": settings.task.kind,
    }.items():
        if value:
            raise UserError(f"{key} is for networks, and {model} has none. Leave it out.")
    signatures = [each for kind in NETWORKS for each in NetworkFactory(ModelSettings(kind=kind)).signatures]
    for name in settings.model.options:
        if not any(name in each.keys for each in signatures):
            raise UserError(f"There is no key model.{name}: {model} chooses its own settings on validation.")
    tuning = {
        **{f"model.{name}": True for name in settings.model.options},
        **{f"trainer.{name}": settings.trainer.get(name) for name in ("max_steps", "max_epochs", "max_time")},
        "loss.kind": settings.loss.kind not in ("mse", "quantile", AUTO),
        "loss.kinds": settings.loss.kinds,
        "loss.weights": settings.loss.weights,
        "optimizer": settings.optimizer != OptimizerSettings(),
        "scheduler": settings.scheduler.kind,
        "early_stopping": settings.early_stopping.patience,
    }
    if ignored := [key for key, given in tuning.items() if given]:
        log.warning(f"{model} takes no steps, and chooses its own settings. It ignores {listing(ignored)}.")


class WithoutNetwork(Task):
    """A task whose model is the one of its `rivals` that `model.kind` names. It has no weights, and takes no steps."""

    def __init__(self, info: Any, settings: Settings) -> None:
        super().__init__(info, settings)
        self.network = nn.Module()

    def fit(self, datamodule: Any) -> None:
        """Fit the model on the datamodule of the task's kind of data. This takes the place of a Trainer's `fit`."""
        raise NotImplementedError

    def configure_optimizers(self) -> Any:
        raise UserError(f"model={self.settings.model.kind} has no weights for a Trainer to fit. Use hybridcast.train.")


class RivalTask(WithoutNetwork, WindowTask):
    """`model=linear` or `model=trees` on windows of sites or maps."""

    def __init__(self, info: DatasetInfo, settings: Settings) -> None:
        super().__init__(info, settings)
        if (kind := rival_class(settings.model.kind, info)) is None:
            raise UserError(
                f"model={settings.model.kind} takes site series, not maps. Choose model=linear or a network."
            )
        self.kind = kind

    @classmethod
    def suits(cls, info: Any, settings: Settings) -> bool:
        return isinstance(info, DatasetInfo) and settings.model.kind in RIVAL_NAMES

    @property
    def summarised_steps(self) -> int:
        return 0 if self.info.source.domain.dims else self.info.window.past

    def fit(self, datamodule: WindowDataModule) -> None:
        self.rivals[self.kind.name] = fit_rival(self.kind, self, datamodule)

    def window_for(self, horizon: int) -> WindowSpec:
        return self.kind(self.info, self.settings).window_for(horizon)

    def realizations(self, batch: Batch) -> Tensor:
        if self.kind.name not in self.rivals:
            raise UserError(f"This model={self.kind.name} has not been fitted. Use hybridcast.train.")
        return self.rivals[self.kind.name].predict(batch).realizations

    def forward(self, batch: Batch) -> Tensor:
        return batch_first(self.predict(batch).values)
