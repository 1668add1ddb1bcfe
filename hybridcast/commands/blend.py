"""Composing the networks of `model=auto`, each by repeating the command with its recipe in place of `auto`."""

from copy import deepcopy
from itertools import product
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra

from hybridcast.commands.composition import resolved
from hybridcast.commands.overrides import as_words, flattened, forced, in_sections, key_of, set_value, value_at
from hybridcast.core.blend_keys import OWN_WINDOW, RECIPE_DATA, RECIPE_SECTIONS, RECIPE_TRAINER
from hybridcast.core.differences import differences
from hybridcast.core.errors import UserError, prefixed
from hybridcast.core.physics_settings import PhysicsSettings
from hybridcast.core.settings import AUTO, HYBRID, RIVAL_NAMES, Settings, parse

BUDGETS = ("max_steps", "max_epochs")
#: The networks to blend, as a list of presets or experiments such as `[lstm,encoder]`, or as a mapping from names to
#: their own settings. `null` takes those of `lstm`, `seq2seq` and `vit` that suit the data, or `vit_scalar` for series
#: from maps. Any other `model.*` key holds for every network that has it.
DEFAULT_NETWORKS = ["lstm", "seq2seq", "vit"]
FOR_SERIES_FROM_MAPS = ["vit_scalar"]
NO_NETWORKS = (
    "model.networks must name the presets or experiments of networks, as in 'model.networks=[lstm,encoder]'. The key "
    "rivals chooses among linear and trees."
)


def with_networks(composed: dict[str, Any], overrides: list[str], config_name: str | None) -> dict[str, Any]:
    """Return the config with `model.networks` mapping each name to the settings that differ from the blend's."""
    entries = _entries(composed["model"].get("networks"), composed)
    if all(value_at(own, "model.kind") and "recipe" not in own for own in entries.values()):
        return composed  # A run's own config.yaml has been composed again.
    shared, networks = parse(Settings, composed), {}
    for name, own in entries.items():
        with prefixed(f"model.networks.{name}"):
            keys = _own_keys(own, f"model.networks.{name}", overrides)
            config = _composed_network(own.get("recipe", name), keys, composed, overrides, config_name)
            networks[name] = _settled(parse(Settings, config), shared, own.get("seed", 0))
    window = _longest_window(shared, list(networks.values()))
    for name, network in networks.items():
        if network.data.history is None:
            networks[name] = network.model_copy(update={"data": network.data.model_copy(update=window)})
    composed = composed | {"data": composed["data"] | window}
    differing = {name: differences(own, parse(Settings, composed)) for name, own in networks.items()}
    return composed | {"model": composed["model"] | {"networks": differing}}


def _entries(given: Any, composed: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return each network's own keys by its name. In a mapping, null leaves one out."""
    if given is None:
        given = FOR_SERIES_FROM_MAPS if parse(Settings, composed).data.series else DEFAULT_NETWORKS
    if isinstance(given, list):
        given = {str(name): {} for name in given}
    entries = {str(name): own for name, own in given.items() if own is not None} if isinstance(given, dict) else {}
    if not entries:
        raise UserError(NO_NETWORKS)
    return {name: own if isinstance(own, dict) else {"recipe": own} for name, own in entries.items()}


def _own_keys(own: dict[str, Any], section: str, overrides: list[str]) -> dict[str, Any]:
    """Return a network's dotted keys. A budget on the command line replaces any that a file gave the network."""
    keys = dict(flattened({key: value for key, value in own.items() if key not in ("recipe", "seed")}))
    for key in keys:
        if key == "model" or not in_sections(key, (*RECIPE_SECTIONS, "trainer", "data")):
            raise UserError(f"{key} can't be set for one network. Its recipe names a preset or an experiment.")
    typed, budgets = set(map(key_of, overrides)), {f"trainer.{key}" for key in BUDGETS}
    replaced = {key for key in budgets if typed & budgets and f"{section}.{key}" not in typed}
    return {key: value for key, value in keys.items() if key not in replaced}


def _composed_network(
    recipe: Any, own: dict[str, Any], blend: dict[str, Any], overrides: list[str], config_name: str | None
) -> dict[str, Any]:
    """Compose the command with a model's preset or an experiment, and then the network's `own` keys."""
    presets = GlobalHydra.instance().config_loader().get_group_options
    group = "experiment" if recipe in presets("experiment") and recipe not in presets("model") else "model"
    words = [word for word in overrides if key_of(word) not in ("model", group)]
    words = [word for word in words if not in_sections(key_of(word), ["model.networks"])]
    # The time limit applies to the whole run, so each network keeps its own budget of steps.
    common: dict[str, Any] = {"trainer.max_time": None}
    if "horizon" in blend["data"]:  # Other keys of the recipe depend on the horizon.
        common["data.horizon"] = blend["data"]["horizon"]
    words += [f"{group}={recipe}", *as_words([common, own])]
    # The recipe may have a key that the blend lacks, or the other way round.
    config = resolved(hydra.compose(config_name, forced(words)))
    config["model"].pop("networks", None)  # An experiment may have set it.
    if group == "model":
        return config
    taken = deepcopy(blend) | {section: config[section] for section in RECIPE_SECTIONS if section in config}
    keys = [*(f"data.{key}" for key in RECIPE_DATA), *(f"trainer.{key}" for key in RECIPE_TRAINER), *own]
    for key in keys:
        if key.rpartition(".")[2] in (value_at(config, key.rpartition(".")[0]) or ()):
            set_value(taken, key, value_at(config, key))
    return taken


def _settled(own: Settings, shared: Settings, seed: Any) -> Settings:
    """Add a network's seed to the run's, so that a sweep varies them all, and clear `physics` except for hybrids."""
    if own.model.kind in (AUTO, *RIVAL_NAMES):
        raise UserError(NO_NETWORKS)
    if type(seed) is not int or seed < 0:
        raise UserError(f"seed={seed}: it is added to the run's seed, and should be a whole number, 0 or more.")
    physics = own.physics if own.model.kind == HYBRID else PhysicsSettings()
    return own.model_copy(update={"seed": (shared.seed + seed) % 2**32, "physics": physics})


def _longest_window(shared: Settings, networks: list[Settings]) -> dict[str, Any]:
    """Return the `data.*` keys that give the blend a past as long as any of its networks needs."""
    if all(getattr(each.data, key) == getattr(shared.data, key) for each, key in product(networks, OWN_WINDOW)):
        return {}
    from hybridcast.core.domain import Site
    from hybridcast.data.window_choice import SHORT_HISTORY
    from hybridcast.data.windows import WindowSpec

    given = [each.data for each in (shared, *networks)]
    given = [data.model_copy(update={"history": data.history or SHORT_HISTORY}) for data in given]
    # A horizon of None will come from an archive of forecasts. A forecast's past is the same for any horizon, so 1
    # stands in for it.
    given = [data.model_copy(update={"horizon": 1}) if data.horizon is None else data for data in given]
    longest = max(given, key=lambda data: WindowSpec.of(data, Site()).past)
    return {key: getattr(longest, key) for key in OWN_WINDOW}


def drop_budgets(config: dict[str, Any], changed: str) -> None:
    """Remove the networks' own budgets from a blend's stored config, if the `changed` key sets one for all."""
    if config["model"]["kind"] == AUTO and changed.removeprefix("trainer.") in BUDGETS:
        for network, key in product(config["model"].get("networks", {}).values(), BUDGETS):
            network.get("trainer", {}).pop(key, None)
