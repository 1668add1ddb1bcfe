"""Chosen forecasts as maps: all in one figure, or one after the other in an animation."""

import logging
from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.plot.forecasts import MapForecasts
from hybridcast.plot.subjects import Subject
from hybridcast.plot.times import is_one_day, lead_positions, within
from hybridcast.report.cartography import centred, thinned, thinning
from hybridcast.report.forecast_maps import Case, Fields, ForecastMaps, example_leads
from hybridcast.report.panels import Sheet, draw_panels
from hybridcast.report.style import FULL, Caption
from hybridcast.scores.distributions import MEMBER

log = logging.getLogger(__name__)
MAX_ROWS, MAX_FRAMES = 24, 500


class MapFigures:
    """The maps of each chosen start and lead. An `animated` figure has all leads by default, and a still one a few."""

    def __init__(self, subject: Subject, animated: bool) -> None:
        assert isinstance(subject.forecasts, MapForecasts)
        self.subject, self.forecasts, self.choices = subject, subject.forecasts, subject.choices
        self.time_axis = self.forecasts.time_axis
        self.starts = within(self.forecasts.starts, subject.starts, self.time_axis)
        if subject.starts == "last":
            self.starts = self.starts[-1:]
        elif is_one_day(subject.starts, self.time_axis):
            self.starts = self.starts[:1]
        self.leads = self._leads(animated)
        count = len(self.starts) * len(self.leads) * (1 if animated else len(subject.variables))
        if count > (most := MAX_FRAMES if animated else MAX_ROWS):
            remedy = "" if animated else ", or animate them with an output that ends in .gif"
            raise UserError(
                f"These starts, leads and variables make {count:,} {'frames' if animated else 'rows of maps'}, and a "
                f"figure holds {most}. Choose fewer{remedy}."
            )
        self.grid, self.columns = centred(thinned(self.forecasts.grid))
        self.valid = self.forecasts.valid_times(self.starts, self.leads)
        self.maps = [self._maps(name) for name in subject.variables]
        self.sheets = [sheet for maps in self.maps for sheet in maps.sheets(subject.truth_name)]
        self.hatching = self._hatch_outside()
        if subject.truth and not any(maps.has_truth for maps in self.maps):
            log.warning("The data has no values for these times, so no truth is drawn. Earlier starts may have some.")

    def _hatch_outside(self) -> str:
        """Hatch the cells outside the model's area of applicability in every panel, and return the words for that."""
        outside = self.forecasts.outside(thinning(self.forecasts.grid))
        if outside is None or not outside.any():
            return ""
        hatched = outside[:, self.columns]
        self.sheets = [
            [[panel._replace(hatched=hatched) for panel in column] for column in sheet] for sheet in self.sheets
        ]
        return "hatched: outside the area of applicability"

    def _leads(self, animated: bool) -> np.ndarray:
        held = self.forecasts.leads
        if self.choices.leads or (animated and len(self.starts) == 1):
            return lead_positions(self.choices.leads, held, self.time_axis)
        if len(self.starts) == 1:
            return np.flatnonzero(np.isin(held, example_leads(held.tolist(), self.time_axis)))
        return np.abs(held - self.time_axis.steps_a_day).argmin(keepdims=True)

    def _maps(self, name: str) -> ForecastMaps:
        whole = self._fields(name)
        fields = self._fields(name, anomaly=True) if self.choices.anomaly else whole
        contours, contoured = self.choices.contours, None
        if isinstance(contours, str):
            contoured = self._fields(self.forecasts.check("contours", contours))
        elif contours or (contours is None and whole.quantity.is_contoured):
            contoured = whole
        return ForecastMaps(self.grid, fields, contoured, self._members())

    def _members(self) -> dict[int, int]:
        axis = self.forecasts.axis
        labels = list(axis.labels) if axis and axis.dimension == MEMBER else []
        for member in self.choices.members:
            if member not in labels:
                hint = did_you_mean("", labels) if labels else "It is no ensemble, so leave members out."
                raise UserError(f"members names {member}, which the forecast lacks. {hint}")
        return {member: labels.index(member) for member in self.choices.members}

    def _fields(self, name: str, anomaly: bool = False) -> Fields:
        forecasts, truth, times = self.forecasts, self.subject.truth, self.valid.ravel()
        thin = thinning(forecasts.grid)
        values = forecasts.read(name, self.starts, self.leads, thin)[..., self.columns]
        values = values.reshape(len(times), *values.shape[2:])
        quantity = self.subject.quantity(name, values[0])
        rows, columns = (np.arange(size)[every] for size, every in zip(forecasts.grid.shape, thin, strict=True))
        cells = np.ix_(rows, columns[self.columns])
        observed = truth.at(name, times, "", cells) if truth else np.full_like(values[:, 0], np.nan)
        if anomaly:
            normal = self.subject.normal(name, times, "", cells)
            quantity, values, observed = quantity.anomaly(), values - normal[:, None], observed - normal
        steps = np.tile(forecasts.leads[self.leads], len(self.starts))
        leads = [self.time_axis.span(step) if forecasts.has_leads else "" for step in steps]
        cases = [Case(self.forecasts.date(time), lead) for time, lead in zip(times, leads, strict=True)]
        return Fields(quantity, cases, values.swapaxes(0, 1), observed, forecasts.axis)

    def _figure(self, sheets: list[Sheet], starts: np.ndarray) -> Figure:
        facts = [*self.subject.facts({"": self.forecasts.starts[starts]}), *(maps.contour_key for maps in self.maps)]
        facts.append(self.hatching)
        title = "; ".join(maps.quantity.title for maps in self.maps)
        return draw_panels(self.grid, Caption(title, tuple(dict.fromkeys(facts))), sheets, FULL)

    def still(self) -> Figure:
        return self._figure(self.sheets, self.starts)

    def frames(self) -> Iterator[Figure]:
        for row, (start, _) in enumerate(np.ndindex(self.valid.shape)):
            sheets: list[Sheet] = [[[column[row]] for column in sheet] for sheet in self.sheets]
            yield self._figure(sheets, self.starts[[start]])
