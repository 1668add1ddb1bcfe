"""The commands that made the page, and the settings: the user's own choices, and then the defaults."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hybridcast.core.record import RECORD, Record
from hybridcast.core.settings import HYBRID, Settings
from hybridcast.core.terminal import pasteable
from hybridcast.data.sample_sources import USED
from hybridcast.report.sections.base import Command, Keys, Part, Section, Text
from hybridcast.tasks.rollout import RolloutTask

MAX_ITEMS = 60
REPEATED_LETTERS = 60
SECRET = re.compile(r"password|secret|credential|(^|_)(token|key)$", re.IGNORECASE)
HIDDEN = "(hidden)"


def without_secrets(text: str) -> str:
    """Hide the user, the password and the query of each URL in a text."""
    text = re.sub(r"://[^/\s]*@", f"://{HIDDEN}@", text)
    return re.sub(r"(://[^\s?]*)\?\S*=\S*", rf"\1?{HIDDEN}", text)


def _shown_word(word: str) -> str:
    """Hide what is secret in a `key=value` word, whose value may be a mapping with keys of its own."""
    key, _, value = word.partition("=")
    names = [*key.lstrip("+~").split("."), *re.findall(r"[{,]\s*([\w-]+)\s*:(?!//)", value)]
    return f"{key}={HIDDEN}" if value != "null" and any(map(SECRET.search, names)) else without_secrets(word)


def flattened(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield keys and values as a command line has them. Empty ones are left out, and credentials are hidden."""
    for key, value in values.items():
        if SECRET.search(str(key)) and value:
            yield f"{prefix}{key}", HIDDEN
        elif isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        elif value not in (None, []):
            yield f"{prefix}{key}", _written(value)


def _written(value: Any) -> str:
    if isinstance(value, list):
        more = [f"and {len(value) - MAX_ITEMS} more"] if len(value) > MAX_ITEMS else []
        return f"[{', '.join([*map(_written, value[:MAX_ITEMS]), *more])}]"
    return str(value).lower() if isinstance(value, bool) else without_secrets(str(value))


def _by_group(values: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """Sort dotted keys by their first part. A long value that is repeated points to its first key."""
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    first_keys: dict[str, str] = {}
    for key, text in values.items():
        first = first_keys.setdefault(text, key)
        group, name = key.split(".", 1) if "." in key else ("other", key)
        groups[group][name] = f"(as {first})" if first != key and len(text) > REPEATED_LETTERS else text
    return groups


def _is_preset(key: str) -> bool:
    """Tell whether a word with this key chooses a file of settings, as `model=vit` does, and not one value."""
    field = Settings.model_fields.get(key)
    return "." not in key and (field is None or hasattr(field.annotation, "model_fields"))


class SettingsSection(Section):
    title = "Settings"

    def described(self) -> tuple[str, dict[str, Any]]:
        """Return a sentence on the model's size, and the settings that it uses."""
        raise NotImplementedError

    def compute(self) -> Iterator[Part]:
        size, values = self.described()
        if size:
            yield Text(size)
        if self.evaluation.arguments:
            yield from self.command("This command made the page.", "evaluate", self.evaluation.arguments)
        record = Record.read(self.training_log.parent) if self.training_log else Record()
        settings = dict(flattened(values))
        if not record.attempts:
            if self.training_log:
                yield Text(f"The command that trained the model is not known, since no {RECORD} lies beside it.")
            yield Keys("The settings of training", _by_group(settings))
            return
        words = record.arguments or record.overrides  # An older record has only the second.
        where = f"This command trains the model again, as a new run. It was given in {record.attempts[0].directory}."
        yield from self.command(where, "train", words)
        pairs = (_shown_word(word).lstrip("+").partition("=") for word in words if not word.startswith("-"))
        given = {key: value for key, _, value in pairs}
        presets = {key: value for key, value in given.items() if _is_preset(key)}
        keys = {key: value for key, value in given.items() if key not in presets}
        if given:
            yield Keys("Your choices", {name: each for name, each in (("presets", presets), ("keys", keys)) if each})
        chosen = tuple(f"{key}." for key in keys)
        defaults = {key: value for key, value in settings.items() if not f"{key}.".startswith(chosen)}
        yield Keys("The rest, from the presets, the defaults and the data", _by_group(defaults), folded=True)

    def command(self, sentence: str, name: str, words: Sequence[str]) -> Iterator[Part]:
        shown = list(map(_shown_word, words))
        yield Text(sentence if shown == list(words) else f"{sentence} Fill in what is hidden first.")
        yield Command(pasteable("hybridcast", name, *shown))


class WindowSettings(SettingsSection):
    def described(self) -> tuple[str, dict[str, Any]]:
        models = self.evaluation.task.tasks
        settings = models[0].settings
        values = settings.model_dump(mode="json")
        if settings.model.kind != HYBRID:
            del values["physics"]
        if settings.model.members == 1:
            del values["ensemble"]
        if not isinstance(models[0], RolloutTask):
            del values["rollout"]
        if settings.loss.kind != "quantile":
            del values["loss"]["quantiles"]
        for parameter in values.get("physics", {}).get("parameters", {}).values():
            parameter.update(kind=None, lower=None, upper=None)  # The table of parameters has these.
        weights = sum(weight.numel() for weight in models[0].network.parameters())
        which = f"These are the settings of the first of {len(models)} checkpoints. " if len(models) > 1 else ""
        return f"{which}The model has {weights:,} weights." if weights else which, values


class SampleSettings(SettingsSection):
    def described(self) -> tuple[str, dict[str, Any]]:
        task = self.evaluation.task
        values = task.settings.model_dump(mode="json", exclude={"physics", "ensemble", "rollout", "loss"})
        used = {*USED, "inputs", "targets", *task.settings.data.options}
        values["data"] = {key: value for key, value in values["data"].items() if key in used}
        return f"The model has {sum(weight.numel() for weight in task.parameters()):,} weights.", values
