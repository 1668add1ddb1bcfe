"""The streams that read an archive of forecasts. Each gives only what was delivered by a window's start."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hybridcast.core.time_axis import DAY
from hybridcast.data.forecasts.store import NO_RUN, ForecastStore
from hybridcast.data.store import ArrayStore
from hybridcast.data.streams import Cells, Stream, gather
from hybridcast.data.windows import Windows

# The names of a post-processing batch's streams are one of these, followed by a variable's name.
ISSUED, LEAD, EARLIER = "issued/", "lead/", "earlier/"
# A forcing without a forecast gets its mean over at most so many days before the start.
RECENT_DAYS = 30


def member_mean(values: np.ndarray) -> np.ndarray:
    """Average (window, step, member, *space) values over the members that have one, and keep that dimension."""
    count = (~np.isnan(values)).sum(axis=2, keepdims=True, dtype=values.dtype)
    return np.nansum(values, axis=2, keepdims=True) / np.where(count > 0, count, np.nan)


@dataclass
class ArchiveStream(Stream):
    """A stream of a store that has forecasts."""

    @property
    def forecasts(self) -> ForecastStore:
        assert self.store.forecasts is not None
        return self.store.forecasts


@dataclass
class IssuedForecast(ArchiveStream):
    """The members of one variable over a window's future steps."""

    name: str

    def read(self, windows: Windows, cells: Cells = None) -> np.ndarray:
        return self.forecasts.read(self.name, *self.forecasts.horizon_of(windows), cells)


class ForecastLead(IssuedForecast):
    """The (window, future step, 1) number of steps from the issue of a value's run to its valid time."""

    def read(self, windows: Windows, cells: Cells = None) -> np.ndarray:
        sites, starts, valid = self.forecasts.horizon_of(windows)
        runs = self.forecasts.newest_runs(self.name, sites, starts, valid)
        leads = (valid - self.forecasts.runs.issued[runs]) / self.store.index.time_axis.duration
        return np.where(runs == NO_RUN, np.nan, leads).astype(np.float32)[..., None]


class EarlierForecast(IssuedForecast):
    """The members' mean for each step of a window's history, as it was forecast from the step before."""

    @cached_property
    def kept(self) -> np.ndarray:
        """Each row's mean at sites, which many windows share. It is infinite until it is first read."""
        return np.full(len(self.store.index.times), np.inf, np.float32)

    def read(self, windows: Windows, cells: Cells = None) -> np.ndarray:
        rows = windows.rows[:, : windows.spec.past]
        if self.store.index.domain.dims:
            return self._means(rows, cells)
        unread = np.unique(rows[np.isinf(self.kept[rows])])
        self.kept[unread] = self._means(unread[:, None]).ravel()
        return self.kept[rows][..., None]

    def _means(self, rows: np.ndarray, cells: Cells = None) -> np.ndarray:
        index = self.store.index
        starts = index.time_axis.advance(valid := index.times[rows], -1)
        return member_mean(self.forecasts.read(self.name, index.site_of[rows[:, 0]], starts, valid, cells))


class ForecastWeather(ArchiveStream):
    """The forcings over a window's future steps, as they were forecast at its start. An ensemble gives its mean.

    A value that no run provides is replaced by the forcing's recent mean. Only the forcings in `data.forecasts.known`
    are read from the observations.
    """

    def read(self, windows: Windows, cells: Cells = None) -> np.ndarray:
        forcings = self.store.index.roles.forcings
        values = self._observed(windows.future_rows, cells)
        values[windows.future_rows >= windows.end[:, None]] = np.nan
        unknown = [channel for channel, name in enumerate(forcings) if name not in self.forecasts.settings.known]
        values[:, :, unknown] = np.nan
        for name in self.forecasts.forcings:
            members = IssuedForecast(self.store, name).read(windows, cells)
            values[:, :, forcings.index(name)] = member_mean(members)[:, :, 0]
        if np.isnan(forecast := values[:, :, unknown]).any():
            recent = self._recent_means(windows, cells)[:, :, unknown]
            values[:, :, unknown] = np.where(np.isnan(forecast), recent, forecast)
        return values

    def members(self, windows: Windows, count: int) -> Iterator[np.ndarray]:
        """Yield the forcings of `count` members. Gaps get the ensemble mean, and a smaller ensemble is repeated."""
        mean, forcings = self.read(windows), self.store.index.roles.forcings
        ensembles = {name: IssuedForecast(self.store, name).read(windows) for name in self.forecasts.forcings}
        for member in range(count):
            values = mean.copy()
            for name, members in ensembles.items():
                own = members[:, :, member % members.shape[2]]
                np.copyto(values[:, :, forcings.index(name)], own, where=~np.isnan(own))
            yield values

    def _observed(self, rows: np.ndarray, cells: Cells) -> np.ndarray:
        roles = self.store.index.roles
        return gather(self.store.values, rows, cells)[:, :, roles.channels(roles.forcings)]

    def _recent_means(self, windows: Windows, cells: Cells) -> np.ndarray:
        """Return, for each future step, the means over the last days of the history at the same time of day."""
        axis, spec = self.store.index.time_axis, windows.spec
        period = axis.steps_a_day if axis.steps_a_day <= spec.past else 1
        count = min(spec.past, max(1, RECENT_DAYS * DAY // axis.duration)) // period
        history = self._observed(windows.rows[:, spec.past - count * period : spec.past], cells)
        by_day = history.reshape(len(history), count, period, *history.shape[2:])
        return member_mean(by_day.swapaxes(1, 2))[:, np.arange(spec.future) % period, 0]


def post_processing_streams(store: ArrayStore) -> dict[str, Stream]:
    """Return the streams of all the archive's variables by name, if it forecasts a target."""
    if not store.forecasts or not store.forecasts.targets:
        return {}
    streams: dict[str, Stream] = {}
    for name in store.forecasts.members:
        streams[ISSUED + name] = IssuedForecast(store, name)
        streams[LEAD + name] = ForecastLead(store, name)
        streams[EARLIER + name] = EarlierForecast(store, name)
    return streams
