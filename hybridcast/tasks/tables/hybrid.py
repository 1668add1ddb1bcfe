"""A hybrid model of a table: a process model without states, whose parameters may depend on each row's predictors."""

import inspect
import logging
import math
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from hybridcast.core.errors import UserError, listing
from hybridcast.core.physics_settings import ParameterSettings, PhysicsSettings
from hybridcast.core.settings import ModelSettings, Settings
from hybridcast.core.units import Conversion, conversion
from hybridcast.data.tables.columns import (
    checked_roles,
    likely_predictors,
    named_predictors,
    note_choice,
    with_predictors,
)
from hybridcast.data.tables.samples import Rows, TableInfo
from hybridcast.data.tables.source import table_source
from hybridcast.io.tables.samples import SampleTable
from hybridcast.io.tables.table import plain_names
from hybridcast.models.layouts import TableLayout
from hybridcast.physics.process import ANY_UNIT, CALENDAR, Process, Quantity, Values, methods_of
from hybridcast.tasks.hybrid.bindings import Bindings
from hybridcast.tasks.hybrid.parameters import Parameters, bounded, logit_of_default, network_factory
from hybridcast.tasks.hybrid.plan import completed, new_process, observed_outputs
from hybridcast.tasks.hybrid.simulation import run_process
from hybridcast.tasks.hybrid.task import build_penalty, hybrid_parameter_groups
from hybridcast.tasks.tables.features import Features
from hybridcast.tasks.tables.task import FeatureNetwork, TableTask, with_gradient_of

log = logging.getLogger(__name__)
PROCESS = "process"


def check_timeless(physics: PhysicsSettings) -> None:
    """Refuse a process model that needs time or sites, and the `physics.*` keys that do."""
    process = new_process(physics)
    needs = [
        *process.states,
        *(name for each in methods_of(process) for name in inspect.signature(each).parameters if name in CALENDAR),
    ]
    needs += [name for name, output in process.outputs.items() if output.standardised]
    if needs:
        raise UserError(
            f"physics.kind={physics.kind} needs series in time for its {listing(needs)}, and a table's rows have no "
            "time. Give a process model without states, or use data=series."
        )
    if physics.components > 1 or physics.weights:
        raise UserError("physics.components and physics.weights are for series. With a table, leave them out.")


def completed_for_table(settings: Settings, table: SampleTable) -> Settings:
    """Bind the process model to the table's columns, and write out the roles and each parameter's predictors.

    Naming some columns in `data.forcings` alone doesn't stop the other columns from becoming predictors.
    """
    data, physics, names = settings.data, settings.physics, list(plain_names(table.headers))
    # A row is its own site, so the two kinds of predicted parameter are one.
    parameters = {
        name: each.model_copy(update={"kind": "neural"}) if each.kind == "site" else each
        for name, each in physics.parameters.items()
    }
    physics = physics.model_copy(update={"parameters": parameters})
    observed = observed_outputs(physics, names)
    data = data.model_copy(update={"targets": data.targets or observed, "calendar": False})
    source, is_named = table_source(data), bool(data.inputs or data.statics)
    chosen, reasons = ([], {}) if is_named else likely_predictors(table, source)
    outputs = set(map(table.find, observed))
    reasons |= {name: "an output of the process model" for name in chosen if table.find(name) in outputs}
    listed = [*(physics.predictors or ()), *(name for each in parameters.values() for name in each.predictors or ())]
    driving = [name for each in physics.variables.values() for name in each if name not in observed]
    named = [*named_predictors(data), *driving, *(name for name in listed if name != "statics")]
    spelled = {table.require("physics.predictors", name) for name in named}
    chosen = [name for name in chosen if name not in reasons and table.find(name) not in spelled]
    data = with_predictors(data, [*named, *chosen])
    settings = completed(settings.model_copy(update={"data": data, "physics": physics}), lambda: names)

    predicting = {name for each in settings.physics.parameters.values() for name in each.predictors or ()}
    used = predicting.union(named, *settings.physics.variables.values())
    if not predicting:
        log.warning(
            "No parameter is predicted from the table's columns, so this is the process model alone. To change that, "
            f"add physics.parameters.{next(iter(settings.physics.parameters))}.kind=neural, say."
        )
    data = with_predictors(settings.data, [name for name in named_predictors(settings.data) if name in used])
    data = checked_roles(table, source, data)
    if lost := used - {*data.inputs, *data.targets}:
        raise UserError(
            f"The hybrid uses {listing(sorted(lost))}, which data.exclude names or another key spells otherwise."
        )
    if taken := [name for name in chosen if name in predicting]:
        note_choice(taken, {name: reason for name, reason in reasons.items() if name not in used})
    return settings.model_copy(update={"data": data})


class TableBindings(Bindings):
    """A table's columns as a process model's forcings and outputs. With no time step, no total becomes a rate."""

    def _between(self, unit: str, name: str, variable: str, wanted: Quantity) -> Conversion:
        found = conversion(unit, wanted.unit or "1", 1, wanted.substance)
        if found is None or found.per_step:
            raise UserError(
                f"{variable} is in {unit}, which can't be converted to the {wanted.unit} of the process model's "
                f"{name}. Convert it, choose another with physics.variables.{name}, or state its true unit with "
                f"physics.units.{name}."
            )
        return found

    def _check_step(self) -> None:
        """Accept any step that the equations assume, since their rates are converted by their units alone."""


class RowGroup(nn.Module):
    """One network, for the parameters that share their predictors and learning rate."""

    def __init__(self, members: dict[str, ParameterSettings], info: TableInfo, model: ModelSettings) -> None:
        super().__init__()
        first = next(iter(members.values()))
        self.members, self.lr = members, first.lr
        features = Features(info, first.predictors or ())
        self.network = FeatureNetwork(network_factory(model, TableLayout), features, len(members))

    def forward(self, values: Tensor) -> Values:
        """Predict each parameter as (copy, row), from the (row, predictor) values of all predictors."""
        logits = self.network(values).unbind(2)
        members = zip(logits, self.members.items(), strict=True)
        return {name: bounded(logit + logit_of_default(member), member) for logit, (name, member) in members}


class RowParameters(Parameters):
    """A process model's parameters for the rows of a table."""

    def __init__(self, process: Process, info: TableInfo, physics: PhysicsSettings, model: ModelSettings) -> None:
        super().__init__(process, physics, lambda members: RowGroup(members, info, model))

    def forward(self, values: Tensor) -> Values:  # type: ignore[override]
        return self.constants() | {name: each for group in self.groups for name, each in group(values).items()}


class TableHybridTask(TableTask):
    """A process model whose parameters are learned from a table. The baseline `process` is fitted alongside."""

    network: RowParameters
    # The penalty is weak here, since the global parameters would absorb whatever it kept the networks from explaining.
    sparsity = 0.007

    def __init__(self, info: TableInfo, settings: Settings) -> None:
        super().__init__(info, settings)
        physics = settings.physics
        self.process = process = new_process(physics)
        self.bindings = TableBindings(process, cast(Any, info), physics, settings.data)
        self.network = RowParameters(process, info, physics, settings.model)
        names = [*process.outputs, *process.parameters, *process.forcings]
        self.penalties = [build_penalty(*entry, names) for entry in physics.penalties.items()]
        self.diagnostics = {
            name: {"long_name": each.long_name or name} | ({} if each.unit == ANY_UNIT else {"units": each.unit})
            for group in (process.outputs, process.parameters)
            for name, each in group.items()
            if name not in self.bindings.scored
        }
        self.bindings.check_names(self.diagnostics)

    @property
    def required(self) -> tuple[str, ...]:
        needed = (name for name, forcing in self.process.forcings.items() if forcing.missing is None)
        return tuple(dict.fromkeys(variable for name in needed for variable in self.bindings.variables[name]))

    def check_values(self, values: np.ndarray, training: bool) -> None:
        self.bindings.check_values(dict(zip(self.info.roles.statics, values.T, strict=True)), training)

    def lacks_forcing(self, values: Tensor) -> Tensor:
        """Mark the (row, 1) rows that the process model can't be run on."""
        return values[:, [self.info.roles.statics.index(name) for name in self.required]].isnan().any(1, keepdim=True)

    def simulate(self, values: Tensor, parameters: Values) -> Values:
        """Return every quantity as (copy, row), from (row, predictor) values and parameters that broadcast to that."""
        forcings, _ = self.bindings.forcings(dict(zip(self.info.roles.statics, values.split(1, dim=1), strict=True)))
        given = {name: each[:, 0] for name, each in forcings.items()} | parameters
        shape = torch.broadcast_shapes((1, len(values)), *(each.shape for each in given.values()))
        # To the process model, each row of each copy is a series of one step.
        given = {name: each.expand(shape).reshape(-1, 1) for name, each in given.items()}
        results = run_process(self.bindings, given | {CALENDAR[0]: values.new_zeros(math.prod(shape), 1)}).results
        return {name: each.reshape(shape) for name, each in results.items()}

    def forward(self, values: Tensor) -> Tensor:
        results = self.simulate(values, self.network(values))
        targets = self.targets.within_bounds(self.bindings.targets(results))
        outputs = torch.cat([targets, *(results[name][..., None] for name in self.diagnostics)], dim=2).mean(0)
        return outputs.masked_fill(self.lacks_forcing(values), torch.nan)

    def process_alone(self, values: Tensor) -> Tensor:
        """Return the (row, target) values of the baseline `process`."""
        return self.bindings.targets(self.simulate(values, self.network.constants(baseline=True)))[0]

    def baselines(self, values: np.ndarray) -> dict[str, np.ndarray]:
        return {PROCESS: self.in_batches(self.process_alone, values)} | super().baselines(values)

    def loss(self, batch: Rows) -> Tensor:
        truth = batch.truth.masked_fill(self.lacks_forcing(batch.values), torch.nan)
        results = self.simulate(batch.values, self.network(batch.values))
        misfit = self.misfit(self.targets(self.bindings.targets(results)), truth)
        if not self.training:
            return misfit
        by_row = {name: each.reshape(-1, 1) for name, each in results.items()}
        baseline = self.misfit(self.targets(self.process_alone(batch.values)[None]), truth)
        return with_gradient_of(misfit + sum(each(by_row) for each in self.penalties), baseline + self.gate_penalty())

    def parameter_groups(self) -> list[dict[str, Any]]:
        return hybrid_parameter_groups(self, self.network)
