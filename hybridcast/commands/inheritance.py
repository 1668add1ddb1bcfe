"""The settings that a run takes from the checkpoint that `init_from` names, so that nobody retypes its architecture.

They are composed after the presets and before the experiment and the command's own words, which therefore win.
"""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore

from hybridcast.commands.composition import LATER_PRESETS, resolved
from hybridcast.commands.overrides import as_words, flattened, forced, key_of, pasteable, value_at
from hybridcast.core.data_settings import EVERY, DataSettings
from hybridcast.core.errors import UserError
from hybridcast.core.record import NETWORKS
from hybridcast.core.registry import Trust, checked, keywords
from hybridcast.core.settings import AUTO, HYBRID, LEVELLED, Settings, is_own_code, whole_window_keys

log = logging.getLogger(__name__)
DEFAULT_MODEL, DEFAULT_DATA = "vit", "demo"
# These `data.*` keys shape the network or its values. The keys about variables are inherited only if the targets are
# the same.
EMBEDDING_KEYS = ("calendar", "legacy_reading", "identify_sites", "size", "vocabulary", "max_tokens")
WINDOW_KEYS = (*EMBEDDING_KEYS, "history", "horizon", "warmup", "rim")
ROLE_KEYS = ("targets", "diagnostics", "inputs", "forcings", "statics")
BY_VARIABLE_KEYS = ("transform", "anomalies", "direct", "bounds")
VARIABLE_KEYS = (*ROLE_KEYS, "categories", *BY_VARIABLE_KEYS)
# The `model.*` keys that may follow from the data.
SIZED_KEYS = ("width", "copies", "patch", "gated", "level_depth", "shifts")
# The `TransformerConfig` fields in which a network can't differ from the one whose weights it takes.
BODY_KEYS = ("width", "depth", "heads", "rope", "norm", "feed_forward", "bias")


@contextmanager
def without_inheritance_notice() -> Iterator[None]:
    """Keep quiet while a run's config is composed ahead of time. The run gives the notice when it starts."""
    log.disabled = True
    try:
        yield
    finally:
        log.disabled = False


def with_parents_architecture(composed: dict[str, Any], overrides: list[str], hydra_config: Any) -> dict[str, Any]:
    """Return the config with the architecture of `init_from`.

    A command whose own network fits the weights is complete as it stands, and keeps its variables and outputs. A
    command that asks for another kind of model is returned as it is, and is refused when the weights are copied.
    """
    from hybridcast.tasks import checkpoint

    path = checkpoint.locate(str(composed["init_from"]), "init_from")
    parent = checkpoint.stored_settings(path)
    kind = parent.model.kind
    if kind == AUTO:
        example = pasteable(f"init_from={path.parent / NETWORKS / next(iter(parent.model.options['networks']))}")
        raise UserError(f"init_from={path} is a blend, which can't be fine-tuned. Give one of its networks: {example}")
    chose_preset = hydra_config.runtime.choices.get("model") not in (DEFAULT_MODEL, kind) and not is_own_code(kind)
    may_inherit = not chose_preset and hydra_config.job.config_name == "train"
    is_same_map_network = kind in LEVELLED and composed["model"].get("kind") == kind  # Perhaps by another preset.
    if is_same_map_network or (may_inherit and "summaries" in composed["model"]):
        overrides = [*recipe_words(parent, composed["model"], overrides), *overrides]
        composed = with_parents_sizes(resolved(hydra.compose(hydra_config.job.config_name, overrides)), parent)
    if fits(composed, parent):
        if may_inherit and not is_own_code(kind) and same_job(composed["data"], parent.data):
            inherited = embedding(parent, composed["data"], overrides)
            composed = with_parents_sizes(compose_over(inherited, kind, DEFAULT_DATA, overrides), parent)
        note_differences(composed, parent, overrides)
        return composed
    if not may_inherit:
        return composed
    source = DEFAULT_DATA if hydra_config.runtime.choices.get("experiment") else parent.data.source
    plain = compose_over({}, kind, source, overrides)
    if contradicts(plain, "model.kind", kind) or contradicts(plain, "physics.kind", parent.physics.kind):
        return composed
    log.info(f"The architecture is that of {path}, except where this command or its experiment sets it.")
    overrides = [*recipe_words(parent, plain["model"], overrides), *overrides]
    return with_parents_sizes(compose_over(architecture(parent, plain["data"]), kind, source, overrides), parent)


def recipe_words(parent: Settings, model: dict[str, Any], overrides: list[str]) -> list[str]:
    """Return overrides with the parent's values of the keys on which the presets' other values depend."""
    from hybridcast.data.sources import GRID, READERS  # The readers' libraries would delay the check of a command.

    recipe: dict[str, Any] = {"model.summaries": parent.model.summaries and not whole_window_keys(model)}
    if parent.model.kind in LEVELLED and "levels" in model and not model["levels"]:
        recipe["model.levels"] = parent.model.options.get("levels", [])
        recipe["model.climatology"] = parent.model.has_normals
    on_maps = parent.model.kind in LEVELLED or READERS.get(parent.data.source, GRID) == GRID
    if on_maps and "window" in model and "window" not in parent.model.options:
        recipe["model.window"] = "null"  # A checkpoint without the key attends over whole maps.
    return [f"++{key}={value}" for key, value in recipe.items() if key not in map(key_of, overrides)]


def with_parents_sizes(config: dict[str, Any], parent: Settings) -> dict[str, Any]:
    """Fill in the parent's values for the keys that shape the network, where they would otherwise follow the data."""
    if not config["model"].get("summaries") and not config["model"].get("levels"):
        return config
    options = {"copies": 1, "gated": False} | parent.model.options
    model = {key: options.get(key) for key in SIZED_KEYS if config["model"].get(key, 0) is None}
    data = {"identify_sites": parent.data.identify_sites} if config["data"].get("identify_sites", 0) is None else {}
    return config | {"model": config["model"] | model, "data": config["data"] | data}


def with_trusted_architecture(composed: dict[str, Any], overrides: list[str], hydra_config: Any) -> dict[str, Any]:
    """Inherit the architecture into a config for the user, refusing code that only the checkpoint names.

    Any code that the returned config names will later be trusted as if the user had typed it.
    """
    config = with_parents_architecture(composed, overrides, hydra_config)
    for key, value in flattened({section: config.get(section) for section in ("model", "physics")}):
        if key.endswith((".kind", "._target_")) and is_own_code(str(value)):
            Trust.of_command(composed).require(key, str(value))
    return config


def note_differences(config: dict[str, Any], parent: Settings, overrides: list[str]) -> None:
    """Log the parent's settings that a command differs from without having set them, if its own network fits."""
    inherited = architecture(parent, config["data"])
    stored = {f"{section}.{name}": value for section in ("model", "data") for name, value in inherited[section].items()}
    # Where a preset says null, a checkpoint may say that there are none.
    differing = {key: value for key, value in stored.items() if (value or None) != (value_at(config, key) or None)}
    if words := as_words([{key: value for key, value in differing.items() if key not in map(key_of, overrides)}]):
        log.info(f"Some settings differ from those of init_from. To match that run: {pasteable(*words)}")


def architecture(parent: Settings, data: dict[str, Any]) -> dict[str, Any]:
    """Return the parent's settings that shape its network, as far as they apply to the `data` section of this run."""
    stored = parent.model_dump(mode="json")
    targets = data.get("targets") or []
    targets = {targets} if isinstance(targets, str) else set(targets)
    same_targets = not targets or targets == set(parent.data.targets)
    names = WINDOW_KEYS + VARIABLE_KEYS if same_targets else WINDOW_KEYS
    inherited: dict[str, Any] = {
        "model": stored["model"],
        "data": {name: value for name, value in stored["data"].items() if name in names and name in data},
    }
    for key in BY_VARIABLE_KEYS if not same_targets else ():  # A target that stays is prepared as it was.
        kept = {name: each for name, each in stored["data"][key].items() if name in (*targets, EVERY)}
        if kept and key in data:
            inherited["data"][key] = kept
    in_roles = {name for key in ROLE_KEYS for name in inherited["data"].get(key) or data.get(key) or ()}
    if indices := {name: each for name, each in stored["data"]["indices"].items() if name in in_roles}:
        inherited["data"]["indices"] = indices
    if parent.model.kind == HYBRID:
        inherited["physics"] = stored["physics"]
    if parent.loss.kind == "quantile":
        inherited["loss"] = {"kind": "quantile", "quantiles": parent.loss.quantiles}
    return inherited


def embedding(parent: Settings, data: dict[str, Any], overrides: list[str]) -> dict[str, Any]:
    """Return the part of the parent's architecture that leaves a run's variables and outputs as they are."""
    inherited = architecture(parent, data)
    # A simulation's history shapes no weights, and must stay longer than the command's warm-up.
    names: tuple[str, ...] = (*EMBEDDING_KEYS, "history") if parent.data.horizon else EMBEDDING_KEYS
    sets_window = data.get("warmup") is not None or "data.history" in map(key_of, overrides)
    # With summaries the history does shape the weights, since their spans follow the warm-up.
    if parent.model.summaries and not sets_window:
        names = (*EMBEDDING_KEYS, "history", "warmup")
    return {
        "model": {name: value for name, value in inherited["model"].items() if name != "members"},
        "data": {name: value for name, value in inherited["data"].items() if name in names},
    }


def same_job(data: dict[str, Any], parent: DataSettings) -> bool:
    """Tell whether a `data` section has the parent's reader, and the same kind of window and of targets."""
    from hybridcast.data.sources import READERS

    same_reader = READERS.get(data["source"], data["source"]) == READERS.get(parent.source, parent.source)
    same_window = (data.get("horizon") == 0) == (parent.horizon == 0)
    return same_reader and same_window and bool(data.get("series")) == bool(parent.series)


def compose_over(inherited: dict[str, Any], kind: str, source: str, overrides: list[str]) -> dict[str, Any]:
    """Compose conf/train.yaml with the presets `kind` and `source`, and `inherited` before the experiment."""
    root = yaml.safe_load((files("hybridcast.conf") / "train.yaml").read_text(encoding="utf-8"))
    defaults = root["defaults"]
    has_preset = is_preset("model", kind)
    defaults[defaults.index({"model": DEFAULT_MODEL})] = {"model": kind if has_preset else None}
    if is_preset("data", source):
        defaults[defaults.index({"data": DEFAULT_DATA})] = {"data": source}
    defaults.insert(defaults.index({"experiment": None}), "_inherited")
    # Stored text is taken as it is, and never as an interpolation. Its own backslashes would undo the escape.
    inherited = json.loads(re.sub(r"(\\*)\$\{", r"\1\1\\\\${", json.dumps(inherited)))
    if not has_preset:
        inherited["trainer"] = {"max_steps": "${budget:1000}"}
    ConfigStore.instance().store("_inherited", inherited, package="_global_")
    ConfigStore.instance().store("_fine_tuning", root)
    # Hydra has already accepted each word, but for the default model. This model may lack some of those keys.
    return resolved(hydra.compose("_fine_tuning", forced(overrides)))


def is_preset(group: str, name: str) -> bool:
    """Tell whether a group has this preset. A stored name is never joined to a path, which could lead anywhere."""
    if group == "model" and name in LATER_PRESETS:
        return True
    return any(entry.name == f"{name}.yaml" for entry in (files("hybridcast.conf") / group).iterdir())


def contradicts(config: dict[str, Any], key: str, value: Any) -> bool:
    return value_at(config, key) not in (None, value)


def fits(config: dict[str, Any], parent: Settings) -> bool:
    """Tell whether the network that `config` describes can take the parent's weights."""
    for name, parameter in parent.physics.parameters.items():
        if contradicts(config, f"physics.parameters.{name}.kind", parameter.kind):
            return False
    return backbone(config) == backbone(parent.model_dump(mode="json"))


def backbone(config: dict[str, Any]) -> list[Any]:
    """Return what decides the shapes and the meaning of the weights that fine-tuning always keeps."""
    from hybridcast.layers.stack import TransformerConfig, swiglu_width

    model = config["model"]
    network = model["network"] if isinstance(model.get("network"), dict) else model
    kinds = [model.get("kind"), network.get("kind"), value_at(config, "physics.kind")]
    if is_own_code(str(network.get("kind"))):
        return kinds
    fields = keywords(TransformerConfig)
    options = checked("model.", {name: network[name] for name in fields if network.get(name) is not None}, fields)
    hidden = options["multiplier"] or 1
    if options["feed_forward"] == "swiglu":
        hidden = swiglu_width(options["width"], options["multiplier"], options["multiple_of"] or 1)
    sizes = [
        hidden,
        options["kv_heads"] or options["heads"],
        options["layer_scale"] is None,
        network.get("copies") or 1,
    ]
    return [*kinds, *sizes, *(options[name] for name in BODY_KEYS)]
