"""Forecasting maps step by step: the network gives one step's scaled increment, and the state is fed back."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from hybridcast.core.errors import UserError, listing
from hybridcast.core.settings import Settings
from hybridcast.data.batches import Batch, Batches
from hybridcast.data.info import DatasetInfo
from hybridcast.data.streams import BOUNDARY
from hybridcast.data.windows import Forecast, WindowSpec
from hybridcast.layers.noise import with_present_noise
from hybridcast.models.layouts import MapLayout
from hybridcast.tasks.drift import Conservation, Relaxation, Restraint
from hybridcast.tasks.maps import MapTask
from hybridcast.tasks.networks import NetworkFactory

# The longest rollouts are used only in this final share of the training on rollouts.
LONGEST_SHARE = 0.2
# A departure from the normals is about as large as this many steps' changes.
DEPARTURE_CHANGES = 2
# If a training rollout has more cells than this, over all samples and steps, only one step's activations are kept.
MAX_KEPT_CELLS = 2**21


def check_rollout(inputs: tuple[str, ...], horizon: int, key: str) -> None:
    """Refuse a rollout of several steps with inputs whose future is unknown. `key` is what set the horizon."""
    if inputs and horizon > 1:
        raise UserError(
            f"data.inputs ({listing(inputs)}) are known only for the past, so a rollout over {key}={horizon} steps "
            f"can't use them. Predict them too in data.targets, list them in data.forcings if their future is known, "
            f"or set {key}=1."
        )


class RolloutMemory(NamedTuple):
    """All that a rollout hands from one step to the next. States are scaled, and (batch, variable, y, x)."""

    states: Tensor  # (batch, history, variable, y, x), with their gaps filled.
    missing: Tensor  # (batch, history, gappy variable, y, x): where those gaps were.
    initial: Tensor  # The state that the rollout started from.
    drift: Tensor  # The running mean of the state's departure from its normals.
    steps: Tensor  # (batch, 1, 1, 1): the number of steps that have been taken.

    def or_else(self, fresh: "RolloutMemory") -> "RolloutMemory":
        """Return this memory for the samples in which it has taken a step, and the `fresh` one for the others."""
        has_begun = self.steps > 0
        return RolloutMemory(
            torch.where(has_begun[:, None], self.states, fresh.states),
            (has_begun[:, None] & self.missing) | (~has_begun[:, None] & fresh.missing),
            torch.where(has_begun, self.initial, fresh.initial),
            torch.where(has_begun, self.drift, fresh.drift),
            self.steps,
        )


class RolloutTask(MapTask):
    """An autoregressive forecast of maps to any horizon, trained on single steps and then on ever longer rollouts."""

    window_type, layout_type = Forecast, MapLayout
    is_boundary: Tensor  # (y, x): the cells whose values are prescribed.

    def __init__(self, info: DatasetInfo, settings: Settings) -> None:
        super().__init__(info, settings)
        # Forcings and a prescribed boundary may rightly take the state away from the climate of training.
        is_free = not (info.roles.forcings or info.window.boundary)
        steps = settings.rollout.relaxation if self.normals and not self.normals.lacks_seasons and is_free else None
        self.restraint = Relaxation(info, steps) if steps else Restraint(info)
        self.conservation = Conservation(info, settings.rollout.conserve)
        boundary = torch.from_numpy(self.grid.boundary(info.window.boundary))
        self.register_buffer("is_boundary", boundary, persistent=False)

    def build_network(self, factory: NetworkFactory, shape: tuple[int, int], periodic: bool) -> nn.Module:
        roles, window = self.info.roles, self.info.window
        factory.require(MapLayout)
        check_rollout(roles.inputs, window.future, "data.horizon")
        features = (
            (self.state.feature_count + self.inputs.feature_count) * window.past
            + (len(roles.state) + 1 if window.boundary else 0)
            + self.forcings.feature_count * (window.past + 1)
            + self.statics.feature_count
            + 2 * sum(self.info.cycles)
            + len(self.location)
            + (2 * len(roles.targets) if self.normals else 0)
        )
        return self.map_network(factory, MapLayout(features, len(roles.targets), shape, periodic))

    def calibrate(self, train: Batches) -> None:
        super().calibrate(train)
        self.restraint.calibrate(train.store)

    def state_features(self, states: list[Tensor], normals: Tensor) -> list[Tensor]:
        """Return what the network sees of the history's states, given their normals and those of the next step."""
        count = states[0].shape[1]
        departures = [state - normal[:, :count] for state, normal in zip(states, normals.unbind(1), strict=False)]
        # Changes, not earlier states: the network would otherwise have to find them as small differences.
        changes = [(later - earlier) / self.change_scale[:count] for earlier, later in pairwise(departures)][::-1]
        if self.normals is None:
            return [states[-1], *changes]
        departure_scale = (DEPARTURE_CHANGES * self.change_scale[:count]).clamp_max(1.0)
        normal_change = (normals[:, -1] - normals[:, -2]) / self.change_scale
        return [departures[-1] / departure_scale, *changes, normals[:, -2], normal_change]

    def window_for(self, horizon: int) -> WindowSpec:
        if horizon < 1:
            raise UserError(f"horizon={horizon}: this model takes a horizon of 1 or more.")
        check_rollout(self.info.roles.inputs, horizon, "horizon")
        return replace(self.info.window, future=horizon)

    @property
    def training_horizon(self) -> int:
        return min(self.settings.rollout.most, self.info.window.future)

    @property
    def curriculum(self) -> list[tuple[float, int]]:
        rollout = self.settings.rollout
        start = self.settings.ensemble.rollout_start
        if start is None or not self.uses_noise:
            start = rollout.start
        longest_from = 1 - LONGEST_SHARE * (1 - start)
        longest = self.training_horizon
        return [(start, 1), (longest_from, min(rollout.steps, longest)), (1.0, longest)]

    def loss_steps(self, batch: Batch) -> int:
        return self.rollout_length if self.training else super().loss_steps(batch)

    @property
    def rollout_length(self) -> int:
        """The length that the curriculum gives the present training step's rollouts."""
        return next((length for end, length in self.curriculum if self.progress < end), self.training_horizon)

    def run_recomputed(self, *features: Tensor) -> Tensor:
        """Run the network without keeping its activations. The backward pass runs it again, with the same result."""
        return checkpoint(with_present_noise(self.network, self.run_tiled), *features, use_reentrant=False)

    def predict_scaled(self, batch: Batch, steps: int | None = None) -> Tensor:
        return self.roll_out(batch, steps or batch.future.shape[1])[0]

    def roll_out(self, batch: Batch, steps: int, earlier: RolloutMemory | None = None) -> tuple[Tensor, RolloutMemory]:
        """Return the scaled (batch, time, target, y, x) targets of `steps` steps, and the memory after the last step.

        A sample whose `earlier` memory has taken a step continues from that memory instead of its own history.
        """
        past, past_missing, inputs, forcings = self.scale_inputs(batch, steps)
        history, state_count, last = past.shape[1], past.shape[2], past[:, -1]
        memory = RolloutMemory(past, past_missing, last, torch.zeros_like(last), last.new_zeros(1, 1, 1, 1))
        memory = memory if earlier is None else earlier.or_else(memory)
        states, missing, outputs = list(memory.states.unbind(1)), list(memory.missing.unbind(1)), []
        normals = self.normals_at(batch, history + steps)
        # Totals are conserved over the whole map, so they don't apply to a tile in training.
        conserved = self.conservation.keeper(memory.initial) if not len(batch.corner) else None
        drift = memory.drift
        recomputes = torch.is_grad_enabled() and steps * past[:, 0, 0].numel() > MAX_KEPT_CELLS
        fixed = [inputs.flatten(1, 2), self.statics.features(batch.statics)[:, 0], self.crop(batch, self.location)]
        unobserved, change_scale = self.crop(batch, self.unobserved), self.change_scale[:state_count]
        boundary = self.state(batch.streams[BOUNDARY][:, :steps]) if self.info.window.boundary else None
        for step in range(steps):
            present, following = (normals[:, history + step + ahead] for ahead in (-1, 0))
            features = self.state_features(states[-history:], normals[:, step : step + history + 1])
            features += [*missing[-history:], *fixed]
            features.append(forcings[:, step : step + history + 1].flatten(1, 2))
            features.append(self.calendar_features(batch, history + step))
            if boundary is not None:  # The network is shown what the boundary is about to do.
                is_given, prescribed = ~boundary[:, step].isnan(), boundary[:, step].nan_to_num(0.0)
                features.append(is_given * (prescribed - states[-1]) / change_scale)
                features.append(self.crop(batch, self.is_boundary[None]))
            run = self.run_recomputed if recomputes and step < steps - 1 else self.run_tiled
            increment = run(torch.cat(features, dim=1)) * self.change_scale
            output = self.add_increment(states[-1], increment + (following - present * self.is_residual))
            state, diagnostics = output.tensor_split([state_count], dim=1)
            # Beyond the rollouts of training, a cell could drift without end.
            if earlier is not None or step >= self.training_horizon:
                restrained, later_drift = self.restraint(state, following[:, :state_count], memory.initial, drift)
                is_beyond = memory.steps + step >= self.training_horizon
                state, drift = restrained.where(is_beyond, state), later_drift.where(is_beyond, drift)
            if conserved:
                state = conserved(state)
            if boundary is not None:
                state = torch.where(is_given, prescribed, state)
            outputs.append(torch.cat([state, diagnostics], dim=1).masked_fill(unobserved, 0.0))
            states.append(outputs[-1][:, :state_count])
            missing.append(unobserved[:, self.state.gappy])
            if self.ensemble:
                self.ensemble.noise.advance()
        last_states, last_missing = (torch.stack(each[-history:], dim=1) for each in (states, missing))
        later = RolloutMemory(last_states, last_missing, memory.initial, drift, memory.steps + steps)
        return torch.stack(outputs, dim=1), later

    def unscaled(self, scaled: Tensor, batch: Batch) -> Tensor:
        values = super().unscaled(scaled, batch)
        if not self.info.window.boundary:
            return values
        # Nothing is learnt on the boundary, so it holds the data's own values or none.
        boundary = F.pad(batch.streams[BOUNDARY], (0, 0, 0, 0, 0, len(self.info.roles.diagnostics)), value=torch.nan)
        is_boundary = self.crop(batch, self.is_boundary)[:, None, None]
        return torch.where(is_boundary, self.targets.within_bounds(boundary), values)
