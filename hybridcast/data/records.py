"""The unbroken records that lead up to forecasts, through which a process model's states run once for all starts."""

from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hybridcast.data.store import ArrayStore
from hybridcast.data.windows import Simulation, Windows

# Records are run in groups of about so many steps, which bounds the memory.
GROUP_STEPS = 2**18


class SavedStores(NamedTuple):
    """The stores with which each site's record is taken up at its `step`, as an earlier run left them."""

    step: int
    values: np.ndarray  # (site, member, component, state)
    noise_keys: np.ndarray  # (site, 2): those of the first run, so that each member keeps its noise.


class Records:
    """The records behind the windows of one pass over a store, in which no model's weights change.

    Each model keeps what it has worked out from them in `runs`, under a key of its own.
    """

    def __init__(self, store: ArrayStore, windows: Windows, saved: SavedStores | None = None) -> None:
        self.store, self.windows, self.saved = store, windows, saved
        self.runs: dict[Hashable, Any] = {}

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The first row of each record, and the row after the last one that a window observes."""
        index, windows = self.store.index, self.windows
        starts, _ = index.stretches(index.present)
        first, record = np.unique(starts[np.searchsorted(starts, windows.first, "right") - 1], return_inverse=True)
        end = np.zeros_like(first)
        np.maximum.at(end, record, np.minimum(windows.first + windows.spec.history, windows.end))
        return first, end

    def holding(self, rows: np.ndarray) -> Iterator[tuple[Windows, np.ndarray, np.ndarray]]:
        """Yield each group of records that holds some of the rising `rows`, with their records and steps in it."""
        first, end = self.bounds
        size = max(1, GROUP_STEPS // (end - first).max())
        record = np.searchsorted(first, rows, "right") - 1
        for group in np.unique(record // size):
            chosen, held = slice(group * size, (group + 1) * size), record // size == group
            spec = Simulation(0, int((end - first)[chosen].max()))
            windows = Windows(spec, first[chosen], first[chosen], end[chosen])
            yield windows, record[held] % size, (rows - first[record])[held]
