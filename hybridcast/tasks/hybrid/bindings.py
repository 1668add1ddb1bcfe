"""The data's variables as a process model's forcings and outputs: converting them, and checking their values."""

import math
from collections.abc import Collection, Mapping
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from hybridcast.core.categories import is_word
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError
from hybridcast.core.periods import time_method
from hybridcast.core.physics_settings import PhysicsSettings
from hybridcast.core.units import Conversion, conversion, rescaling
from hybridcast.data.info import DatasetInfo
from hybridcast.data.scaling import fill_forward
from hybridcast.data.store import ArrayStore
from hybridcast.physics.process import ANY_UNIT, Forcing, Process, Quantity, Values
from hybridcast.tasks.hybrid.plan import mixes, weight_name

# In °C, all water, soil and air in a process model lies within these limits, and any value in kelvins lies above them.
CELSIUS = (-100.0, 120.0)
LEAST_WEIGHT = 1e-6


class Bindings:
    """The data's variables as a process model's forcings, in its own units, and its outputs as the targets."""

    def __init__(self, process: Process, info: DatasetInfo, physics: PhysicsSettings, data: DataSettings) -> None:
        self.process, self.info, self.physics, self.data = process, info, physics, data
        self.variables, self.mixes = physics.variables, mixes(physics)
        self._check_step()
        declared: dict[str, Quantity] = {**process.forcings, **process.outputs, **process.states}
        self.conversions = {
            (name, variable): self._conversion(name, variable, declared[name])
            for name, variables in self.variables.items()
            for variable in variables
        }
        outputs = {found[0]: name for name, found in self.variables.items() if name not in process.forcings}
        self.scored = [outputs[target] for target in info.roles.targets]

    def _check_step(self) -> None:
        if (seconds := self.process.step_seconds) not in (None, self.info.time_axis.seconds):
            raise UserError(
                f"physics={self.physics.kind} needs steps of {seconds} s, and the data's are "
                f"{self.info.time_axis.span()}. Coarsen finer data with data.step={seconds}s."
            )
        if (longest := self.process.longest_step_seconds) and self.info.time_axis.duration > longest:
            raise UserError(
                f"physics={self.physics.kind} needs steps of at most {longest} s, and the data's are "
                f"{self.info.time_axis.span()}. Give finer data, or choose another process model."
            )

    def _unit(self, name: str, variable: str) -> str:
        return self.physics.units.get(name) or self.info.units(variable)

    def _conversion(self, name: str, variable: str, wanted: Quantity) -> Conversion:
        unit = self._unit(name, variable)
        if any(map(is_word, self.info.statistics[variable].classes)):
            raise UserError(f"{variable} is a category, and the process model's {name} is a number. Choose another.")
        return self._between(unit, name, variable, wanted) if unit and wanted.unit != ANY_UNIT else Conversion()

    def _between(self, unit: str, name: str, variable: str, wanted: Quantity) -> Conversion:
        """Convert from a variable's unit to that of the process model."""
        data = self.data
        found = conversion(unit, wanted.unit or "1", self.info.time_axis.duration, wanted.substance)
        if found is None:
            by_area = (
                " For a discharge, give the catchment's area in km² as data.area." if rescaling(unit, "m3 s-1") else ""
            )
            raise UserError(
                f"{variable} is in {unit}, which can't be converted to the {wanted.unit} of the process model's "
                f"{name}. Convert it, choose another with physics.variables.{name}, or state its true unit with "
                f"physics.units.{name}.{by_area}"
            )
        summed = data.coarsen.get(variable) or time_method(self.info.attributes[variable])
        if found.per_step and data.step and summed != "sum":
            raise UserError(
                f"{variable} is in {unit} a step, so data.step must add it up. Set data.coarsen.{variable}=sum."
            )
        unstated = summed == "sum" and not self.info.units(variable) and variable not in data.coarsen
        as_rate = conversion("mm", unit, self.info.time_axis.duration, "water") if unstated and data.step else None
        if as_rate and as_rate.per_step and not math.isclose(as_rate.scale, 1):
            raise UserError(
                f"{variable} is in {unit}, and by its name data.step would add it up. Set data.coarsen.{variable}=mean."
            )
        return found

    def forcings(self, raw: Values) -> tuple[Values, Tensor]:
        """Convert the variables' (batch, time) values to forcings with no gaps, and mark where any had a gap."""
        forcings, gaps = {}, []
        for name, forcing in self.process.forcings.items():
            values = self._stacked(name, raw).nanmean(0) if name in self.mixes else self._stacked(name, raw).mean(0)
            gaps.append(values.isnan())
            if forcing.missing is None:
                forcings[name] = fill_forward(values).nan_to_num(self._training_mean(name))
            else:
                forcings[name] = values.nan_to_num(forcing.missing)
        return forcings, torch.stack(gaps).any(0) if gaps else torch.tensor(False)

    def mixed(self, raw: Values, forcings: Values, parameters: Values) -> Values:
        """Return the forcings that are weighted means, each over those of its variables that have a value."""
        means = {}
        for name, variables in self.mixes.items():
            departures = self._stacked(name, raw) - forcings[name]
            weights = [
                parameters[weight_name(variable)] * departure.isfinite()
                for variable, departure in zip(variables, departures, strict=True)
            ]
            shift = reduce(torch.add, map(torch.mul, weights, departures.nan_to_num(0.0)))
            means[name] = forcings[name] + shift / reduce(torch.add, weights).clamp_min(LEAST_WEIGHT)
        return means

    def _stacked(self, name: str, raw: Values) -> Tensor:
        return torch.stack([self._converted(name, each, raw[each]) for each in self.variables[name]])

    def targets(self, results: Values) -> Tensor:
        """Convert the process model's outputs to (batch, time, target) values in the files' units."""
        pairs = [(results[name], self.conversions[name, self.variables[name][0]]) for name in self.scored]
        return torch.stack([(values - each.offset) / each.scale for values, each in pairs], dim=2)

    def at_sites(self, results: Values, site: Tensor) -> Values:
        """Give the standardised outputs the mean and deviation of each sample's site, or typical ones at a new site."""
        results, info = dict(results), self.info
        for channel, (name, target) in enumerate(zip(self.scored, info.roles.targets, strict=True)):
            if name in self.process.outputs and self.process.outputs[name].standardised:
                spreads = info.site_spreads[:, channel]
                deviations = np.append(spreads, np.median(spreads)) * info.statistics[target].std
                mean, deviation = (
                    results[name].new_tensor(each)[site, None]
                    for each in (info.climatology.mean[:, channel], deviations)
                )
                results[name] = self._converted(name, target, mean + deviation * results[name])
        return results

    def _converted(self, name: str, variable: str, values: Tensor) -> Tensor:
        each = self.conversions[name, variable]
        return values * each.scale + each.offset

    def _training_mean(self, name: str) -> float:
        variable = self.variables[name][0]
        statistics = self.info.statistics[variable]
        typical = statistics.build_transform().inverse(torch.tensor(statistics.mean))
        return float(self._converted(name, variable, typical))

    def check(self, store: ArrayStore, training: bool) -> None:
        """Refuse a store's forcings if their values can't be right."""
        roles = store.index.roles
        varying = {name: store.values[:, channel] for channel, name in enumerate(roles.varying)}
        statics = {name: store.index.statics[:, channel] for channel, name in enumerate(roles.statics)}
        self.check_values(varying | statics, training)

    def check_values(self, by_variable: Mapping[str, np.ndarray], training: bool) -> None:
        """Refuse forcings whose values can't be right."""
        for name, forcing in self.process.forcings.items():
            for variable in self.variables[name]:
                if not np.isnan(values := by_variable[variable]).all():
                    self._check_range(name, variable, forcing, np.nanmin(values), np.nanmax(values), training)

    def check_names(self, diagnostics: Collection[str]) -> None:
        """Refuse a target that has the name of one of the quantities that are written beside the targets."""
        for name in self.info.roles.targets:
            if name in diagnostics:
                raise UserError(
                    f"The target {name} has the name of something else in the process model. Rename either."
                )

    def _check_range(self, name: str, variable: str, forcing: Forcing, low: float, high: float, training: bool) -> None:
        possible = CELSIUS if forcing.unit == "degC" else (-np.inf, np.inf)
        lower = possible[0] if forcing.lower is None else forcing.lower
        upper = possible[1] if forcing.upper is None else forcing.upper
        least, most = self._converted(name, variable, torch.tensor([low, high])).tolist()
        if least < lower or most > upper:
            reason = f"lies from {lower:g} to {upper:g}"
        elif training and forcing.reaches is not None and most < forcing.reaches:
            reason = f"gets to at least {forcing.reaches:g} in any record"
        else:
            return
        unit = self._unit(name, variable)
        remedy = f"State its true unit with physics.units.{name}=UNIT" if training else "Give it in training's unit"
        raise UserError(
            f"{variable} runs from {low:g} to {high:g} {unit or 'with no unit stated'}, which can't be right: {name} "
            f"{reason} {forcing.unit}. {remedy}, or mark its fill values as missing."
        )
