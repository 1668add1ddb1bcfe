"""From a run's config to its datamodule and its task, for the command and for a user's own Trainer alike."""

from functools import partial

import lightning

from hybridcast.core.settings import Settings
from hybridcast.data.base import DataModule
from hybridcast.data.datamodule import WindowDataModule
from hybridcast.data.sample_datamodule import SampleDataModule
from hybridcast.data.sample_sources import OPTIONS
from hybridcast.tasks.base import Task
from hybridcast.tasks.choice import build_task, check_network, checked_model
from hybridcast.training.fine_tuning import freeze, load_parent

# Any other source, the user's own included, gives windows of maps or sites.
DATAMODULES = dict.fromkeys(OPTIONS, SampleDataModule)


def read_data(settings: Settings) -> DataModule:
    """Read and split the files that the settings name. What can be refused without them is refused first."""
    settings = checked_model(settings)
    parent = load_parent(settings)
    kind = DATAMODULES.get(settings.data.source, WindowDataModule)
    return kind(settings, parent.task.info if parent else None, partial(check_network, settings))


def make_task(datamodule: DataModule) -> Task:
    """Build the LightningModule that suits the datamodule's data and config.

    Its weights are drawn from `seed`, with which this seeds Python, NumPy and torch, or are copied from `init_from`.
    """
    settings, info = datamodule.settings, datamodule.info
    with datamodule.trust.granted():
        parent = load_parent(settings)
        lightning.seed_everything(settings.seed, verbose=False)
        task = build_task(parent.adapted(info, settings.data) if parent else info, settings)
        freeze(task, settings.freeze, parent.initialise(task) if parent else set(task.network.state_dict()))
    datamodule.serve(task)
    return task
