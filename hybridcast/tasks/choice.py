"""The task that suits the model and the data."""

from functools import cache

import torch

from hybridcast.core.errors import UserError
from hybridcast.core.grid import Grid
from hybridcast.core.registry import instantiate, resolve
from hybridcast.core.settings import HYBRID, Settings, is_own_code
from hybridcast.data.info import DatasetInfo
from hybridcast.data.roles import available
from hybridcast.data.sample_info import SampleInfo
from hybridcast.data.sources import GRID, READERS, Source
from hybridcast.data.store import MAPS
from hybridcast.data.tiles import fitted
from hybridcast.models.layouts import MapLayout, MapsToMapsLayout, MapsToSeriesLayout
from hybridcast.scores.metrics.thresholds import check_thresholds
from hybridcast.tasks.base import Task
from hybridcast.tasks.horizon import HorizonTask
from hybridcast.tasks.hybrid.parameters import network_factory
from hybridcast.tasks.hybrid.plan import completed
from hybridcast.tasks.hybrid.task import MAPS_REFUSED, HybridTask
from hybridcast.tasks.losses import target_loss
from hybridcast.tasks.maps import MapTask
from hybridcast.tasks.maps_to_series import MapsToSeriesTask
from hybridcast.tasks.networks import NetworkFactory
from hybridcast.tasks.optimizers import check_optimizer
from hybridcast.tasks.same_time import SameTimeTask
from hybridcast.tasks.samples import TASKS
from hybridcast.tasks.series import SeriesTask
from hybridcast.tasks.window import WindowTask

NO_QUANTILES = "loss.kind=quantile is for the series models. Here, model.members=N gives an ensemble."


def check_uncertainty(settings: Settings) -> None:
    members = settings.model.members
    if settings.loss.kind == "quantile":
        if settings.model.kind == HYBRID or NetworkFactory(settings.model).takes(MapLayout):
            raise UserError(NO_QUANTILES)
        if members > 1:
            raise UserError(f"model.members={members} and loss.kind=quantile both give uncertainty. Choose one.")
    if members > 1 and settings.ensemble.start and settings.early_stopping.patience:
        raise UserError(
            "early_stopping.patience could end an ensemble's training before the noise starts. Train without "
            "model.members first, and then with it, init_from=THAT_RUN and ensemble.start=0."
        )


def checked_model(settings: Settings) -> Settings:
    """Refuse what can be refused before the data is read, and spell out what a hybrid needs of it."""
    check_optimizer(settings.optimizer, settings.scheduler)
    if kind := TASKS.get(settings.data.source):
        kind.check_settings(settings)
        return settings
    check_uncertainty(settings)
    for target in (None, *settings.loss.kinds):
        target_loss(settings.loss, target)
    if settings.data.names:
        raise UserError("data.names is for reading new files with a trained model. In training, use the files' names.")
    if settings.data.series and not settings.data.targets:
        raise UserError("data.series needs data.targets: the names of the series to predict.")
    if settings.data.series and settings.data.tile:
        raise UserError("data.series is predicted from whole maps. Leave data.tile out, and choose a data.region.")
    if settings.model.kind != HYBRID:
        if settings.physics.kind:
            raise UserError(f"physics={settings.physics.kind} is for hybrid models. Add model=hybrid.")
        NetworkFactory(settings.model)
        return settings
    if READERS.get(settings.data.source) == GRID:
        raise UserError(MAPS_REFUSED)
    network_factory(settings.model)
    return completed(settings, cache(lambda: available(Source(settings.data).read(settings.data.targets or None))))


def check_network(settings: Settings, shape: tuple[int, int]) -> None:
    """Refuse a network that doesn't suit maps of this shape, such as one with too many tokens. It takes no memory.

    The trial has made-up channels and no weights, so the user's own network is spared it.
    """
    if is_own_code(settings.model.kind):
        return
    data, factory = settings.data, NetworkFactory(settings.model)
    shape, scene = fitted(data.tile, shape), (1, 1, 1, data.history, max(data.horizon, 1))
    with torch.device("meta"):
        if data.series:
            factory.build(MapsToSeriesLayout(*scene, shape))
        else:
            factory.build(MapsToMapsLayout(*scene, shape) if in_one_pass(factory) else MapLayout(1, 1, shape))


def in_one_pass(factory: NetworkFactory) -> bool:
    return factory.takes(MapsToMapsLayout) and not factory.takes(MapLayout)


def build_task(info: DatasetInfo | SampleInfo, settings: Settings) -> Task:
    if isinstance(info, SampleInfo):
        return construct(TASKS[settings.data.source], info, settings)
    kind: type[WindowTask] = MapsToSeriesTask if MAPS in info.paired else SeriesTask
    if settings.model.kind == HYBRID:
        kind = HybridTask
    elif isinstance(info.domain, Grid):
        if settings.loss.kind == "quantile":
            raise UserError(NO_QUANTILES)
        if not info.window.horizon:
            kind = SameTimeTask
        else:
            kind = HorizonTask if in_one_pass(NetworkFactory(settings.model)) else MapTask
    check_thresholds(settings.data.thresholds, info.roles.targets)
    return construct(kind, info, settings)


def construct(kind: type[Task], info: DatasetInfo | SampleInfo, settings: Settings) -> Task:
    """Build a task of this kind, or of the user's subclass of it if `task.kind` names one."""
    if settings.task.kind is None:
        return kind(info, settings)
    subclass = resolve("task.kind", settings.task.kind, {})
    if not (isinstance(subclass, type) and issubclass(subclass, kind)):
        raise UserError(
            f"task.kind={settings.task.kind} must be a subclass of the task that suits this model and data, which is "
            f"{kind.__module__}.{kind.__name__}."
        )
    return instantiate("task", settings.task.call, None, info, settings)
