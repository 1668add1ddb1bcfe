"""The window of gap-filling, and the streams that show a model both sides of a gap and nothing within it."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from hybridcast.core.time_axis import DAY, TimeAxis
from hybridcast.data.gaps.record import GappyRecord
from hybridcast.data.roles import Roles
from hybridcast.data.store import ArrayStore, Index
from hybridcast.data.streams import Cells, Stream
from hybridcast.data.windows import Windows, WindowSpec

SURROUNDINGS, ESTIMATED, DISTRIBUTION = "surroundings", "estimated", "distribution"
# A window is a day, within these numbers of steps.
FEWEST_STEPS, MOST_STEPS = 24, 96
# It sees so many days on either side, within these numbers of steps. The fewest are over a year of days.
REACH_DAYS, SHORTEST_REACH, LONGEST_REACH = 45, 400, 4320
# This share of the stretches that training hides is longer than any gap that is scored.
LONG_SHARE = 0.07


@dataclass(frozen=True)
class GapFilling(WindowSpec):
    """A window of `future` steps, some of which lie in a gap. It sees the `reach` steps on either side of it too.

    The rows from a window's `begin` to its `end` are the whole gap, which may be far longer than the window. Their
    targets are hidden, and those within the window are scored.
    """

    reach: int = 0

    output_dims = ("time",)
    causal = False
    origin = "the window's end"

    @classmethod
    def at(cls, time_axis: TimeAxis) -> Self:
        """Return the window for data of this step."""
        reach = np.clip(REACH_DAYS * DAY // time_axis.duration, SHORTEST_REACH, LONGEST_REACH)
        return cls(0, int(np.clip(time_axis.steps_a_day, FEWEST_STEPS, MOST_STEPS)), reach=int(reach))

    @property
    def history(self) -> int:
        return self.length

    def __str__(self) -> str:
        return "gap-filling (data.gaps)"

    def describe(self, time_axis: TimeAxis) -> str:
        return f"{self.length} steps to fill, with {self.reach:,} more in view on either side"

    def known_past(self, roles: Roles) -> tuple[str, ...]:
        """Return no variables, since all that a model sees comes by the `streams`."""
        return ()

    def known_ahead(self, roles: Roles) -> tuple[str, ...]:
        return ()

    def streams(self, store: ArrayStore) -> dict[str, Stream]:
        assert isinstance(store, GappyRecord)
        return {SURROUNDINGS: Surroundings(store), ESTIMATED: Estimated(store), DISTRIBUTION: Distribution(store)}

    def sliding_windows(
        self, index: Index, scored: np.ndarray, seen: np.ndarray, start_hours: list[int] | None = None
    ) -> Windows:
        """Take each stretch of the `scored` rows for a gap, and cover it with windows on the site's own tiles."""
        begins, ends = index.stretches(scored)
        origins = np.searchsorted(index.site_of, index.site_of[begins])
        firsts = begins - (begins - origins) % self.length
        counts = -((firsts - ends) // self.length)
        gap = np.repeat(np.arange(len(begins)), counts)
        within = np.arange(len(gap)) - (counts.cumsum() - counts)[gap]
        return Windows(self, firsts[gap] + within * self.length, begins[gap], ends[gap])

    def filling_windows(self, index: Index, missing: np.ndarray) -> Windows:
        """Return the tiles that hold any of the `missing` rows. They hide nothing, and so their gaps are empty."""
        first = np.unique(self.sliding_windows(index, missing, missing).first)
        end = np.minimum(first + self.length, np.searchsorted(index.site_of, index.site_of[first], "right"))
        return Windows(self, first, end, end)

    def training_windows(self, index: Index, measured: np.ndarray, longest: int, count: int, seed: int) -> Windows:
        """Draw windows, each with a stretch to hide around one of the `measured` rows.

        Every order of magnitude is as likely a length, up to somewhat over the `longest` that is scored. A few
        stretches are longer still, up to those that leave no measured value in view.
        """
        random, candidates = np.random.default_rng(seed), np.flatnonzero(measured)
        # A site with few values is drawn more often than its share of them.
        chances = np.bincount(index.site_of[candidates])[index.site_of[candidates]] ** -0.5
        rows = random.choice(candidates, count, p=chances / chances.sum())
        usual, most = math.log(1.5 * longest), math.log(3 * max(self.reach, longest))
        is_long = random.random(count) < LONG_SHARE
        lengths = np.exp(random.uniform(usual * is_long, np.where(is_long, most, usual))).astype(int)
        start, stop = (np.searchsorted(index.site_of, index.site_of[rows], side) for side in ("left", "right"))
        begin, first = rows - random.integers(lengths), rows - random.integers(self.length, size=count)
        return Windows(self, first.clip(min=start), begin.clip(min=start), (begin + lengths).clip(max=stop))

    def output_rows(self, windows: Windows) -> np.ndarray:
        return self.outputs(windows, windows.future_rows)

    def outputs(self, windows: Windows, values: np.ndarray, leads: int | None = None) -> np.ndarray:
        return values[windows.is_scored]


class Surroundings(Stream):
    """Every varying variable in a window and on both sides of it. It is a model's only view of the targets' series."""

    store: GappyRecord

    def read(self, windows: Windows, cells: Cells = None) -> np.ndarray:
        assert isinstance(windows.spec, GapFilling)
        index, reach, length = self.store.index, windows.spec.reach, windows.spec.length
        starts, stops = (
            np.searchsorted(index.site_of, index.site_of[windows.first], side) for side in ("left", "right")
        )
        values = np.full((len(windows), length + 2 * reach, len(index.roles.varying)), np.nan, np.float32)
        for view, origin, start, stop, begin, end in zip(
            values, windows.first - reach, starts, stops, windows.begin, windows.end, strict=True
        ):
            start, stop = max(start, origin), min(stop, origin + len(view))
            view[start - origin : stop - origin] = self.store.visible[start:stop]
            view[max(begin - origin, 0) : end - origin, : len(index.roles.targets)] = np.nan
        return values


class Estimated(Stream):
    """For each step of a window, the share of the drivers that were not measured."""

    def read(self, windows: Windows, cells: Cells = None) -> np.ndarray:
        drivers = self.store.values.take(windows.rows, axis=0, mode="clip")[..., len(self.store.index.roles.targets) :]
        return np.isnan(drivers).sum(axis=2, keepdims=True, dtype=np.float32) / max(1, drivers.shape[2])


class Distribution(Stream):
    """The quantiles of the visible targets over the whole record of a window's site, in the place of steps."""

    store: GappyRecord

    def read(self, windows: Windows, cells: Cells = None) -> np.ndarray:
        return self.store.quantiles[self.store.index.site_of[windows.first]]
