"""The maps of forecasts, with the truth, the error and the spread beside them. `plot` and the report both draw them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from hybridcast.core.domain import Places
from hybridcast.core.time_axis import TimeAxis
from hybridcast.report.cartography import place
from hybridcast.report.panels import (
    DIVERGING,
    MAGNITUDE,
    SEQUENTIAL,
    TEMPERATURE,
    Panel,
    Scale,
    Sheet,
    bulk,
    round_levels,
)
from hybridcast.report.quantities import Quantity
from hybridcast.scores.distributions import DistributionAxis


class Case(NamedTuple):
    """The date at which a map is valid, and its lead in words. A simulation has none."""

    valid: str
    lead: str


class Fields:
    """One variable's (case, y, x) maps, converted from the files' units to those in which they are shown.

    The first dimension of `realizations` runs over the members or quantiles, and has length 1 for a single forecast.
    """

    def __init__(
        self,
        quantity: Quantity,
        cases: Sequence[Case],
        realizations: np.ndarray,
        truth: np.ndarray,
        axis: DistributionAxis | None,
    ) -> None:
        self.quantity, self.cases, self.axis = quantity, cases, axis
        self.realizations, self.truth = quantity.shown(realizations), quantity.shown(truth)
        self.distribution = axis.distribution(torch.from_numpy(self.realizations)) if axis else None
        self.forecast = self.distribution.centre.numpy() if self.distribution else self.realizations[0]


class ForecastMaps:
    """Columns of panels, each with a row for every case. All cases share their scales, so that they can be compared.

    `members` maps the labels of those that may be drawn to their positions. The `contoured` fields are drawn as lines.
    """

    def __init__(
        self, grid: Places, fields: Fields, contoured: Fields | None = None, members: Mapping[int, int] | None = None
    ) -> None:
        self.grid, self.fields, self.contoured, self.members = grid, fields, contoured, members or {}
        self.quantity, self.cases = fields.quantity, fields.cases
        self.has_truth = bool(np.isfinite(fields.truth).any())
        drawn = [fields.forecast, fields.truth, *(fields.realizations[each] for each in self.members.values())]
        self.scale = _scale(self.quantity, np.stack(drawn))
        if contoured:
            self.levels = round_levels(*bulk(np.stack([contoured.forecast, contoured.truth])))

    def sheets(self, truth_name: str) -> list[Sheet]:
        """Return the forecast with whatever of its truth, error and spread there is, and then the members."""
        columns = [self.truth(truth_name), self.forecast(), self.error()] if self.has_truth else [self.forecast()]
        if self.fields.distribution:
            columns.append(self.spread())
        return [columns, list(map(self.member, self.members))] if self.members else [columns]

    def truth(self, name: str) -> list[Panel]:
        lines = self.contoured.truth if self.contoured else None
        return self._column([name.capitalize()] * len(self.cases), self.fields.truth, lines)

    def forecast(self) -> list[Panel]:
        name = "Forecast" if self.cases[0].lead else "Prediction"
        if axis := self.fields.axis:
            name = axis.centre_name.capitalize()
        lines = self.contoured.forecast if self.contoured else None
        return self._column(self._titles(name), self.fields.forecast, lines)

    def member(self, label: int) -> list[Panel]:
        position = self.members[label]
        lines = self.contoured.realizations[position] if self.contoured else None
        return self._column(self._titles(f"Member {label}"), self.fields.realizations[position], lines)

    def error(self) -> list[Panel]:
        errors = self.fields.forecast - self.fields.truth
        scale = Scale.diverging(self.quantity.label("model − truth"), DIVERGING, errors)
        panels = []
        for title, error in zip(self._titles("Error"), errors, strict=True):
            if (cell := largest(np.abs(error))) is None:
                panels.append(Panel(title, error, scale, "no truth"))
                continue
            known = np.isfinite(error)
            rmse = np.sqrt(np.average(error[known] ** 2, weights=self.grid.area[known]))
            note = f"RMSE {self.quantity.amount(rmse)}; worst at {place(self.grid, *cell)}"
            panels.append(Panel(title, error, scale, note, mark=cell))
        return panels

    def spread(self) -> list[Panel]:
        distribution = self.fields.distribution
        assert distribution is not None
        lower, upper = distribution.interval
        widths = (upper - lower).numpy()
        scale = Scale.spanning(self.quantity.label("width"), MAGNITUDE, widths, 0.0)
        note = f"width of the {distribution.nominal:.0%} interval"
        return [Panel(title, width, scale, note) for title, width in zip(self._titles("Spread"), widths, strict=True)]

    def _titles(self, name: str) -> list[str]:
        return [f"{name}, {case.lead} ahead" if case.lead else name for case in self.cases]

    def _column(self, titles: list[str], values: np.ndarray, lines: np.ndarray | None) -> list[Panel]:
        panels = []
        for row, (title, case) in enumerate(zip(titles, self.cases, strict=True)):
            contours = None if lines is None else (lines[row], self.levels)
            panels.append(Panel(title, values[row], self.scale, case.valid, smooth=True, contours=contours))
        return panels

    @property
    def contour_key(self) -> str:
        """The words that say what the lines are, if there are any."""
        if not self.contoured:
            return ""
        quantity = self.contoured.quantity
        return f"lines: {quantity.name} every {quantity.amount(self.levels[1] - self.levels[0])}"


def example_leads(leads: Sequence[int], time_axis: TimeAxis) -> list[int]:
    """Choose the first lead, the last, and between them that of a day or else the middle one."""
    day = time_axis.steps_a_day
    return sorted({leads[0], day if day in leads[1:] else leads[(len(leads) - 1) // 2], leads[-1]})


def largest(values: np.ndarray) -> tuple[int, int] | None:
    """Return the row and column of a map's largest value, if it has any."""
    if np.isnan(values).all():
        return None
    row, column = divmod(int(np.nanargmax(values)), values.shape[1])
    return row, column


def _scale(quantity: Quantity, values: np.ndarray) -> Scale:
    label, (low, high) = quantity.label(), bulk(values)
    if quantity.kind == "rain":
        return Scale.of_rain(label, values)
    if quantity.kind == "temperature":
        return Scale.spanning(label, TEMPERATURE, values)
    # Winds and vorticity lie on both sides of zero.
    if quantity.kind == "anomaly" or min(-low, high) > 0.3 * max(-low, high):
        return Scale.diverging(label, DIVERGING, values)
    return Scale.spanning(label, SEQUENTIAL, values)
