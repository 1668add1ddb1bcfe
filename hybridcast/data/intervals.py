"""The steps that a run has, and which of the files' values make up each of them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hybridcast.core.data_settings import Coarsening
from hybridcast.core.time_axis import TimeAxis

# A mean of fewer of its steps than this is missing: a day's mean from the daylight hours alone would mislead.
MEAN_COVERAGE = 0.8


@dataclass(frozen=True)
class Lattice:
    """Steps whose times lie `offset` beyond the multiples of their length, and which begin `lead` after their time.

    Both are in the unit of the axis' ordinals.
    """

    time_axis: TimeAxis
    offset: int = 0
    lead: int = 0

    def labels(self, times: np.ndarray) -> np.ndarray:
        """Return the time of the step that holds each of the times."""
        axis = self.time_axis
        counts = (axis.ordinals(times) - self.offset - self.lead) // axis.stride
        distinct, places = np.unique(counts, return_inverse=True)
        return axis.from_ordinals(distinct * axis.stride + self.offset)[places]

    def lengths(self, labels: np.ndarray) -> np.ndarray:
        """Return each step's length in seconds."""
        return self.time_axis.advance(labels, 1) - labels


@dataclass(frozen=True, eq=False)
class Intervals:
    """For each step of one variable at one site, the files' rows from `first` to before `stop` that make it up.

    A step is missing unless the `weights` of its rows with values reach `least`. Values are multiplied by `scale`.
    """

    method: Coarsening
    first: np.ndarray
    stop: np.ndarray
    least: np.ndarray | None = None
    weights: np.ndarray | None = None
    scale: np.ndarray | None = None

    @classmethod
    def of_rows(cls, rows: np.ndarray, scale: np.ndarray | None = None) -> "Intervals":
        """Give each step the value of one row, or none for row −1."""
        return cls("instant", rows.clip(0), rows + 1, scale=scale)

    @property
    def longest(self) -> int:
        """Count the most rows that a step is made from."""
        return int((self.stop - self.first).max(initial=1))

    def rows(self, block: slice) -> np.ndarray:
        """Return the files' rows that a block of steps is made from."""
        first, stop = self.first[block], self.stop[block]
        first, stop = first[stop > first], stop[stop > first]
        if self.method != "instant" and len(first):
            return np.arange(first[0], stop[-1])
        return first[np.diff(first, prepend=-1) > 0]

    def reduce(self, block: slice, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Make a block's (step, *space) values from the (row, *space) values of the sorted `rows`."""
        filled = self.stop[block] > self.first[block]
        result = np.full((len(filled), *values.shape[1:]), np.nan, np.float32)
        if not filled.any():
            return result
        if self.method == "instant" and self.scale is None and filled.all() and len(rows) == len(filled):
            return values  # Each step has a row of its own.
        first, stop = np.searchsorted(rows, [self.first[block][filled], self.stop[block][filled]])
        column = (-1, *[1] * (values.ndim - 1))
        if self.method == "instant":
            result[filled] = values[first]
        else:
            assert self.least is not None
            edges, values = np.stack([first, stop], axis=1).ravel()[:-1], values[: stop[-1]]
            held = np.isfinite(values)
            weighted = held if self.weights is None else held * self.weights[rows[: stop[-1]]].reshape(column)
            coverage = np.add.reduceat(weighted, edges, dtype=np.float64)[::2]
            enough = is_enough(coverage, self.least[block][filled].reshape(column))
            result[filled] = np.where(enough, _combined(self.method, values, held, edges), np.nan)
        return result if self.scale is None else result * self.scale[block].astype(np.float32).reshape(column)


class SameRows(Intervals):
    """Intervals in which each of so many rows is a step."""

    def __init__(self, count: int) -> None:
        edges = np.arange(count + 1)
        super().__init__("instant", edges[:-1], edges[1:])

    @property
    def longest(self) -> int:
        return 1

    def rows(self, block: slice) -> np.ndarray:
        return self.first[block]

    def reduce(self, block: slice, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        return values


class Plan(NamedTuple):
    """A site's steps, the `positions` of its rows among the files' times, and each variable's intervals of those."""

    times: np.ndarray
    positions: np.ndarray
    intervals: list[Intervals]

    @property
    def keeps_its_rows(self) -> bool:
        return bool(self.intervals) and all(isinstance(each, SameRows) for each in self.intervals)


def least_coverage(method: Coarsening, lengths: np.ndarray, step: TimeAxis) -> np.ndarray:
    """Count the values of a `step` that it takes to make steps of these lengths: all for a sum, and else most."""
    expected = lengths / step.duration
    return (np.rint(expected) if step.months else np.floor(expected)) * (1 if method == "sum" else MEAN_COVERAGE)


def is_enough(coverage: np.ndarray, least: np.ndarray) -> np.ndarray:
    return (coverage > 0) & (coverage + 1e-6 >= least)


def _combined(method: Coarsening, values: np.ndarray, held: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Combine the values from each even edge to the next, and from the last to the end."""

    def total(terms: np.ndarray) -> np.ndarray:
        return np.add.reduceat(np.nan_to_num(terms), edges, dtype=np.float64)[::2]

    if method in ("min", "max"):
        return (np.fmin if method == "min" else np.fmax).reduceat(values, edges)[::2]
    if method == "direction":
        angles = np.radians(values, dtype=np.float64)
        return np.degrees(np.arctan2(total(np.sin(angles)), total(np.cos(angles)))).round(4) % 360
    return total(values) if method == "sum" else total(values) / total(held).clip(1)
