"""The streams that read a batch's values from a store. Those of an archive are in `forecasts.streams`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from hybridcast.data.store import MAPS, ArrayStore
from hybridcast.data.windows import Windows, WindowSpec

BOUNDARY = "boundary"
# The rows (window, y, 1) and columns (window, 1, x) of each window's tile, or None for the whole domain.
Cells = tuple[np.ndarray, np.ndarray] | None


@dataclass
class Stream(ABC):
    """A source of a batch's values, which is read for many windows at once."""

    store: ArrayStore

    @abstractmethod
    def read(self, windows: Windows, cells: Cells = None) -> np.ndarray:
        """Return (window, step, variable, *space) values in the files' units, with NaN where missing."""


class Observed(Stream):
    """Every varying variable at every step of a window. `WindowSpec.hide` decides what a model sees of it."""

    def read(self, windows: Windows, cells: Cells = None) -> np.ndarray:
        rows = windows.rows
        values = gather(self.store.values, rows, cells)
        values[rows >= windows.end[:, None]] = np.nan
        return values


class Static(Stream):
    """The statics of each window's site, as a single step."""

    def read(self, windows: Windows, cells: Cells = None) -> np.ndarray:
        index = self.store.index
        return gather(index.statics, index.site_of[windows.first, None], cells)


class Boundary(Stream):
    """The state over a window's future steps at the edge of a limited area, and NaN within."""

    def edge(self, spec: WindowSpec, cells: Cells) -> np.ndarray:
        """Mark the prescribed cells, in a shape that broadcasts to that of the values."""
        edge = self.store.index.domain.boundary(spec.boundary)
        return edge if cells is None else edge[cells][:, None, None]

    def read(self, windows: Windows, cells: Cells = None) -> np.ndarray:
        channels = len(self.store.index.roles.state)
        state = gather(self.store.values, windows.future_rows, cells)[:, :, :channels]
        state[~windows.is_scored] = np.nan
        return np.where(self.edge(windows.spec, cells), state, np.nan)


class PredictorMaps(Stream):
    """The maps that a store's series are predicted from, over a window's history."""

    def read(self, windows: Windows, cells: Cells = None) -> np.ndarray:
        maps = self.store.paired[MAPS]
        rows = windows.rows[:, : windows.spec.history]
        if not maps.index.has_trajectories:  # Otherwise both stores have the same rows.
            rows = np.searchsorted(maps.index.times, self.store.index.times[rows])
        return gather(maps.values, rows, cells)


def gather(values: np.ndarray, rows: np.ndarray, cells: Cells) -> np.ndarray:
    """Copy the (window, step) rows out of (row, variable, *space) values. A row beyond the end repeats the last."""
    if cells is None:
        return values.take(rows, axis=0, mode="clip")
    y, x = (each[:, None, None] for each in cells)
    rows = rows.clip(max=len(values) - 1)
    return values[rows[:, :, None, None, None], np.arange(values.shape[1])[:, None, None], y, x]
