"""The settings that apply to every reader, including a user's own, without being passed as arguments."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from hybridcast.core.context import set_for_block
from hybridcast.core.periods import PERIODS

if TYPE_CHECKING:
    from hybridcast.core.forecast_settings import ForecastSettings

T = TypeVar("T")


@dataclass(frozen=True)
class ReadingRules:
    """The keys `legacy_reading`, `time_origin`, `forecasts`, `categories`, `trajectories` and `statics` of `data`."""

    legacy: bool = False
    origin: str | None = None
    forecasts: "ForecastSettings | None" = None  # Its files may hold observations.
    categories: tuple[str, ...] = ()
    trajectories: bool | str | None = None
    statics: tuple[str, ...] = ()  # These are read if they hold text, also where no variable is asked for by name.

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Make these the rules of all the readers until the block ends."""
        with set_for_block(_in_use, self):
            yield

    def applied_to(self, read: Callable[[T], Any]) -> Callable[[T], Any]:
        """Wrap a function that returns a tidy Dataset, so that it reads by these rules."""

        def ruled(names: T) -> Any:
            with self.in_use():
                tidy = read(names)
            return tidy if self.legacy else tidy.assign_attrs({PERIODS: "true"})

        return ruled


_in_use: ContextVar[ReadingRules | None] = ContextVar("reading_rules", default=None)


def reading_rules() -> ReadingRules:
    return _in_use.get() or ReadingRules()
