"""The stretches of rows that a model sees and is scored on. None crosses a gap or a site."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hybridcast.core.domain import Domain
from hybridcast.core.errors import UserError
from hybridcast.core.settings import DataSettings
from hybridcast.data.store import Index


@dataclass(frozen=True)
class WindowSpec:
    """A window's shape: `past` steps that are only seen, then `future` steps that the model gives values for.

    A forecast's are the history and the horizon. A simulation's are the warm-up and the rest of the history.
    """

    past: int
    future: int
    simulates: bool = False
    boundary: int = 0  # The cells at a map's edge whose future is given, and not scored.

    @classmethod
    def of(cls, data: DataSettings, domain: Domain) -> "WindowSpec":
        if data.rim and domain.boundary(data.rim).all():
            raise UserError(
                f"data.rim={data.rim} leaves no cell to forecast. It is for maps that are over twice as wide."
            )
        if data.horizon:
            return cls(data.history, data.horizon, boundary=data.rim)
        usual = data.history - 1 if data.series else data.history // 2
        warmup = data.history - 1 if domain.dims else usual if data.warmup is None else data.warmup
        if warmup >= data.history:
            raise UserError(f"data.warmup={warmup} leaves none of data.history={data.history} to score. Lower it.")
        return cls(warmup, data.history - warmup, simulates=True)

    @property
    def length(self) -> int:
        return self.past + self.future

    def __str__(self) -> str:
        if self.simulates:
            return f"data.history={self.length} with data.warmup={self.past}"
        return f"data.history={self.past} and data.horizon={self.future}"


@dataclass(frozen=True, eq=False)
class Windows:
    """Each starts at row `first`, and is scored from row `begin` to before `end`. It reads nothing from `end` on."""

    spec: WindowSpec
    first: np.ndarray
    begin: np.ndarray
    end: np.ndarray

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, chosen: Any) -> "Windows":
        return Windows(self.spec, self.first[chosen], self.begin[chosen], self.end[chosen])

    @property
    def last_seen(self) -> np.ndarray:
        """The row of a forecast's start."""
        return self.first + self.spec.past - 1

    def scored_rows(self, rows: int) -> np.ndarray:
        """Whether each of so many rows is scored in some window."""
        opened, closed = (np.bincount(edges, minlength=rows + 1)[:rows] for edges in (self.begin, self.end))
        return (opened - closed).cumsum() > 0


def _reaches(index: Index, scored: np.ndarray, seen: np.ndarray, past: int) -> list[tuple[int, int]]:
    """The stretches of scored rows, less those at their start that lack `past` rows before them which may be seen."""
    begins, ends = index.stretches(scored)
    starts, _ = index.stretches(seen | scored)
    earliest = starts[np.searchsorted(starts, begins, side="right") - 1] + past
    return [(begin, end) for begin, end in zip(np.maximum(begins, earliest), ends, strict=True) if begin < end]


def _gather(window: WindowSpec, pieces: list[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> Windows:
    return Windows(window, *(np.concatenate([np.zeros(0, int), *(piece[k] for piece in pieces)]) for k in range(3)))


def sliding_windows(index: Index, window: WindowSpec, scored: np.ndarray, seen: np.ndarray) -> Windows:
    """A window at every step whose future lies in the `scored` rows, and whose past in those or the `seen` ones.

    A simulation also gets one shortened window where a stretch is too short for a whole one.
    """
    pieces = []
    for begin, end in _reaches(index, scored, seen, window.past):
        begins = np.arange(begin, max(end - window.future + 1, begin + window.simulates))
        pieces.append((begins - window.past, begins, np.minimum(begins + window.future, end)))
    return _gather(window, pieces)


def tiling_windows(index: Index, window: WindowSpec, scored: np.ndarray, seen: np.ndarray) -> Windows:
    """Simulation windows that score each step once.

    They are laid out by the calendar, so a step's value doesn't depend on where its split or its file begins or ends.
    """
    ticks = index.time_axis.ordinals(index.times) // index.time_axis.stride
    starts, _ = index.stretches(seen | scored)
    pieces = []
    for begin, end in _reaches(index, scored, seen, window.past):
        edges = np.arange(begin - ticks[begin] % window.future, end, window.future)
        start = starts[np.searchsorted(starts, begin, side="right") - 1]
        pieces.append(
            ((edges - window.past).clip(min=start), edges.clip(min=begin), (edges + window.future).clip(max=end))
        )
    return _gather(window, pieces)


def unbroken_windows(index: Index, windows: Windows) -> Windows:
    """Neighbouring simulation windows as one, which starts where its stretch of the record does."""
    apart = np.flatnonzero((windows.begin[1:] != windows.end[:-1]) | ~index.continues[windows.begin[1:]])
    begin, end = windows.begin[np.r_[0, apart + 1]], windows.end[np.r_[apart, -1]]
    starts, _ = index.stretches(index.present)
    first, past = starts[np.searchsorted(starts, begin, side="right") - 1], windows.spec.past
    return Windows(WindowSpec(past, int((end - first).max()) - past, simulates=True), first, begin, end)


def scoring_windows(
    index: Index, window: WindowSpec, scored: np.ndarray, seen: np.ndarray, start_hours: list[int] | None = None
) -> Windows:
    if window.simulates:
        return tiling_windows(index, window, scored, seen)
    windows = sliding_windows(index, window, scored, seen)
    if start_hours is None:
        return windows
    return windows[np.isin(index.times[windows.last_seen] % 86_400, 3600 * np.array(start_hours))]


def open_windows(index: Index, window: WindowSpec) -> Windows:
    """A forecast from every step that has a whole history, however little of its future the files hold."""
    pieces = [
        np.arange(start + window.past, stop + 1) for start, stop in zip(*index.stretches(index.present), strict=True)
    ]
    begins = np.concatenate([np.zeros(0, int), *pieces])
    _, stops = index.stretches(np.ones_like(index.present))
    limits = stops[np.searchsorted(stops, begins)]
    return Windows(window, begins - window.past, begins, np.minimum(begins + window.future, limits))


def too_few_steps(index: Index, window: WindowSpec, scored: np.ndarray, what: str) -> UserError:
    starts, stops = index.stretches(scored)
    needed = window.past + 1 if window.simulates else window.length
    return UserError(
        f"{what} has too few steps for {window}: a window needs {needed} steps of {index.time_axis.span()} without a "
        f"gap, and its longest stretch has {(stops - starts).max(initial=0)}. "
        "Give it more dates or data, or lower those keys."
    )
