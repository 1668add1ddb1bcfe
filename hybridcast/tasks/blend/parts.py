"""Serving each part of a blend from the blend's batch, with the variables and windows that it was trained on."""

from typing import cast

import numpy as np
import torch
from torch import Tensor

from hybridcast.data.base import in_order
from hybridcast.data.batches import Batch, batch_first
from hybridcast.data.info import DatasetInfo
from hybridcast.data.windows import Simulation, Windows
from hybridcast.tasks.model import Model, Prediction

# A part predicts about this many steps of a long simulation at a time.
STEPS = 2**16


class Part:
    """A network or a rival in a blend, which predicts just as it does alone. `whole` describes the blend's data."""

    def __init__(self, model: Model, whole: DatasetInfo) -> None:
        self.model, self.whole, self.window = model, whole, model.info.window

    def predict(self, batch: Batch) -> Prediction:
        """Predict the batch's future. A step that lacks a forcing which the part needs is NaN."""
        missing, batch = self.missing_forcing(batch), self.selected(batch)
        if batch.coordinates.windows.spec == self.window or self.model.has_states:
            prediction = self.model.predict(batch)
        elif self.window.causal:
            prediction = self.in_own_windows(batch, cast(Simulation, self.window))
        else:
            prediction = self.model.predict(self.with_own_history(batch))
        if not missing.any():
            return prediction
        return Prediction(prediction.values.masked_fill(missing[..., None], torch.nan))

    def missing_forcing(self, batch: Batch) -> Tensor:
        return self.model.missing_forcing(self.selected(batch)).cpu()

    def selected(self, batch: Batch) -> Batch:
        """Keep the part's variables, and number the sites as it does."""
        own, whole = self.model.info, self.whole
        if own.sites != whole.sites:
            batch = batch.with_sites_renumbered(whole.sites, own.sites)
        if own.roles == whole.roles:
            return batch
        fields = {
            "past": (self.window.known_past(whole.roles), self.window.known_past(own.roles)),
            "future": (self.window.known_ahead(whole.roles), self.window.known_ahead(own.roles)),
            "statics": (whole.roles.statics, own.roles.statics),
        }
        channels = {field: [held.index(name) for name in wanted] for field, (held, wanted) in fields.items()}
        tensors = batch.by_name()
        return batch.replace(
            **{field: batch_first(batch_first(tensors[field])[:, :, at]) for field, at in channels.items()}
        )

    def with_own_history(self, batch: Batch) -> Batch:
        """Drop the first steps of a forecast's history, which the part doesn't see."""
        given, windows = batch.coordinates, batch.coordinates.windows
        extra = windows.spec.past - self.window.past
        shortened = Windows(self.window, windows.first + extra, windows.begin, windows.end)
        return batch._replace(
            past=batch_first(batch_first(batch.past)[:, extra:]),
            phases=batch.phases[:, extra:],
            coordinates=given.of_part(shortened, given.valid_times, given.noise_keys),
        )

    def in_own_windows(self, batch: Batch, window: Simulation) -> Prediction:
        """Cut a simulation into the part's windows, and join their scored steps again. Unscored steps are NaN."""
        long, time_axis, axis = batch.coordinates.windows, self.whole.time_axis, self.model.distribution_axis
        start = long.first + long.spec.past
        times = time_axis.advance(batch.coordinates.valid_times[:, 0], long.begin - start)
        ticks = time_axis.ordinals(times) // time_axis.stride
        pieces = [window.tiles(*each) for each in zip(long.first, long.begin, long.end, ticks, strict=True)]
        owners = np.repeat(np.arange(len(long)), [len(each) for each in pieces])
        windows = Windows.joined(window, pieces)
        series = torch.cat([batch_first(batch.past), batch_first(batch.future)], dim=1)
        shape = len(axis.labels) if axis else 1, len(long), long.spec.future, len(self.whole.roles.targets)
        values = torch.full(shape, torch.nan)
        for chosen in in_order(len(windows), max(1, STEPS // window.length)):
            own, owner = windows[chosen], owners[chosen]
            predicted = self.model.predict(self.cut(batch, series, own, owner)).realizations
            tile, step = own.is_scored.nonzero()
            values[:, owner[tile], own.future_rows[tile, step] - start[owner[tile]]] = predicted[:, tile, step]
        return Prediction.from_realizations(axis, values)

    def cut(self, batch: Batch, series: Tensor, windows: Windows, owner: np.ndarray) -> Batch:
        """Return the batch of some `windows`, each of which lies within its `owner` among the batch's `series`."""
        given, past = batch.coordinates, self.window.past
        steps = windows.rows - given.windows.first[owner, None]
        # No output depends on a later step, so those beyond the series may hold anything.
        at = owner[:, None], steps.clip(max=series.shape[1] - 1)
        drivers = series[at]
        ahead = steps[:, past:] - given.windows.spec.past
        times = self.whole.time_axis.advance(given.valid_times[owner, :1], ahead)
        return batch._replace(
            past=batch_first(drivers[:, :past]),
            future=batch_first(drivers[:, past:]),
            statics=batch_first(batch_first(batch.statics)[owner]),
            truth=batch.truth.new_full((len(batch.truth), self.window.future, len(owner)), torch.nan),
            phases=batch.phases[at],
            site=batch.site[owner],
            coordinates=given.of_part(windows, times, given.noise_keys[owner]),
        )
