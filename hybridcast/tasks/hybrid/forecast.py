"""A hybrid model that forecasts: its states run up to the start, and recent observations correct them."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from hybridcast.core.errors import UserError
from hybridcast.core.settings import Settings
from hybridcast.data.batches import Batch, batch_first
from hybridcast.data.folds import SPLITS
from hybridcast.data.splits import rows_of
from hybridcast.data.store import ArrayStore
from hybridcast.layers.noise import close_to_noise
from hybridcast.physics.process import Restart, Values
from hybridcast.tasks.hybrid.assimilation import Assimilation, Situation
from hybridcast.tasks.hybrid.open_loop import OpenLoop, Starts
from hybridcast.tasks.hybrid.parameters import Parameters
from hybridcast.tasks.hybrid.simulation import series_of, variables_of
from hybridcast.tasks.hybrid.task import HybridTask, T
from hybridcast.tasks.model import Diagnostic

INITIAL, INCREMENT, CORRECTION = "initial_{}", "{}_increment", "{}_correction"
# A training window's forecasts start a horizon apart, but at least this many steps.
LEAST_SPACING = 4


class HybridForecastTask(HybridTask):
    """A hybrid model that forecasts, and learns to correct its states from recent observations.

    One warm-up serves many forecasts: a training window also has forecasts that start within its history. An
    ensemble's members share the open loop, and differ in their corrections.
    """

    split_of_row: np.ndarray

    @classmethod
    def suits(cls, info: Any, settings: Settings) -> bool:
        return super().suits(info, settings) and info.window.horizon > 0

    def build_network(self) -> Parameters:
        network, is_ensemble = super().build_network(), self.settings.model.members > 1
        close_to_noise(network)
        network.assimilation = Assimilation(self.info, list(self.process.states), self.identity.count, is_ensemble)
        return network

    @property
    def assimilation(self) -> Assimilation:
        return cast(Assimilation, self.network.assimilation)

    @property
    def stores(self) -> list[str]:
        """The states, and the outputs that belong to the balance as they do."""
        return [*self.process.states, *(name for name, each in self.process.outputs.items() if each.is_store)]

    @property
    def corrections(self) -> list[str]:
        """The diagnostics that say what assimilation has added to the stores and to the targets."""
        return [*map(INCREMENT.format, self.process.states), *map(CORRECTION.format, self.info.roles.targets)]

    def describe_diagnostics(self) -> dict[str, Diagnostic]:
        described, declared = super().describe_diagnostics(), {**self.process.states, **self.process.outputs}
        by_lead = (*self.info.window.output_dims, "site")
        added = {}
        for name in self.stores:
            meaning = {"long_name": f"{name} at the start, before any correction", "units": declared[name].unit}
            added[INITIAL.format(name)] = Diagnostic((by_lead[0], "site"), meaning)
        for name, state in self.process.states.items():
            meaning = {"long_name": f"what assimilation adds to {name}", "units": state.unit}
            added[INCREMENT.format(name)] = Diagnostic(by_lead, meaning)
        for name, bound in zip(self.info.roles.targets, self.bindings.scored, strict=True):
            unit = self.info.units(name) or self.settings.physics.units.get(bound, declared[bound].unit)
            meaning = {"long_name": f"what assimilation adds to {name}", "units": unit}
            added[CORRECTION.format(name)] = Diagnostic(by_lead, meaning)
        if taken := sorted(added.keys() & described.keys()):
            raise UserError(f"The process model has a {taken[0]}, and a forecast writes one of its own. Rename it.")
        return described | added

    def prepare(self, store: ArrayStore, training: bool) -> None:
        super().prepare(store, training)
        if training:
            rows = [rows_of(store.index, self.info.segments, split) for split in SPLITS]
            self.split_of_row = np.select(rows, range(len(SPLITS)), -1).astype(np.int8)

    @property
    def training_starts(self) -> np.ndarray:
        """The steps of a training window at which forecasts start. The last is the end of its history."""
        window = self.info.window
        return np.arange(window.past - 1, self.spans.warmup - 1, -max(window.future, LEAST_SPACING))[::-1].copy()

    @property
    def starts_per_window(self) -> int:
        return len(self.training_starts)

    def situation(self, batch: Batch, starts: Starts) -> Situation:
        constants = batch_first(batch.statics), self.identity(batch.site)
        repeats = len(starts.site) // len(batch.site)
        return self.assimilation.situation(starts, *(each.repeat_interleave(repeats, dim=0) for each in constants))

    def assimilate(self, starts: Starts, situation: Situation) -> tuple[Tensor, Values, Values]:
        """Return the scaled (forecast, lead, target) values, the quantities of `OpenLoop.ahead`, and the factors."""
        factors = self.assimilation.store_factors(situation)
        values = self.open_loop.ahead(starts, factors)
        targets = self.bindings.targets(values)
        shifts = self.assimilation.target_shifts(situation, targets)
        return self.targets.bounded(self.targets(targets[:, 1:]) + shifts), values, factors

    def predict_scaled(self, batch: Batch) -> Tensor:
        starts = self.open_loop.starts(batch)
        return self.assimilate(starts, self.situation(batch, starts))[0]

    def forward(self, batch: Batch) -> Tensor:
        return batch_first(self.targets.inverse(self.predict_scaled(batch)))

    def process_alone(self, batch: Batch) -> Tensor:
        constants = self.network.constants(baseline=True)
        return OpenLoop(self.bindings, self.spans, lambda *_: constants, self.network.baseline).forecast(batch)

    def each_open_loop(self, batch: Batch, run: Callable[[Restart | None], T]) -> list[T]:
        return [run(self.restart(batch, member=0))]

    def realizations(self, batch: Batch) -> Tensor:
        starts = self.open_loop.starts(batch)
        situation = self.situation(batch, starts)

        def channels() -> Tensor:
            scaled, values, factors = self.assimilate(starts, situation)
            targets, details = self.targets.inverse(scaled), {name: each[:, 1:] for name, each in values.items()}
            is_first = torch.arange(targets.shape[1], device=targets.device) == 0
            for name in self.stores:
                details[INITIAL.format(name)] = values[name][:, :1].expand(targets.shape[:2])
            for name, factor in factors.items():
                increment = starts.recent.stepped[name][:, :, -1].mean(0) * (factor - 1)
                details[INCREMENT.format(name)] = torch.where(is_first, increment[:, None], 0)
            corrections = (targets - self.bindings.targets(values)[:, 1:]).unbind(2)
            details |= dict(zip(map(CORRECTION.format, self.info.roles.targets), corrections, strict=True))
            return self.with_details(targets, details)

        if self.ensemble is None:
            return channels()[None]
        return torch.stack(
            self.ensemble.run_members(channels, self.ensemble.seeded_noise(1, batch.coordinates.noise_keys))
        )

    def window_truth(self, batch: Batch) -> Tensor:
        """Return the scaled (batch, time, target) observations over whole windows, where they may be scored.

        A window's history may reach beyond its split. Those steps correct forecasts, and are never their targets.
        """
        windows, past = batch.coordinates.windows, batch.past.shape[1]
        truth = torch.cat([series_of(batch)[:, :past, : len(batch.truth)], batch_first(batch.truth)], dim=1)
        elsewhere = self.split_of_row.take(windows.rows, mode="clip") != self.split_of_row[windows.begin, None]
        _, gaps = self.bindings.forcings(variables_of(batch, self.info))
        unscored = gaps | torch.from_numpy(elsewhere).to(truth.device)
        return self.targets(truth).masked_fill(unscored[..., None], torch.nan)

    def start_weights(self, batch: Batch) -> Tensor:
        """Weight the (forecast, 1) starts. A window's last start alone has forecast weather, so it may weigh more."""
        weights = batch.phases.new_ones(len(batch.site), self.starts_per_window)
        if self.settings.data.forecasts and not (self.training and self._trainer and self.awaits_forecasts):
            weights[:, -1] = self.starts_per_window
        return weights.reshape(-1, 1)

    def loss(self, batch: Batch) -> Tensor:
        steps, warmup, truth = self.training_starts, self.spans.warmup, self.window_truth(batch)
        baseline = [self.network.constants(baseline=True)] if self.training else []
        starts, open_loops = self.open_loop.starts_within(batch, steps, baseline)
        situation = self.situation(batch, starts)
        members = self.sample_members(lambda: self.assimilate(starts, situation)[0], batch)
        ahead = truth[:, steps[:, None] + 1 + np.arange(batch.future.shape[1])].flatten(0, 1)
        loss = self.loss_function(torch.stack(members), ahead, starts.site, self.start_weights(batch))
        if not self.training:
            return loss
        # The open loop must stand on its own too, for when nothing is observed, and the baseline is fitted alongside.
        settled = [{name: each[:, warmup:] for name, each in values.items()} for values in open_loops]
        simulated = (self.targets(self.bindings.targets(each)) for each in settled)
        misfit = torch.stack([self.loss_function(each, truth[:, warmup:], batch.site) for each in simulated]).sum()
        # These misfits add their gradients but no value, so that the logged loss is that of the forecasts.
        return loss + sum(penalty(settled[0]) for penalty in self.penalties) + (misfit - misfit.detach())

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [*super().parameter_groups(), *self.weight_groups(self.assimilation)]
