"""Forecasting maps step by step: the network gives one step's scaled increment, and the state is fed back."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hybridcast.core.errors import UserError, listing
from hybridcast.core.settings import Settings
from hybridcast.data.batches import Batch
from hybridcast.data.info import DatasetInfo
from hybridcast.data.streams import BOUNDARY
from hybridcast.data.windows import Forecast, WindowSpec
from hybridcast.models.layouts import MapLayout
from hybridcast.tasks.maps import MapTask
from hybridcast.tasks.networks import NetworkFactory

# Of the training on rollouts, the last part takes the longest ones.
LONGEST_SHARE = 0.2


def check_rollout(inputs: tuple[str, ...], horizon: int, key: str) -> None:
    if inputs and horizon > 1:
        raise UserError(
            f"data.inputs ({listing(inputs)}) are known only for the past, so a rollout over {key}={horizon} steps "
            f"can't use them. Predict them too in data.targets, list them in data.forcings if their future is known, "
            f"or set {key}=1."
        )


class RolloutTask(MapTask):
    """It trains on single steps and then on ever longer rollouts, and forecasts to any horizon."""

    window_type, layout_type = Forecast, MapLayout
    edge: Tensor
    span: Tensor

    def __init__(self, info: DatasetInfo, settings: Settings) -> None:
        super().__init__(info, settings)
        spans = [each.span or torch.inf for each in self.state.statistics]
        self.register_buffer("span", torch.tensor(spans).reshape(-1, 1, 1), persistent=False)
        self.register_buffer("edge", torch.from_numpy(self.grid.boundary(info.window.boundary)), persistent=False)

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

    def window_for(self, horizon: int) -> WindowSpec:
        if horizon < 1:
            raise UserError(f"horizon={horizon}: this model takes a horizon of 1 or more.")
        check_rollout(self.info.roles.inputs, horizon, "horizon")
        return replace(self.info.window, future=horizon)

    @property
    def reach(self) -> int:
        return min(self.settings.rollout.most, self.info.window.future)

    @property
    def curriculum(self) -> list[tuple[float, int]]:
        rollout = self.settings.rollout
        longest_from = 1 - LONGEST_SHARE * (1 - rollout.start)
        return [(rollout.start, 1), (longest_from, min(rollout.steps, self.reach)), (1.0, self.reach)]

    def loss_steps(self, batch: Batch) -> int:
        steps = super().loss_steps(batch)
        return self.rollout_length(steps) if self.training else steps

    def rollout_length(self, at_the_end: int) -> int:
        """Return the length that the curriculum gives the present training step's rollouts."""
        return next((length for end, length in self.curriculum if self.progress < end), at_the_end)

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

    def forward(self, batch: Batch) -> Tensor:
        values = super().forward(batch)
        if not self.info.window.boundary:
            return values
        # Nothing is learnt on the rim, so it holds the data's own values or none.
        boundary = F.pad(batch.streams[BOUNDARY], (0, 0, 0, 0, 0, len(self.info.roles.diagnostics)), value=torch.nan)
        return torch.where(self.under(batch, self.edge)[:, None, None], self.targets.within_bounds(boundary), values)
