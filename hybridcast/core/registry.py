"""From the names in configs and checkpoints to code and its arguments, and which outside code may be imported.

Code that the present command or call names may run. Code that only a checkpoint or a run's folder names needs
`trust_checkpoint`. Outside a `Trust.granted` block nothing may run, so a route that forgets to grant is refused.
`resolve` is the one place that imports outside code.
"""

import functools
import inspect
import pkgutil
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError, create_model

from hybridcast.core.context import set_for_block
from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.core.sections import TARGET, is_own_code
from hybridcast.core.settings import parse

T = TypeVar("T")
# Loading a checkpoint imports nothing that these sections name.
FOR_TRAINING = ("optimizer", "scheduler", "loss", "trainer", "logger")


class Untrusted(UserError):
    """A stored file names code that the user has not allowed."""


@dataclass
class Trust:
    """The outside code that may run: what the `given` config names and, if `stored`, what stored files name."""

    given: Mapping[str, Any] = field(default_factory=dict)
    stored: bool = False
    # The sections whose outside code has been allowed. A later command may need `trust_checkpoint` for them.
    used: set[str] = field(default_factory=set)

    @property
    def needed_for_loading(self) -> bool:
        """Tell whether a checkpoint that was trained under this trust names code that loading it imports."""
        return bool(self.used.difference(FOR_TRAINING))

    @classmethod
    def of_command(cls, config: Mapping[str, Any]) -> "Trust":
        """Read a config that was composed from the command line, and holds nothing from a stored file."""
        try:
            stored = TypeAdapter(bool).validate_python(config.get("trust_checkpoint", False))
        except ValidationError:
            raise UserError(f"trust_checkpoint={config['trust_checkpoint']}: it should be true or false.") from None
        return cls(config, stored)

    def require(self, key: str, kind: str) -> None:
        """Refuse the code that `key=kind` names, unless the user gave that very setting or trusts stored ones."""
        spellings = key, f"{key.removesuffix('.kind')}.{TARGET}"
        if not self.stored and not any(_holds(self.given, each, kind) for each in spellings):
            raise Untrusted(
                f"The stored settings have {key}={kind}, which would import and run code from outside hybridcast. "
                "If you know where the checkpoint or run comes from, add trust_checkpoint=true."
            )
        self.used.add(key.partition(".")[0])

    @contextmanager
    def granted(self) -> Iterator[None]:
        """Put this trust in the place of any other until the block ends."""
        with set_for_block(_present, self):
            yield

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call the function under this trust. Unlike a block, this can be sent to another process."""
        with self.granted():
            return function(*arguments)


_present: ContextVar[Trust] = ContextVar("trust")


def present_trust() -> Trust:
    """Return the trust of the innermost `granted` block, or else one that allows nothing."""
    return _present.get(Trust())


def _holds(config: Any, key: str, kind: str) -> bool:
    """Tell whether a nested config has the value `kind` at the dotted `key`, whose parts may hold dots too."""
    if isinstance(config, list | tuple):
        config = {str(position): each for position, each in enumerate(config)}
    if not isinstance(config, Mapping):
        return False
    sections = [name for name in config if key.startswith(f"{name}.")]
    return config.get(key) == kind or any(_holds(config[name], key.removeprefix(f"{name}."), kind) for name in sections)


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
