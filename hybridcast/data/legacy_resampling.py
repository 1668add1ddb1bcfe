"""Resampling as version 0.1.0 did it, which `data.legacy_reading` chooses."""

import numpy as np

from hybridcast.core.data_settings import Coarsening
from hybridcast.core.time_axis import DAY
from hybridcast.data.cell_methods import CF_WORDS
from hybridcast.data.intervals import Intervals, Lattice, Plan, SameRows, least_coverage
from hybridcast.data.resampling import Resampler
from hybridcast.data.roles import COARSE, accumulates
from hybridcast.data.totals import refuse_running_totals


class LegacyResampler(Resampler):
    """A resampler for which every variable has the files' step, and a value falls into the step of its time."""

    def plan(self, site: int) -> Plan:
        positions, axis = self.recorded[site], self.time_axis
        times = self.file_times[positions]
        if not len(times):
            return Plan(times, positions, [])
        if not self.coarsens:
            if self.data.step and not axis.months:
                positions = self._without_odd_times(site)
            same = SameRows(len(positions))
            return Plan(self.file_times[positions], positions, [same] * len(self.names))
        offset = int((times % axis.stride).min()) if self.maps else 0
        lattice = Lattice(axis, offset, lead=1 - axis.stride if self.maps else 0)
        own = lattice.labels(times)
        labels = times[own == times] if self.maps else np.unique(own)
        first, stop = np.searchsorted(own, labels), np.searchsorted(own, labels, side="right")
        nearest = np.searchsorted(times, labels).clip(max=len(times) - 1)
        instants = Intervals.of_rows(np.where(times[nearest] == labels, nearest, -1))
        intervals = []
        for name in self.names:
            method = self._method(name)
            least = least_coverage(method, lattice.lengths(labels), self.native)
            intervals.append(instants if method == "instant" else Intervals(method, first, stop, least))
        return Plan(labels, positions, intervals)

    def _without_odd_times(self, site: int) -> np.ndarray:
        """Drop the times between the regular ones, each of which would otherwise count as a gap."""
        positions = self.recorded[site]
        offsets = self.file_times[positions] % self.time_axis.seconds
        values, counts = np.unique(offsets, return_counts=True)
        if len(values) > 1:
            self._remark("the rows between the steps are left out.", "data.legacy_reading=true")
        return positions[offsets == values[counts.argmax()]]

    def _method(self, name: str) -> Coarsening:
        default: Coarsening = "instant" if self.maps else "mean"
        weeks_to_months = self.time_axis.months and self.native.seconds > DAY
        if accumulates(name.removeprefix(COARSE), self.tidy[name].attrs) and not weeks_to_months:
            default = "sum"
        method = self.methods.get(name, default)
        if not self.attributes[name]:
            self.attributes[name]["cell_methods"] = f"time: {CF_WORDS[method]}"
            if method == "sum" and name not in self.methods:
                refuse_running_totals(self.tidy[name], self.native)
        return method
