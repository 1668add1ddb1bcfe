"""Composing the networks of `model=auto`, each as the same command would with its preset in the place of `auto`."""

from itertools import product
from typing import Any

import hydra

from hybridcast.commands.composition import resolved
from hybridcast.commands.overrides import key_of
from hybridcast.core.differences import differences
from hybridcast.core.errors import UserError
from hybridcast.core.settings import AUTO, RIVAL_NAMES, Settings, parse

BUDGETS = ("max_steps", "max_epochs")


def with_networks(composed: dict[str, Any], overrides: list[str], config_name: str | None) -> dict[str, Any]:
    """Return the config with `model.networks` as a mapping from each preset to the settings in which it differs."""
    names = composed["model"].get("networks")
    if isinstance(names, dict):  # A run's own config.yaml has been composed again.
        return composed
    if not isinstance(names, list) or not names or any(name in (AUTO, *RIVAL_NAMES) for name in names):
        raise UserError(
            "model.networks must list the presets of networks, as in 'model.networks=[lstm,encoder]'. The key rivals "
            "chooses among linear and trees."
        )
    kept = [word for word in overrides if key_of(word) not in ("model", "model.networks")]
    # A key that took a plus may be among a network's own.
    words = [f"+{word}" if word.startswith("+model.") else word for word in kept]
    shared, networks = parse(Settings, composed), {}
    for name in names:
        # The limit on time is the whole run's, and leaves each network its own budget of steps.
        config = resolved(hydra.compose(config_name, [*words, f"model={name}", "++trainer.max_time=null"]))
        config["model"].pop("networks", None)  # An experiment may have set it.
        networks[name] = differences(parse(Settings, config), shared)
    return composed | {"model": composed["model"] | {"networks": networks}}


def drop_budgets(config: dict[str, Any], changed: str) -> None:
    """Remove the networks' own budgets from a blend's stored config, if the `changed` key sets one for all."""
    if config["model"]["kind"] == AUTO and changed.removeprefix("trainer.") in BUDGETS:
        for network, key in product(config["model"]["networks"].values(), BUDGETS):
            network.get("trainer", {}).pop(key, None)
