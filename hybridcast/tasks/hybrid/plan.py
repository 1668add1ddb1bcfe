"""The `physics.*` settings, checked against the process model and completed with what it declares."""

import inspect
import logging
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.physics_settings import ParameterSettings, PhysicsSettings
from hybridcast.core.registry import resolve
from hybridcast.core.settings import Settings
from hybridcast.physics.function import process_of
from hybridcast.physics.process import CALENDAR, Forcing, Output, Parameter, Process

log = logging.getLogger(__name__)
PROCESSES = {
    "q10": "hybridcast.physics.carbon:Q10",
    "flux_partition": "hybridcast.physics.carbon:FluxPartition",
    "lasslop": "hybridcast.physics.carbon:Lasslop",
    "hbv": "hybridcast.physics.hbv:HBV",
    "hbv_corrected": "hybridcast.physics.hbv:CorrectedHBV",
    "soil_carbon": "hybridcast.physics.soil:SoilCarbon",
    "aquifer": "hybridcast.physics.aquifer:Aquifer",
}
SITE = "site"
STATICS = "statics"  # Among predictors, it stands for all the statics that the process model doesn't use.
BUILT_IN = (*CALENDAR, SITE)
DATE = "date"  # A predictor too, unless the run has a variable of that name.
WEIGHT = Parameter(0.5, 0.0, 1.0, "1", "weight in a forcing, relative to the others'")


def new_process(physics: PhysicsSettings) -> Process:
    if physics.kind is None:
        presets = ", ".join(f"physics={name}" for name in PROCESSES)
        raise UserError(f"model=hybrid needs a process model. Add {presets}, or physics.kind=module.Class.")
    kind = resolve("physics.kind", physics.kind, PROCESSES)
    if inspect.isfunction(kind):
        try:
            kind = process_of(kind)
        except ValueError as error:
            raise UserError(f"physics.kind={physics.kind}: {error}.") from error
    if not (isinstance(kind, type) and issubclass(kind, Process) and hasattr(kind, "step")):
        raise UserError(
            f"physics.kind={physics.kind} must be a subclass of hybridcast.physics.Process with a step(), or a "
            "function."
        )
    names = [*kind.forcings, *kind.parameters, *kind.states, *kind.outputs, *BUILT_IN, "time"]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise UserError(f"physics.kind={physics.kind} uses {listing(repeated)} twice, or it is reserved. Rename it.")
    process = kind()
    if weights := {weight_name(each): WEIGHT for variables in mixes(physics).values() for each in variables}:
        process.parameters = {**process.parameters, **weights}
    return process


def mixes(physics: PhysicsSettings) -> dict[str, list[str]]:
    """Return the variables of each forcing that is a weighted mean of several."""
    return {name: each for name, each in physics.variables.items() if name in physics.weights and len(each) > 1}


def weight_name(variable: str) -> str:
    return f"weight_of_{variable}"


def split_predictor(predictor: str, variables: Collection[str] = ()) -> tuple[str, int]:
    """Split `name:N`, which is a variable's mean over the last N steps, into the name and N."""
    name, _, steps = predictor.rpartition(":")
    return (name, int(steps)) if name and steps.isdecimal() and predictor not in variables else (predictor, 1)


def completed(settings: Settings, in_files: Callable[[], list[str]]) -> Settings:
    """Write out every binding, bound and predictor, so that a checkpoint depends on no default.

    `in_files` returns the names of the data's variables. It is called only for what the `data.*` keys don't name.
    """
    physics, process = settings.physics, new_process(settings.physics)
    if settings.data.horizon != 0 and settings.data.diagnostics:
        raise UserError(
            "A hybrid model learns from the past of all that it predicts. Move data.diagnostics to targets."
        )
    bindable = [*process.forcings, *process.outputs, *process.states]
    _refuse_unknown("physics.weights", physics.weights, process.forcings)
    _refuse_unknown("physics.variables", physics.variables, bindable)
    _refuse_unknown("physics.units", physics.units, bindable)
    variables = _bind_outputs(physics, process, settings.data.targets, in_files)
    data = _including(settings.data, "targets", [name for (name,) in variables.values()])
    for name, forcing in process.forcings.items():
        variables[name] = _bind_forcing(physics, name, forcing, data, in_files)
        data = _including(data, "statics" if forcing.static else "forcings", variables[name])
    by_product = partial(_by_product, data=data, in_files=in_files)
    data = data.model_copy(update={"inputs": by_product(data.inputs), "forcings": by_product(data.forcings)})
    physics = physics.model_copy(update={"variables": {name: by_product(each) for name, each in variables.items()}})
    parameters = _parameters(physics, data, by_product)
    known = [*data.targets, *data.inputs, *data.forcings, *data.statics]
    needed = {each for name in process.forcings for each in physics.variables[name]}
    for parameter in parameters.values():
        used = [split_predictor(predictor, known)[0] for predictor in parameter.predictors or ()]
        if leaked := set(used) & set(data.targets):
            raise UserError(f"{listing(leaked)} is a target, so it can't be a predictor: it would show the answer.")
        role = "statics" if parameter.kind == "site" else "inputs" if data.horizon == 0 else "forcings"
        if DATE in used and DATE not in known and data.horizon != 0:
            raise UserError(f"The predictor {DATE} says nothing of days after training, so a forecast can't use it.")
        data = _including(data, role, set(used) - {*BUILT_IN, DATE})
        needed |= set(used)
    if data.horizon != 0 and (unknown := sorted(needed & set(data.inputs))):
        raise UserError(
            f"The process model or its parameters need {listing(unknown)} over the horizon, and data.inputs are known "
            "only up to a forecast's start. Move that to data.forcings."
        )
    physics = physics.model_copy(update={"parameters": parameters, "predictors": None})
    _warn_of_confounding(physics, process)
    if process.caveat:
        log.warning(process.caveat)
    return settings.model_copy(update={"physics": physics, "data": data})


def _parameters(
    physics: PhysicsSettings, data: DataSettings, by_product: Callable[[list[str]], list[str]]
) -> dict[str, ParameterSettings]:
    """Return the settings of all parameters, the forcings' weights included, with their bounds and predictors."""
    process = new_process(physics)
    _refuse_unknown("physics.parameters", physics.parameters, process.parameters)
    weights = {weight_name(each): physics.weights[name] for name, mixed in mixes(physics).items() for each in mixed}
    driving = {name for forcing in process.forcings for name in physics.variables[forcing]}
    parameters = {}
    for name, declared in process.parameters.items():
        chosen = _with_bounds(name, (weights | physics.parameters).get(name, ParameterSettings()), declared)
        if name in weights and (chosen.lower or 0) < 0:
            raise UserError(f"The lower bound of {name} is {chosen.lower:g}, and a weight can't be negative.")
        predictors = _predictors(name, chosen, physics, data, driving)
        parameters[name] = chosen.model_copy(update={"predictors": predictors and by_product(predictors)})
    kinds = {parameter.kind for parameter in parameters.values()}
    if kinds <= {"fixed"}:
        raise UserError("Every one of physics.parameters is fixed, so nothing would be learnt. Make one global.")
    if physics.components > 1 and not kinds & {"site", "neural"}:
        raise UserError(
            f"physics.components={physics.components}: components differ only in their site and neural parameters, "
            "and there are none. Give some of physics.parameters such a kind, or set physics.components=1."
        )
    return parameters


def _by_product(names: list[str], data: DataSettings, in_files: Callable[[], list[str]]) -> list[str]:
    """Spell out the variables, or predictors, that several forcing products have: `prcp:4` as `prcp_daymet:4`, …"""
    products = data.options.get("product")
    if not isinstance(products, list) or len(products) < 2:
        return names
    spelled_out = []
    for each in names:
        name, _ = split_predictor(each)
        members = [member for product in products if (member := f"{name}_{product}") in in_files()]
        spelled_out += [member + each.removeprefix(name) for member in members] or [each]
    return list(dict.fromkeys(spelled_out))


def _refuse_unknown(key: str, given: Iterable[str], choices: Collection[str]) -> None:
    for name in given:
        if name not in choices:
            raise UserError(f"{key} names {name}, which the process model lacks. {did_you_mean(name, choices)}")


def _including(data: DataSettings, role: str, names: Iterable[str]) -> DataSettings:
    """Give this role to those of the names that have none yet."""
    new = set(names) - {*data.targets, *data.inputs, *data.forcings, *data.statics}
    return data.model_copy(update={role: [*getattr(data, role), *sorted(new)]})


def _find(name: str, aliases: tuple[Any, ...], among: Iterable[str]) -> list[str]:
    """Return the variables that go by the name or, failing that, by its first alias to be found, in any letter case."""
    by_lower = {each.lower(): each for each in among}
    for alias in (name, *aliases):
        wanted = [each.lower() for each in ([alias] if isinstance(alias, str) else alias)]
        if all(each in by_lower for each in wanted):
            return [by_lower[each] for each in wanted]
    return []


def _built_in_aliases(name: str) -> tuple[Any, ...]:
    """Give the aliases that the built-in process models have for a forcing or an output of this name."""
    built_in = [resolve("physics.kind", kind, PROCESSES) for kind in PROCESSES]
    declared: list[Mapping[str, Forcing | Output]] = [{**each.forcings, **each.outputs} for each in built_in]
    return tuple(alias for each in declared if name in each for alias in each[name].aliases)


def observed_outputs(physics: PhysicsSettings, names: list[str]) -> list[str]:
    """Return the data's variables that have an output's name, or that `physics.variables` joins to one."""
    outputs = new_process(physics).outputs.items()
    return [
        each for name, output in outputs for each in physics.variables.get(name) or _find(name, output.aliases, names)
    ]


def _bind_outputs(
    physics: PhysicsSettings, process: Process, targets: list[str], in_files: Callable[[], list[str]]
) -> dict[str, list[str]]:
    """Return the variable that each scored output or state stands for. With no `targets`, look in the files."""
    among = targets or ([] if physics.variables.keys() >= process.outputs.keys() else in_files())
    variables = {
        name: found
        for name, output in process.outputs.items()
        if (found := physics.variables.get(name) or _find(name, output.aliases, among))
    }
    # States and the built-in aliases bind only variables that are still unbound. Otherwise a variable could become a
    # target unasked.
    for name, state in process.states.items():
        unbound = [target for target in targets if [target] not in (*variables.values(), *physics.variables.values())]
        if found := physics.variables.get(name) or _find(name, state.aliases, unbound):
            variables[name] = found
    wanting = set(targets if variables.keys() & process.outputs.keys() else among).difference(*variables.values())
    for name in process.outputs:
        if name not in variables and (found := _find(name, _built_in_aliases(name), wanting)):
            variables[name] = found
    for name, found in variables.items():
        if len(found) > 1:
            raise UserError(f"physics.variables.{name} names {listing(found)}. An output is one variable.")
        if targets and found[0] not in targets:
            raise UserError(f"physics.variables.{name}={found[0]} is no target. Add it to data.targets.")
    unbound = [name for name in targets if [name] not in variables.values()]
    if unbound or not variables:
        target, named = (unbound[0], f"the target {unbound[0]}") if unbound else ("VARIABLE", "the target")
        output = next((name for name in process.outputs if name not in variables), "OUTPUT")
        raise UserError(
            f"No output of physics={physics.kind} ({listing(process.outputs)}), and no state, is named like {named}. "
            f"Join them, as in physics.variables.{output}={target}, or change data.targets."
        )
    return variables


def _bind_forcing(
    physics: PhysicsSettings, name: str, forcing: Forcing, data: DataSettings, in_files: Callable[[], list[str]]
) -> list[str]:
    """Return the variables whose mean is this forcing. Those that the settings list come before the files' others."""
    listed = [*data.forcings, *data.inputs, *data.statics]
    found = physics.variables.get(name, [])
    for aliases in (forcing.aliases, _built_in_aliases(name)):
        found = found or _find(name, aliases, listed) or _find(name, aliases, set(in_files()) - set(data.targets))
    if not found:
        raise UserError(
            f"physics={physics.kind} needs the forcing {name} ({forcing.unit}), and the data has none of that "
            f"name. Say which it is with physics.variables.{name}=VARIABLE. {did_you_mean(name, in_files())}"
        )
    if leaked := set(found) & set(data.targets):
        raise UserError(f"physics.variables.{name} names the target {listing(leaked)}. Give a forcing.")
    return found


def _with_bounds(name: str, chosen: ParameterSettings, declared: Parameter) -> ParameterSettings:
    default = declared.default if chosen.default is None else chosen.default
    lower = declared.lower if chosen.lower is None else chosen.lower
    upper = declared.upper if chosen.upper is None else chosen.upper
    key = f"physics.parameters.{name}"
    if not lower <= default <= upper:
        raise UserError(f"{key}.default={default:g} lies outside its bounds, {lower:g} to {upper:g}. Change either.")
    if chosen.kind != "fixed" and default in (lower, upper):
        raise UserError(
            f"{key}.default={default:g} lies on a bound, from where it could never move. Start it between "
            f"{lower:g} and {upper:g}, or keep it there with {key}.kind=fixed."
        )
    return chosen.model_copy(update={"default": default, "lower": lower, "upper": upper})


def _predictors(
    name: str, chosen: ParameterSettings, physics: PhysicsSettings, data: DataSettings, driving: set[str]
) -> list[str] | None:
    """Return a parameter's predictors: by default, all that the run reads and the process model doesn't."""
    if chosen.kind in ("global", "fixed"):
        return None
    statics = [each for each in data.statics if each not in driving]
    site = [SITE] if data.identify_sites else []
    named = chosen.predictors or (physics.predictors if chosen.kind == "neural" else None) or []
    if STATICS not in (*data.inputs, *data.forcings, *data.statics):
        named = list(dict.fromkeys(each for word in named for each in (statics if word == STATICS else [word])))
    if chosen.kind == "site":
        varying = {*data.inputs, *data.forcings, *CALENDAR, DATE} - {*data.statics}
        if moving := [each for each in named if split_predictor(each)[0] in varying]:
            raise UserError(
                f"physics.parameters.{name} is one value a site, and its predictor {listing(moving)} varies in time. "
                f"Give it statics, or set physics.parameters.{name}.kind=neural."
            )
        return named or statics + site or [SITE]
    known_ahead = data.inputs + data.forcings if data.horizon == 0 else data.forcings
    series = [each for each in known_ahead if each not in driving]
    season = ["time_of_year"] if data.calendar else []  # The time of day would mimic the forcings.
    if not (predictors := named or series + statics + season + site):
        raise UserError(f"Nothing is left to predict {name} from. Name some variables in physics.predictors.")
    return predictors


def _warn_of_confounding(physics: PhysicsSettings, process: Process) -> None:
    driving = {
        each for name, forcing in process.forcings.items() for each in physics.variables[name] if not forcing.static
    }
    shared = {
        name: found
        for name, parameter in physics.parameters.items()
        if (found := driving & {split_predictor(each, driving)[0] for each in parameter.predictors or ()})
    }
    if shared:
        log.warning(
            f"The process model's forcings also feed the network: {listing(sorted(set().union(*shared.values())))}, "
            f"for {listing(shared)}. The network can then take over their effect, so the parameters may not be "
            "identifiable, however good the fit."
        )
