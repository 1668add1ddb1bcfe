"""The Lightning datamodule, for maps and sites alike."""

import logging
import math
from dataclasses import replace
from typing import Any

import lightning
import numpy as np
from torch.utils.data import DataLoader

from hybridcast.data.archive import Archive
from hybridcast.data.batches import Batches
from hybridcast.data.description import Description
from hybridcast.data.order import Shuffled, in_order
from hybridcast.data.splits import SHARES, rows_of
from hybridcast.data.windows import Windows, scoring_windows, sliding_windows, too_few_steps
from hybridcast.errors import UserError
from hybridcast.settings import DataSettings

log = logging.getLogger(__name__)
# Checks during training use evenly spread windows, at most this many batches of them. The final scores use them all.
CHECK_BATCHES = {"maps": 6, "sites": 32}


def usual_batch_size(description: Description) -> int:
    """32, or down to 4 for large maps, each of which holds more to learn from."""
    if description.grid is None:
        return 32
    return int(np.clip(round(820 / math.sqrt(description.grid.area.size)), 4, 32))


def split_windows(archive: Archive, description: Description, split: str, data: DataSettings) -> Windows:
    """The windows that `val` or `test` is scored on. Validation chooses the weights, so it sees no test value."""
    index = archive.index
    scored = rows_of(index, description.segments, split)
    seen = index.present if split == "test" else index.present & ~rows_of(index, description.segments, "test")
    windows = scoring_windows(index, description.frame, scored, seen, data.start_hours)
    if not len(windows):
        if len(scoring_windows(index, description.frame, scored, seen)):
            raise UserError(f"No {split} forecast starts at data.start_hours={data.start_hours}. Set it to null.")
        raise too_few_steps(index, description.frame, scored, f"data.split.{split}")
    return windows


def observed(archive: Archive, windows: Windows, what: str) -> Windows:
    """The windows that have a target value to be scored on."""
    if archive.index.grid is not None:
        return windows
    targets = archive.index.roles.targets
    so_far = np.concatenate([[0], (~np.isnan(archive.values[:, : len(targets)])).any(axis=1).cumsum()])
    windows = windows[so_far[windows.end] > so_far[windows.begin]]
    if not len(windows):
        raise UserError(f"{what} has no observed value of {', '.join(targets)}. Choose dates or sites that have some.")
    return windows


class DataModule(lightning.LightningDataModule):
    """`reach` is the number of future steps that training needs, which for maps may be fewer than the horizon."""

    def __init__(self, archive: Archive, description: Description, data: DataSettings, reach: int, seed: int) -> None:
        super().__init__()
        self.archive, self.description, self.data, self.seed = archive, description, data, seed
        self.batch_size = data.batch_size or usual_batch_size(description)
        index, frame = archive.index, replace(description.frame, future=reach)
        rows = {split: rows_of(index, description.segments, split) for split in SHARES}
        training = sliding_windows(index, frame, rows["train"], index.present & ~rows["val"] & ~rows["test"])
        if not len(training):
            raise too_few_steps(index, description.frame, rows["train"], "data.split.train")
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

    def sampler(self, rank: int = 0, ranks: int = 1) -> Shuffled:
        """In an epoch a forecast starts once from each step, and a simulation covers each step about once."""
        windows = self.windows["train"]
        per_epoch = math.ceil(len(windows) / windows.frame.future) if windows.frame.simulates else len(windows)
        return Shuffled(len(windows), per_epoch, self.batch_size, self.seed, rank, ranks)

    def train_dataloader(self) -> DataLoader:
        rank, ranks = (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        return self._loader(self.windows["train"], self.sampler(rank, ranks))

    def val_dataloader(self) -> DataLoader:
        """Every rank checks the same windows, so the result doesn't depend on the number of ranks."""
        windows = self.windows["val"]
        size = usual_batch_size(self.description)
        most = size * CHECK_BATCHES["maps" if self.description.grid else "sites"]
        windows = windows[np.unique(np.linspace(0, len(windows) - 1, most).round().astype(int))]
        return self._loader(windows, in_order(len(windows), size))

    def _loader(self, windows: Windows, sampler: Any) -> DataLoader:
        batches, workers = Batches(self.archive, windows, self.description.sites), self.data.workers
        return DataLoader(batches, None, sampler=sampler, num_workers=workers, persistent_workers=workers > 0)
