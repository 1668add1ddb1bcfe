"""From the stable names in configs and checkpoints to code, and from config keys to that code's arguments."""

import functools
import inspect
import pkgutil
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import ConfigDict, create_model

from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.core.sections import TARGET, is_own_code
from hybridcast.core.settings import parse
from hybridcast.core.trust import present_trust


def resolve(key: str, kind: str, table: Mapping[str, str]) -> Any:
    """Import what `key=kind` names: a row of `table` or, if it is trusted, `module.name` from the working folder."""
    if kind in table:
        return pkgutil.resolve_name(table[kind])
    if not is_own_code(kind):
        raise UserError(f"{key}={kind} is unknown. {did_you_mean(kind, table)} Your own is written module.name.")
    present_trust().require(key, kind)
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(kind)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"{key}={kind} can't be imported: {error}. Run from the folder that holds its file.") from error


def instantiate(
    key: str, section: Any, table: Mapping[str, str] | None = None, /, *arguments: Any, **defaults: Any
) -> Any:
    """Call the code that the config section at `key` names by `_target_` or `kind`, with its other keys as keywords.

    The `arguments` come first. Each of the `defaults` is passed if the code names it and the section leaves it out.
    Sections within that have a `_target_` are built first, or with `_partial_: true` become functions, as in Hydra.
    """
    function, values = _call_parts(key, section, table or {})
    name = section.get(TARGET) or section["kind"]
    accepted = _parameters(function)[len(arguments) :]
    named = [each.name for each in accepted if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
    values = {keyword: value for keyword, value in defaults.items() if keyword in named} | values
    unknown = [keyword for keyword in values if keyword not in named]
    if unknown and accepted and accepted[-1].kind is not inspect.Parameter.VAR_KEYWORD:
        raise UserError(f"There is no key {key}.{unknown[0]} for {name}. {did_you_mean(unknown[0], named)}")
    try:
        return function(*arguments, **values)
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"{key}: {name} can't be built. {type(error).__name__}: {str(error).strip()}") from error


def _call_parts(key: str, section: Any, table: Mapping[str, str]) -> tuple[Callable[..., Any], dict[str, Any]]:
    """Return the code that a section names, and its keywords."""
    naming = TARGET if isinstance(section, Mapping) and TARGET in section else "kind"
    if not isinstance(section, Mapping) or not isinstance(section.get(naming), str):
        raise UserError(f"{key}={section} names no code. Write it as {{{TARGET}:module.name}}, with any arguments.")
    function = resolve(f"{key}.{naming}", section[naming], table)
    if not callable(function):
        raise UserError(f"{key}.{naming}={section[naming]} is neither a class nor a function.")
    names = [name for name in section if name not in (naming, "_partial_")]
    return function, {name: _built(f"{key}.{name}", section[name]) for name in names}


def _built(key: str, value: Any) -> Any:
    """Replace each section within `value` that has a `_target_` by what it names."""
    if isinstance(value, list):
        return [_built(f"{key}.{position}", each) for position, each in enumerate(value)]
    if not isinstance(value, Mapping):
        return value
    if TARGET not in value:
        return {name: _built(f"{key}.{name}", each) for name, each in value.items()}
    if not value.get("_partial_"):
        return instantiate(key, value)
    function, values = _call_parts(key, value, {})
    return functools.partial(function, **values)


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # Some built-in classes, such as timedelta, don't state theirs.
        return []


def keywords(function: Callable[..., Any], skip: int = 0) -> dict[str, tuple[Any, Any]]:
    """Return the type and default of each named argument after the first `skip`."""
    hints = get_type_hints(function.__init__ if inspect.isclass(function) else function, include_extras=True)
    return {
        name: (hints.get(name, Any), ... if parameter.default is parameter.empty else parameter.default)
        for name, parameter in list(inspect.signature(function).parameters.items())[skip:]
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    }


def checked(
    prefix: str, values: Mapping[str, Any], accepted: Mapping[str, Any], siblings: Collection[str] = ()
) -> dict[str, Any]:
    """Convert `values` to the `accepted` keywords' types and add defaults. `siblings` are the section's other keys."""
    if unknown := [name for name in values if name not in accepted]:
        raise UserError(f"There is no key {prefix}{unknown[0]}. {did_you_mean(unknown[0], [*siblings, *accepted])}")
    arguments = create_model("Arguments", __config__=ConfigDict(arbitrary_types_allowed=True), **accepted)
    return dict(parse(arguments, dict(values), prefix))
