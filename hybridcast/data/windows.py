"""The stretches of rows that a model sees and is scored on. No window crosses a gap or a site."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.domain import Domain
from hybridcast.core.errors import UserError
from hybridcast.core.time_axis import DAY, TimeAxis
from hybridcast.data.roles import Roles
from hybridcast.data.store import ArrayStore, Index

NEEDS_HISTORY = "data.history=null is for a simulation at sites, and this data is maps. Give a number."


@dataclass(frozen=True, eq=False)
class Windows:
    """Windows that each start at row `first`, are scored from row `begin`, and stop before row `end`."""

    spec: "WindowSpec"
    first: np.ndarray
    begin: np.ndarray
    end: np.ndarray

    @classmethod
    def joined(cls, spec: "WindowSpec", pieces: Iterable["Windows"]) -> "Windows":
        """Put several sets of windows one after the other."""
        first, begin, end = np.hstack([np.zeros((3, 0), int), *((each.first, each.begin, each.end) for each in pieces)])
        return cls(spec, first, begin, end)

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, chosen: Any) -> "Windows":
        return Windows(self.spec, self.first[chosen], self.begin[chosen], self.end[chosen])

    @property
    def rows(self) -> np.ndarray:
        """Return the (window, step) rows of all steps. Those from a window's `end` on mean nothing."""
        return self.first[:, None] + np.arange(self.spec.length)

    @property
    def last_seen(self) -> np.ndarray:
        """Return the row of each window's last past step, which is a forecast's start."""
        return self.first + self.spec.past - 1

    @property
    def future_rows(self) -> np.ndarray:
        return self.first[:, None] + np.arange(self.spec.past, self.spec.length)

    @property
    def is_scored(self) -> np.ndarray:
        """Return whether each (window, future step) is scored."""
        return (self.future_rows >= self.begin[:, None]) & (self.future_rows < self.end[:, None])

    def scored_rows(self, rows: int) -> np.ndarray:
        """Return whether each of so many rows is scored in some window."""
        opened, closed = (np.bincount(edges, minlength=rows + 1)[:rows] for edges in (self.begin, self.end))
        return (opened - closed).cumsum() > 0


@dataclass(frozen=True)
class WindowSpec(ABC):
    """A kind and shape of window: `past` steps that are only seen, then `future` steps that the model predicts."""

    past: int
    future: int
    boundary: int = 0  # The cells at a map's edge whose future is given, and not scored.

    output_dims: ClassVar[tuple[str, ...]]  # The predictions' dimensions of time.
    causal: ClassVar[bool]  # Whether an output must not depend on the window's later steps.
    origin: ClassVar[str]  # What the end of the history is called.

    @staticmethod
    def of(data: DataSettings, domain: Domain) -> "WindowSpec":
        """Return the window that the `data.*` keys ask for."""
        if data.history is None:
            raise UserError(NEEDS_HISTORY)
        if data.rim and domain.boundary(data.rim).all():
            raise UserError(
                f"data.rim={data.rim} leaves no cell to forecast. It is for maps that are over twice as wide."
            )
        if data.horizon:
            return Forecast(data.history, data.horizon, data.rim)
        warmup = data.history - 1 if domain.dims or data.series else data.history // 2
        if data.warmup is not None and not domain.dims:
            warmup = data.warmup
        if warmup >= data.history:
            raise UserError(f"data.warmup={warmup} leaves none of data.history={data.history} to score. Lower it.")
        return Simulation(warmup, data.history - warmup)

    @property
    def length(self) -> int:
        return self.past + self.future

    @property
    @abstractmethod
    def history(self) -> int:
        """Return the number of steps, from the window's start, at which inputs are observed."""

    @property
    def horizon(self) -> int:
        """Return the number of steps that are predicted beyond the history."""
        return self.length - self.history

    @property
    def lead_count(self) -> int:
        """Return the number of leads that are scored apart. Steps within the history all share the lead 0."""
        return max(1, self.horizon)

    @abstractmethod
    def describe(self, time_axis: TimeAxis) -> str:
        """Describe the window's shape in words."""

    @abstractmethod
    def known_past(self, roles: Roles) -> tuple[str, ...]:
        """Return the variables that a batch holds over the past steps, in the order of its channels."""

    @abstractmethod
    def known_ahead(self, roles: Roles) -> tuple[str, ...]:
        """Return the variables that a batch holds over the future steps, in the order of its channels."""

    def streams(self, store: ArrayStore) -> dict[str, Any]:
        """Return the further streams that this kind of window adds to a batch, by name."""
        return {}

    def initial_state(self, roles: Roles) -> tuple[str, ...]:
        """Return the targets whose past a model starts from."""
        return tuple(name for name in roles.state if name in self.known_past(roles))

    def hide(self, values: np.ndarray, roles: Roles) -> tuple[np.ndarray, np.ndarray]:
        """Cut (window, step, channel, *space) values of all variables down to the past and future that may be seen.

        Diagnostics keep their channels in the past, which trained networks count on, but those hold only NaN.
        """
        names = self.known_past(roles)
        past = values[:, : self.past, roles.channels(names)].copy()
        past[:, :, np.isin(names, roles.diagnostics)] = np.nan
        future = values[:, self.past :, roles.channels(self.known_ahead(roles))]
        return past, future

    @property
    def min_length(self) -> int:
        """Return the fewest steps without a gap that hold a window."""
        return self.length

    def sliding_windows(
        self, index: Index, scored: np.ndarray, seen: np.ndarray, start_hours: list[int] | None = None
    ) -> Windows:
        """Return a window at every step whose future lies in the `scored` rows, and its past in those or the `seen`.

        A stretch that is too short for a whole window gets a shortened one, if it has `min_length` steps.
        `start_hours` chooses among the starts of a `Forecast`.
        """
        pieces = []
        for begin, end in _scorable_stretches(index, scored, seen, self.past):
            if self.past + end - begin >= self.min_length:
                begins = np.arange(begin, max(end - self.future, begin) + 1)
                pieces.append(Windows(self, begins - self.past, begins, np.minimum(begins + self.future, end)))
        return Windows.joined(self, pieces)

    def scoring_windows(
        self, index: Index, scored: np.ndarray, seen: np.ndarray, start_hours: list[int] | None = None
    ) -> Windows:
        """Return the windows that predict the `scored` rows once at each lead, from those and the `seen` rows."""
        return self.sliding_windows(index, scored, seen, start_hours)

    @abstractmethod
    def output_rows(self, windows: Windows) -> np.ndarray:
        """Return the rows whose times label the windows' outputs along the first of `output_dims`."""

    @abstractmethod
    def outputs(self, windows: Windows, values: np.ndarray, leads: int | None = None) -> np.ndarray:
        """Arrange (window, future step, ...) values as (*output_dims, ...), with at most so many `leads`."""

    def too_few_steps(self, index: Index, scored: np.ndarray, what: str) -> UserError:
        """Return the error for `scored` rows that hold no window. `what` is the key that chose them."""
        starts, stops = index.stretches(scored)
        is_trained = what == "data.path"  # Training's rows are chosen by a split.
        remedy = "Give the files more steps." if is_trained else "Give it more dates or data, or lower those keys."
        return UserError(
            f"{what} has too few steps for {self}: a window needs {self.min_length} steps of {index.time_axis.span()} "
            f"without a gap, and its longest stretch has {(stops - starts).max(initial=0)}. {remedy}"
        )


class Forecast(WindowSpec):
    """A window that predicts the horizon from the history of all variables, and from the forcings ahead."""

    output_dims = ("init_time", "lead_time")
    causal = False
    origin = "the forecast's start"

    @property
    def history(self) -> int:
        return self.past

    def __str__(self) -> str:
        return f"data.history={self.history} and data.horizon={self.horizon}"

    def describe(self, time_axis: TimeAxis) -> str:
        return f"{time_axis.span(self.history)} of history, and {time_axis.span(self.horizon)} ahead"

    def known_past(self, roles: Roles) -> tuple[str, ...]:
        return roles.varying

    def known_ahead(self, roles: Roles) -> tuple[str, ...]:
        return roles.forcings

    def sliding_windows(
        self, index: Index, scored: np.ndarray, seen: np.ndarray, start_hours: list[int] | None = None
    ) -> Windows:
        windows = super().sliding_windows(index, scored, seen)
        if start_hours is None:
            return windows
        return windows[np.isin(index.times[windows.last_seen] % DAY, 3600 * np.array(start_hours))]

    def output_rows(self, windows: Windows) -> np.ndarray:
        return windows.last_seen

    def outputs(self, windows: Windows, values: np.ndarray, leads: int | None = None) -> np.ndarray:
        return values[:, :leads]


class Simulation(WindowSpec):
    """A window that predicts each step after a warm-up from the inputs and forcings up to it, and sees no target."""

    output_dims = ("time",)
    causal = True
    origin = "the window's end"

    @property
    def history(self) -> int:
        return self.length

    def __str__(self) -> str:
        return f"data.history={self.history} with data.warmup={self.past}"

    def describe(self, time_axis: TimeAxis) -> str:
        return f"{self.length} steps, of which the first {self.past} warm up"

    def known_past(self, roles: Roles) -> tuple[str, ...]:
        return roles.drivers

    def known_ahead(self, roles: Roles) -> tuple[str, ...]:
        return roles.drivers

    @property
    def min_length(self) -> int:
        return self.past + 1

    def scoring_windows(
        self, index: Index, scored: np.ndarray, seen: np.ndarray, start_hours: list[int] | None = None
    ) -> Windows:
        """Lay the windows out by the calendar, so that no value depends on where its split or file begins or ends."""
        ticks = index.time_axis.ordinals(index.times) // index.time_axis.stride
        starts, _ = index.stretches(seen | scored)
        stretches = _scorable_stretches(index, scored, seen, self.past)
        pieces = [self.tiles(_stretch_start(starts, begin), begin, end, ticks[begin]) for begin, end in stretches]
        return Windows.joined(self, pieces)

    def tiles(self, earliest: int | np.ndarray, begin: int, end: int, tick: int) -> Windows:
        """Cover the rows from `begin` to `end`, seeing none before `earliest`. `tick` numbers `begin` by date."""
        edges = np.arange(begin - tick % self.future, end, self.future)
        first = (edges - self.past).clip(min=earliest)
        return Windows(self, first, edges.clip(min=begin), (edges + self.future).clip(max=end))

    def output_rows(self, windows: Windows) -> np.ndarray:
        return self.outputs(windows, windows.future_rows)

    def outputs(self, windows: Windows, values: np.ndarray, leads: int | None = None) -> np.ndarray:
        return values[windows.is_scored]


def unbroken_windows(index: Index, windows: Windows) -> Windows:
    """Join neighbouring simulation windows into one, which starts where its stretch of the record does."""
    apart = np.flatnonzero((windows.begin[1:] != windows.end[:-1]) | ~index.continues[windows.begin[1:]])
    begin, end = windows.begin[np.r_[0, apart + 1]], windows.end[np.r_[apart, -1]]
    starts, _ = index.stretches(index.present)
    first = _stretch_start(starts, begin)
    past = windows.spec.past
    return Windows(Simulation(past, int((end - first).max()) - past), first, begin, end)


def open_windows(index: Index, window: WindowSpec) -> Windows:
    """Return a forecast from every step that has a whole history, however little of its future the files hold."""
    stretches = zip(*index.stretches(index.present), strict=True)
    pieces = [np.arange(start + window.past, stop + 1) for start, stop in stretches]
    begins = np.concatenate([np.zeros(0, int), *pieces])
    begins = begins[np.append(index.is_own, True)[begins] | index.is_own[begins - 1]]
    _, stops = index.stretches(np.ones_like(index.present))
    limits = stops[np.searchsorted(stops, begins)]
    return Windows(window, begins - window.past, begins, np.minimum(begins + window.future, limits))


def _stretch_start(starts: np.ndarray, rows: np.ndarray | int) -> np.ndarray:
    return starts[np.searchsorted(starts, rows, side="right") - 1]


def _scorable_stretches(index: Index, scored: np.ndarray, seen: np.ndarray, past: int) -> list[tuple[int, int]]:
    """Return the stretches of scored rows, less the first ones that lack `past` rows before them which may be seen."""
    begins, ends = index.stretches(scored & index.is_own)
    starts, _ = index.stretches(seen | scored)
    earliest = _stretch_start(starts, begins) + past
    return [(begin, end) for begin, end in zip(np.maximum(begins, earliest), ends, strict=True) if begin < end]
