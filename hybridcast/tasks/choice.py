"""The table of tasks, choosing among them, and refusing settings that suit none."""

from collections.abc import Mapping
from functools import cache
from typing import cast

import torch

from hybridcast import tasks
from hybridcast.core.errors import UserError
from hybridcast.core.registry import instantiate, resolve
from hybridcast.core.settings import (
    AUTO,
    HYBRID,
    PROCESS_BY_SITE,
    RIVAL_NAMES,
    Settings,
    is_own_code,
    whole_window_keys,
)
from hybridcast.data.info import DatasetInfo
from hybridcast.data.roles import available
from hybridcast.data.samples import SampleInfo
from hybridcast.data.sources import GRID, READERS, Source
from hybridcast.data.tables.samples import TableInfo
from hybridcast.data.tiles import tile_shape
from hybridcast.models.layouts import MapLayout, MapsToMapsLayout, MapsToSeriesLayout
from hybridcast.tasks.anomalies import check_takes_anomalies
from hybridcast.tasks.base import Task
from hybridcast.tasks.blend.networks import check_blend, network_settings, with_statics_of_hybrids
from hybridcast.tasks.blend.task import BlendTask
from hybridcast.tasks.gaps.settings import check_gap_filling
from hybridcast.tasks.hybrid.parameters import network_factory
from hybridcast.tasks.hybrid.plan import completed
from hybridcast.tasks.hybrid.task import MAPS_REFUSED
from hybridcast.tasks.losses import check_losses
from hybridcast.tasks.map_sizing import with_network_sizes
from hybridcast.tasks.maps import NO_QUANTILES
from hybridcast.tasks.networks import NetworkFactory
from hybridcast.tasks.optimizers import check_optimizer
from hybridcast.tasks.rivals.task import RivalTask, check_rival
from hybridcast.tasks.samples import SampleTask
from hybridcast.tasks.tables.choice import table_task
from hybridcast.tasks.window import WindowTask

Info = DatasetInfo | SampleInfo | TableInfo
NO_SUMMARIES = "model.summaries=true is for a network that predicts sites from their series. Set model.summaries=false."
# A new task is added here. Among the tasks that suit the data, the first whose layout the network takes is chosen.
TASKS: tuple[type[Task], ...] = (
    tasks.ImageClassificationTask,
    tasks.DocumentClassificationTask,
    tasks.TranslationTask,
    tasks.GapFillingTask,
    RivalTask,
    BlendTask,
    tasks.HybridForecastTask,
    tasks.HybridTask,
    tasks.MapPostProcessingTask,
    tasks.SequencePostProcessingTask,
    tasks.SitePostProcessingTask,
    tasks.RolloutTask,
    tasks.HorizonTask,
    tasks.EmulationTask,
    tasks.SameTimeTask,
    tasks.PointRolloutTask,
    tasks.PointSameTimeTask,
    tasks.MapsToSeriesTask,
    tasks.SeriesTask,
)


def task_class(info: Info, settings: Settings) -> type[Task]:
    """Choose the task for the data and the network. If none fits the network, return one that will refuse it."""
    if settings.data.is_table:
        return table_task(settings)
    suitable = [kind for kind in TASKS if kind.suits(info, settings)]
    for kind in suitable:
        if kind.layout_type is None or NetworkFactory(settings.model).takes(kind.layout_type):
            return kind
    return suitable[0]


def sample_task(settings: Settings) -> type[SampleTask] | None:
    """Return the task for images or texts, which is known before the data is read, or None for other data."""
    return next((kind for kind in TASKS if issubclass(kind, SampleTask) and kind.suits(None, settings)), None)


def build_task(info: Info, settings: Settings, own_infos: Mapping[str, DatasetInfo] | None = None) -> Task:
    """Build the task that suits the data, or the user's subclass of it if `task.kind` names one.

    `own_infos` holds, by name, the info of each of a blend's networks that doesn't use `info`.
    """
    kind = task_class(info, settings)
    if kind is BlendTask:
        infos = own_infos or {}
        networks = {name: build_task(infos.get(name, info), each) for name, each in network_settings(settings).items()}
        return BlendTask(cast(DatasetInfo, info), settings, cast(dict[str, WindowTask], networks))
    if settings.task.kind is None:
        return kind(info, settings)
    subclass = resolve("task.kind", settings.task.kind, {})
    if not (isinstance(subclass, type) and issubclass(subclass, kind)):
        raise UserError(
            f"task.kind={settings.task.kind} must be a subclass of the task that suits this model and data, which is "
            f"{tasks.__name__}.{kind.__name__}."
        )
    return instantiate("task", settings.task.call, None, info, settings)


def check_uncertainty(settings: Settings) -> None:
    """Refuse quantiles and members where they can't be trained."""
    members = settings.model.members
    if settings.loss.kind == "quantile":
        if settings.model.kind == HYBRID or (
            NetworkFactory(settings.model).takes(MapLayout) and not settings.data.forecasts
        ):
            raise UserError(NO_QUANTILES)
        if members > 1:
            raise UserError(f"model.members={members} and loss.kind=quantile both give uncertainty. Choose one.")
    if members > 1 and settings.ensemble.start and settings.early_stopping.patience:
        raise UserError(
            "early_stopping.patience could end an ensemble's training before the noise starts. Train without "
            "model.members first, and then with it, init_from=THAT_RUN and ensemble.start=0."
        )


def check_summaries(settings: Settings) -> None:
    """Refuse `model.summaries` with a model or data that can't use them, or with keys that act on the whole window."""
    model, data = settings.model, settings.data
    if not model.summaries:
        return
    if model.kind == HYBRID or data.series or sample_task(settings) or READERS.get(data.source) == GRID:
        raise UserError(NO_SUMMARIES)
    if keys := whole_window_keys(model.options):
        raise UserError(
            f"model.{keys[0]} acts on the whole window, and with model.summaries=true a network sees only its last "
            f"steps. Set model.summaries=false or model.{keys[0]}=null."
        )


def checked_model(settings: Settings) -> Settings:
    """Check the settings as far as possible without the data, and return them with a hybrid's roles filled in."""
    check_optimizer(settings.optimizer, settings.scheduler)
    if settings.data.gaps and not sample_task(settings):
        check_gap_filling(settings)
    check_summaries(settings)
    check_takes_anomalies(settings)
    if PROCESS_BY_SITE in settings.rivals and settings.model.kind != HYBRID:
        raise UserError(f"rivals lists {PROCESS_BY_SITE}, which needs the process model of model=hybrid. Leave it out.")
    if settings.model.kind == AUTO:  # Each of its networks is checked in its turn.
        check_blend(settings)
        return with_statics_of_hybrids(settings, completed_hybrid)
    if is_rival := settings.model.kind in RIVAL_NAMES:
        check_rival(settings)
    if kind := sample_task(settings):
        kind.check_settings(settings)
        return settings
    if not is_rival:
        check_uncertainty(settings)
    check_losses(settings)
    if settings.data.series and not settings.data.targets:
        raise UserError("data.series needs data.targets: the names of the series to predict.")
    if settings.data.series and settings.data.tile:
        raise UserError("data.series is predicted from whole maps. Leave data.tile out, and choose a data.region.")
    if settings.model.kind != HYBRID:
        if settings.physics.kind:
            raise UserError(f"physics={settings.physics.kind} is for hybrid models. Add model=hybrid.")
        if not is_rival:
            NetworkFactory(settings.model)
        return settings
    network_factory(settings.model)
    return completed_hybrid(settings)


def completed_hybrid(settings: Settings) -> Settings:
    if READERS.get(settings.data.source) == GRID:
        raise UserError(MAPS_REFUSED)
    return completed(settings, cache(lambda: available(Source(settings.data).read(settings.data.targets or None))))


def check_network(settings: Settings, shape: tuple[int, int]) -> None:
    """Refuse a network that doesn't suit maps of this shape, such as one with too many tokens.

    The check builds the network with made-up channels on the meta device, which takes no memory. A user's own network
    might not work that way, so it is not checked.
    """
    if is_own_code(settings.model.kind) or settings.model.kind in (AUTO, *RIVAL_NAMES):
        return
    data, model = settings.data, settings.model
    shape = tile_shape(data.tile, shape)
    factory = NetworkFactory(with_network_sizes(model, shape))
    sizes = 1, 1, 1, data.history or 1, data.horizon or 1
    with torch.device("meta"):
        if data.series:
            factory.build(MapsToSeriesLayout(*sizes, shape))
        elif factory.takes(MapsToMapsLayout):
            factory.build(MapsToMapsLayout(*sizes, shape))
        else:
            factory.build(MapLayout(1, 1, shape))
