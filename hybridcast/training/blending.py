"""Training `model=auto`: each network as a run of its own in a subfolder, one after the other, and then the blend."""

import logging
import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import lightning
import numpy as np
import torch

from hybridcast.core.differences import differences
from hybridcast.core.errors import prefixed
from hybridcast.core.record import NETWORKS, Record, write_config
from hybridcast.core.settings import Settings
from hybridcast.core.terminal import quietly
from hybridcast.data.base import DataModule
from hybridcast.data.datamodule import WindowDataModule
from hybridcast.data.info import DatasetInfo
from hybridcast.inference.assembly import inference_batches
from hybridcast.inference.notices import identifies_sites
from hybridcast.tasks import checkpoint
from hybridcast.tasks.blend.networks import check_served, network_settings, replace_networks, with_suitable_networks
from hybridcast.tasks.blend.task import BlendTask
from hybridcast.tasks.rivals.fitting import fit_rivals
from hybridcast.tasks.window import WindowTask
from hybridcast.training.checkpoints import resume_point
from hybridcast.training.loggers import Tracker
from hybridcast.training.preparation import make_task, read_data
from hybridcast.training.ranks import Ranks
from hybridcast.training.trainer import allowed_seconds, build_trainer, check_keys, fit, leave_ranks

log = logging.getLogger(__name__)
# These are shares of `trainer.max_time`: the share kept for blending and scoring, and each network's minimum.
SCORING_SHARE, MIN_NETWORK_SHARE = 0.2, 0.1
# The weights are fitted on a sample of windows with at most this many steps and targets in all.
MAX_ERRORS = 2**20


@dataclass
class NetworkRun:
    """One network of a blend, which is ready to train in its own folder, or to go on from the checkpoint `last`."""

    task: WindowTask
    datamodule: DataModule
    folder: Path
    last: Path | None

    @classmethod
    def of(cls, settings: Settings, folder: Path, resuming: bool, whole: DatasetInfo) -> "NetworkRun":
        """Prepare the network to train on the blend's splits. `whole` describes the blend's data."""
        check_keys(settings)
        # The notices on the data were given when it was first read.
        with quietly(), prefixed(f"model.networks.{folder.name}"):
            datamodule = read_data(settings)
            assert isinstance(datamodule, WindowDataModule)
            check_served(datamodule.info, whole)
            datamodule.use_segments(whole.segments)
            task = make_task(datamodule)
        assert isinstance(task, WindowTask)
        return cls(task, datamodule, folder, resume_point(folder) if resuming else None)

    def train(self, seconds: float, ranks: Ranks, tracker: Tracker) -> lightning.Trainer:
        """Train for at most `seconds`, and leave the best weights in the folder."""
        task, threads = self.task, torch.get_num_threads()
        if seconds < math.inf:
            task.settings = task.settings.model_copy(update={"trainer": task.settings.trainer | {"max_time": seconds}})
        log.info(f"\nNetwork {self.folder.name}")
        trainer = build_trainer(task, self.datamodule, self.folder, ranks)
        if ranks.leads:
            write_config(task.settings, self.folder)
            Record(seed=task.settings.seed, data_fingerprint=self.datamodule.fingerprint()).write(self.folder)
            tracker.attach(trainer, self.folder.name)
        fit(trainer, task, self.datamodule, self.last)
        torch.set_num_threads(threads)  # Each trainer divides them among the ranks.
        if ranks.leads and not (self.folder / checkpoint.BEST).exists():  # The limit was 0 steps.
            checkpoint.save(task, self.folder / checkpoint.BEST)
        return trainer


class Blending:
    """The training of a blend. `started` is the moment, by `time.monotonic`, from which its time is counted."""

    def __init__(self, datamodule: WindowDataModule, folder: Path, resuming: bool, started: float) -> None:
        self.datamodule, self.folder, self.started = datamodule, folder, started
        settings = with_suitable_networks(datamodule.settings, datamodule.info)
        self.seconds = allowed_seconds(settings.trainer)
        self.runs = {
            name: NetworkRun.of(own, folder / NETWORKS / name, resuming, datamodule.info)
            for name, own in network_settings(settings).items()
        }
        # The sizes that were chosen from the data are stored, so that a resumed run has the same ones.
        networks = {name: differences(run.task.settings, settings) for name, run in self.runs.items()}
        self.settings = replace_networks(settings, networks)
        # The blend identifies sites if any of its networks does. A network may have decided that from the data.
        identifies = any(identifies_sites(run.task) for run in self.runs.values())
        data = self.settings.data.model_copy(update={"identify_sites": identifies})
        # The rivals are fitted for a blend that has none of its networks yet.
        self.untrained = BlendTask(datamodule.info, self.settings.model_copy(update={"data": data}), {})
        datamodule.serve(self.untrained)

    def train_networks(self, ranks: Ranks, tracker: Tracker) -> list[lightning.Trainer]:
        """Train the networks on every rank, each in its share of the time that is left."""
        # Rivals can't be cut short, so they are fitted first, unless other ranks would have to wait for them.
        if self.seconds < math.inf and ranks.total == 1:
            fit_rivals(self.untrained, self.datamodule, self.settings.rivals)
        trainers = []
        for done, run in enumerate(self.runs.values()):
            left = (1 - SCORING_SHARE) * self.seconds - (time.monotonic() - self.started)
            seconds = max(left / (len(self.runs) - done), MIN_NETWORK_SHARE * self.seconds)
            trainers.append(run.train(seconds, ranks, tracker))
        leave_ranks()
        return trainers

    def blend(self, device: torch.device) -> tuple[BlendTask, BlendTask]:
        """Blend the networks' best weights with the rivals. Return the task, and the copy that validation scores."""
        datamodule, settings, rivals = self.datamodule, self.untrained.settings, self.untrained.rivals
        fit_rivals(self.untrained, datamodule, settings.rivals)
        trained = {name: checkpoint.load(run.folder / checkpoint.BEST, WindowTask) for name, run in self.runs.items()}
        for name, network in trained.items():
            own = cast(WindowDataModule, self.runs[name].datamodule)
            if network.fit_inflation(inference_batches(network, own.stores["val"], own.windows["val"], "Calibrating")):
                checkpoint.save(network, self.runs[name].folder / checkpoint.BEST)
        networks = {name: differences(each.settings, settings) for name, each in trained.items()}
        settings = replace_networks(settings, networks).model_copy(update={"rivals": list(rivals)})
        task = BlendTask(datamodule.info, settings, trained).to(device).eval()
        task.rivals = rivals
        windows = task.prediction_windows(datamodule.store.index, datamodule.windows["val"])
        most = math.ceil(MAX_ERRORS / ((windows.end - windows.begin).max() * len(task.info.roles.targets)))
        windows = windows[np.sort(np.random.default_rng(settings.seed).permutation(len(windows))[:most])]
        store = datamodule.stores["val"]
        held_out = task.fit_weights(store, inference_batches(task, store, windows, "Blending"))
        checkpoint.save(task, self.folder / checkpoint.BEST)
        return task, held_out
