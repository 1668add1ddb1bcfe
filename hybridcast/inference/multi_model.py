"""An ensemble of several checkpoints."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from hybridcast.core.errors import UserError
from hybridcast.data.batches import Batch
from hybridcast.data.store import ArrayStore, Index
from hybridcast.data.windows import Windows, WindowSpec
from hybridcast.scores.distributions import MEMBER, QUANTILE, DistributionAxis, Members, PooledForecasts
from hybridcast.tasks.inflation import inflated_to_error
from hybridcast.tasks.maps import MapTask
from hybridcast.tasks.model import Model, Prediction
from hybridcast.tasks.rollout import RolloutTask
from hybridcast.tasks.window import WindowTask

log = logging.getLogger(__name__)


# Models can forecast together only if each of these is true of all of them or of none.
METHODS: dict[str, Callable[[Model], bool]] = {
    "forecasts step by step, from its own earlier steps": lambda model: isinstance(model.tasks[0], RolloutTask),
    "carries the states of a process model through time": lambda model: any(task.has_states for task in model.tasks),
}


def _traits(model: Model) -> dict[str, Any]:
    """List what models must share to take the same windows and give the same kind of forecast."""
    info, axis = model.info, model.distribution_axis
    return {f"data.{role}": names for role, names in info.roles.as_keys().items()} | {
        "data.rim": info.window.boundary,
        "data.legacy_reading": model.settings.data.legacy_reading if model.settings.data.step else None,
        "window": str(info.window),
        "time step": info.time_axis.span(),
        "grid": str(info.source.domain),
        "maps": [name for each in info.paired.values() for name in each.roles.names] or None,
        "quantiles": list(axis.labels) if axis and axis.dimension == QUANTILE else None,
    }


def _check_alike(models: Mapping[str, Model]) -> None:
    """Refuse models that differ in a trait, in a variable's units, or in how they go through time."""
    (first_name, first), *others = models.items()
    for name, model in others:
        refusal = f"{first_name} and {name} can't forecast together: they differ in their"
        for trait, value in _traits(model).items():
            if value != (expected := _traits(first)[trait]):
                raise UserError(
                    f"{refusal} {trait}, {expected} against {value}. "
                    "Give checkpoints that were trained with the same data settings."
                )
        if differing := first.info.other_units(model.info):
            variable, (first_units, units) = next(iter(differing.items()))
            raise UserError(
                f"{refusal} units of {variable}, {first_units or 'none'} against {units or 'none'}. "
                "Give checkpoints that were trained in one unit."
            )
        for method, is_true_of in METHODS.items():
            if is_true_of(first) != is_true_of(model):
                one, other = (first_name, name) if is_true_of(first) else (name, first_name)
                raise UserError(
                    f"{first_name} and {name} can't forecast together: {one} {method}, and {other} does not. "
                    "Give checkpoints of one kind of model, or run the command on each by itself."
                )


def _squared_errors(models: list[Model]) -> Tensor | None:
    """Return the models' mean (lead, target) squared error on validation.

    It is None unless every model is a deterministic model of maps whose checkpoint stores its errors.
    """
    tasks = [each for each in models if isinstance(each, MapTask) and not each.ensemble]
    errors = [task.fitted_spread[-1].cpu() for task in tasks if task.fitted_spread is not None]
    if len(errors) < len(models) or any(each.isnan().all() for each in errors):
        return None
    return torch.stack(errors).square().mean(0)


class MultiModelEnsemble(Model):
    """Several models whose members are pooled, or whose quantiles are averaged.

    The first model gives the settings, the climatology and the baselines.
    """

    def __init__(self, models: Mapping[str, Model]) -> None:
        _check_alike(models)
        self.models = list(models.values())
        first, *others = self.models
        trained_on = [segment for model in others for segment in model.info.segments_of("train")]
        self.info = replace(first.info, segments=(*first.info.segments, *trained_on))
        self.settings = first.settings
        if all(model.diagnostics == first.diagnostics for model in others):
            self.diagnostics = first.diagnostics
        self.averages = _traits(first)["quantiles"] is not None
        members = sum(len(model.distribution_axis.labels) if model.distribution_axis else 1 for model in self.models)
        pooled = DistributionAxis(MEMBER, tuple(range(members)), PooledForecasts if members == len(models) else Members)
        self.distribution_axis = first.distribution_axis if self.averages else pooled
        self.squared_errors = _squared_errors(self.models)
        if self.squared_errors is not None:
            log.warning("The checkpoints' forecasts are moved apart, to spread as far as they erred on validation.")

    @property
    def tasks(self) -> list[WindowTask]:
        return [task for model in self.models for task in model.tasks]

    def predict(self, batch: Batch) -> Prediction:
        sites = self.info.sites
        predictions = [model.predict(batch.with_sites_renumbered(sites, model.info.sites)) for model in self.models]
        realizations = self._combine([each.realizations for each in predictions])
        if self.squared_errors is not None and isinstance(first := self.models[0], MapTask):
            area, bounds = first.area.cpu(), first.targets.bounds.cpu()
            realizations = inflated_to_error(realizations, self.squared_errors, area, bounds)
        diagnostics = {
            name: self._combine([each.diagnostics[name] for each in predictions]) for name in self.diagnostics
        }
        return Prediction.from_realizations(self.distribution_axis, realizations, diagnostics)

    def _combine(self, realizations: list[Tensor]) -> Tensor:
        return torch.stack(realizations).mean(0) if self.averages else torch.cat(realizations)

    def window_for(self, horizon: int) -> WindowSpec:
        return self.models[0].window_for(horizon)

    def missing_forcing(self, batch: Batch) -> Tensor:
        return reduce(torch.logical_or, (model.missing_forcing(batch) for model in self.models))

    def prepare(self, store: ArrayStore, training: bool) -> None:
        for model in self.models:
            model.prepare(store, training)

    def prediction_windows(self, index: Index, windows: Windows) -> Windows:
        return self.models[0].prediction_windows(index, windows)
