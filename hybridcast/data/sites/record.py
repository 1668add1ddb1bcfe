"""What one file says about one site. Every source yields these, and `assemble` joins them."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np

from hybridcast.data.tables.names import match_names

# Whole numbers sort and compare quickly, in every calendar.
TICKS = "microseconds since 1970-01-01"


@dataclass(frozen=True)
class Record:
    site: str
    origin: str
    # In TICKS, in any order, perhaps repeated. Empty if the record has only statics.
    time: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    series: dict[str, np.ndarray] = field(default_factory=dict)
    statics: dict[str, float] = field(default_factory=dict)
    attrs: dict[str, dict[str, str]] = field(default_factory=dict)
    # Every name that the file could have given, asked for or not.
    available: tuple[str, ...] = ()
    # None stands for the ordinary calendar.
    calendar: str | None = None
    # For each time; None means all of them, and no line numbers.
    recorded: np.ndarray | None = None
    lines: np.ndarray | None = None
    simulated: bool = False

    def asked(self, names: Collection[str] | None) -> "Record":
        """Only the asked variables, under the spelling asked."""
        own = match_names(names, [*self.series, *self.statics], self.origin)
        return replace(
            self,
            series={name: self.series[old] for name, old in own.items() if old in self.series},
            statics={name: self.statics[old] for name, old in own.items() if old in self.statics},
            attrs={name: self.attrs[old] for name, old in own.items() if old in self.attrs},
            available=tuple(dict.fromkeys([*self.available, *self.series, *self.statics])),
        )


def to_ticks(times: np.ndarray) -> np.ndarray:
    return times.astype("datetime64[us]").astype(np.int64)
