"""The sample of windows that an explanation rests on, which is evenly spread and small enough to take seconds."""

import math
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hybridcast.core.domain import Grid, Site
from hybridcast.core.errors import UserError
from hybridcast.core.points import grid_behind
from hybridcast.data.anomalies import as_anomalies, restored
from hybridcast.data.batches import Batch, Batches, batch_first
from hybridcast.data.datamodule import observed_windows
from hybridcast.data.store import ArrayStore
from hybridcast.data.windows import Windows
from hybridcast.inference.assembly import batch_size
from hybridcast.layers.attention import Attention
from hybridcast.tasks.base import without_tf32
from hybridcast.tasks.hybrid.task import HybridTask
from hybridcast.tasks.window import WindowTask

# By default, a sample has as many windows as take about this many multiplications in all, within these limits.
WORK = 7 * 10**10
WINDOW_LIMITS = {Grid: (5, 200), Site: (40, 1000)}
# The cost, in multiplications, of handling one value outside the network and of one step of a process model's states.
VALUE_WORK, STATES_WORK = 500, 15_000
# A few members of an ensemble are enough, because each has the same noise with and without the shuffle.
MEMBERS = 4


@dataclass(frozen=True)
class WindowSample:
    """Windows to explain. Each has a donor: a window of another time or site, which lends its values in a shuffle."""

    task: WindowTask
    store: ArrayStore
    windows: Windows
    donors: Windows
    local_donors: Windows  # These are of the same site.

    @classmethod
    def of(cls, task: WindowTask, store: ArrayStore, among: Windows, count: int) -> "WindowSample":
        """Divide the windows into `count` equal parts, and draw one at random from each.

        Evenly spaced windows could all fall on the same time of day.
        """
        random = np.random.default_rng(task.settings.seed)
        drawn, donors = ((np.arange(count) + random.random((2, count))) * len(among) / count).astype(int)
        donors = random.permutation(donors)
        donors = np.where(donors == drawn, drawn + random.integers(1, max(2, len(among)), count), donors) % len(among)
        sites = store.index.site_of[among.first]
        first, end = (np.searchsorted(sites, sites[drawn], side) for side in ("left", "right"))
        local = first + (drawn - first + random.integers(1, np.maximum(2, end - first))) % (end - first)
        return cls(task, store, among[drawn], among[donors], among[local])

    def __getitem__(self, chosen: np.ndarray) -> "WindowSample":
        windows, donors, local_donors = (each[chosen] for each in (self.windows, self.donors, self.local_donors))
        return replace(self, windows=windows, donors=donors, local_donors=local_donors)

    def read(self, windows: Windows) -> Batch:
        batch = Batches(self.store, windows, self.task.info.sites)[np.arange(len(windows))]
        # In a run on anomalies, the anomalies are shuffled and not the raw values. Values from another season would
        # make every variable seem important.
        return self.task.on_device(as_anomalies(self.task.info, batch)._replace(truth=batch.truth))

    def groups(self, most: int) -> list[slice]:
        """Cut the windows into even batches, since a small last one would cost a process model as much as any."""
        count = len(self.windows)
        size = math.ceil(count / max(1, round(count / batch_size(self.store, self.windows, most))))
        return [slice(start, start + size) for start in range(0, count, size)]

    @torch.no_grad()
    @without_tf32()
    def forecast(self, batch: Batch) -> Tensor:
        """Return the (batch, time, target, *space) output, its median, or the mean of a few of its members."""
        task = self.task
        if task.ensemble is None:
            return restored(task.info, batch_first(task(batch)), batch)
        noise = task.ensemble.seeded_noise(task.noise_steps(batch), batch.coordinates.noise_keys)
        members = torch.stack(task.ensemble.run_members(lambda: batch_first(task(batch)), noise[:MEMBERS]))
        return restored(task.info, members, batch).mean(0)


def candidate_windows(
    task: WindowTask, store: ArrayStore, rows: np.ndarray, start_hours: list[int] | None, what: str
) -> Windows:
    """Return the windows whose outputs lie in the `rows`. If some have observations, the others are left out.

    A rollout is explained for its first step, the only one that reads the files alone and not the model's own output.
    """
    index, window = store.index, task.window_for(1)
    windows = window.sliding_windows(index, rows, index.present, start_hours)
    if not len(windows):
        raise window.too_few_steps(index, rows, what)
    try:
        return observed_windows(store, windows, what)
    except UserError:
        return windows


def affordable_count(task: WindowTask, store: ArrayStore, among: Windows, runs: int) -> int:
    """Estimate how many windows can be explained in a few seconds, if the model is run `runs` times on each.

    The estimate counts multiplications and doesn't measure time, so it is the same on every machine.
    """
    one = WindowSample.of(task, store, among, 1)
    states_work = STATES_WORK if isinstance(task, HybridTask) and task.process.states else 0
    work = (VALUE_WORK * store.step_size + states_work) * among.spec.length

    def count(module: nn.Module, arguments: tuple[Any, ...]) -> None:
        nonlocal work
        if arguments and isinstance(tokens := arguments[0], Tensor) and tokens.ndim > 1:
            work += sum(weight.numel() for weight in module.parameters(recurse=False)) * tokens.shape[:-1].numel()
            if isinstance(module, Attention):
                work += 2 * tokens.numel() * arguments[-1].shape[1]

    with ExitStack() as hooks:
        for module in task.network.modules():
            hooks.enter_context(module.register_forward_pre_hook(count))
        one.forecast(one.read(one.windows))
    return int(np.clip(WORK // (work * runs), *WINDOW_LIMITS[type(grid_behind(store.index.domain))]))
