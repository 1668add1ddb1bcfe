"""Building a run's datamodule and task from its config, for the command and for a user's own Trainer alike."""

import hashlib
import os
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import lightning
import pandas as pd
import xarray as xr

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError, naming_file
from hybridcast.core.registry import Trust
from hybridcast.core.settings import AUTO, RIVAL_NAMES, Settings, parse
from hybridcast.data.base import DataModule
from hybridcast.data.datamodule import WindowDataModule
from hybridcast.data.gaps.datamodule import GapDataModule
from hybridcast.data.info import DatasetInfo
from hybridcast.data.sample_sources import SAMPLE_SOURCES
from hybridcast.data.samples import SampleDataModule
from hybridcast.data.screening import recorded_warnings
from hybridcast.data.sources import LOCATORS, Data, save_data
from hybridcast.io.paths import as_paths
from hybridcast.tasks.base import Task
from hybridcast.tasks.choice import NO_SUMMARIES, build_task, check_network, checked_model
from hybridcast.tasks.gaps.settings import sized_for_gaps
from hybridcast.tasks.losses import with_chosen_loss
from hybridcast.tasks.map_sizing import sized_for_maps
from hybridcast.tasks.summaries.sizing import sized
from hybridcast.tasks.tables.choice import read_table_data
from hybridcast.training.fine_tuning import freeze, load_parent


def make_datamodule(config: dict[str, Any], data: Data | None = None) -> DataModule:
    """Read and split the data, for a Lightning Trainer of your own.

    Args:
        config: The dict from `hybridcast.compose`.
        data: A Dataset, a DataFrame, a path or a list of paths. By default the config's `data.path` is read.
    """
    if not isinstance(config, dict):
        raise UserError(
            f"The config is a {type(config).__name__}. Give the dict of hybridcast.compose, and then the data."
        )
    settings = parse(Settings, config)
    with Trust.of_command(config).granted():
        if not isinstance(data, xr.Dataset | pd.DataFrame):
            return read_data(settings if data is None else _with_paths(settings, as_paths(data)))
        path = str(_cached_copy(data, settings.data))
        with naming_file(path, f"the {type(data).__name__}"):
            datamodule = read_data(_with_paths(settings, [path]))
    # The cache may be deleted at any time, so a checkpoint must not name the copy.
    datamodule.settings = _with_paths(datamodule.settings, [])
    return datamodule


def _with_paths(settings: Settings, paths: list[str]) -> Settings:
    return settings.model_copy(update={"data": settings.data.model_copy(update={"path": paths})})


def _cached_copy(data: xr.Dataset | pd.DataFrame, settings: DataSettings) -> Path:
    """Write the data to a file that is named by its hash, so that the same data finds its cached store again."""
    if settings.source in (*LOCATORS, "demo_table"):
        raise UserError(
            f"data={settings.source} brings data of its own. For your {type(data).__name__}, compose the config with "
            "data=grid, for maps, with data=series, for sites, or with data=table, for rows without time."
        )
    cache = settings.open_cache()
    cache.require(data.nbytes if isinstance(data, xr.Dataset) else data.memory_usage().sum(), "A copy of the data")
    with cache.scratch() as scratch:
        file = save_data(data, scratch)
        with file.open("rb") as stream:
            digest = hashlib.file_digest(stream, lambda: hashlib.sha256(os.fsencode(file.name)))
        move = partial(shutil.copytree, scratch, copy_function=shutil.move)
        return cache.entry("copies", digest.hexdigest()[:24], move) / file.name


def read_data(settings: Settings) -> DataModule:
    """Read and split the files that the settings name. Bad settings are refused before any file is read."""
    with recorded_warnings():  # A hybrid looks into the files before they are read, and each notice is given once.
        if settings.data.is_table:
            return read_table_data(settings)
        settings = checked_model(settings)
        parent = load_parent(settings)
        kind = SampleDataModule if settings.data.source in SAMPLE_SOURCES else WindowDataModule
        kind = GapDataModule if settings.data.gaps and kind is WindowDataModule else kind
        datamodule = kind(settings, parent.task.info if parent else None, partial(check_network, settings))
    datamodule.parent = parent
    post_processes = isinstance(datamodule, WindowDataModule) and bool(datamodule.info.forecasts)
    datamodule.settings = with_chosen_loss(datamodule.settings, post_processes)
    if settings.model.summaries and settings.model.kind not in (AUTO, *RIVAL_NAMES):
        if not isinstance(datamodule, WindowDataModule) or datamodule.info.source.domain.dims:
            raise UserError(NO_SUMMARIES)
        datamodule.use_settings(_with_sizes(datamodule))
    if isinstance(datamodule, WindowDataModule) and _has_sizes_for_maps(settings, datamodule.info):
        datamodule.use_settings(sized_for_maps(datamodule.settings, datamodule.info, datamodule.training_steps()))
    return datamodule


def _has_sizes_for_maps(settings: Settings, info: DatasetInfo) -> bool:
    """Tell whether the maps decide any of the network's sizes: all with levels, or the patch with `model.window`."""
    if settings.model.has_levels:
        return bool(info.domain.dims)
    return bool(settings.model.options.get("window") and info.source.domain.dims)


def _with_sizes(datamodule: WindowDataModule) -> Settings:
    """Fill in the sizes that follow from the data.

    A run that is measured in epochs, or in shares of one, keeps small batches. Large ones would leave it few steps.
    """
    settings, trainer = datamodule.settings, datamodule.settings.trainer
    takes_share = any(isinstance(trainer.get(key), float) for key in ("limit_train_batches", "overfit_batches"))
    if takes_share or trainer.get("max_epochs") not in (None, -1):
        data = settings.data.model_copy(update={"batch_size": datamodule.batch_size})
        settings = settings.model_copy(update={"data": data})
    return (sized_for_gaps if settings.data.gaps else sized)(settings, datamodule.info, datamodule.observations())


def make_task(datamodule: DataModule) -> Task:
    """Build the LightningModule that suits the data and the config, for a Lightning Trainer of your own.

    This seeds Python, NumPy and torch with the config's `seed`. The weights are drawn at random, or copied from
    `init_from`. Any summaries are fitted on the training split.

    Args:
        datamodule: The result of `make_datamodule`.
    """
    settings, info, parent = datamodule.settings, datamodule.info, datamodule.parent
    with datamodule.trust.granted():
        lightning.seed_everything(settings.seed, verbose=False)
        task = build_task(parent.adapted(info, settings) if parent else info, settings)
        freeze(task, settings.freeze, parent.initialise(task) if parent else set(task.network.state_dict()))
    datamodule.serve(task)
    return task
