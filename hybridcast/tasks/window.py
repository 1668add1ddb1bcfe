"""What every task on maps or sites shares."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from hybridcast.core.settings import Settings
from hybridcast.data.batches import Batch, batch_first
from hybridcast.data.info import DatasetInfo
from hybridcast.data.store import ArrayStore, Index
from hybridcast.data.windows import Windows
from hybridcast.scores.distributions import MEMBER, QUANTILE, Draws
from hybridcast.tasks.base import Task
from hybridcast.tasks.ensemble import Ensemble
from hybridcast.tasks.float32 import without_tf32
from hybridcast.tasks.losses import Loss

T = TypeVar("T")


class Diagnostic(NamedTuple):
    """A quantity that `predict` writes beside the targets. It is constant along the dimensions that it lacks."""

    dimensions: tuple[str, ...]
    attributes: dict[str, str]


class WindowTask(Task):
    """A network with its data's scaling. A subclass calls `adopt`, and implements `scaled` and `loss`."""

    info: DatasetInfo
    # (site + 1, lead, target): the deviation of the baseline `gaussian`. The last site stands for all others.
    fitted_spread: Tensor | None

    def __init__(self, info: DatasetInfo, settings: Settings) -> None:
        super().__init__(info, settings)
        self.targets = info.scaler(info.roles.targets)
        self.statics = info.scaler(info.roles.statics)
        self.diagnostics: dict[str, Diagnostic] = {}
        self.draws = Draws(QUANTILE, tuple(settings.loss.quantiles)) if settings.loss.kind == "quantile" else None
        self.register_buffer("fitted_spread", None)

    def adopt(self, network: nn.Module) -> None:
        self.network, window = network, self.info.window
        if (members := self.settings.model.members) > 1:
            self.ensemble, self.draws = Ensemble(network, self.settings), Draws(MEMBER, tuple(range(members)))
        if self.draws:
            shape = len(self.info.sites) + 1, 1 if window.simulates else window.future, len(self.targets.mean)
            self.fitted_spread = torch.full(shape, torch.nan)

    @property
    def quantiles(self) -> tuple[float, ...]:
        return self.draws.labels if self.draws and self.draws.dimension == QUANTILE else ()

    def noise_steps(self, batch: Batch) -> int:
        """How many noise vectors a member's forecast takes."""
        return 1

    def tries(self, run: Callable[[], T], batch: Batch) -> list[T]:
        """What the loss is taken over: one result of `run`, or a few members'. Each validation gets the same noise."""
        if self.ensemble is None or not self.noisy:
            return [run()]
        generator = None if self.training else torch.Generator().manual_seed(self.settings.seed)
        return self.ensemble.each(run, self.ensemble.random_noise(self.noise_steps(batch), len(batch.site), generator))

    def draw(self, batch: Batch, keys: np.ndarray, detailed: bool = False) -> Tensor:
        """(draw, batch, time, channel, *space) in the files' units. `keys` seed each sample's noise."""

        def run() -> Tensor:
            return batch_first(self.detailed(batch) if detailed else self(batch))

        if self.ensemble is None:
            return run()[None]
        return torch.stack(self.ensemble.each(run, self.ensemble.seeded_noise(self.noise_steps(batch), keys)))

    @without_tf32()
    def deterministic(self, batch: Batch) -> Tensor | None:
        """The (batch, time, target, *space) forecast of an ensemble's first stage, if it had one."""
        if self.ensemble is None or self.ensemble.deterministic is None or not self.noisy:
            return None
        own, self.network = self.network, self.ensemble.deterministic
        try:
            return batch_first(self(batch))
        finally:
            self.network = own

    @property
    def reach(self) -> int:
        """The future steps of a training window."""
        return self.info.window.future

    def new_loss(self, units: list[float]) -> Loss:
        """For scaled targets that are then divided by `units`."""
        zeros = [-each.mean / each.std / unit for each, unit in zip(self.targets.statistics, units, strict=True)]
        spreads = torch.from_numpy(self.info.site_spreads)
        return Loss(self.settings.loss, self.info.roles.targets, zeros, spreads)

    def scaled(self, batch: Batch) -> Tensor:
        """The scaled targets over the batch's future, as (batch, time, target, *space)."""
        raise NotImplementedError

    def count(self, batch: Batch) -> int:
        return len(batch.site)

    def forward(self, batch: Batch) -> Tensor:
        """The targets in the files' units, laid out like the batch's `truth`."""
        return batch_first(self.targets.inverse(self.scaled(batch)))

    def detailed(self, batch: Batch) -> Tensor:
        """As `forward`, with the `diagnostics` as further channels."""
        return self(batch)

    def baselines(self, batch: Batch) -> dict[str, Tensor]:
        """The task's own baselines by name, as (batch, time, target, *space) in the files' units."""
        return {}

    def unforced(self, batch: Batch) -> Tensor:
        """Mark the (batch, time) steps whose outputs rest on a forcing that was filled in. A scalar stands for all."""
        return torch.tensor(False)

    def check(self, store: ArrayStore, training: bool) -> None:
        """Refuse data that this task can tell is wrong."""

    def arrange(self, index: Index, windows: Windows) -> Windows:
        """The windows that the same steps are best inferred in."""
        return windows
