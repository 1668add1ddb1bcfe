"""Keys as the reference shows them: how they are collected from their declarations, and written out."""

import inspect
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args, get_origin

from pydantic import BaseModel

from hybridcast.core.registry import keywords
from scripts.reference.comments import descriptions_of
from scripts.reference.markdown import link_to_heading, paragraph
from scripts.reference.runs import Config
from scripts.reference.values import as_typed, joined, type_in_words

# A key with more defaults than this, or with a longer one, shows only the commonest.
MOST_DEFAULTS, LONGEST_DEFAULT = 5, 32


class Undescribed(Exception):
    """A key or a preset has no description."""


class Key(NamedTuple):
    name: str
    description: str | None
    annotation: Any = Any
    default: Any = ...  # What it is where no preset has it. The ellipsis stands for none.


@dataclass
class Group:
    """The keys under one heading. `runs` are the configs in which their defaults are looked up, by their labels."""

    title: str
    introduction: str
    keys: list[Key]
    runs: Mapping[str, Config] = field(default_factory=dict)


def keys_of_function(function: Any, prefix: str, skip: int = 0) -> list[Key]:
    """Return the arguments of a function or class after the first `skip`, as keys."""
    described = descriptions_of(function)
    return [Key(prefix + name, described.get(name), *declared) for name, declared in keywords(function, skip).items()]


def keys_of_fields(section: type[BaseModel], prefix: str) -> list[Key]:
    """Return the fields of a section of the settings as keys, without looking into any that are sections too."""
    described, keys = descriptions_of(section), []
    for name, declared in section.model_fields.items():
        annotation = Annotated[declared.annotation, declared]
        default = ... if declared.is_required() else declared.get_default(call_default_factory=True)
        keys.append(Key(prefix + name, described.get(name), annotation, default))
    return keys


def keys_of_preset(file: Path, values: Mapping[str, Any], prefix: str, receiver: Any = None) -> list[Key]:
    """Return the keys that only a preset declares. Their types are those of the `receiver`, a library's class.

    Lightning's list of precisions is left out, because hybridcast refuses some of them.
    """
    described = descriptions_of(file)
    arguments = inspect.signature(receiver).parameters if receiver else {}
    types = {name: argument.annotation for name, argument in arguments.items()} | {"precision": str | None}
    return [
        Key(prefix + name, described.get(name), types.get(name, _type_of(value)), value)
        for name, value in values.items()
    ]


def _type_of(value: Any) -> Any:
    return Any if value is None else type(value)


def inner_section(annotation: Any) -> tuple[type[BaseModel], str] | None:
    """Find the section within a key's type. It comes with what stands between that key and the section's own."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation, "."
    for argument in get_args(annotation):
        if found := inner_section(argument):
            return (found[0], ".NAME.") if get_origin(annotation) is dict else found
    return None


def inner_keys(key: Key) -> list[Key]:
    """Return the keys within a key that is a section, and none for any other."""
    found = inner_section(key.annotation)
    return keys_of_fields(found[0], key.name + found[1]) if found else []


def groups_of(key: Key, runs: Mapping[str, Config]) -> Iterator[Group]:
    """Yield a group for a key that is a section, and then one for each section within it."""
    keys = inner_keys(key)
    yield Group(f"`{key.name}`", required(key), [each for each in keys if not inner_keys(each)], runs)
    for section in filter(inner_keys, keys):
        yield from groups_of(section, runs)


def required(key: Key) -> str:
    if not key.description:
        raise Undescribed(f"{key.name} has no description. Write a `#:` comment on the line above its declaration.")
    return key.description


def written(groups: list[Group]) -> Iterator[str]:
    """Yield the blocks of a page. A key without a description refers to another group's key of the same name."""
    described_in = {key.name: group.title for group in reversed(groups) for key in group.keys if key.description}
    for group in groups:
        yield f"## {group.title}"
        yield paragraph(group.introduction)
        repeated = defaultdict(list)
        for key in group.keys:
            if not key.description and key.name in described_in:
                repeated[described_in[key.name]].append(f"`{key.name}`")
        for title, names in repeated.items():
            yield paragraph(f"See {link_to_heading(title)} for {joined(names)}.")
        for key in group.keys:
            if key.description or key.name not in described_in:
                yield from _entry(key, group.runs)
                described_in[key.name] = group.title


def _entry(key: Key, runs: Mapping[str, Config]) -> Iterator[str]:
    yield f"### `{key.name}`"
    yield paragraph(required(key))
    defaults = _defaults(key, runs)
    # A null in a preset is filled in before the key's own type is checked.
    annotation = key.annotation | None if "null" in defaults and key.annotation is not Any else key.annotation
    facts = {"Type": type_in_words(annotation), "Default": _in_words(defaults)}
    yield "\n".join(paragraph(f"{label}: {text}", "- ") for label, text in facts.items() if text)


def _value(config: Any, key: Key) -> Any:
    for part in key.name.split("."):
        if not isinstance(config, dict) or part not in config:
            return key.default
        config = config[part]
    return key.default if config is None and key.default in ([], {}) else config  # Null may stand for no entries.


def _defaults(key: Key, runs: Mapping[str, Config]) -> dict[str, list[str]]:
    """Return each default of a key with the labels of the runs that have it, among those that have its section."""
    concerned = {label: config for label, config in runs.items() if key.name.partition(".")[0] in config}
    labels_by_value = defaultdict(list)
    for label, config in (concerned or {"": {}}).items():
        if (value := _value(config, key)) is not ...:
            labels_by_value[as_typed(value)].append(label)
    return dict(sorted(labels_by_value.items(), key=lambda item: -len(item[1])))


def _in_words(defaults: dict[str, list[str]]) -> str:
    """Name the default that most runs have, if there is one, and then each of the others with its runs."""
    if len(defaults) < 2:
        return "".join(f"`{value}`" for value in defaults)
    cases = [f"`{value}` with {joined(labels)}" for value, labels in defaults.items()]
    usual = next(iter(defaults))
    is_mostly = 2 * len(defaults[usual]) > sum(map(len, defaults.values()))
    if len(defaults) > MOST_DEFAULTS or max(map(len, defaults)) > LONGEST_DEFAULT:
        return (
            f"`{usual}`, unless the preset has its own"
            if usual == "[]"
            else "set by the preset (see docs/reference/presets.md)"
        )
    return f"`{usual}`, but {'; '.join(cases[1:])}" if is_mostly else "; ".join(cases)
