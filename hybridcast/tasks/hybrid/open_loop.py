"""Forecasting with a process model: one run on observed weather, the open loop, from which many forecasts branch off.

Shapes: c components, n forecasts, m steps of memory, l steps of lookback, h steps of horizon.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor

from hybridcast.data.batches import Batch, Batches
from hybridcast.data.info import DatasetInfo
from hybridcast.data.records import Records, SavedStores
from hybridcast.data.windows import Windows
from hybridcast.physics.process import Process, Restart, Values
from hybridcast.tasks.hybrid.bindings import Bindings
from hybridcast.tasks.hybrid.simulation import (
    component_means,
    last_steps,
    process_inputs,
    run_process,
    series_of,
    variables_of,
)
from hybridcast.tasks.hybrid.spans import Spans

# Such a function takes (batch, time) variables, the sites, and the number of last steps that are wanted, or None for
# all.
ParametersOf = Callable[[Values, Tensor, int | None], Values]


def saved_stores(batch: Batch) -> SavedStores | None:
    """Return the stores that were saved for each sample's site, if the batch goes on from any."""
    records = batch.coordinates.records
    if records is None or records.saved is None:
        return None
    sites = records.store.index.site_of[batch.coordinates.windows.first]
    return SavedStores(records.saved.step, records.saved.values[sites], records.saved.noise_keys[sites])


def restart_from(saved: SavedStores | None, process: Process, member: int, device: torch.device) -> Restart | None:
    """Return the restart from one member's saved stores, or None if there are none."""
    if saved is None:
        return None
    values = torch.from_numpy(saved.values[:, member]).to(device).permute(2, 1, 0).flatten(1)
    states = dict(zip(process.states, values, strict=True))
    return Restart(saved.step, states, {name: each[:, None] for name, each in states.items()})


def read_records(records: Records, group: Windows, info: DatasetInfo, device: torch.device) -> Batch:
    """Read a group of whole records, for the model that `info` belongs to."""
    batch = Batches(records.store, group, info.sites)[np.arange(len(group))]
    batch.coordinates.records = records
    return move_data_to_device(batch, device)


class Trajectory(NamedTuple):
    """A stretch of an open loop."""

    stepped: Values  # (c, batch, time): the states, and the other results of the process model's `step`.
    targets: Tensor  # (batch, time, target), in the files' units, and NaN at a step that lacks a forcing.

    def up_to(self, record: np.ndarray, step: np.ndarray, spans: Spans) -> "Trajectory":
        """Cut out the memory and the lookback that end with each of these steps, in these records."""
        rows, remembered = record[:, None], step[:, None] + np.arange(1 - spans.memory, 1)
        stepped = {name: each[:, rows, remembered] for name, each in self.stepped.items()}
        return Trajectory(stepped, self.targets[rows, step[:, None] + np.arange(1 - spans.lookback, 1)])

    def stores(self, process: Process, record: np.ndarray, step: np.ndarray) -> Tensor:
        """Return the (n, c, state) states at the end of each of these steps, in these records."""
        values = torch.stack([each[:, record, step].T for each in self.stepped.values()], dim=2)
        return values[:, :, [list(self.stepped).index(name) for name in process.states]]

    @classmethod
    def joined(cls, parts: list["Trajectory"]) -> "Trajectory":
        stepped = {name: torch.cat([each.stepped[name] for each in parts], dim=1) for name in parts[0].stepped}
        return cls(stepped, torch.cat([each.targets for each in parts]))


class Starts(NamedTuple):
    """All that some forecasts start from. The forecasts of one window lie side by side."""

    given: Values  # (c × n, m + h): the process model's forcings and parameters.
    recent: Trajectory  # The open loop up to each start.
    series: Tensor  # (n, l + h, variable): the data.
    site: Tensor


@dataclass
class OpenLoop:
    """A process model with some parameters. Its runs are cached for the next batch under the key `owner`."""

    bindings: Bindings
    spans: Spans
    parameters_of: ParametersOf
    owner: Hashable

    def starts(self, batch: Batch) -> Starts:
        """Return the start of each window's forecast. The states run through the whole record if the batch has it."""
        info, records = self.bindings.info, batch.coordinates.records
        if records is None:
            return self.starts_within(batch, np.array([batch.past.shape[1] - 1]), [])[0]
        horizon = batch.future.shape[1]
        raw, steps = variables_of(batch, info, info.window.past + horizon), self.spans.memory + horizon
        given, _, _ = process_inputs(
            self.bindings, last_steps(raw, steps), [self.parameters_of(raw, batch.site, steps)]
        )
        series = series_of(batch, self.spans.lookback + horizon)
        return Starts(given, self._recent(records, batch), series, batch.site)

    def starts_within(self, batch: Batch, steps: np.ndarray, others: list[Values]) -> tuple[Starts, list[Values]]:
        """Run through whole windows, and start forecasts at the evenly spaced `steps`. The last ends the history.

        Also return the (batch, time) quantities of the open loop, followed by those under each set of parameters in
        `others`.
        """
        samples, horizon, spans = len(batch.site), batch.future.shape[1], self.spans
        given, trajectory, means = self._run(variables_of(batch, self.bindings.info), batch.site, others, None)
        size, spacing = spans.memory + horizon, int(np.diff(steps).max(initial=1))

        def branches(values: Tensor) -> Tensor:
            if values.stride(1) == 0:
                return values[:, :1].repeat_interleave(len(steps), dim=0).expand(-1, size)
            return values[:, steps[0] + 1 - spans.memory :].unfold(1, size, spacing).flatten(0, 1)

        record, step = np.arange(samples).repeat(len(steps)), np.tile(steps, samples)
        series = series_of(batch)[record[:, None], step[:, None] + np.arange(1 - spans.lookback, 1 + horizon)]
        given = {name: branches(each) for name, each in given.items()}
        return Starts(given, trajectory.up_to(record, step, spans), series, batch.site[record]), means

    def ahead(self, starts: Starts, factors: Values | None = None) -> Values:
        """Return each (n, 1 + h) quantity at the start and ahead. The states are first multiplied by (n,) `factors`."""
        stepped, memory = starts.recent.stepped, self.spans.memory
        states = {name: stepped[name][:, :, -1] * (factors or {}).get(name, 1) for name in self.bindings.process.states}
        flat = [{name: each.flatten(0, 1) for name, each in values.items()} for values in (states, stepped)]
        results = run_process(self.bindings, starts.given, Restart(memory, *flat)).results
        results = {name: each[:, memory - 1 :] for name, each in results.items()}
        return component_means(self.bindings, results, [len(next(iter(stepped.values())))], starts.site)[0]

    def forecast(self, batch: Batch) -> Tensor:
        """Return the (n, h, target) forecast in the files' units, with no correction."""
        return self.bindings.targets(self.ahead(self.starts(batch)))[:, 1:]

    def through(self, whole: Batch, restart: Restart | None) -> Trajectory:
        """Run through a batch from `read_records`."""
        assert whole.coordinates.records
        return self._run(variables_of(whole, whole.coordinates.records.store.index), whole.site, [], restart)[1]

    def _run(
        self, raw: Values, site: Tensor, others: list[Values], restart: Restart | None
    ) -> tuple[Values, Trajectory, list[Values]]:
        """Return what the process model is given, its trajectory, and the means of its own and the `others`' runs."""
        given, counts, gaps = process_inputs(self.bindings, raw, [self.parameters_of(raw, site, None), *others])
        run, own = run_process(self.bindings, given, restart), counts[0] * len(site)
        means = component_means(self.bindings, run.results, counts, site)
        shape = sum(counts) * len(site), gaps.shape[1]
        stepped = {name: each.expand(shape)[:own].unflatten(0, (-1, len(site))) for name, each in run.stepped.items()}
        targets = self.bindings.targets(means[0]).masked_fill(gaps[..., None], torch.nan)
        return {name: each[:own] for name, each in given.items()}, Trajectory(stepped, targets), means

    def _recent(self, records: Records, batch: Batch) -> Trajectory:
        """Return the open loop up to the batch's starts. The latest group of records and the latest batch are kept."""
        kept, windows, device = records.runs.setdefault(self.owner, {}), batch.coordinates.windows, batch.site.device
        if kept.get("windows") is not windows:
            parts = []
            for group, record, step in records.holding(windows.last_seen):
                if kept.get("first_row") != group.first[0]:
                    whole = read_records(records, group, self.bindings.info, device)
                    restart = restart_from(saved_stores(whole), self.bindings.process, 0, device)
                    kept.update(first_row=group.first[0], trajectory=self.through(whole, restart))
                parts.append(kept["trajectory"].up_to(record, step, self.spans))
            kept.update(windows=windows, recent=Trajectory.joined(parts))
        return kept["recent"]
