"""A hybrid's errors on a split of series or of a table, as one vector that is a function of its weights."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hybridcast.data.base import in_order
from hybridcast.data.batches import Batch, Batches, batch_first
from hybridcast.data.datamodule import WindowDataModule
from hybridcast.data.splits import rows_of
from hybridcast.data.tables.datamodule import TableDataModule
from hybridcast.data.tables.samples import Rows
from hybridcast.data.windows import Simulation
from hybridcast.tasks.hybrid.task import HybridTask
from hybridcast.tasks.losses import NSE_FLOOR
from hybridcast.tasks.tables.hybrid import TableHybridTask

# The steps or rows that are run at once, which bounds the memory.
PART_SIZE = 2**16
# Time is cut into this many blocks. More would be too short for errors that persist, and fewer would give a noisy
# width.
TIME_BLOCKS = 30
# With at least this many sites, each site is also a block, since its errors may always have the same sign.
FEWEST_SITES = 8
MOST_ROW_BLOCKS = 200


class Part(NamedTuple):
    """A batch, with the (output, target) scaled truth and the weights of its errors. What isn't scored weighs 0."""

    batch: Any
    truth: Tensor
    weight: Tensor


class Misfit(ABC):
    """The weighted errors of the values that were observed.

    Each of the `blocks` labels the errors so that those with different labels are nearly independent. Errors with the
    same label in `units` are those of one sample.
    """

    parts: list[Part]
    blocks: list[np.ndarray]
    units: np.ndarray

    @abstractmethod
    def scaled(self, batch: Any) -> Tensor:
        """Return the hybrid's (output, target) scaled values."""

    def errors_of(self, part: Part) -> Tensor:
        scored = part.weight > 0
        return (self.scaled(part.batch)[scored] - part.truth[scored]) * part.weight[scored]

    @torch.no_grad()
    def errors(self) -> Tensor:
        return torch.cat([self.errors_of(part) for part in self.parts])

    @torch.enable_grad()
    def gradient(self, coefficients: Tensor, weights: list[Tensor]) -> Tensor:
        """Return the gradient of a linear combination of the errors by the `weights`, as one vector."""
        total = coefficients.new_zeros(sum(each.numel() for each in weights))
        counts = [int((part.weight > 0).sum()) for part in self.parts]
        for part, own in zip(self.parts, coefficients.split(counts), strict=True):
            if (errors := self.errors_of(part)).requires_grad:
                gradients = torch.autograd.grad(errors, weights, own, materialize_grads=True)
                total += torch.cat([each.flatten() for each in gradients])
        return total

    def _of_errors(self, labels: np.ndarray) -> np.ndarray:
        """Turn a label for each output of all parts into one for each error."""
        scored = torch.cat([part.weight > 0 for part in self.parts]).cpu().numpy()
        return labels[scored.nonzero()[0]]

    def _balance(self, shares: list[float]) -> None:
        """Give each target its share of the squared errors, however many values it has, as the loss does."""
        counts = sum((part.weight > 0).sum(0) for part in self.parts)
        assert isinstance(counts, Tensor)
        factors = (torch.tensor(shares, device=counts.device) * counts.sum() / counts.clamp_min(1)).sqrt()
        self.parts = [part._replace(weight=part.weight * factors) for part in self.parts]


class SeriesMisfit(Misfit):
    """The errors of a simulation in training's windows. A hybrid that forecasts is run without its corrections."""

    def __init__(self, task: HybridTask, datamodule: WindowDataModule, split: str) -> None:
        self.task, store, info = task, datamodule.store, task.info
        index, warmup = store.index, task.spans.warmup
        rows = {name: rows_of(index, info.segments, name) for name in ("train", "val", "test")}
        seen = index.present & ~rows["test"] & (rows[split] | ~rows["val"])
        windows = Simulation(warmup, info.window.history - warmup).scoring_windows(index, rows[split], seen)
        batches = Batches(store, windows, info.sites)
        size = max(1, PART_SIZE // windows.spec.length)
        self.parts = [self._part(task.on_device(batches[chosen])) for chosen in in_order(len(windows), size)]
        self._balance(task.loss_function.shares)
        self.units = self._of_errors(windows.future_rows.ravel())
        times, sites = index.times[self.units], index.site_of[self.units]
        # All sites share the blocks of time, since neighbours have the same weather.
        self.blocks = [np.searchsorted(np.sort(times), times) * TIME_BLOCKS // len(times)]
        if len(np.unique(sites)) >= FEWEST_SITES:
            self.blocks.append(sites)

    def _part(self, batch: Batch) -> Part:
        task, loss = self.task, self.task.settings.loss
        truth = task.targets(batch_first(batch.truth)).masked_fill(task.missing_forcing(batch)[..., None], torch.nan)
        by_site = [loss.kinds.get(name, loss.kind).startswith("nse") for name in task.info.roles.targets]
        spreads = task.loss_function.spreads[batch.site, None] + NSE_FLOOR
        weight = truth.isfinite() / torch.where(torch.tensor(by_site, device=truth.device), spreads, 1.0)
        return Part(batch, truth.flatten(0, 1), weight.flatten(0, 1))

    def scaled(self, batch: Batch) -> Tensor:
        (values,), _ = self.task.simulate(batch, ("model",))
        return self.task.targets(self.task.bindings.targets(values)).flatten(0, 1)


class TableMisfit(Misfit):
    """The errors of a table's rows. A block holds whole groups of `data.split`, which may be single rows."""

    def __init__(self, task: TableHybridTask, datamodule: TableDataModule, split: str) -> None:
        self.task, samples = task, datamodule.splits[split]
        self.parts = [self._part(samples[chosen]) for chosen in in_order(len(samples), PART_SIZE)]
        self._balance(task.loss_function.shares)
        self.units = self._of_errors(np.unique(samples.groups, return_inverse=True)[1])
        self.blocks = [self.units % MOST_ROW_BLOCKS]

    def _part(self, rows: Rows) -> Part:
        values, truth = (each.to(self.task.device) for each in rows)
        truth = self.task.targets(truth[:, None])[:, 0].masked_fill(self.task.lacks_forcing(values), torch.nan)
        return Part(values, truth, truth.isfinite().float())

    def scaled(self, batch: Tensor) -> Tensor:
        task = self.task
        return task.targets(task.bindings.targets(task.simulate(batch, task.network(batch))))[0]
