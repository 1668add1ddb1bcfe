"""Windows as tensors, each batch gathered from the archive in one indexed read."""

import zlib
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hybridcast.data.store import ArrayStore
from hybridcast.data.tiles import Tiling
from hybridcast.data.windows import Windows


class Coordinates:
    """Where and when a batch's samples lie. As a plain object, Lightning and the DataLoader leave it on the CPU."""

    def __init__(self, windows: Windows, valid_times: np.ndarray, noise_keys: np.ndarray) -> None:
        self.windows = windows
        self.valid_times = valid_times  # (batch, future)
        self.noise_keys = noise_keys  # (batch, 2): the time and site, as numbers that are the same in any file.


class Batch(NamedTuple):
    """Values are in the files' units, and NaN where missing.

    Maps are (batch, time, channel, y, x). Series are (features, time, batch), as views of (batch, time, features)
    memory. The layouts below are the maps'. Whatever a model must not know is in `truth` alone.
    """

    past: Tensor  # Targets, inputs and forcings. A simulation has no targets here.
    future: Tensor  # Forcings. A simulation has its inputs before them.
    statics: Tensor  # One time step.
    truth: Tensor  # Targets over the future steps; NaN where the window isn't scored.
    phases: Tensor  # (batch, past + future, 2): the time of day and of year, from 0 to 1.
    site: Tensor  # (batch,): the position among the training sites, or −1.
    coordinates: Coordinates
    corner: Tensor = torch.zeros(0, 2, dtype=torch.long)  # (batch, 2): a tile's first row and column; none if whole.
    maps: Tensor = torch.zeros(0)  # Those that series are predicted from: over the past or, in a simulation, all steps.
    boundary: Tensor = torch.zeros(0)  # With data.rim, the state over the future steps there, and NaN within.


def batch_first(values: Tensor) -> Tensor:
    """(batch, time, channel, *space) of maps or series. For series this is its own inverse, and copies nothing."""
    return values.permute(2, 1, 0) if values.ndim == 3 else values


class Batches(torch.utils.data.Dataset):
    """Indexed by an array of sample numbers. A sample is a window or, with a `tiling`, one random tile of a window.

    Numbers beyond the length go through the windows again, with other tiles.
    """

    def __init__(
        self,
        store: ArrayStore,
        windows: Windows,
        trained_sites: tuple[str, ...],
        tiling: Tiling | None = None,
        seed: int = 0,
    ) -> None:
        self.store, self.windows, self.tiling, self.seed = store, windows, tiling, seed
        self.per_window = tiling.samples(len(windows)) // len(windows) if tiling else 1
        positions = {site: position for position, site in enumerate(trained_sites)}
        self.site_positions = np.array([positions.get(site, -1) for site in store.index.known_as])
        self.site_keys = np.array([zlib.crc32(site.encode()) for site in store.index.known_as])

    def __len__(self) -> int:
        return len(self.windows) * self.per_window

    def rows_and_times(self, windows: Windows) -> tuple[np.ndarray, np.ndarray]:
        """(window, step). The times go on beyond a window's end, where its rows mean nothing."""
        index = self.store.index
        rows = windows.first[:, None] + np.arange(windows.spec.length)
        held = np.minimum(rows, windows.end[:, None] - 1)
        return rows, np.where(rows == held, index.times[held], index.time_axis.advance(index.times[held], rows - held))

    def __getitem__(self, chosen: np.ndarray) -> Batch:
        index, windows = self.store.index, self.windows[chosen % len(self) // self.per_window]
        window, targets = windows.spec, len(index.roles.targets)
        rows, times = self.rows_and_times(windows)
        sites = index.site_of[windows.first]
        if self.tiling:
            corners = self.tiling.random_corners(self.seed, chosen)
            values = self.tiling.read(self.store.values, rows.clip(max=len(index.times) - 1), corners)
            statics = self.tiling.read(index.statics, sites[:, None], corners)
        else:
            corners = np.zeros((0, 2), int)
            values, statics = self.store.values.take(rows, axis=0, mode="clip"), index.statics[sites, None]
        values[rows >= windows.end[:, None]] = np.nan
        truth = values[:, window.past :, :targets].copy()
        truth[rows[:, window.past :] < windows.begin[:, None]] = np.nan
        boundary = np.zeros(0, np.float32)
        if window.boundary:
            edge = index.domain.boundary(window.boundary)
            edge = edge[self.tiling.cells(corners)][:, None, None] if self.tiling else edge
            boundary = np.where(edge, truth[:, :, : len(index.roles.state)], np.nan)
            np.copyto(truth, np.nan, where=edge)
        parts = *window.hide(values, index.roles), statics, truth
        maps = np.zeros(0, np.float32)
        if self.store.maps:
            maps = self.store.maps.values[self.store.map_rows[rows[:, : window.history]]]
        noise_keys = np.column_stack([times[:, 0] % 2**62, self.site_keys[sites]])
        return Batch._make(
            [
                *(batch_first(torch.from_numpy(np.ascontiguousarray(part))) for part in parts),
                torch.from_numpy(index.time_axis.phases(times)).float(),
                torch.from_numpy(self.site_positions[sites]),
                Coordinates(windows, times[:, window.past :], noise_keys),
                torch.from_numpy(corners),
                torch.from_numpy(maps),
                torch.from_numpy(boundary),
            ]
        )
