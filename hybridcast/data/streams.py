"""Streams: the sources of a batch's values, each read for many windows at once."""

from abc import ABC, abstractmethod

import numpy as np

from hybridcast.data.store import MAPS, ArrayStore
from hybridcast.data.windows import Windows, WindowSpec

BOUNDARY = "boundary"
# The rows (window, y, 1) and columns (window, 1, x) of each window's tile, or None for the whole domain.
Cells = tuple[np.ndarray, np.ndarray] | None


class Stream(ABC):
    """Some variables on a domain, as windows of a store see them."""

    def __init__(self, store: ArrayStore, variables: tuple[str, ...]) -> None:
        self.store, self.variables = store, variables
        self.domain = store.index.domain

    @abstractmethod
    def read(self, windows: Windows, cells: Cells = None) -> np.ndarray:
        """Return (window, step, variable, *domain.shape) values in the files' units, with NaN where missing."""


class Observed(Stream):
    """Every varying variable at every step of a window. `WindowSpec.hide` decides what a model sees of it."""

    def __init__(self, store: ArrayStore) -> None:
        super().__init__(store, store.index.roles.varying)

    def read(self, windows: Windows, cells: Cells = None) -> np.ndarray:
        rows = windows.rows
        values = _gather(self.store.values, rows, cells)
        values[rows >= windows.end[:, None]] = np.nan
        return values


class Static(Stream):
    """The statics of each window's site, as a single step."""

    def __init__(self, store: ArrayStore) -> None:
        super().__init__(store, store.index.roles.statics)

    def read(self, windows: Windows, cells: Cells = None) -> np.ndarray:
        index = self.store.index
        return _gather(index.statics, index.site_of[windows.first, None], cells)


class Boundary(Stream):
    """The state over a window's future steps at the edge of a limited area, and NaN within."""

    def __init__(self, store: ArrayStore) -> None:
        super().__init__(store, store.index.roles.state)

    def edge(self, spec: WindowSpec, cells: Cells) -> np.ndarray:
        """Mark the prescribed cells, in a shape that broadcasts to that of the values."""
        edge = self.domain.boundary(spec.boundary)
        return edge if cells is None else edge[cells][:, None, None]

    def read(self, windows: Windows, cells: Cells = None) -> np.ndarray:
        rows = windows.rows[:, windows.spec.past :]
        state = _gather(self.store.values, rows, cells)[:, :, : len(self.variables)]
        state[(rows < windows.begin[:, None]) | (rows >= windows.end[:, None])] = np.nan
        return np.where(self.edge(windows.spec, cells), state, np.nan)


class PredictorMaps(Stream):
    """The maps that a store's series are predicted from, over a window's history."""

    def __init__(self, series: ArrayStore) -> None:
        maps = series.paired[MAPS]
        super().__init__(maps, maps.index.roles.varying)
        self.map_rows = np.searchsorted(maps.index.times, series.index.times)

    def read(self, windows: Windows, cells: Cells = None) -> np.ndarray:
        return _gather(self.store.values, self.map_rows[windows.rows[:, : windows.spec.history]], cells)


# By name, the stream that reads each store that may be paired with another.
PAIRED = {MAPS: PredictorMaps}


def named_streams(store: ArrayStore, spec: WindowSpec) -> dict[str, Stream]:
    """Return the streams that a batch holds by name, beside the observed values and the statics."""
    streams: dict[str, Stream] = {name: PAIRED[name](store) for name in store.paired}
    if spec.boundary:
        streams[BOUNDARY] = Boundary(store)
    return streams


def _gather(values: np.ndarray, rows: np.ndarray, cells: Cells) -> np.ndarray:
    """Copy the (window, step) rows out of (row, variable, *space) values. A row beyond the end repeats the last."""
    if cells is None:
        return values.take(rows, axis=0, mode="clip")
    y, x = (each[:, None, None] for each in cells)
    rows = rows.clip(max=len(values) - 1)
    return values[rows[:, :, None, None, None], np.arange(values.shape[1])[:, None, None], y, x]
