"""The Lightning datamodule, for maps and sites alike."""

import logging
import math

import numpy as np

from hybridcast.core.settings import DataSettings
from hybridcast.data.base import DataModule
from hybridcast.data.batches import Batches
from hybridcast.data.info import DatasetInfo
from hybridcast.data.split_windows import held_out_windows, training_windows, with_observations
from hybridcast.data.splits import SHARES, rows_of
from hybridcast.data.store import ArrayStore
from hybridcast.data.tiles import Tiling
from hybridcast.data.windows import Windows

log = logging.getLogger(__name__)
CHECK_BATCHES = {"maps": 6, "sites": 32}


def usual_batch_size(info: DatasetInfo, tiling: Tiling | None) -> int:
    """32, or down to 4 for large maps, each of which holds more to learn from."""
    return int(np.clip(round(820 / math.sqrt(math.prod((tiling or info.domain).shape))), 4, 32))


def split_windows(store: ArrayStore, info: DatasetInfo, split: str, data: DataSettings) -> Windows:
    return held_out_windows(store.index, info.segments, info.window, split, data.start_hours)


def observed(store: ArrayStore, windows: Windows, what: str) -> Windows:
    """The windows that have a target value to be scored on."""
    if store.index.domain.dims:  # Only a site keeps its rows without values.
        return windows
    targets = store.values[:, : len(store.index.roles.targets)]
    return with_observations(store.index, windows, ~np.isnan(targets).all(axis=1), what)


class WindowDataModule(DataModule):
    """`reach` is the number of future steps that training needs, which for maps may be fewer than the horizon."""

    def __init__(self, store: ArrayStore, info: DatasetInfo, data: DataSettings, reach: int, seed: int) -> None:
        super().__init__(seed, data.workers)
        self.store, self.info, self.data = store, info, data
        self.tiling = Tiling.of(info.domain, data.tile)
        self.new_tiles = self.tiling is not None
        self.batch_size = data.batch_size or usual_batch_size(info, self.tiling)
        self.check = usual_batch_size(info, self.tiling), CHECK_BATCHES["maps" if info.domain.dims else "sites"]
        index = store.index
        rows = {split: rows_of(index, info.segments, split) for split in SHARES}
        training = training_windows(index, info.segments, info.window, reach)
        self.windows = {"train": training} | {
            split: split_windows(store, info, split, data) for split in ("val", "test")
        }
        for split, windows in self.windows.items():
            self.windows[split] = observed(store, windows, f"data.split.{split}")
            times, sites = index.times[rows[split]], len(np.unique(index.site_of[rows[split]]))
            log.info(
                f"  {split + ':':6} {index.time_axis.format(times.min())} to {index.time_axis.format(times.max())}, "
                f"{len(self.windows[split]):,} windows" + f" at {sites} of the sites" * (sites < len(index.sites))
            )

    def batches(self, split: str) -> Batches:
        return Batches(self.store, self.windows[split], self.info.sites, self.tiling, self.seed)

    def fingerprint(self) -> str:
        return self.store.fingerprint()

    def per_epoch(self) -> int:
        """In an epoch a forecast starts once from each step, and a simulation covers each step about once."""
        count, window = super().per_epoch(), self.windows["train"].spec
        return math.ceil(count / window.future) if window.simulates else count
