"""The data that one file holds for one site. Every source yields records, and `assemble` joins them."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from hybridcast.core.errors import UserError
from hybridcast.io.tables.names import match_names

log = logging.getLogger(__name__)

# Times are kept as whole numbers, which sort and compare quickly in every calendar.
TICKS = "microseconds since 1970-01-01"


@dataclass(frozen=True)
class Record:
    """One site's series, each of shape (time,), and statics, from the file named in `origin`."""

    site: str
    origin: str
    # Times are in TICKS, and may be unsorted or repeated. A record of statics alone has none.
    time: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    series: dict[str, np.ndarray] = field(default_factory=dict)
    statics: dict[str, float] = field(default_factory=dict)
    attrs: dict[str, dict[str, str]] = field(default_factory=dict)
    # These are the names of all variables in the file, requested or not.
    available: tuple[str, ...] = ()
    # The calendar is None if it is the standard one.
    calendar: str | None = None
    # The mask is False at times that only pad an array. It is None if there are no such times.
    recorded: np.ndarray | None = None
    # A text table gives each time's line number, for messages.
    lines: np.ndarray | None = None
    synthetic: bool = False

    def select(self, names: Collection[str] | None) -> "Record":
        """Keep only the variables in `names`, spelled as they are there."""
        matched = match_names(names, [*self.series, *self.statics], self.origin)
        return replace(
            self,
            series={name: self.series[old] for name, old in matched.items() if old in self.series},
            statics={name: self.statics[old] for name, old in matched.items() if old in self.statics},
            attrs={name: self.attrs[old] for name, old in matched.items() if old in self.attrs},
            available=tuple(dict.fromkeys([*self.available, *self.series, *self.statics])),
        )


def to_ticks(times: np.ndarray) -> np.ndarray:
    return times.astype("datetime64[us]").astype(np.int64)


def report_faults(faults: Mapping[str, UserError], fatal: bool) -> None:
    """Raise the first variable's fault if `fatal`, and otherwise warn that each of the variables is left out."""
    for name, fault in faults.items():
        if fatal:
            raise fault
        log.warning("%s is left out. %s", name, fault)
