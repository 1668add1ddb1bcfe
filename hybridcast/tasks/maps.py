"""Forecasting maps: the network gives one step's scaled increment, and a rollout feeds the state back."""

import torch
from torch import Tensor

from hybridcast.data.batches import Batch
from hybridcast.data.description import Description
from hybridcast.data.scaling import cycle_features, fill_forward
from hybridcast.errors import UserError, listing
from hybridcast.models.layouts import MapLayout
from hybridcast.settings import Settings
from hybridcast.tasks.networks import Blueprint
from hybridcast.tasks.task import Task


def check_rollout(inputs: tuple[str, ...], horizon: int, key: str) -> None:
    if inputs and horizon > 1:
        raise UserError(
            f"data.inputs ({listing(inputs)}) are known only for the past, so a rollout over {key}={horizon} steps "
            f"can't use them. Predict them too in data.targets, list them in data.forcings if their future is known, "
            f"or set {key}=1."
        )


class MapTask(Task):
    heavy = True
    change: Tensor
    area: Tensor
    unobserved: Tensor
    local_time: Tensor

    def __init__(self, description: Description, settings: Settings) -> None:
        super().__init__(description, settings)
        roles, frame, grid = description.roles, description.frame, description.grid
        assert grid is not None
        blueprint = Blueprint(settings.model)
        blueprint.require(MapLayout)
        if frame.simulates:
            raise UserError("data.horizon=0 simulates site series. Maps are forecast: give data.horizon=1 or more.")
        check_rollout(roles.inputs, frame.future, "data.horizon")
        self.inputs, self.forcings = description.scaler(roles.inputs), description.scaler(roles.forcings)
        features = (
            (self.targets.feature_count + self.inputs.feature_count) * frame.past
            + self.forcings.feature_count * (frame.past + 1)
            + self.statics.feature_count
            + 2 * sum(description.cycles)
        )
        self.network = blueprint.build(MapLayout(features, len(roles.targets), grid.shape, grid.periodic))
        changes = [each.change for each in self.targets.statistics]
        self.criterion = self.new_loss(changes)
        buffers = {
            "change": torch.tensor(changes)[:, None, None],
            "area": torch.from_numpy(grid.area / grid.area.mean()).float(),
            "unobserved": torch.from_numpy(description.climatology.mean[0]).isnan(),
            "local_time": torch.tensor(grid.east / 360 * grid.geographic).float(),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    @property
    def reach(self) -> int:
        return min(self.settings.rollout.steps, self.description.frame.future)

    def scaled(self, batch: Batch, steps: int | None = None) -> Tensor:
        history, roles = batch.past.shape[1], self.description.roles
        steps = steps or batch.future.shape[1]
        state, inputs, forcings = batch.past.split([len(roles.targets), len(roles.inputs), len(roles.forcings)], dim=2)
        missing = list(state[:, :, self.targets.gappy].isnan().unbind(1))
        # The last value seen stands in for a missing one, and the first for those before it.
        state = fill_forward(fill_forward(self.targets(state)).flip(1)).flip(1)
        states = list(state.nan_to_num(0.0).unbind(1))
        forcings = self.forcings.features(torch.cat([forcings, batch.future[:, :steps]], dim=1))
        fixed = [self.inputs.features(inputs).flatten(1, 2), self.statics.features(batch.statics)[:, 0]]
        for step in range(steps):
            # Changes, not earlier states: the network would otherwise have to find them as small differences.
            changes = [(states[-k] - states[-k - 1]) / self.change for k in range(1, history)]
            features = [states[-1], *changes, *missing[-history:], *fixed]
            features += [forcings[:, step : step + history + 1].flatten(1, 2), self.clock(batch, history + step)]
            increment = self.network(torch.cat(features, dim=1)).float() * self.change
            states.append((states[-1] + increment).masked_fill(self.unobserved, 0.0))
            missing.append(self.unobserved[self.targets.gappy].expand_as(missing[0]))
        return torch.stack(states[history:], dim=1)

    def clock(self, batch: Batch, step: int) -> Tensor:
        """Maps of the local time of day, and of the time of year."""
        day, year = batch.phases[:, step, :, None, None].unbind(1)
        phases = torch.stack(torch.broadcast_tensors(day + self.local_time, year), dim=-1)
        return cycle_features(phases, self.description.cycles).permute(0, 3, 1, 2)

    def forward(self, batch: Batch) -> Tensor:
        """Cells that training never saw a value at, such as the land in an ocean field, stay missing."""
        return super().forward(batch).masked_fill(self.unobserved, torch.nan)

    def loss(self, batch: Batch) -> Tensor:
        steps = 1 if self.training and self.progress < self.settings.rollout.start else batch.truth.shape[1]
        truth = self.targets(batch.truth[:, :steps])
        # Squared errors grow about linearly with lead; unweighted, the last leads would drown the first.
        weight = self.area / torch.arange(1, steps + 1, device=self.device)[:, None, None]
        return self.criterion(self.scaled(batch, steps) / self.change, truth / self.change, batch.site, weight)
