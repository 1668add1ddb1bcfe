"""Chosen forecasts at sites, or at one cell of a map: one start as a plume, and many as a hydrograph."""

import logging
from collections.abc import Iterator
from itertools import product

import numpy as np
from matplotlib.figure import Figure

from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.core.regridding.lookup import find_cell
from hybridcast.plot.forecasts import MapForecasts, SiteForecasts
from hybridcast.plot.subjects import DEFAULT_SITES, Subject
from hybridcast.plot.times import is_one_day, lead_positions, within
from hybridcast.report.cartography import place
from hybridcast.report.style import FULL, Caption
from hybridcast.report.time_series import COLOURS, Chart, Curve, draw_charts

log = logging.getLogger(__name__)
MAX_CHARTS = 24
OUTSIDE = " (outside the area of applicability)"


class _NoValue(UserError):
    """A forecast has no value of a variable at a site, as it has none of an SST at a station on land."""


class SeriesFigure:
    """A chart for each variable at each site."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.forecasts, self.choices = subject, subject.forecasts, subject.choices
        self.time_axis = self.forecasts.time_axis
        self.starts = within(self.forecasts.starts, subject.starts, self.time_axis)
        self.cell: tuple[int, ...] = ()
        if isinstance(self.forecasts, MapForecasts):
            row, column = find_cell(self.forecasts.grid, self.choices.at)
            self.cell, self.places = (row, column), {"": place(self.forecasts.grid, row, column)}
            self.places[""] += OUTSIDE if self.forecasts.outside((row, column)) else ""
            if subject.starts == "last" and self.forecasts.has_leads:
                self.starts = self.starts[-1:]
        else:
            self.places = {site: self._label(site) for site in self._sites()}
        if (count := len(self.places) * len(subject.variables)) > MAX_CHARTS:
            raise UserError(f"These sites and variables make {count:,} charts, and a figure holds {MAX_CHARTS}.")
        self.drawn: dict[str, np.ndarray] = {}  # The starts of each site's forecasts.

    def _sites(self) -> list[str]:
        assert isinstance(self.forecasts, SiteForecasts)
        held = self.forecasts.sites
        for site in self.choices.sites:
            if site not in held:
                raise UserError(f"sites names {site}, which the forecast lacks. {did_you_mean(site, held)}")
        return self.choices.sites or held[:DEFAULT_SITES]

    def _label(self, site: str) -> str:
        assert isinstance(self.forecasts, SiteForecasts)
        label = self.subject.truth.index.site_label(site) if self.subject.truth else site
        return label + OUTSIDE if self.forecasts.is_outside(site) else label

    def _read(self, name: str, site: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions of the starts at which a site has a forecast, and (realization, start, lead) values."""
        forecasts, starts = self.forecasts, self.starts
        if isinstance(forecasts, MapForecasts):
            row, column = (slice(each, each + 1) for each in self.cell)
            values = forecasts.read(name, starts, np.arange(len(forecasts.leads)), (row, column))
            values = np.moveaxis(values[..., 0, 0], 2, 0)
        else:
            assert isinstance(forecasts, SiteForecasts)
            values = forecasts.read(name, starts, site)
        held = np.isfinite(values).any((0, 2))
        if site and site in self.subject.periods:
            first, last = self.subject.periods[site]
            held &= (forecasts.starts[starts] >= first) & (forecasts.starts[starts] <= last)
        kept = np.flatnonzero(held)
        if not len(kept):
            raise _NoValue(f"The forecast has no value of {name} at {self.places[site]} for these starts.")
        if forecasts.has_leads and self.subject.starts == "last":
            kept = kept[-1:]
        elif forecasts.has_leads and is_one_day(self.subject.starts, self.time_axis):
            kept = kept[:1]
        return starts[kept], values[:, kept]

    def _departures(self, name: str, site: str, times: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the values' anomalies if `anomaly=true` was given, and otherwise the values themselves."""
        if not self.choices.anomaly:
            return values
        return values - self.subject.normal(name, times, site, self.cell)

    def _observed(self, name: str, site: str, first: int, last: int) -> Curve | None:
        if (truth := self.subject.truth) is None:
            return None
        begin, end = self.time_axis.ordinals(np.array([first, last]))
        times = self.time_axis.advance(np.array([first]), np.arange((end - begin) // self.time_axis.stride + 1))
        values = truth.at(name, times, site, self.cell)
        if np.isnan(values).all():
            return None
        return Curve(self.subject.truth_name, times, self._departures(name, site, times, values))

    def _chart(self, name: str, site: str) -> Chart:
        forecasts = self.forecasts
        starts, values = self._read(name, site)
        self.drawn[site] = forecasts.starts[starts]
        quantity = self.subject.quantity(name, values)
        quantity = quantity.anomaly() if self.choices.anomaly else quantity
        if len(starts) > 1 or not forecasts.has_leads:
            curves = list(self._hydrographs(name, site, starts, values))
            times = np.concatenate([curve.times for curve in curves])
            observed = self._observed(name, site, times.min(), times.max())
            return Chart(self.places[site], quantity, observed, curves, marks_peak=True)
        leads = np.arange(lead_positions(self.choices.leads, forecasts.leads, self.time_axis)[-1] + 1)
        times, start = forecasts.valid_times(starts, leads)[0], forecasts.starts[starts]
        plume = Curve.plume(times, self._departures(name, site, times, values[:, 0, leads]), forecasts.axis)
        earliest = self.time_axis.advance(start, -int(forecasts.leads[leads[-1]]))
        observed = self._observed(name, site, earliest[0], times[-1])
        return Chart(self.places[site], quantity, observed, [plume], int(start[0]))

    def _hydrographs(self, name: str, site: str, starts: np.ndarray, values: np.ndarray) -> Iterator[Curve]:
        """Yield a curve for each lead, of which the first has the interval."""
        forecasts = self.forecasts
        leads = lead_positions(self.choices.leads, forecasts.leads, self.time_axis)
        if not self.choices.leads:
            leads = np.unique([np.abs(forecasts.leads - self.time_axis.steps_a_day).argmin(), leads[-1]])
        if len(leads) > len(COLOURS):
            raise UserError(f"leads: a hydrograph shows up to {len(COLOURS)}. For all of them, give one of the starts.")
        for rank, lead in enumerate(leads):
            times = forecasts.valid_times(starts, np.array([lead]))[:, 0]
            ahead = f", {self.time_axis.span(forecasts.leads[lead])} ahead" if forecasts.has_leads else ""
            realizations = self._departures(name, site, times, values[:, :, lead])
            curve = Curve.of(f"model{ahead}", *_with_gaps(times, realizations), forecasts.axis)
            yield curve._replace(band=None) if rank else curve

    def _charts(self) -> list[Chart]:
        """Make the charts that have values. A site that was asked for must have all of them."""
        charts, empty = [], []
        for site, name in product(self.places, self.subject.variables):
            try:
                charts.append(self._chart(name, site))
            except _NoValue as error:
                empty.append(error)
        if empty and (self.choices.sites or not charts):
            raise empty[0]
        for each in empty:
            log.warning(f"{each} That chart is left out.")
        return charts

    def still(self) -> Figure:
        charts = self._charts()
        title = "; ".join(dict.fromkeys(chart.quantity.title for chart in charts))
        caption = Caption(title, tuple(self.subject.facts(self.drawn)))
        return draw_charts(caption, charts, self.time_axis, FULL)


def _with_gaps(times: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Insert NaN into (..., time) values wherever the times have a gap, so that the drawn line breaks there."""
    steps = np.diff(times)
    gaps = np.flatnonzero(steps > 1.5 * np.median(steps)) + 1 if len(steps) else np.zeros(0, int)
    return np.insert(times, gaps, times[gaps - 1] + 1), np.insert(values, gaps, np.nan, axis=-1)
