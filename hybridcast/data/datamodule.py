"""The Lightning datamodule, for maps and sites alike."""

import logging
import math

import numpy as np

from hybridcast.core.settings import DataSettings
from hybridcast.data.base import Feed
from hybridcast.data.batches import Batches
from hybridcast.data.info import Description
from hybridcast.data.split_windows import held_out_windows, training_windows, with_observations
from hybridcast.data.splits import SHARES, rows_of
from hybridcast.data.store import Archive
from hybridcast.data.tiles import Tiling
from hybridcast.data.windows import Windows

log = logging.getLogger(__name__)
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


class DataModule(Feed):
    """`reach` is the number of future steps that training needs, which for maps may be fewer than the horizon."""

    def __init__(self, archive: Archive, description: Description, data: DataSettings, reach: int, seed: int) -> None:
        super().__init__(seed, data.workers)
        self.archive, self.description, self.data = archive, description, data
        self.tiling = Tiling.of(description.grid, data.tile)
        self.new_tiles = self.tiling is not None
        self.batch_size = data.batch_size or usual_batch_size(description, self.tiling)
        self.check = usual_batch_size(description, self.tiling), CHECK_BATCHES["maps" if description.grid else "sites"]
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

    def batches(self, split: str) -> Batches:
        return Batches(self.archive, self.windows[split], self.description.sites, self.tiling, self.seed)

    def fingerprint(self) -> str:
        return self.archive.fingerprint()

    def per_epoch(self) -> int:
        """In an epoch a forecast starts once from each step, and a simulation covers each step about once."""
        count, frame = super().per_epoch(), self.windows["train"].frame
        return math.ceil(count / frame.future) if frame.simulates else count
