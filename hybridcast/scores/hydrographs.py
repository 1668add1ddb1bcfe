"""Whole series of discharge, for the metrics that can't be computed from running sums, such as those of peaks."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.signal import find_peaks
from torch import Tensor

from hybridcast.core.time_axis import TimeAxis
from hybridcast.data.roles import is_discharge
from hybridcast.data.store import Index
from hybridcast.data.windows import Windows

# At most this many values are kept for each forecast. If there are more, only some evenly spaced leads are kept.
MAX_VALUES = 2**24
# The least distance in steps between two prominent peaks and between two high peaks, and the quantile of the flows that
# a high peak must reach.
PROMINENT_DISTANCE, HIGH_DISTANCE, HIGH_QUANTILE = 100, 30, 0.8


@dataclass(frozen=True, eq=False)
class Hydrograph:
    """One site's flows at the steps that are scored, in order of time. `ticks` number those steps, and skip gaps."""

    flows: np.ndarray
    ticks: np.ndarray
    time_axis: TimeAxis

    @cached_property
    def duration_curve(self) -> np.ndarray:
        """The flows from the highest to the lowest."""
        return np.sort(self.flows)[::-1]

    @cached_property
    def prominent_peaks(self) -> np.ndarray:
        """The positions of the peaks that stand out by a standard deviation (Kratzert et al. 2021)."""
        return find_peaks(self.flows, distance=PROMINENT_DISTANCE, prominence=self.flows.std())[0]

    @cached_property
    def high_peaks(self) -> np.ndarray:
        """The positions of the peaks among the highest fifth of the flows."""
        rising = self.duration_curve[::-1]
        height = np.interp(HIGH_QUANTILE * (len(rising) - 1), np.arange(len(rising)), rising)
        return find_peaks(self.flows, distance=HIGH_DISTANCE, height=height)[0]

    def unbroken_around(self, positions: np.ndarray, reach: int) -> np.ndarray:
        """Keep the positions that have `reach` steps on either side, with no gap among them."""
        inside = positions[(positions >= reach) & (positions + reach < len(self.ticks))]
        return inside[self.ticks[inside + reach] - self.ticks[inside - reach] == 2 * reach]


class HydrographStore:
    """The observed and forecast series of the targets that are discharge, gathered from batches in any order.

    `channels` are those targets, and `leads` the positions of the leads that are kept. A simulation has one.
    """

    def __init__(self, index: Index, windows: Windows) -> None:
        targets = () if index.domain.dims else index.roles.targets
        self.index, self.by_lead = index, "lead_time" in windows.spec.output_dims
        self.channels = [channel for channel, name in enumerate(targets) if is_discharge(name, index.attributes[name])]
        self.rows = np.flatnonzero(windows.scored_rows(len(index.times)))
        room = max(2, MAX_VALUES // max(1, len(self.rows) * len(self.channels)))
        lead_count = windows.spec.lead_count
        self.leads = np.linspace(0, lead_count - 1, min(lead_count, room)).round().astype(int)
        self.observed = np.full((len(self.channels), len(self.leads), len(self.rows)), np.nan, np.float32)
        self.forecasts: dict[str, np.ndarray] = {}

    def add(self, windows: Windows, truth: Tensor, forecasts: Mapping[str, Tensor]) -> None:
        """Keep (batch, time, target) values, wherever the truth is known."""
        steps = self.leads if self.by_lead else slice(None)
        for slot, channel in enumerate(self.channels):
            observed = truth.numpy()[:, steps, channel]
            known = np.isfinite(observed)
            leads = known.nonzero()[1] if self.by_lead else 0
            places = slot, leads, np.searchsorted(self.rows, windows.future_rows[:, steps][known])
            self.observed[places] = observed[known]
            for name, values in forecasts.items():
                if name not in self.forecasts:
                    self.forecasts[name] = np.full_like(self.observed, np.nan)
                self.forecasts[name][places] = values.numpy()[:, steps, channel][known]

    def series(self, channel: int, lead: int) -> Iterator[tuple[int, Hydrograph, dict[str, Hydrograph]]]:
        """Yield each site that has observations, with those and with its forecasts at one of the `leads`."""
        index, time_axis = self.index, self.index.time_axis
        kept = self.channels.index(channel), self.leads.tolist().index(lead)
        edges = np.searchsorted(index.site_of[self.rows], np.arange(len(index.sites) + 1))
        for site in range(len(index.sites)):
            known = edges[site] + np.flatnonzero(np.isfinite(self.observed[kept][edges[site] : edges[site + 1]]))
            if len(known):
                ticks = time_axis.ordinals(index.times[self.rows[known]]) // time_axis.stride
                observed, *forecasts = (
                    Hydrograph(values[kept][known].astype(float), ticks, time_axis)
                    for values in (self.observed, *self.forecasts.values())
                )
                yield site, observed, dict(zip(self.forecasts, forecasts, strict=True))
