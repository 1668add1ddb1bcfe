"""The Lightning datamodule, for maps and sites alike."""

import logging
import math
from typing import Any

import lightning
import numpy as np
from torch.utils.data import DataLoader

from hybridcast.data.archive import Archive
from hybridcast.data.batches import Batches
from hybridcast.data.description import Description
from hybridcast.data.order import Shuffled, in_order
from hybridcast.data.split_windows import held_out_windows, training_windows, with_observations
from hybridcast.data.splits import SHARES, rows_of
from hybridcast.data.tiles import Tiling
from hybridcast.data.windows import Windows
from hybridcast.settings import DataSettings
from hybridcast.training.signals import leave_to_parent

log = logging.getLogger(__name__)
# Checks during training use evenly spread windows, at most this many batches of them. The final scores use them all.
CHECK_BATCHES = {"maps": 6, "sites": 32}


def usual_batch_size(description: Description, tiling: Tiling | None) -> int:
    """32, or down to 4 for large maps, each of which holds more to learn from."""
    if description.grid is None:
        return 32
    return int(np.clip(round(820 / math.sqrt(math.prod((tiling or description.grid).shape))), 4, 32))


def split_windows(archive: Archive, description: Description, split: str, data: DataSettings) -> Windows:
    return held_out_windows(archive.index, description.segments, description.frame, split, data.start_hours)


def observed(archive: Archive, windows: Windows, what: str) -> Windows:
    """The windows that have a target value to be scored on."""
    if archive.index.grid is not None:
        return windows
    targets = archive.values[:, : len(archive.index.roles.targets)]
    return with_observations(archive.index, windows, ~np.isnan(targets).all(axis=1), what)


class DataModule(lightning.LightningDataModule):
    """`reach` is the number of future steps that training needs, which for maps may be fewer than the horizon."""

    def __init__(self, archive: Archive, description: Description, data: DataSettings, reach: int, seed: int) -> None:
        super().__init__()
        self.archive, self.description, self.data, self.seed = archive, description, data, seed
        self.start = (0, 0)  # The epoch and the batch at which training begins.
        self.tiling = Tiling.of(description.grid, data.tile)
        self.batch_size = data.batch_size or usual_batch_size(description, self.tiling)
        index = archive.index
        rows = {split: rows_of(index, description.segments, split) for split in SHARES}
        training = training_windows(index, description.segments, description.frame, reach)
        self.windows = {"train": training} | {
            split: split_windows(archive, description, split, data) for split in ("val", "test")
        }
        for split, windows in self.windows.items():
            self.windows[split] = observed(archive, windows, f"data.split.{split}")
            times, sites = index.times[rows[split]], len(np.unique(index.site_of[rows[split]]))
            log.info(
                f"  {split + ':':6} {index.clock.format(times.min())} to {index.clock.format(times.max())}, "
                f"{len(self.windows[split]):,} windows" + f" at {sites} of the sites" * (sites < len(index.sites))
            )

    def sampler(self, rank: int = 0, ranks: int = 1, per_step: int = 1) -> Shuffled:
        """In an epoch a forecast starts once from each step, and a simulation covers each step about once."""
        windows = self.windows["train"]
        count = len(self._batches(windows))
        per_epoch = math.ceil(count / windows.frame.future) if windows.frame.simulates else count
        return Shuffled(count, per_epoch, self.batch_size, self.seed, rank, ranks, per_step, self.start)

    def train_dataloader(self) -> DataLoader:
        trainer = self.trainer
        share = (trainer.global_rank, trainer.world_size, trainer.accumulate_grad_batches) if trainer else (0, 1, 1)
        return self._loader(self.windows["train"], self.sampler(*share))

    def val_dataloader(self) -> DataLoader:
        """Every rank checks the same windows, so the result doesn't depend on the number of ranks."""
        windows = self.windows["val"]
        size = usual_batch_size(self.description, self.tiling)
        most = size * CHECK_BATCHES["maps" if self.description.grid else "sites"]
        samples = np.unique(np.linspace(0, len(self._batches(windows)) - 1, most).round().astype(int))
        return self._loader(windows, [samples[batch] for batch in in_order(len(samples), size)])

    def _batches(self, windows: Windows) -> Batches:
        return Batches(self.archive, windows, self.description.sites, self.tiling, self.seed)

    def _loader(self, windows: Windows, sampler: Any) -> DataLoader:
        batches, workers = self._batches(windows), self.data.workers
        return DataLoader(
            batches,
            None,
            sampler=sampler,
            num_workers=workers,
            persistent_workers=workers > 0,
            worker_init_fn=leave_to_parent,
        )
