"""Which code from outside hybridcast may be imported. `registry.resolve`, the one place that imports it, asks here.

Code that the present command or call names may run. Code that only a checkpoint or a run's folder names needs
`trust_checkpoint`. Outside a `Trust.granted` block nothing may run, so a route that forgets to grant is refused.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from hybridcast.core.errors import UserError
from hybridcast.core.sections import TARGET

T = TypeVar("T")
# Loading a checkpoint imports nothing that these sections name.
FOR_TRAINING = ("optimizer", "scheduler", "loss", "trainer", "logger")


class Untrusted(UserError):
    """A stored file names code that the user has not allowed."""


@dataclass
class Trust:
    """The code that may run: what the user's own config, `given`, names and, if `stored`, what stored files name."""

    given: Mapping[str, Any] = field(default_factory=dict)
    stored: bool = False
    # The sections whose code has been let in, for which a command that follows will need `trust_checkpoint`.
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
        token = _present.set(self)
        try:
            yield
        finally:
            _present.reset(token)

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
