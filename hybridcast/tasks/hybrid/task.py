"""A hybrid model: prediction = process(forcings; parameters from networks, global parameters, fixed parameters)."""

import inspect
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.core.physics_settings import PenaltySettings
from hybridcast.core.registry import resolve
from hybridcast.core.settings import HYBRID, Settings
from hybridcast.data.batches import Batch, batch_first
from hybridcast.data.info import DatasetInfo
from hybridcast.data.records import Records
from hybridcast.data.store import ArrayStore
from hybridcast.data.windows import Simulation
from hybridcast.physics.process import CALENDAR, Restart, Values, arguments
from hybridcast.tasks.base import Task, without_tf32
from hybridcast.tasks.hybrid import dates
from hybridcast.tasks.hybrid.bindings import Bindings
from hybridcast.tasks.hybrid.open_loop import OpenLoop, read_records, restart_from, saved_stores
from hybridcast.tasks.hybrid.parameters import Group, Parameters
from hybridcast.tasks.hybrid.plan import DATE, SITE, new_process
from hybridcast.tasks.hybrid.simulation import simulate, variables_of
from hybridcast.tasks.hybrid.spans import Spans
from hybridcast.tasks.model import Diagnostic
from hybridcast.tasks.series import SiteIdentity
from hybridcast.tasks.window import WindowTask

PENALTIES = {name: f"{__name__}:{name}" for name in ("change", "magnitude", "outside")}
MAPS_REFUSED = "model=hybrid takes site series, and this data is maps. Use model=vit with this data."
T = TypeVar("T")


def change(values: Tensor, settings: PenaltySettings) -> Tensor:
    """Favour (batch, time) values that vary slowly."""
    return values.diff(dim=1, prepend=values[:, :1]).square()


def outside(values: Tensor, settings: PenaltySettings) -> Tensor:
    """Favour values from `lower` to `upper`. With the two equal, this is a Gaussian prior."""
    return (values - values.clamp(settings.lower, settings.upper)).square()


def magnitude(values: Tensor, settings: PenaltySettings) -> Tensor:
    """Favour values of exactly zero, wherever the data gives no evidence for others."""
    return values.abs()


def build_penalty(label: str, settings: PenaltySettings, names: Collection[str]) -> Callable[[Values], Tensor]:
    """Build a term of the loss on the quantities of these `names`. A user's own function takes them by name."""
    key = f"physics.penalties.{label}"
    function, built_in = resolve(f"{key}.kind", settings.kind, PENALTIES), settings.kind in PENALTIES
    if built_in and settings.of is None:
        raise UserError(f"{key}.of is needed: the output, state or parameter that the penalty acts on.")
    if settings.kind == "outside" and settings.lower is None and settings.upper is None:
        raise UserError(f"{key}.kind=outside needs {key}.lower, {key}.upper or both.")
    for name in [str(settings.of)] if built_in else inspect.signature(function).parameters:
        if name not in names:
            raise UserError(f"{key} acts on {name}, which the process model lacks. {did_you_mean(name, names)}")

    def penalty(values: Values) -> Tensor:
        terms = function(values[str(settings.of)], settings) if built_in else function(**arguments(function, values))
        return settings.weight * terms.mean()

    return penalty


class HybridTask(WindowTask):
    """A hybrid model that simulates, which is a process model whose parameters are learned.

    The baseline `process` is fitted alongside on the same batches, since the time loop's cost is mostly its length.
    """

    network: Parameters

    def __init__(self, info: DatasetInfo, settings: Settings) -> None:
        super().__init__(info, settings)
        if info.domain.dims:
            raise UserError(MAPS_REFUSED)
        self.process = process = new_process(settings.physics)
        chosen = settings.physics.parameters.values()
        self.bindings = Bindings(process, info, settings.physics, settings.data)
        by_site = {SITE, DATE}.difference(info.roles.names)
        self.identity = SiteIdentity(info, any(by_site.intersection(each.predictors or ()) for each in chosen))
        self.spans = Spans.of(info.window, settings.data, process)
        self.set_network(self.build_network())
        self.loss_function = self.build_loss([1.0] * len(info.roles.targets))
        names = [*process.outputs, *process.states, *process.parameters, *process.forcings, *CALENDAR]
        self.penalties = [build_penalty(*entry, names) for entry in settings.physics.penalties.items()]
        self.diagnostics = self.describe_diagnostics()
        self.bindings.check_names(self.diagnostics)

    @classmethod
    def suits(cls, info: Any, settings: Settings) -> bool:
        return settings.model.kind == HYBRID

    def build_network(self) -> Parameters:
        window = Simulation(self.spans.warmup, self.info.window.length - self.spans.warmup)
        physics = self.settings.physics
        group = partial(Group, components=physics.components, info=self.info, model=self.settings.model, window=window)
        return Parameters(self.process, physics, group)

    def describe_diagnostics(self) -> dict[str, Diagnostic]:
        """Describe the quantities that are written beside the targets."""
        process, chosen = self.process, self.settings.physics.parameters
        dimensions = {"neural": (*self.info.window.output_dims, "site"), "site": ("site",), "global": (), "fixed": ()}
        mixed = {name: process.forcings[name] for name in self.bindings.mixes}
        return {
            name: Diagnostic(
                dimensions[chosen[name].kind if name in process.parameters else "neural"],
                {"long_name": each.long_name or name, "units": each.unit},
            )
            for group in (process.outputs, process.states, process.parameters, mixed)
            for name, each in group.items()
            if name not in self.bindings.scored
        }

    def prepare(self, store: ArrayStore, training: bool) -> None:
        self.bindings.check(store, training)

    @property
    def has_states(self) -> bool:
        return bool(self.process.states)

    def missing_forcing(self, batch: Batch) -> Tensor:
        steps = batch.future.shape[1]
        _, gaps = self.bindings.forcings(variables_of(batch, self.info, steps))
        return gaps.expand(len(batch.site), steps)

    def parameters_of(self, raw: Values, site: Tensor, last: int | None = None) -> Values:
        """Return the model's parameters for the (batch, time) variables, over all steps or the `last` ones."""
        return self.network(raw, self.identity(site), last)

    def simulate(
        self, batch: Batch, variants: tuple[str, ...], restart: Restart | None = None
    ) -> tuple[list[Values], Tensor]:
        """Return every (batch, time) quantity after the warm-up for each variant, and the steps that lack a forcing.

        The variants are `model` and the baseline `process`.
        """
        raw = variables_of(batch, self.info)
        parameters = [
            self.parameters_of(raw, batch.site) if variant == "model" else self.network.constants(baseline=True)
            for variant in variants
        ]
        return simulate(self.bindings, batch, parameters, restart)

    def process_alone(self, batch: Batch) -> Tensor:
        """Return the (batch, time, target) values of the baseline `process`."""
        (values,), _ = self.simulate(batch, ("process",))
        return self.bindings.targets(values)

    def forward(self, batch: Batch) -> Tensor:
        (values,), _ = self.simulate(batch, ("model",))
        return batch_first(self.targets.within_bounds(self.bindings.targets(values)))

    @property
    def open_loop(self) -> OpenLoop:
        """The process model with the learned parameters, which no observation corrects."""
        return OpenLoop(self.bindings, self.spans, self.parameters_of, self.network)

    def restart(self, batch: Batch, member: int) -> Restart | None:
        return restart_from(saved_stores(batch), self.process, member, self.device)

    def each_open_loop(self, batch: Batch, run: Callable[[Restart | None], T]) -> list[T]:
        """Call `run` for each member that has states of its own, with its noise and any stores saved for it."""
        restarts = (self.restart(batch, member) for member in range(self.settings.model.members))
        if self.ensemble is None:
            return [run(next(restarts))]
        noise = self.ensemble.seeded_noise(1, (saved_stores(batch) or batch.coordinates).noise_keys)
        return self.ensemble.run_members(lambda: run(next(restarts)), noise)

    @torch.no_grad()
    @without_tf32()
    def stores_at(self, records: Records, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (record, member, component, state) stores after one row of each record, and its noise's keys."""
        stores, keys = [], []
        for group, record, step in records.holding(rows):
            whole = read_records(records, group, self.info, self.device)
            runs = self.each_open_loop(whole, partial(self.open_loop.through, whole))
            stores.append(torch.stack([each.stores(self.process, record, step) for each in runs], dim=1))
            keys.append((saved_stores(whole) or whole.coordinates).noise_keys)
        return torch.cat(stores).numpy(force=True), np.concatenate(keys)

    def realizations(self, batch: Batch) -> Tensor:
        def channels(restart: Restart | None) -> Tensor:
            (values,), _ = self.simulate(batch, ("model",), restart)
            return self.with_details(self.targets.within_bounds(self.bindings.targets(values)), values)

        return torch.stack(self.each_open_loop(batch, channels))

    def with_details(self, targets: Tensor, values: Values) -> Tensor:
        """Return the (batch, time, target) values, with the diagnostics among the `values` as further channels."""
        return torch.cat([targets, *(values[name][..., None] for name in self.diagnostics)], dim=2)

    def loss(self, batch: Batch) -> Tensor:
        runs = self.sample_members(
            lambda: self.simulate(batch, ("model", "process") if self.training else ("model",)), batch
        )
        members, (results, gaps) = [results[0] for results, _ in runs], runs[0]
        truth = self.targets(batch_first(batch.truth)).masked_fill(gaps[..., None], torch.nan)

        def misfit(draws: list[Values]) -> Tensor:
            scaled = [self.targets(self.bindings.targets(each)) for each in draws]
            return self.loss_function(torch.stack(scaled), truth, batch.site)

        if not self.training:
            return misfit(members)
        penalties = sum(penalty(each) for penalty in self.penalties for each in members) / len(members)
        # The baseline adds its gradient and no value, so that the logged loss is the model's.
        baseline = misfit(results[1:])
        return misfit(members) + penalties + (baseline - baseline.detach())

    def parameter_groups(self) -> list[dict[str, Any]]:
        return hybrid_parameter_groups(self, self.network)


def hybrid_parameter_groups(task: Task, network: Parameters) -> list[dict[str, Any]]:
    """Group a hybrid's weights for the optimiser: those of each network, each global parameter, and the baseline."""
    physics = task.settings.physics
    groups = [
        part | {"lr": group.lr or task.settings.optimizer.lr}
        for group in network.groups
        for part in task.weight_groups(group.network)
    ]
    for group in network.groups:
        if tables := [each.table for each in group.modules() if isinstance(each, dates.DateOffsets)]:
            lr = dates.LR_FACTOR * (group.lr or task.settings.optimizer.lr)
            groups.append({"params": tables, "lr": lr, "weight_decay": dates.WEIGHT_DECAY})
    for name, logit in zip(network.global_names, network.globals, strict=True):
        groups.append({"params": [logit], "lr": physics.parameters[name].lr or physics.lr, "weight_decay": 0.0})
    return [*groups, {"params": list(network.baseline), "lr": physics.lr, "weight_decay": 0.0}]
