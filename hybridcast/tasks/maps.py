"""Forecasting maps: the network gives one step's scaled increment, and a rollout feeds the state back."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hybridcast.core.errors import UserError, listing
from hybridcast.core.grid import Grid
from hybridcast.core.settings import Settings
from hybridcast.data.batches import Batch
from hybridcast.data.info import DatasetInfo
from hybridcast.data.scaling import cycle_features, fill_forward
from hybridcast.data.streams import BOUNDARY
from hybridcast.data.tiles import Tiling, fitted
from hybridcast.models.layouts import MapLayout
from hybridcast.tasks.networks import NetworkFactory
from hybridcast.tasks.window import WindowTask

# Tiles go through the network in groups of about this many cells.
GROUP_CELLS = 2**17
# Of the training on rollouts, the last part takes the longest ones.
LONGEST_SHARE = 0.2


def check_rollout(inputs: tuple[str, ...], horizon: int, key: str) -> None:
    if inputs and horizon > 1:
        raise UserError(
            f"data.inputs ({listing(inputs)}) are known only for the past, so a rollout over {key}={horizon} steps "
            f"can't use them. Predict them too in data.targets, list them in data.forcings if their future is known, "
            f"or set {key}=1."
        )


class MapTask(WindowTask):
    heavy = True
    rolls_out = True
    change: Tensor
    area: Tensor
    unobserved: Tensor
    local_time: Tensor
    place: Tensor
    carried: Tensor
    edge: Tensor
    span: Tensor

    def __init__(self, info: DatasetInfo, settings: Settings) -> None:
        super().__init__(info, settings)
        assert isinstance(info.domain, Grid)
        self.grid = grid = info.domain
        roles, window = info.roles, info.window
        if not window.known_past(roles):
            raise UserError(
                "With data.horizon=0, maps are predicted from others. Name those to predict in data.diagnostics, or "
                "give data.horizon=1 or more."
            )
        self.state = info.scaler(roles.state)
        self.inputs, self.forcings = info.scaler(roles.inputs), info.scaler(roles.forcings)
        self.tiling = Tiling.of(grid, settings.data.tile)
        changes = [each.change for each in self.targets.statistics]
        self.criterion = self.new_loss(changes)
        buffers = {
            "change": torch.tensor(changes)[:, None, None],
            "carried": torch.tensor([float(not each.direct) for each in self.targets.statistics])[:, None, None],
            "span": torch.tensor([each.span or torch.inf for each in self.state.statistics]).reshape(-1, 1, 1),
            "edge": torch.from_numpy(grid.boundary(window.boundary)),
            "area": torch.from_numpy(grid.area / grid.area.mean()).float(),
            "unobserved": torch.from_numpy(info.climatology.mean[0]).isnan(),
            "local_time": torch.tensor(grid.east / 360 * grid.geographic).float().nan_to_num(),
            "place": self.whereabouts() if self.tiling else torch.zeros(0, *grid.shape),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)
        shape = fitted(settings.data.tile, grid.shape)
        self.set_network(
            self.new_network(NetworkFactory(settings.model), shape, grid.periodic and shape[1] == grid.shape[1])
        )

    def new_network(self, factory: NetworkFactory, shape: tuple[int, int], periodic: bool) -> nn.Module:
        roles, window = self.info.roles, self.info.window
        factory.require(MapLayout)
        check_rollout(roles.inputs, window.future, "data.horizon")
        features = (
            (self.state.feature_count + self.inputs.feature_count) * window.past
            + (len(roles.state) + 1) * bool(window.boundary)
            + self.forcings.feature_count * (window.past + 1)
            + self.statics.feature_count
            + 2 * sum(self.info.cycles)
            + len(self.place)
        )
        return factory.build(MapLayout(features, len(roles.targets), shape, periodic))

    @property
    def reach(self) -> int:
        horizon = self.info.window.future
        return min(self.settings.rollout.most, horizon) if self.rolls_out else horizon

    @property
    def curriculum(self) -> list[tuple[float, int]]:
        """The share of the run at which each length of training's forecasts ends."""
        rollout = self.settings.rollout
        if not self.rolls_out:
            return super().curriculum
        longest_from = 1 - LONGEST_SHARE * (1 - rollout.start)
        return [(rollout.start, 1), (longest_from, min(rollout.steps, self.reach)), (1.0, self.reach)]

    def rollout_length(self, at_the_end: int) -> int:
        """Of the present training step."""
        return next((length for end, length in self.curriculum if self.progress < end), at_the_end)

    def noise_steps(self, batch: Batch) -> int:
        return batch.future.shape[1]

    def whereabouts(self) -> Tensor:
        """Maps that tell a tile where it lies, as the position table tells a whole map: its angles and mean state."""
        grid = self.grid
        row, column = np.indices(grid.shape) / np.reshape(grid.shape, (2, 1, 1))
        angles = torch.from_numpy(np.pi * np.stack([row, column * (2 if grid.periodic else 1)])).float()
        mean = self.targets(torch.from_numpy(self.info.climatology.mean[None, :1]))[0, 0]
        return torch.cat([angles.sin(), angles.cos(), mean.nan_to_num(0.0)])

    def under(self, batch: Batch, maps: Tensor) -> Tensor:
        """The (batch, ..., y, x) part of the grid's (..., y, x) `maps` that each sample covers."""
        if self.tiling is None or not len(batch.corner):
            return maps.expand(len(batch.site), *maps.shape)
        return maps[..., *self.tiling.cells(batch.corner.cpu().numpy())].movedim(-3, 0)

    def blended(self, *features: Tensor) -> Tensor:
        """The network's output. On a whole map, overlapping tiles are blended at every step, which leaves no seams."""
        if self.tiling is None or features[0].shape[-2:] == self.tiling.shape:
            return self.network(*features).float()
        samples, taper = len(features[0]), torch.from_numpy(self.tiling.taper()).to(self.device)
        total, weight, corners = None, taper.new_zeros(self.tiling.grid), self.tiling.cover()
        size = max(1, GROUP_CELLS // (samples * taper.numel()))
        for start in range(0, len(corners), size):
            rows, columns = self.tiling.cells(corners[start : start + size])
            tiles = [each[..., rows, columns].movedim(-3, 1).flatten(0, 1) for each in features]
            outputs = self.network(*tiles).float().unflatten(0, (samples, -1)) * taper
            if total is None:
                total = outputs.new_zeros(samples, *outputs.shape[2:-2], *self.tiling.grid)
            for y, x, output in zip(rows, columns, outputs.unbind(1), strict=True):
                total[..., y, x] += output
                weight[y, x] += taper
        assert total is not None
        return total / weight

    def known(self, batch: Batch, steps: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The history's scaled states, their flags and its inputs; and the forcings up to `steps` after it."""
        roles = self.info.roles
        sizes = [len(roles.state), len(roles.diagnostics), len(roles.inputs), len(roles.forcings)]
        state, _, inputs, forcings = batch.past.split(sizes, dim=2)
        filled = self.state(state)
        if filled.sum().isnan():  # The last value seen stands in for a missing one, and the first for those before it.
            filled = fill_forward(fill_forward(filled).flip(1)).flip(1).nan_to_num(0.0)
        forcings = self.forcings.features(torch.cat([forcings, batch.future[:, :steps]], dim=1))
        return filled, state[:, :, self.state.gappy].isnan(), self.inputs.features(inputs), forcings

    def added(self, state: Tensor, increment: Tensor) -> Tensor:
        """The scaled (..., target, y, x) targets. A direct one doesn't start from the state, nor does a diagnostic."""
        start = F.pad(state, (0, 0, 0, 0, 0, len(self.change) - state.shape[-3]))
        return self.targets.bounded(torch.addcmul(increment, start, self.carried))

    def scaled(self, batch: Batch, steps: int | None = None) -> Tensor:
        history, steps = batch.past.shape[1], steps or batch.future.shape[1]
        state, flags, inputs, forcings = self.known(batch, steps)
        states, missing, size = list(state.unbind(1)), list(flags.unbind(1)), state.shape[2]
        fixed = [inputs.flatten(1, 2), self.statics.features(batch.statics)[:, 0]]
        fixed.append(self.under(batch, self.place))
        unobserved, change, outputs = self.under(batch, self.unobserved), self.change[:size], []
        boundary = self.state(batch.streams[BOUNDARY][:, :steps]) if self.info.window.boundary else None
        for step in range(steps):
            # Changes, not earlier states: the network would otherwise have to find them as small differences.
            changes = [(states[-k] - states[-k - 1]) / change for k in range(1, history)]
            features = [states[-1], *changes, *missing[-history:], *fixed]
            features += [
                forcings[:, step : step + history + 1].flatten(1, 2),
                self.calendar_features(batch, history + step),
            ]
            if boundary is not None:  # The network is shown what the rim is about to do.
                given, coming = ~boundary[:, step].isnan(), boundary[:, step].nan_to_num(0.0)
                features += [given * (coming - states[-1]) / change, self.under(batch, self.edge[None])]
            output = self.added(states[-1], self.blended(torch.cat(features, dim=1)) * self.change)
            if step >= self.reach:  # Beyond the rollouts of training, a cell could drift without end.
                output[:, :size] = output[:, :size].clamp(state[:, -1] - self.span, state[:, -1] + self.span)
            if boundary is not None:
                output = torch.cat([torch.where(given, coming, output[:, :size]), output[:, size:]], dim=1)
            outputs.append(output.masked_fill(unobserved, 0.0))
            states.append(outputs[-1][:, :size])
            missing.append(unobserved[:, self.state.gappy])
            if self.ensemble:
                self.ensemble.noise.advance()
        return torch.stack(outputs, dim=1)

    def calendar_features(self, batch: Batch, step: int) -> Tensor:
        """Maps of the local time of day, and of the time of year."""
        day, year = batch.phases[:, step, :, None, None].unbind(1)
        phases = torch.stack(torch.broadcast_tensors(day + self.under(batch, self.local_time), year), dim=1)
        return cycle_features(phases, self.info.cycles, dim=1)

    def forward(self, batch: Batch) -> Tensor:
        """Cells that training never saw a value at, such as the land in an ocean field, stay missing."""
        values = super().forward(batch).masked_fill(self.under(batch, self.unobserved)[:, None], torch.nan)
        if not self.info.window.boundary:
            return values
        # Nothing is learnt on the rim, so it holds the data's own values or none.
        boundary = F.pad(batch.streams[BOUNDARY], (0, 0, 0, 0, 0, len(self.info.roles.diagnostics)), value=torch.nan)
        return torch.where(self.under(batch, self.edge)[:, None, None], self.targets.within_bounds(boundary), values)

    def loss(self, batch: Batch) -> Tensor:
        steps = batch.truth.shape[1]
        if self.rolls_out and self.training:
            steps = self.rollout_length(steps)
        truth = self.targets(batch.truth[:, :steps])
        # Squared errors grow about linearly with lead; unweighted, the last leads would drown the first.
        weight = self.under(batch, self.area)[:, None] / torch.arange(1, steps + 1, device=self.device)[:, None, None]
        draws = torch.stack(self.sample_members(lambda: self.scaled(batch, steps), batch))
        return self.criterion(draws / self.change, truth / self.change, batch.site, weight)
