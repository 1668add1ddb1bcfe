"""The rival that adds the stencil's and the EOFs' regressions to the normal values."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcast.core.domain import Grid
from hybridcast.core.settings import Settings
from hybridcast.data.batches import Batch, Batches
from hybridcast.data.info import DatasetInfo
from hybridcast.data.scaling import cycle_features
from hybridcast.data.streams import BOUNDARY
from hybridcast.data.windows import WindowSpec
from hybridcast.tasks.rivals.base import Arrays
from hybridcast.tasks.rivals.maps.anomalies import MIN_WINDOWS, Cycles, affordable_windows
from hybridcast.tasks.rivals.maps.base import MapRival
from hybridcast.tasks.rivals.maps.eofs import EofRegression
from hybridcast.tasks.rivals.maps.stencil import Stencil

STENCIL_WINDOWS, VALIDATION_WINDOWS = 1000, 500


class MapRidge(MapRival):
    """A direct forecast of each lead. Beyond the horizon of training, it starts again from its own forecast."""

    name = "linear"

    def __init__(self, info: DatasetInfo, settings: Settings) -> None:
        super().__init__(info, settings)
        self.cycles, self.stencil = self.local_parts()
        self.eofs = EofRegression(info)

    def local_parts(self) -> tuple[Cycles, Stencil]:
        """Build the cycles and the stencil, which depend on whether the places are a grid or points."""
        return Cycles(self.info), Stencil(self.info)

    @classmethod
    def suits(cls, info: DatasetInfo) -> bool:
        return isinstance(info.domain, Grid)

    def window_for(self, horizon: int) -> WindowSpec:
        """Reach any horizon, unless there are inputs, which are unknown beyond the history."""
        if horizon < 1 or self.info.roles.inputs:
            return super().window_for(horizon)
        return replace(self.info.window, future=horizon)

    def fit(self, train: Batches, val: Batches) -> Arrays:
        random, stencil, eofs = np.random.default_rng(self.settings.seed), self.stencil, self.eofs
        windows = affordable_windows(train)
        counts = min(windows, STENCIL_WINDOWS), min(len(val), max(MIN_WINDOWS, windows // 4), VALIDATION_WINDOWS)
        rows = np.flatnonzero(train.windows.scored_rows(len(train.store.values)))
        arrays = eofs.components.fit(self.cycles.fit(train.store, rows, random), eofs.affordable_terms(windows), random)
        read = self.cycles.read
        stencil.fit(read(train, counts[0], random), read(val, counts[1], random), counts, random)
        is_dropped = eofs.fit(read(train, windows, random), read(val, counts[1], random), stencil, random)
        stencil.weights.masked_fill_(is_dropped.T[:, None, :, None], 0.0)
        arrays |= self.fit_spread(val, counts[1], random)
        return arrays | {
            "cycles": self.cycles.amplitudes.numpy(),
            "stencil_terms": stencil.terms.numpy(),
            "stencil_weights": stencil.weights.numpy(),
            "eof_weights": eofs.weights.half().numpy(),
        }

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().load(arrays)
        for part in (self.cycles, self.stencil, self.eofs.components):
            part.load(self)
        shape = len(self.eofs.components.terms), *self.eofs.output_shape
        self.eofs.weights = torch.from_numpy(self.require("eof_weights", shape, np.float16)).float()

    def anomalies(self, known: Tensor, phases: Tensor) -> Tensor:
        """Predict the (batch, time, target, y, x) anomalies over any number of steps, a horizon at a time."""
        window, states = self.info.window, len(self.info.roles.state)
        steps = known.shape[1] - window.past
        known = F.pad(known, (0, 0, 0, 0, 0, 0, 0, -steps % window.future), value=torch.nan)
        spans = torch.tensor([each.span or 1.0 for each in self.targets.statistics])[:, None, None]
        unobserved = torch.from_numpy(self.info.climatology.mean[0]).isnan()
        outputs = []
        for start in range(0, steps, window.future):
            shown = known[:, start : start + window.length].nan_to_num(0.0)
            calendar = cycle_features(phases[:, start + window.past], self.info.cycles)
            output = self.stencil(shown) + self.eofs(shown, calendar)
            if start:  # A forecast that is fed back could grow without end.
                output = output.clamp(-spans, spans)
            outputs.append(output.masked_fill(unobserved, torch.nan))
            state = known[:, start + window.past : start + window.length, :states]
            state.copy_(torch.where(state.isnan(), outputs[-1][:, :, :states], state))
        return torch.cat(outputs, dim=1)[:, :steps]

    def realizations(self, batch: Batch) -> Tensor:
        roles, window = self.info.roles, self.info.window
        normal = self.cycles.normal(batch.phases)
        anomalies = self.anomalies(self.cycles.known(batch, normal), batch.phases)
        values = self.targets.inverse(anomalies + normal[:, window.past :, : len(roles.targets)])
        if window.boundary:  # As in a network's rollout, the boundary holds the data's own values or none.
            boundary = F.pad(batch.streams[BOUNDARY], (0, 0, 0, 0, 0, len(roles.diagnostics)), value=torch.nan)
            values = torch.where(torch.from_numpy(self.info.domain.boundary(window.boundary)), boundary, values)
        return values[None]
