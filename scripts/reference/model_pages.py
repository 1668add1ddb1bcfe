"""The pages of the `model.*` keys, and of the `physics.*` keys with the process models."""

import inspect
import pkgutil
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import is_dataclass
from typing import Any

from pydantic import PositiveInt

from hybridcast.commands import blend
from hybridcast.core.settings import Settings
from hybridcast.layers.stack import TransformerConfig
from hybridcast.models.series import Framing
from hybridcast.models.unet import Levels
from hybridcast.models.vision import Patching
from hybridcast.tasks.hybrid.parameters import HybridSettings
from hybridcast.tasks.hybrid.plan import PROCESSES
from scripts.reference.comments import descriptions_of
from scripts.reference.keys import Group, Key, groups_of, inner_keys, keys_of_fields, keys_of_function, written
from scripts.reference.markdown import link_to_heading, page, paragraph, table
from scripts.reference.runs import CONF, composed, network_runs
from scripts.reference.values import joined

MODELS = """
This page lists the `model.*` keys of every model. The defaults suit most data, so you will seldom need more than
`model.width`, `model.depth` and `model.dropout`. To choose a model, read docs/models.md. For the equations, read
docs/networks.md.

A size that is `null` follows from the data, and a run's `config.yaml` shows the value that it got.
`model=linear` and `model=trees` have no keys of their own. Some defaults change with `model.summaries=false` or
`model.levels=[]`, and `--cfg job` prints them.
"""
PHYSICS = """
This page lists the `physics.*` keys of `model=hybrid`, and then what each built-in process model takes and gives. A
parameter of these tables is set with the keys of `physics.parameters`, as in `physics.parameters.fc.kind=global`.
"""
TITLES = {
    TransformerConfig: "Transformers",
    Framing: "Series",
    Patching: "Patches of maps",
    Levels: "Convolutional levels",
}
# The keys that a task reads for the networks of a group, with the presets that describe them.
TASK_KEYS = {Framing: ("copies", PositiveInt, "_framing.yaml"), Levels: ("climatology", bool, "_levels.yaml")}


def settings_key(name: str) -> Key:
    return next(key for key in keys_of_fields(Settings, "") if key.name == name)


def models_page() -> str:
    runs = {run.label: run.config for run in network_runs()}
    model = settings_key("model")
    usual = {run.label: run.config for run in network_runs() if run.is_usual}
    groups = [Group("Every model", model.description, inner_keys(model), usual), *_network_groups()]
    rows = [(at, ", ".join(link_to_heading(each.title) for each in groups[1:] if at in each.runs)) for at in runs]
    network = Key("model.network", descriptions_of(HybridSettings)["network"])
    networks = Key("model.networks", descriptions_of(blend)["DEFAULT_NETWORKS"], list[str] | dict[str, Any] | None)
    for preset, key in {"hybrid": network, "auto": networks}.items():
        run = {preset: composed(f"model={preset} data=series")}
        groups.append(Group(f"`{preset}`", f"This key is taken by `model={preset}`.", [key], run))
        rows.append((f"`{preset}`", link_to_heading(f"`{preset}`")))
    return page("Keys of each model", MODELS, table(("`model=`", "Its keys"), rows), *written(groups))


def _network_groups() -> Iterator[Group]:
    """Yield a group for each dataclass of keys that networks share, and then for the networks' own arguments."""
    users = defaultdict(dict, {shared: {} for shared in TITLES})
    for run in network_runs():
        for declaration in (*run.signature.groups.values(), run.signature.network):
            users[declaration][run.label] = run.config
    for declaration, runs in users.items():
        keys = keys_of_function(declaration, "model.", skip=0 if is_dataclass(declaration) else 1)
        keys = [key for key in keys if not is_dataclass(key.annotation)]
        if declaration in TASK_KEYS:
            name, annotation, file = TASK_KEYS[declaration]
            keys.append(Key(f"model.{name}", descriptions_of(CONF / file)[name], annotation))
        if keys:
            title = TITLES.get(declaration, next(iter(runs)))
            yield Group(title, f"These keys are taken by {joined(runs)}.", keys, runs)


def physics_page() -> str:
    groups = groups_of(settings_key("physics"), {"hybrid": composed("model=hybrid data=series")})
    processes = (block for name in PROCESSES for block in _process(name))
    return page("Keys of hybrid models", PHYSICS, *written(list(groups)), *processes)


def _process(name: str) -> Iterator[str]:
    process = pkgutil.resolve_name(PROCESSES[name])
    preset = composed(f"model=hybrid physics={name} data=series")["physics"]["parameters"]
    yield f"## `physics={name}`"
    yield from map(paragraph, inspect.getdoc(process).split("\n\n"))
    quantities = {"forcing": process.forcings, "state": process.states, "output": process.outputs}
    yield table(
        ("Quantity", "Role", "Meaning", "Unit", "Also found as"),
        [
            (f"`{key}`", role, each.long_name, each.unit, ", ".join(map(_alias, each.aliases)))
            for role, declared in quantities.items()
            for key, each in declared.items()
        ],
    )
    rows = []
    for key, each in process.parameters.items():
        values = {"kind": "global", "default": each.default, "lower": each.lower, "upper": each.upper}
        values |= preset.get(key, {})
        numbers = f"{values['default']:g}", f"{values['lower']:g} to {values['upper']:g}"
        rows.append((f"`{key}`", each.long_name, each.unit, *numbers, f"`{values['kind']}`"))
    yield table(("Parameter", "Meaning", "Unit", "Default", "Bounds", "Kind"), rows)


def _alias(alias: str | tuple[str, ...]) -> str:
    return f"`{alias}`" if isinstance(alias, str) else f"the mean of {joined(f'`{each}`' for each in alias)}"
