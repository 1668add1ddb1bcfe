"""The default splits of a run whose archive covers only a part of the record."""

from dataclasses import dataclass

import numpy as np

from hybridcast.data.folds import SHARES, SPLITS, TRAIN
from hybridcast.data.store import ArrayStore

# Training keeps a part of even a short archive, since the others take at most these shares of it.
MOST = {"val": 0.25, "test": 0.5}
# An archive of fewer steps than this, or than so many horizons, is too short to be divided.
MIN_STEPS, MIN_HORIZONS = 100, 8


@dataclass(frozen=True)
class ArchivePeriod:
    """The rows that are both observed and `reached` by a run, and the rows that training could `use`."""

    reached: np.ndarray
    usable: np.ndarray
    horizon: int

    def deal(self, times: np.ndarray, left: np.ndarray, splits: list[str], unused: int) -> np.ndarray | None:
        """Label the rows that are `left` for the `splits`, or return None if the archive has too few of them.

        Validation and test take the end of the archive, on the same dates at all sites. Later rows are `unused`.
        """
        reached = np.unique(times[left & self.reached])
        usable = np.unique(times[left & self.usable])
        if not len(reached) or len(reached) < min(max(MIN_STEPS, MIN_HORIZONS * self.horizon), len(usable) / 2):
            return None
        labels = np.where(times[left] > reached[-1], unused, TRAIN)
        record, end = np.count_nonzero(usable <= reached[-1]), len(reached)
        for split in reversed([split for split in splits if split != "train"]):
            share = SHARES[split] / sum(SHARES[each] for each in splits)
            count = min(share * record, MOST[split] * len(reached)) if "train" in splits else share * len(reached)
            begin = 0 if split == splits[0] else max(0, end - max(1, round(count)))
            before = times[left] < reached[end] if end < len(reached) else labels != unused
            labels[before & ((times[left] >= reached[begin]) | (split == splits[0]))] = SPLITS.index(split)
            end = begin
        return labels


def archive_period(store: ArrayStore, horizon: int) -> ArchivePeriod | None:
    """Find the rows that a store's archive covers, if it has one. Post-processing can use no others."""
    index = store.index
    if not store.forecasts:
        return None
    reached = store.forecasts.reached_rows() & index.present
    if index.domain.keeps_empty_steps:
        reached &= ~np.isnan(store.values[:, : len(index.roles.targets)]).all(axis=1)
    return ArchivePeriod(reached, reached if store.forecasts.targets else index.present, horizon)
