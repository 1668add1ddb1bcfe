"""The datamodule of gap-filling, whose splits are artificial gaps."""

import logging
import math
from typing import Any

import numpy as np

from hybridcast.core.errors import counted
from hybridcast.data.base import DataModule
from hybridcast.data.datamodule import WindowDataModule
from hybridcast.data.folds import SPLITS
from hybridcast.data.gaps.artificial import gap_lengths, name_of_length
from hybridcast.data.gaps.record import GappyRecord
from hybridcast.data.gaps.window import GapFilling
from hybridcast.data.splits import Segment, rows_of
from hybridcast.data.windows import Windows

log = logging.getLogger(__name__)
# Training draws from so many hidden stretches for each measured step, within these limits.
WINDOWS_PER_STEP, FEWEST_WINDOWS, MOST_WINDOWS = 2, 20_000, 2_000_000
# The validation loss is taken on about so many windows.
VALIDATION_SIZE, VALIDATION_BATCHES = 64, 20


def held_out(record: GappyRecord, segments: tuple[Segment, ...], split: str) -> GappyRecord:
    """Return a split's record. Models see only training's targets in it, and its truth is only the split's own."""
    hidden, scored = ~rows_of(record.index, segments, "train"), rows_of(record.index, segments, split)
    return record.hiding(hidden if split == "train" else hidden | scored, scored)  # A refit trains on the test's gaps.


def gaps_of(windows: Windows) -> np.ndarray:
    """Return the (gap, 2) first rows of the windows' gaps, and the rows after their last."""
    return np.unique(np.column_stack([windows.begin, windows.end]), axis=0)


def gap_windows(record: GappyRecord, window: GapFilling, segments: tuple[Segment, ...], split: str) -> Windows:
    """Return the windows that hold a measured value of a split's gaps."""
    rows = rows_of(record.index, segments, split)
    windows = window.scoring_windows(record.index, rows, rows)
    return windows[(record.measured.any(axis=1).take(windows.rows, mode="clip") & windows.is_scored).any(axis=1)]


class GapDataModule(WindowDataModule):
    """A datamodule whose training hides stretches at random, and in which no split sees a held-out value."""

    store: GappyRecord
    stores: dict[str, Any]

    def serve(self, task: Any) -> None:
        DataModule.serve(self, task)
        info, index = self.info, self.store.index
        assert isinstance(info.window, GapFilling)
        self.stores = {split: held_out(self.store, info.segments, split) for split in SPLITS}
        task.prepare(self.stores["train"], training=True)
        trained = self.stores["train"].measured.any(axis=1)
        count = int(np.clip(WINDOWS_PER_STEP * trained.sum(), FEWEST_WINDOWS, MOST_WINDOWS))
        longest = gap_lengths(self.settings.data, index.time_axis)[-1]
        self.windows = {"train": info.window.training_windows(index, trained, longest, count, self.settings.seed)}
        log.info(f"  train: {trained.sum():,} measured steps, of which stretches are hidden at random")
        for split in ("val", "test"):
            self.windows[split] = windows = gap_windows(self.store, info.window, info.segments, split)
            begins, ends = gaps_of(windows).T
            gaps = [
                f"{counted(number, 'gap')} of {name_of_length(length, index.time_axis)}"
                for length, number in zip(*np.unique(ends - begins, return_counts=True), strict=True)
            ]
            measured = self.stores[split].measured.any(axis=1)
            log.info(f"  {split + ':':6} {measured.sum():,} measured steps, in {', '.join(gaps)}")
        self.later_batches = None
        self.validation_size, self.validation_batches = VALIDATION_SIZE, VALIDATION_BATCHES

    def per_epoch(self) -> int:
        """Count the windows that would cover the training split once."""
        return math.ceil(self.training_steps() / self.info.window.length)
