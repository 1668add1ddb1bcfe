"""Emulation: maps from drivers that depend on time alone, as pattern scaling and a network's correction of it."""

import logging
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from hybridcast.core.errors import listing
from hybridcast.core.settings import Settings
from hybridcast.data.anomalies import as_anomalies
from hybridcast.data.batches import Batch, Batches
from hybridcast.data.info import DatasetInfo
from hybridcast.tasks.base import without_tf32
from hybridcast.tasks.maps import SameTimeTask
from hybridcast.tasks.patterns import Patterns

log = logging.getLogger(__name__)
# The network's output is scaled by the RMS residual of pattern scaling, but by at least this many standard deviations.
LEAST_SCALE = 1e-4


class EmulationTask(SameTimeTask):
    """An emulator of a climate model: pattern scaling, plus as much of a network's correction as validation supports.

    The network sees the drivers within their range in training. Beyond that, only the patterns grow.
    """

    limits: Tensor  # (2, driver, 1, 1): the least and the greatest values of training, in the files' units.
    kept_share: Tensor  # (target, 1, 1): the share of the correction that is kept.

    def __init__(self, info: DatasetInfo, settings: Settings) -> None:
        super().__init__(info, settings)
        self.patterns = Patterns(info)
        # This task fits the scale, so checkpoints must store it.
        self.register_buffer("change_scale", self.change_scale)
        self.register_buffer("limits", torch.full((2, len(info.roles.drivers), 1, 1), torch.nan))
        self.register_buffer("kept_share", torch.ones_like(self.change_scale))

    @classmethod
    def suits(cls, info: Any, settings: Settings) -> bool:
        return super().suits(info, settings) and info.emulates

    def calibrate(self, train: Batches) -> None:
        """Fit the patterns, unless the task has been trained. They take the place of a network's linear shortcut."""
        if self.limits.isnan().any():
            self.change_scale.copy_(self.patterns.fit(train).clamp_min(LEAST_SCALE)[:, None, None])
            rows, channels = train.windows.scored_rows(len(train.store.values)), self.info.roles.channels
            drivers = torch.from_numpy(train.store.values[:, channels(self.info.roles.drivers), :1, :1][rows])
            self.limits.copy_(
                torch.stack([drivers.nan_to_num(torch.inf).amin(0), drivers.nan_to_num(-torch.inf).amax(0)])
            )

    def first_guess(self, batch: Batch) -> Tensor:
        return self.patterns(batch, self.crop(batch, self.patterns.coefficients) if len(batch.corner) else None)

    def correction(self, batch: Batch) -> Tensor:
        within = batch.replace(past=batch.past.clamp(*self.limits), future=batch.future.clamp(*self.limits))
        return super().correction(within) * self.kept_share

    @torch.no_grad()
    @without_tf32()
    def fit_inflation(self, validation: Iterable[Batch]) -> bool:
        """Keep the share of the correction, from 0 to 1, that gives the least squared error on validation."""
        if self.ensemble:  # An ensemble's spread comes from the correction, so the correction is not shrunk.
            return super().fit_inflation(validation)
        self.kept_share.fill_(1.0)
        products, squares = torch.zeros(2, len(self.kept_share), device=self.device)
        for given in validation:
            batch = self.on_device(as_anomalies(self.info, given))
            residual = self.targets(batch.truth) - self.first_guess(batch)
            correction = self.correction(batch).masked_fill(residual.isnan(), torch.nan)
            products += (self.area * correction * residual).nansum((0, 1, 3, 4))
            squares += (self.area * correction.square()).nansum((0, 1, 3, 4))
        self.kept_share.copy_((products / squares).nan_to_num(0.0).clamp(0, 1)[:, None, None])
        shares = zip(self.info.roles.targets, self.kept_share.flatten().tolist(), strict=True)
        kept = listing(f"{share:.0%} for {name}" for name, share in shares)
        log.info(f"Of the network's correction to pattern scaling, validation keeps {kept}.")
        return True
