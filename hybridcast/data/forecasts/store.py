"""An archive of forecasts in one memory-mapped array, and the rule that says which of its runs a window may see."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hybridcast.core.forecast_settings import ForecastSettings
from hybridcast.core.serialization import from_plain
from hybridcast.core.time_axis import DAY
from hybridcast.data.forecasts.leads import ticks
from hybridcast.data.store import INDEX, VALUES, Index, opening
from hybridcast.data.streams import Cells
from hybridcast.data.windows import Windows

NO_RUN = -1
# A horizon that follows from an archive has at most so many steps.
MAX_REACH = 60


@dataclass(frozen=True, eq=False)
class Runs:
    """The metadata of an archive's forecast runs, which is everything except the values."""

    members: dict[str, int]  # The variables in the order of their channels, each with its number of members.
    attributes: dict[str, dict[str, str]]
    issued: np.ndarray  # (run,): the times of issue, in order.
    first: np.ndarray  # (run,): the number that `ticks` gives to the first step that is kept.
    held: np.ndarray  # (site, run, step, variable): whether there is a value.
    dated: bool  # Whether a step's time only names a day or a month, which lasts beyond it.
    checksum: str


class ForecastStore:
    """The (site, run, step, channel, *space) forecasts in a folder, for the sites, steps and units of an `index`.

    Each member of each variable has a channel.
    """

    def __init__(self, folder: Path, index: Index, settings: ForecastSettings) -> None:
        self.folder, self.index, self.settings = folder, index, settings
        with opening(folder):
            self.runs = from_plain(Runs, torch.load(folder / INDEX, weights_only=True))
            self.members, self.attributes = self.runs.members, self.runs.attributes
            self.values  # noqa: B018 (mapping it fails if it is cut short)
        self.targets = tuple(name for name in index.roles.targets if name in self.members)
        self.forcings = tuple(name for name in index.roles.forcings if name in self.members)

    @cached_property
    def values(self) -> np.ndarray:
        shape = *self.runs.held.shape[:3], sum(self.members.values()), *self.index.domain.shape
        return np.asarray(np.memmap(self.folder / VALUES, np.float32, "r", shape=shape))

    @property
    def leading(self) -> tuple[str, ...]:
        """The variables of which a window needs a forecast: the targets that are post-processed, or the forcings."""
        return self.targets or self.forcings

    @property
    def unforecast(self) -> tuple[str, ...]:
        """The forcings that are neither forecast nor known ahead."""
        return tuple(name for name in self.index.roles.forcings if name not in (*self.members, *self.settings.known))

    @property
    def newest_start(self) -> int:
        """The earliest time step at which a forecast can start with the archive's newest run."""
        return int(self._first_starts()[-1])

    @property
    def reach(self) -> int:
        """The longest horizon, in steps, that any run covers from the first start by which it is delivered."""
        leading = [name in self.leading for name in self.members]
        run, step = np.nonzero(self.runs.held[..., leading].any(axis=(0, 3)))
        ahead = self.runs.first[run] + step - ticks(self.index.time_axis, self._first_starts())[run]
        return min(int(ahead.max(initial=1)), MAX_REACH)

    def _first_starts(self) -> np.ndarray:
        """Return, for each run, the first of the index's steps by which it is delivered."""
        axis, last, issued = self.index.time_axis, self.index.times.max(keepdims=True), self.runs.issued[:, None]
        times = axis.advance(last, (issued - self.latest_issue(last)) // axis.duration + np.arange(-1, 3))
        return np.take_along_axis(times, np.argmax(self.latest_issue(times) >= issued, axis=1)[:, None], 1)[:, 0]

    def channels(self, name: str) -> slice:
        first = sum(list(self.members.values())[: list(self.members).index(name)])
        return slice(first, first + self.members[name])

    def latest_issue(self, starts: np.ndarray) -> np.ndarray:
        """Return the last second at which a run can be issued, and still be delivered by each start."""
        axis = self.index.time_axis
        if axis.months:
            starts = axis.from_ordinals(axis.ordinals(starts) + 1) - 1
        elif self.runs.dated:
            starts = starts + DAY - 1
        return starts - self.settings.delay_seconds

    def newest_runs(self, name: str, sites: np.ndarray, starts: np.ndarray, valid: np.ndarray) -> np.ndarray:
        """Find the newest run that is delivered by the start and has a value for the valid time, or else `NO_RUN`.

        `sites` are (window,). The times broadcast to (window, step), which is the result's shape.
        """
        runs, steps = self.runs, ticks(self.index.time_axis, valid)
        held = runs.held[..., list(self.members).index(name)]
        delivered = np.searchsorted(runs.issued, self.latest_issue(starts), side="right")
        candidates = np.minimum(delivered, np.searchsorted(runs.first, steps, side="right")) - 1
        found = np.full(candidates.shape, NO_RUN)
        site, step = (np.broadcast_to(each, found.shape).ravel() for each in (sites[:, None], steps))
        pending, run = np.arange(found.size), candidates.ravel()
        while len(pending):
            position = step[pending] - runs.first[run.clip(0)]
            reaches = (run >= 0) & (position < held.shape[2])
            pending, run, position = pending[reaches], run[reaches], position[reaches]
            has_value = held[site[pending], run, position]
            found.flat[pending[has_value]] = run[has_value]
            pending, run = pending[~has_value], run[~has_value] - 1
        return found

    def runs_for(self, name: str, windows: Windows) -> np.ndarray:
        """Return the (window, future step) runs that a variable's values come from."""
        return self.newest_runs(name, *self.horizon_of(windows))

    def horizon_of(self, windows: Windows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the windows' sites, their (window, 1) starts and their (window, future step) valid times."""
        index = self.index
        starts = index.times[windows.last_seen, None]
        valid = index.time_axis.advance(starts, np.arange(1, windows.spec.future + 1))
        return index.site_of[windows.first], starts, valid

    def read(
        self, name: str, sites: np.ndarray, starts: np.ndarray, valid: np.ndarray, cells: Cells = None
    ) -> np.ndarray:
        """Return the (window, step, member, *space) values of the `newest_runs`, with NaN where there is none."""
        run = self.newest_runs(name, sites, starts, valid)
        step = np.where(run == NO_RUN, 0, ticks(self.index.time_axis, valid) - self.runs.first[run])
        members = self.values[:, :, :, self.channels(name)]
        if cells is None:
            values = members[sites[:, None], run, step]
        else:
            at = (each[..., None, None, None] for each in (sites[:, None], run, step))
            y, x = (each[:, None, None] for each in cells)
            values = members[*at, np.arange(members.shape[3])[:, None, None], y, x]
        values[run == NO_RUN] = np.nan
        return values

    def reaches(self, windows: Windows) -> np.ndarray:
        """Mark the windows that have a forecast of a leading variable for some future step."""
        return np.any([(self.runs_for(name, windows) != NO_RUN).any(axis=1) for name in self.leading], axis=0)

    def reached_rows(self) -> np.ndarray:
        """Mark the rows of the index for which a leading variable was forecast beforehand."""
        valid = self.index.times[:, None]
        arguments = self.index.site_of, self.index.time_axis.advance(valid, -1), valid
        return np.any([self.newest_runs(name, *arguments)[:, 0] != NO_RUN for name in self.leading], axis=0)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the values out, so that a loader's worker maps the file anew and is not sent a copy."""
        return {name: value for name, value in vars(self).items() if name != "values"}
