"""Batches of windows, whose values streams read from a store."""

import zlib
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hybridcast.core.time_axis import TimeAxis
from hybridcast.data.forecasts.streams import ISSUED, ForecastWeather, post_processing_streams
from hybridcast.data.records import Records
from hybridcast.data.store import MAPS, ArrayStore
from hybridcast.data.streams import BOUNDARY, Boundary, Observed, PredictorMaps, Static, Stream
from hybridcast.data.tiles import Tiling
from hybridcast.data.windows import Windows


class Coordinates:
    """Where and when a batch's samples lie. As a plain object, Lightning and the DataLoader leave it on the CPU."""

    records: Records | None = None  # In scoring and prediction, the whole records that lead up to the windows.
    time_axis: TimeAxis  # That of the store, whose calendar may be another than training's.
    are_anomalies = False  # Whether the batch's values are as a model with `data.anomalies` takes them.

    def __init__(self, windows: Windows, valid_times: np.ndarray, noise_keys: np.ndarray) -> None:
        self.windows = windows
        self.valid_times = valid_times  # (batch, future)
        self.noise_keys = noise_keys  # (batch, 2): the time and site, as numbers that are the same in any file.

    def ordinals(self) -> Tensor:
        """Return the (batch, past + future) times of all steps, as `TimeAxis.ordinals` counts them."""
        future = torch.tensor(self.time_axis.ordinals(self.valid_times))
        past = future[:, :1] + self.time_axis.stride * torch.arange(-self.windows.spec.past, 0)
        return torch.cat([past, future], dim=1)

    def of_part(self, windows: Windows, valid_times: np.ndarray, noise_keys: np.ndarray) -> "Coordinates":
        """Return the coordinates of other windows, which are cut out of this batch's."""
        part = Coordinates(windows, valid_times, noise_keys)
        part.time_axis, part.are_anomalies = self.time_axis, self.are_anomalies
        return part


class Batch(NamedTuple):
    """The tensors of some windows. Values are in the files' units, and NaN where missing.

    Maps are (batch, time, channel, y, x). Series are (features, time, batch), as views of (batch, time, features)
    memory. The layouts below are the maps'. Whatever a model must not know is in `truth` alone.
    """

    past: Tensor  # Targets, inputs and forcings. Diagnostics are NaN, and a simulation has no targets here.
    future: Tensor  # Forcings, as forecast if the store has an archive. A simulation has its inputs before them.
    statics: Tensor  # One time step.
    truth: Tensor  # Targets over the future steps; NaN where the window isn't scored.
    phases: Tensor  # (batch, past + future, 2): the time of day and of year, from 0 to 1.
    site: Tensor  # (batch,): the position among the training sites, or −1.
    coordinates: Coordinates
    corner: Tensor  # (batch, 2): a tile's first row and column. It is empty for the whole domain.
    streams: dict[str, Tensor]  # The values of further streams, such as `maps` and `boundary`, by name.

    def by_name(self) -> dict[str, Any]:
        """Return the fields and the streams' values by name."""
        return self._asdict() | self.streams

    def replace(self, **tensors: Tensor) -> "Batch":
        """Return the batch with other values in some of its fields or streams."""
        streams = {name: tensors.pop(name, values) for name, values in self.streams.items()}
        return self._replace(streams=streams, **tensors)  # type: ignore[arg-type]

    def with_sites_renumbered(self, present: tuple[str, ...], other: tuple[str, ...]) -> "Batch":
        """Turn positions among the `present` sites into those among the `other`. One that they lack gets −1."""
        known = {site: position for position, site in enumerate(other)}
        return self._replace(site=self.site.new_tensor([*(known.get(site, -1) for site in present), -1])[self.site])


def batch_first(values: Tensor) -> Tensor:
    """View maps or series as (batch, time, channel, *space). The function is its own inverse, and copies nothing."""
    return values.permute(2, 1, 0) if values.ndim == 3 else values


class Batches(torch.utils.data.Dataset):
    """A dataset that is indexed by an array of sample numbers, and returns a whole batch.

    A sample is a window or, with a `tiling`, one random tile of a window. Numbers beyond the length go through the
    windows again, with other tiles.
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
        self.trained_sites = trained_sites
        self.observed, self.statics = Observed(store), Static(store)
        self.streams: dict[str, Stream] = {MAPS: PredictorMaps(store)} if MAPS in store.paired else {}
        self.streams |= windows.spec.streams(store)
        if windows.spec.boundary:
            self.streams[BOUNDARY] = Boundary(store)
        self.weather: Stream | None = None
        if store.forecasts and windows.spec.horizon:
            self.weather = ForecastWeather(store) if store.index.roles.forcings else None
            self.streams |= post_processing_streams(store)
        self.per_window = tiling.per_window(len(windows)) if tiling else 1
        positions = {site: position for position, site in enumerate(trained_sites)}
        self.site_positions = np.array([positions.get(site, -1) for site in store.index.known_as])
        self.site_keys = np.array([zlib.crc32(site.encode()) for site in store.index.known_as])

    def __len__(self) -> int:
        return len(self.windows) * self.per_window

    def _calendar(self, windows: Windows) -> tuple[np.ndarray, np.ndarray]:
        """Return the (window, step) times and their phases, which go on beyond a window's end."""
        index, rows = self.store.index, windows.rows
        times, phases = index.times.take(rows, mode="clip"), index.phases.take(rows, axis=0, mode="clip")
        if (windows.first + windows.spec.length > windows.end).any():
            beyond = rows >= windows.end[:, None]
            last = np.broadcast_to(windows.end[:, None] - 1, rows.shape)[beyond]
            times[beyond] = index.time_axis.advance(index.times[last], rows[beyond] - last)
            phases[beyond] = index.time_axis.phases(times[beyond])
        return times, phases

    def __getitem__(self, chosen: np.ndarray) -> Batch:
        index, windows = self.store.index, self.windows[chosen % len(self) // self.per_window]
        window, sites = windows.spec, index.site_of[windows.first]
        times, phases = self._calendar(windows)
        corners, cells = np.zeros((0, 2), int), None
        if self.tiling:
            corners = self.tiling.random_corners(self.seed, chosen)
            cells = self.tiling.cells(corners)
        values = self.observed.read(windows, cells)
        past, future = window.hide(values, index.roles)
        if self.weather:
            future = self.weather.read(windows, cells)
        streams = {name: stream.read(windows, cells) for name, stream in self.streams.items()}
        truth = values[:, window.past :, : len(index.roles.targets)].copy()
        truth[~windows.is_scored] = np.nan
        if isinstance(boundary := self.streams.get(BOUNDARY), Boundary):  # What is prescribed is not scored.
            np.copyto(truth, np.nan, where=boundary.edge(window, cells))
        for channel, name in enumerate(index.roles.targets):
            if ISSUED + name in streams:  # Without a raw forecast there is nothing to post-process.
                truth[:, :, channel][np.isnan(streams[ISSUED + name]).all(axis=2)] = np.nan
        noise_keys = np.column_stack([times[:, 0] % 2**62, self.site_keys[sites]])
        coordinates = Coordinates(windows, times[:, window.past :], noise_keys)
        coordinates.time_axis, coordinates.are_anomalies = index.time_axis, self.store.holds_anomalies
        return Batch(
            past=as_tensor(past),
            future=as_tensor(future),
            statics=as_tensor(self.statics.read(windows, cells)),
            truth=as_tensor(truth),
            phases=torch.from_numpy(phases),
            site=torch.from_numpy(self.site_positions[sites]),
            coordinates=coordinates,
            corner=torch.from_numpy(corners),
            streams={name: as_tensor(each) for name, each in streams.items()},
        )


def as_tensor(values: np.ndarray) -> Tensor:
    """Convert (window, step, variable, *space) values to a batch's layout."""
    return batch_first(torch.from_numpy(np.ascontiguousarray(values)))
