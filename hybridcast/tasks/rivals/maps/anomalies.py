"""Maps as anomalies from each cell's mean and its daily and yearly cycles, which is what the regressions work on."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hybridcast.core.errors import UserError
from hybridcast.data.base import in_order
from hybridcast.data.batches import Batch, Batches
from hybridcast.data.info import DatasetInfo
from hybridcast.data.rounding import is_large, rounded
from hybridcast.data.scaling import cycle_features
from hybridcast.data.store import ArrayStore
from hybridcast.data.streams import BOUNDARY
from hybridcast.tasks.rivals.base import Rival

# The most values that are read for the mean, that are held in memory for the cycles, and that make one batch.
MEAN_VALUES, SAMPLE_VALUES, BATCH_VALUES = 2**29, 2**24, 2**21
# The most values in one window, and in all the windows that a regression reads, unless those would be too few.
WINDOW_VALUES, READ_VALUES, MIN_WINDOWS = 2**25, 2**27, 16
MAPS_PER_HARMONIC = 10
FILLING_ROUNDS = 8


class Anomalies(NamedTuple):
    """The anomalies of some windows, in standard deviations."""

    known: Tensor  # (batch, step, variable, y, x): all varying variables, and 0 where missing or hidden.
    calendar: Tensor  # (batch, feature): the times of day and of year at the first future step.
    truth: Tensor  # (batch, lead, target, y, x), with NaN where missing.


def known_maps(info: DatasetInfo) -> list[tuple[int, int]]:
    """List the step and the variable of each map that a model is shown, in whole or at its boundary."""
    roles, window = info.roles, info.window
    past = [name for name in window.known_past(roles) if name not in roles.diagnostics]
    ahead = [*window.known_ahead(roles), *(roles.state if window.boundary else ())]
    return [
        (step, roles.varying.index(name))
        for step in range(window.length)
        for name in (past if step < window.past else ahead)
    ]


def drawn(count: int, most: int, random: np.random.Generator) -> np.ndarray:
    """Draw up to `most` positions below `count`, in order. Even strides could all hit the same time of day."""
    return np.sort(random.choice(count, min(count, most), replace=False))


def drawn_batches(batches: Batches, most: int, random: np.random.Generator) -> Iterator[Batch]:
    """Yield up to `most` of the windows, in batches that fit in memory."""
    chosen = drawn(len(batches), most, random)
    size = batches.store.batch_size(BATCH_VALUES, batches.windows.spec.length)
    return (batches[chosen[part]] for part in in_order(len(chosen), size))


def affordable_windows(batches: Batches) -> int:
    """Count the windows that a regression may read, or refuse maps of which a single window is too large."""
    size = batches.windows.spec.length * batches.store.step_size
    if size > WINDOW_VALUES:
        raise UserError(
            f"linear takes whole maps, with up to {WINDOW_VALUES:,} values in a window, and these have {size:,}. "
            "It needs a smaller data.region, fewer variables or fewer steps."
        )
    return min(len(batches), max(MIN_WINDOWS, READ_VALUES // size))


class Cycles:
    """Each variable's normal values, as a sum of harmonics with (harmonic, variable, y, x) `amplitudes`."""

    amplitudes: Tensor

    def __init__(self, info: DatasetInfo) -> None:
        self.info, self.scaler = info, info.scaler(info.roles.varying)
        day, year = (range(5 if is_used else 1) for is_used in info.cycles)
        self.orders = torch.tensor(sorted(itertools.product(day, year), key=max))

    def harmonics(self, phases: Tensor, count: int) -> Tensor:
        """Turn (..., 2) phases into (..., count) products of a daily and a yearly harmonic. The first is 1."""
        angles = 2 * torch.pi * phases.float()
        waves = [torch.ones_like(angles), angles.sin(), angles.cos(), (2 * angles).cos(), (2 * angles).sin()]
        day, year = torch.stack(waves, dim=-1).unbind(-2)
        return day[..., self.orders[:count, 0]] * year[..., self.orders[:count, 1]]

    def normal(self, phases: Tensor) -> Tensor:
        """Return the scaled (..., variable, y, x) normal values at (..., 2) phases."""
        return torch.tensordot(self.harmonics(phases, len(self.amplitudes)), self.amplitudes, dims=1)

    def fit(self, store: ArrayStore, rows: np.ndarray, random: np.random.Generator) -> Tensor:
        """Fit the amplitudes on a sample of a store's `rows`. Return its (map, variable, y, x) anomalies."""

        def scaled(chosen: np.ndarray) -> Tensor:
            return self.scaler(torch.from_numpy(store.values[chosen])[None])[0]

        size = store.values[0].size
        total = count = torch.zeros(())
        for block in store.blocks(rows[drawn(len(rows), MEAN_VALUES // size, random)]):
            maps = scaled(block)
            total, count = total + maps.nansum(0), count + maps.isfinite().sum(0)
        mean = total / count.clamp_min(1)

        rows = rows[drawn(len(rows), max(1, SAMPLE_VALUES // size), random)]
        phases = torch.from_numpy(store.index.time_axis.phases(store.index.times[rows]))
        harmonics = self.harmonics(phases, 1 + len(rows) // MAPS_PER_HARMONIC)[:, 1:]
        centred = harmonics - harmonics.mean(0)
        # The tolerance drops the harmonics that the time step is too long for.
        inverse = torch.linalg.pinv(centred, atol=1e-2)
        maps = scaled(rows).sub_(mean).flatten(1)
        missing = maps.isnan()
        slopes = inverse @ maps.nan_to_num_(0.0)
        for _ in range(FILLING_ROUNDS if (missing.any(0) & ~missing.all(0)).any() else 0):
            maps = torch.where(missing, centred @ slopes, maps)
            slopes = inverse @ maps
        constant = mean.flatten() - harmonics.mean(0) @ slopes
        self.amplitudes = torch.cat([constant[None], slopes]).unflatten(1, mean.shape)
        anomalies = maps.addmm_(centred, slopes, alpha=-1).masked_fill_(missing, 0.0).unflatten(1, mean.shape)
        if is_large(self.info.domain.shape):
            self.amplitudes = torch.from_numpy(rounded(self.amplitudes.numpy(), anomalies.numpy().std(axis=0)))
        return anomalies

    def load(self, rival: Rival) -> None:
        """Take the amplitudes from a rival's arrays."""
        amplitudes = rival.require("cycles", (None, len(self.info.roles.varying), *self.info.domain.shape))
        self.amplitudes = torch.from_numpy(amplitudes[: len(self.orders)])

    def anomalies(self, values: Tensor, normal: Tensor) -> Tensor:
        return self.scaler(values) - normal

    def known(self, batch: Batch, normal: Tensor) -> Tensor:
        """Return the (batch, step, variable, y, x) anomalies of all that a batch shows, and NaN for the rest."""
        roles, window = self.info.roles, self.info.window
        values = torch.full_like(normal, torch.nan)
        values[:, : window.past, roles.channels(window.known_past(roles))] = batch.past
        values[:, window.past :, roles.channels(window.known_ahead(roles))] = batch.future
        if window.boundary:
            values[:, window.past :, : len(roles.state)] = batch.streams[BOUNDARY]
        known = self.anomalies(values, normal)
        for step in range(1, window.past if len(self.scaler.gappy) else 0):  # The last anomaly seen fills a gap.
            known[:, step] = torch.where(known[:, step].isnan(), known[:, step - 1], known[:, step])
        return known

    def read(self, batches: Batches, most: int, random: np.random.Generator) -> Iterator[Anomalies]:
        """Yield the anomalies of up to `most` of the windows, a batch at a time."""
        window, targets = self.info.window, self.info.scaler(self.info.roles.targets)
        for batch in drawn_batches(batches, most, random):
            normal = self.normal(batch.phases)
            truth = targets(batch.truth) - normal[:, window.past :, : batch.truth.shape[2]]
            calendar = cycle_features(batch.phases[:, window.past], self.info.cycles)
            yield Anomalies(self.known(batch, normal).nan_to_num_(0.0), calendar, truth)
