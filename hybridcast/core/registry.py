"""From the stable names in configs and checkpoints to code, and from config keys to that code's arguments."""

import inspect
import pkgutil
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import ConfigDict, create_model

from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.core.settings import is_own_code, parse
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


def keywords(function: Callable[..., Any], skip: int = 0) -> dict[str, tuple[Any, Any]]:
    """The type and default of each named argument after the first `skip`."""
    hints = get_type_hints(function.__init__ if inspect.isclass(function) else function, include_extras=True)
    return {
        name: (hints.get(name, Any), ... if parameter.default is parameter.empty else parameter.default)
        for name, parameter in list(inspect.signature(function).parameters.items())[skip:]
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    }


def checked(
    prefix: str, values: Mapping[str, Any], accepted: Mapping[str, Any], siblings: Collection[str] = ()
) -> dict[str, Any]:
    """`values` as the `accepted` keywords' types, with their defaults. `siblings` are other keys under `prefix`."""
    for name in values.keys() - accepted.keys():
        raise UserError(f"There is no key {prefix}{name}. {did_you_mean(name, [*siblings, *accepted])}")
    arguments = create_model("Arguments", __config__=ConfigDict(arbitrary_types_allowed=True), **accepted)
    return dict(parse(arguments, dict(values), prefix))
