"""The sections on maps: one forecast, where the model has skill, and how much it blurs."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.colors import Colormap
from matplotlib.figure import Figure
from torch import Tensor

from hybridcast.core.domain import Grid
from hybridcast.evaluation.table import Predictions, ScoredBatch
from hybridcast.report import style
from hybridcast.report.cartography import draw_map, height_to_width, spacing_km, thinned, thinning
from hybridcast.report.sections.base import Part, Plate, Text, WindowSection
from hybridcast.scores.distributions import MEMBER
from hybridcast.tasks.baselines.base import spread_only_baselines

MIN_COLUMNS = 7


class Scale(NamedTuple):
    """A colour bar."""

    label: str
    colours: Colormap
    low: float
    high: float

    @classmethod
    def spanning(cls, label: str, values: Any, low: float | None = None) -> "Scale":
        """Span the values but for a few extreme cells, which would take all the colours."""
        known = np.asarray(values)[np.isfinite(values)]
        ends = np.percentile(known, [0.2, 99.8]) if known.size else np.zeros(2)
        low = float(ends[0]) if low is None else low
        return cls(label, style.SEQUENTIAL, low, float(ends[1]) if ends[1] > low else low + max(1.0, abs(low) / 100))

    @classmethod
    def diverging(cls, label: str, values: np.ndarray, colours: Colormap, most: float = np.inf) -> "Scale":
        limit = min(cls.spanning(label, np.abs(values), 0.0).high, most)
        return cls(label, colours, -limit, limit)


class Panel(NamedTuple):
    title: str
    values: np.ndarray
    scale: Scale


def draw_panels(grid: Grid, title: str, panels: list[Panel], width: float) -> Figure:
    """Draw maps in a row or, on a narrow screen, in a column. Neighbours with the same scale share its bar."""
    ratio = height_to_width(grid)
    if across := width == style.FULL:
        figure = style.new_figure(width, 1.55 + min(ratio * (width - 1.3) / len(panels), 3.6))
        row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    else:
        figure = style.new_figure(width, 0.4 + len(panels) * (0.6 + max(1.2, min(ratio * (width - 1.7), 3.2))))
        row = figure.subplots(len(panels), squeeze=False)[:, 0]
        if len(title) > 44:
            title = title.replace(", ", ",\n", 1)
    figure.set_layout_engine("compressed", w_pad=0.08, h_pad=0.07)
    figure.suptitle(title, weight="bold")
    shared = defaultdict(list)
    for axes, (heading, values, scale) in zip(row, panels, strict=True):
        mesh = draw_map(axes, grid, values, cmap=scale.colours, vmin=scale.low, vmax=scale.high)
        axes.set_title(heading)
        if across and axes is not row[0]:
            axes.set_ylabel("")
        shared[id(scale) if across else id(axes)].append((axes, mesh, values, scale))
    for group in shared.values():
        places, meshes, fields, (scale, *_) = zip(*group, strict=True)
        below, above = (np.array(fields) < scale.low).any(), (np.array(fields) > scale.high).any()
        extend = {(True, True): "both", (True, False): "min", (False, True): "max"}.get((below, above), "neither")
        location, aspect = ("bottom", 66 * len(group) / len(panels)) if across else ("right", 16)
        bar = figure.colorbar(meshes[0], ax=places, label=scale.label, extend=extend, location=location, aspect=aspect)
        bar.ax.locator_params(nbins=4 if len(group) == 1 else 7)
    return figure


class Maps(WindowSection):
    title = "Maps"

    def suits(self) -> bool:
        return isinstance(self.index.domain, Grid)

    def setup(self) -> None:
        assert isinstance(self.index.domain, Grid)
        self.grid, self.lead = thinned(self.index.domain), self.leads[0]
        self.cells = (..., self.lead - 1, slice(len(self.drawn)), *thinning(self.index.domain))
        self.fields: dict[str, np.ndarray] = {}
        shape = len(self.drawn), *self.grid.shape
        self.squares: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(shape))
        self.counts = np.zeros(shape)

    def update(self, batch: ScoredBatch, predictions: Predictions) -> None:
        truth = batch.truth[self.cells].double()
        self.counts += (~truth.isnan()).sum(0).numpy()
        for name, prediction in predictions.items():
            self.squares[name] += (prediction.values[self.cells] - truth).square().nansum(0).numpy()
        model = predictions["model"]
        for sample in np.flatnonzero(batch.windows.first == self.example.first[0]):
            fields = {"truth": batch.truth[sample], "forecast": model.values[sample]}
            if model.distribution:
                lower, upper = model.distribution.interval
                fields |= {"member": model.realizations[0, sample], "width": upper[sample] - lower[sample]}
                self.nominal = model.distribution.nominal
            unscored = truth[sample].isnan().numpy()
            self.fields = {name: np.where(unscored, np.nan, each[self.cells].numpy()) for name, each in fields.items()}

    def compute(self) -> Iterator[Part]:
        start = self.date(self.index.times[self.example.last_seen[0] if self.lead else self.example.begin[0]])
        grey = " Grey cells are not scored." if np.isnan(self.fields["truth"]).any() else ""
        yield Text(f"The example is from the middle of the period, {start}, whatever its skill.{grey}")
        case = f"{self.time_axis.span(self.lead)} forecast from {start}" if self.lead else start
        for channel, name in enumerate(self.drawn):
            yield from self.example_plates(channel, name, self.figure_title(name, case))
            yield self.skill_plate(channel, name)

    def plate(self, stem: str, caption: str, title: str, *panels: Panel) -> Plate:
        return Plate(stem, caption, partial(draw_panels, self.grid, title, list(panels)), wide=True)

    def example_plates(self, channel: int, name: str, title: str) -> Iterator[Plate]:
        truth, forecast = self.fields["truth"][channel], self.fields["forecast"][channel]
        scale = Scale.spanning(self.label(style.short(name, 22), name, 24), [truth, forecast])
        errors = Scale.diverging(self.label("error", name, 24), forecast - truth, style.ERROR)
        yield self.plate(
            f"map_{name}",
            f"{name}: the {self.truth_name}, the forecast and its error.",
            title,
            Panel(self.truth_name.capitalize(), truth, scale),
            Panel("Ensemble mean" if "member" in self.fields else "Forecast", forecast, scale),
            Panel("Forecast − truth", forecast - truth, errors),
        )
        if self.task.distribution_axis and self.task.distribution_axis.dimension == MEMBER:
            width = self.fields["width"][channel]
            widths = Scale.spanning(self.label("width", name, 24), width, 0)
            member = Panel("First member", self.fields["member"][channel], scale)
            spread = Panel(f"Width of the {self.nominal:.0%} interval", width, widths)
            yield self.plate(f"member_{name}", f"{name}: one member, and the ensemble's spread.", title, member, spread)

    def skill_plate(self, channel: int, name: str) -> Plate:
        spread_only = spread_only_baselines()
        squares = {forecast: sums[channel] for forecast, sums in self.squares.items() if forecast not in spread_only}
        model = squares.pop("model")
        best = min(squares, key=lambda baseline: np.sum(squares[baseline] * self.grid.area))
        with np.errstate(all="ignore"):
            rmse, gain = np.sqrt(model / self.counts[channel]), 100 * (1 - np.sqrt(model / squares[best]))
        forecasts = f"all forecasts {self.ahead(self.lead)}".strip()
        return self.plate(
            f"skill_map_{name}",
            f"{name}: the RMSE of {forecasts}. Purple is where it is below that of {best}, the best baseline here, "
            "and orange is where it is above.",
            self.figure_title(name, self.ahead(self.lead)),
            Panel("RMSE", rmse, Scale.spanning(self.label("RMSE", name, 24), rmse, 0.0)),
            Panel(f"Skill against {best}", gain, Scale.diverging("RMSE lower by [%]", gain, style.SKILL, 100)),
        )


def row_power(fields: Tensor, periodic: bool) -> Tensor:
    """Return the variance of (..., x) rows in each wavenumber from 1 to below x / 2."""
    columns = fields.shape[-1]
    if not periodic:  # Rows with ends are detrended and tapered.
        ramp = torch.nn.functional.normalize(torch.linspace(-1, 1, columns, dtype=fields.dtype), dim=0)
        taper = torch.hann_window(columns + 2, periodic=False, dtype=fields.dtype)[1:-1]
        fields = fields - fields.mean(-1, keepdim=True) - (fields @ ramp)[..., None] * ramp
        fields = fields * taper / taper.square().mean().sqrt()
    return 2 * torch.fft.rfft(fields, norm="forward")[..., 1 : (columns + 1) // 2].abs().square()


class Spectra(WindowSection):
    title = "Spectra"

    def suits(self) -> bool:
        return isinstance(self.index.domain, Grid) and self.index.domain.shape[1] >= MIN_COLUMNS

    def setup(self) -> None:
        assert isinstance(self.index.domain, Grid)
        self.grid = self.index.domain
        self.weights = torch.from_numpy(self.grid.area.sum(1) / self.grid.area.sum() / len(self.windows)).double()
        shape = len(self.drawn), (self.grid.shape[1] - 1) // 2
        self.power: dict[tuple[str, int], np.ndarray] = defaultdict(lambda: np.zeros(shape))

    def update(self, batch: ScoredBatch, predictions: Predictions) -> None:
        for lead in self.leads:
            cells = slice(None), lead - 1, slice(len(self.drawn))
            truth, climatology = batch.truth[cells], predictions["climatology"].values[cells]
            fields = {"truth": truth} if lead == self.leads[0] else {}
            fields["mean" if self.task.distribution_axis else "forecast"] = predictions["model"].values[cells]
            if self.task.distribution_axis:
                fields["member"] = predictions["model"].realizations[0][cells]
            for name, values in fields.items():
                anomalies = (values - climatology).masked_fill_(truth.isnan(), 0.0).double()
                self.power[name, lead] += (self.weights @ row_power(anomalies, self.grid.periodic).sum(0)).numpy()

    def compute(self) -> Iterator[Part]:
        ensemble = " An ensemble's mean should blur, and its members should not." if self.task.distribution_axis else ""
        yield Text(
            "The variance of the departures from climatology at each wavelength, along the grid's rows and averaged "
            "over them by area. Where a forecast falls below the truth, it blurs features of that size; "
            f"where it lies above, it adds noise.{ensemble}"
        )
        for channel, name in enumerate(self.drawn):
            if any(power[channel].max() > 0 for power in self.power.values()):
                yield Plate(f"spectrum_{name}", f"The power spectrum of {name}.", partial(self.draw, channel))

    def draw(self, channel: int, width: float) -> Figure:
        name, columns = self.drawn[channel], self.grid.shape[1]
        spacing, unit = (spacing_km(self.grid, 1), "km") if self.grid.geographic else (1.0, "cells")
        wavelengths = spacing * columns / np.arange(1, (columns + 1) // 2)
        figure, axes = style.chart(width, self.figure_title(name), 3.5)
        for (field, lead), power in self.power.items():
            if field == "truth":
                axes.plot(wavelengths, power[channel], color=style.INK, linewidth=2.2, label=self.truth_name)
            else:
                shade = style.BLUE if lead == self.leads[0] else style.ORANGE
                dashes = "--" if field == "mean" else "-"
                axes.plot(wavelengths, power[channel], dashes, color=shade, label=f"{field}, {self.ahead(lead)}")
        units = self.task.info.units(name)
        squared = f"{units}²" if units.isalpha() else f"({units})²"
        label = "variance" if units in ("", "1") else f"variance [{squared}]"
        axes.set(xscale="log", yscale="log", xlabel=f"wavelength [{unit}]", ylabel=label)
        axes.invert_xaxis()
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, high / 1e9), high)
        style.logarithmic(axes.xaxis)
        style.logarithmic(axes.yaxis)
        return style.with_legend(figure)
