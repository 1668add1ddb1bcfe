"""The settings that a run takes from the checkpoint that `init_from` names, so that nobody retypes its architecture.

They are composed after the presets and before the experiment and the command's own words, which therefore win.
"""

import json
import logging
from importlib.resources import files
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore

from hybridcast.commands.composition import resolved
from hybridcast.commands.overrides import as_words, key_of, pasteable
from hybridcast.commands.resume import value_at
from hybridcast.core.registry import Trust, checked, keywords
from hybridcast.core.settings import HYBRID, Settings, is_own_code

log = logging.getLogger(__name__)
DEFAULT_MODEL = "vit"
# The `data.*` keys that shape the network. Those about variables hold only while the targets are the same.
WINDOW_KEYS = ("history", "horizon", "warmup", "calendar", "identify_sites", "rim", "size", "vocabulary", "max_tokens")
VARIABLE_KEYS = ("targets", "diagnostics", "inputs", "forcings", "statics", "transform", "direct", "bounds")
# The `TransformerConfig` fields in which a network can't differ from the one whose weights it takes.
BODY_KEYS = ("width", "depth", "heads", "rope", "norm", "feed_forward", "bias")


def with_parents_architecture(composed: dict[str, Any], overrides: list[str], job: Any) -> dict[str, Any]:
    """Return the config of Hydra's `job`, with the architecture of `init_from` unless its own already fits the weights.

    A command that asks for another kind of model is returned as it is, and is refused when the weights are copied.
    """
    from hybridcast.tasks import checkpoint

    path = checkpoint.locate(str(composed["init_from"]), "init_from")
    parent = checkpoint.stored_settings(path)
    if fits(composed, parent):
        note_differences(composed, parent, overrides)
        return composed
    kind = parent.model.kind
    chose_preset = job.runtime.choices.get("model") not in (DEFAULT_MODEL, kind) and not is_own_code(kind)
    if chose_preset or job.job.config_name != "train":
        return composed
    plain = compose_over({}, kind, overrides)
    if value_at(plain, "model.kind") not in (None, kind):
        return composed
    if value_at(plain, "physics.kind") not in (None, parent.physics.kind):
        return composed
    log.info(f"The architecture is that of {path}, except where this command or its experiment sets it.")
    return compose_over(architecture(parent, plain["data"]), kind, overrides)


def with_trusted_architecture(composed: dict[str, Any], overrides: list[str], job: Any) -> dict[str, Any]:
    """Inherit the architecture into a config for the user, refusing code that only the checkpoint names.

    Whatever such a config names will later count as the user's own word.
    """
    config, trust = with_parents_architecture(composed, overrides, job), Trust.of_command(composed)
    for word in as_words([{section: config.get(section) for section in ("model", "physics")}]):
        key, _, value = word.partition("=")
        if key.endswith((".kind", "._target_")) and is_own_code(kind := value.strip("'")):
            trust.require(key, kind)
    return config


def note_differences(config: dict[str, Any], parent: Settings, overrides: list[str]) -> None:
    """Name the parent's settings that a command with a fitting network neither has nor mentions."""
    layer, typed = architecture(parent, config["data"]), set(map(key_of, overrides))
    stored = {f"{section}.{name}": value for section in ("model", "data") for name, value in layer[section].items()}
    # Where a preset says null, a checkpoint may say that there are none.
    differing = {key: value for key, value in stored.items() if (value or None) != (value_at(config, key) or None)}
    if words := as_words([{key: value for key, value in differing.items() if key not in typed}]):
        log.info(f"This command's network fits init_from, so its settings hold. To match that run: {pasteable(*words)}")


def architecture(parent: Settings, data: dict[str, Any]) -> dict[str, Any]:
    """Return the parent's settings that shape its network, as far as they apply to the `data` section of this run."""
    stored = parent.model_dump(mode="json")
    targets = data.get("targets") or []
    same_targets = not targets or set([targets] if isinstance(targets, str) else targets) == set(parent.data.targets)
    names = WINDOW_KEYS + VARIABLE_KEYS if same_targets else WINDOW_KEYS
    layer: dict[str, Any] = {
        "model": stored["model"],
        "data": {name: value for name, value in stored["data"].items() if name in names and name in data},
    }
    if parent.model.kind == HYBRID:
        layer["physics"] = stored["physics"]
    if parent.loss.kind == "quantile":
        layer["loss"] = {"kind": "quantile", "quantiles": parent.loss.quantiles}
    return layer


def compose_over(layer: dict[str, Any], kind: str, overrides: list[str]) -> dict[str, Any]:
    """Compose conf/train.yaml with the model preset of `kind` as its default, and `layer` ahead of the experiment."""
    conf = files("hybridcast.conf")
    root = yaml.safe_load((conf / "train.yaml").read_text(encoding="utf-8"))
    defaults, has_preset = root["defaults"], (conf / "model" / f"{kind}.yaml").is_file()
    defaults[defaults.index({"model": DEFAULT_MODEL})] = {"model": kind if has_preset else None}
    defaults.insert(defaults.index({"experiment": None}), "_inherited")
    # Stored text is taken as it is, and never as an interpolation.
    layer = json.loads(json.dumps(layer).replace("${", r"\\${"))
    if not has_preset:
        layer["trainer"] = {"max_steps": "${budget:1000}"}
    ConfigStore.instance().store("_inherited", layer, package="_global_")
    ConfigStore.instance().store("_fine_tuning", root)
    # Each word has been accepted once, but this model's keys are not those of the default one.
    words = [f"++{word.lstrip('+')}" if "." in key_of(word) and word[0] != "~" else word for word in overrides]
    return resolved(hydra.compose("_fine_tuning", words))


def fits(config: dict[str, Any], parent: Settings) -> bool:
    """Tell whether the network that `config` describes can take the parent's weights."""
    for name, parameter in parent.physics.parameters.items():
        if value_at(config, f"physics.parameters.{name}.kind") not in (None, parameter.kind):
            return False
    return body(config) == body(parent.model_dump(mode="json"))


def body(config: dict[str, Any]) -> list[Any]:
    """Return what decides the shapes and the meaning of the weights that fine-tuning always keeps."""
    from hybridcast.layers.stack import TransformerConfig, swiglu_width

    model = config["model"]
    network = model["network"] if isinstance(model.get("network"), dict) else model
    kinds = [model.get("kind"), network.get("kind"), value_at(config, "physics.kind")]
    if is_own_code(str(network.get("kind"))):
        return kinds
    fields = keywords(TransformerConfig)
    make = checked("model.", {name: network[name] for name in fields if network.get(name) is not None}, fields)
    hidden = make["multiplier"] or 1
    if make["feed_forward"] == "swiglu":
        hidden = swiglu_width(make["width"], make["multiplier"], make["multiple_of"] or 1)
    sizes = [hidden, make["kv_heads"] or make["heads"], make["layer_scale"] is None, network.get("copies") or 1]
    return [*kinds, *sizes, *(make[name] for name in BODY_KEYS)]
