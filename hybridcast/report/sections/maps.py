"""The sections on maps: one forecast, where the model has skill, and how much it blurs."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from hybridcast.core.domain import Grid, Places
from hybridcast.data.windows import Windows
from hybridcast.evaluation.table import Predictions, ScoredBatch
from hybridcast.report import style
from hybridcast.report.cartography import centred, place, spacing_km, thinned, thinning
from hybridcast.report.forecast_maps import Case, Fields, ForecastMaps, example_leads, largest
from hybridcast.report.panels import MAGNITUDE, SKILL, Panel, Scale, Sheet, draw_panels
from hybridcast.report.sections.base import Part, Plate, Text, WindowSection, number
from hybridcast.scores.distributions import MEMBER
from hybridcast.tasks.baselines.base import spread_only_baselines

MIN_COLUMNS = 7


class Maps(WindowSection):
    title = "Maps"

    def suits(self) -> bool:
        return isinstance(self.index.domain, Places)

    def setup(self) -> None:
        assert isinstance(self.index.domain, Places)
        self.grid, self.columns = centred(thinned(self.index.domain))
        self.mapped = example_leads(range(1, self.horizon + 1), self.time_axis) if self.horizon else [0]
        self.steps = [lead - 1 for lead in self.mapped]
        self.cells = (..., slice(len(self.drawn)), *thinning(self.index.domain))
        self.area = torch.from_numpy(thinned(self.index.domain).area).float()
        shape = len(self.mapped), len(self.drawn), *self.grid.shape
        self.squares: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(shape))
        self.counts, self.ignored = np.zeros(shape), spread_only_baselines()
        # For each drawn target: the largest mean squared error of one forecast, and the row of its start.
        self.hardest = [(-1.0, 0)] * len(self.drawn)

    def chosen(self, values: Tensor) -> Tensor:
        """Cut (..., time, target, y, x) values down to what is mapped."""
        return values[self.cells][..., self.steps, :, :, :]

    def update(self, batch: ScoredBatch, predictions: Predictions) -> None:
        truth, model = self.chosen(batch.truth), predictions["model"]
        known = ~truth.isnan()
        self.counts += known.sum(0).numpy()
        for name in predictions.keys() - self.ignored:
            squares = (self.chosen(predictions[name].values) - truth).square_().nan_to_num_(0.0)
            self.squares[name] += squares.sum(0).numpy()
            if name == "model":
                means = (squares * self.area).sum((1, 3, 4)) / (known * self.area).sum((1, 3, 4))
                errors, samples = means.nan_to_num(-1.0).max(0)
                found = zip(errors.tolist(), self.start_rows(batch.windows)[samples.numpy()].tolist(), strict=True)
                self.hardest = list(map(max, self.hardest, found))
        for sample in np.flatnonzero(batch.windows.first == self.example.first[0]):
            self.truth = truth[sample].numpy()[..., self.columns]
            realizations = self.chosen(model.realizations[:, sample]).masked_fill(~known[sample], torch.nan)
            self.realizations = realizations.numpy()[..., self.columns]

    def start_rows(self, windows: Windows) -> np.ndarray:
        return windows.last_seen if self.horizon else windows.begin

    def compute(self) -> Iterator[Part]:
        start = self.date(self.index.times[self.start_rows(self.example)[0]])
        grey = " Grey cells are not scored." if np.isnan(self.truth).any() else ""
        yield Text(
            f"The example is from the middle of the period, {start}, whatever its skill. The command hybridcast plot "
            f"draws any other. A cross marks the worst cell of a map.{grey}"
        )
        for channel, name in enumerate(self.drawn):
            if self.counts[:, channel].any():
                yield from self.example_plates(channel, name, f"forecast from {start}" if self.horizon else start)
                yield self.skill_plate(channel, name)

    def plate(self, stem: str, words: str, caption: style.Caption, sheet: Sheet) -> Plate:
        return Plate(stem, words, partial(draw_panels, self.grid, caption, [sheet]), wide=True)

    def example_plates(self, channel: int, name: str, when: str) -> Iterator[Plate]:
        quantity, axis = self.quantity(name), self.evaluation.distribution_axis
        cases = [
            Case(self.date(self.index.times[row]), self.time_axis.span(lead) if lead else "")
            for row, lead in zip(self.example.future_rows[0, self.steps], self.mapped, strict=True)
        ]
        fields = Fields(quantity, cases, self.realizations[:, :, channel], self.truth[:, channel], axis)
        members = {0: 0} if axis and axis.dimension == MEMBER else {}
        maps = ForecastMaps(self.grid, fields, fields if quantity.is_contoured else None, members)
        caption = self.caption(quantity.title, when, maps.contour_key)
        hardest = self.date(self.index.times[self.hardest[channel][1]])
        words = f"{name}: the {self.truth_name}, the model and its error. Of the whole period, the error is largest "
        words += f"in the forecast from {hardest}." if self.horizon else f"at {hardest}."
        yield self.plate(f"map_{name}", words, caption, [maps.truth(self.truth_name), maps.forecast(), maps.error()])
        if members:
            words = f"{name}: one member, and the ensemble's spread."
            yield self.plate(f"member_{name}", words, caption, [maps.member(0), maps.spread()])

    def skill_plate(self, channel: int, name: str) -> Plate:
        squares = {forecast: sums[:, channel][..., self.columns] for forecast, sums in sorted(self.squares.items())}
        model, counts = squares.pop("model"), self.counts[:, channel][..., self.columns]
        best = [
            min(squares, key=lambda baseline: np.sum(squares[baseline][row] * self.grid.area))
            for row in range(len(model))
        ]
        with np.errstate(all="ignore"):
            rmse = np.sqrt(model / counts)
            gains = 100 * (1 - np.sqrt(model / np.stack([squares[each][row] for row, each in enumerate(best)])))
        gains[np.isinf(gains)] = np.nan
        errors = Scale.spanning(self.label("RMSE", name), MAGNITUDE, rmse, 0.0)
        skill = Scale.diverging("RMSE lower by [%]", SKILL, gains, 100)
        units, sheet = style.short(self.task.info.units(name), 12), list[list[Panel]]([[], []])
        for lead, baseline, error, gain in zip(self.mapped, best, rmse, gains, strict=True):
            ahead = f", {self.ahead(lead)}" if lead else ""
            cell = largest(error)
            note = f"worst: {number(error[cell], 3)} {units} at {place(self.grid, *cell)}" if cell else ""
            sheet[0].append(Panel(f"RMSE{ahead}", error, errors, note, mark=cell))
            cell = largest(-gain)
            note = f"worst: {_change(gain[cell])} at {place(self.grid, *cell)}" if cell else ""
            sheet[1].append(Panel(f"Against {style.short(baseline, 14)}{ahead}", gain, skill, note, mark=cell))
        last = largest(rmse[-1])
        worst = f" It is largest at {place(self.grid, *last)}{', ' if self.horizon else ''}" if last else ""
        worst += f"{self.ahead(self.mapped[-1])}." if last else ""
        words = (
            f"{name}: the RMSE over the whole period.{worst} Purple is where it is below that of the best baseline"
            f"{' for that lead' if self.horizon else ''}, and orange is where it is above."
        )
        caption = self.caption(self.quantity(name).title, self.period(self.scored_rows))
        return self.plate(f"skill_map_{name}", words, caption, sheet)


def _change(gain: float) -> str:
    return f"{abs(gain):,.0f}% {'lower' if gain >= 0 else 'higher'}"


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
            fields["mean" if self.evaluation.distribution_axis else "forecast"] = predictions["model"].values[cells]
            if self.evaluation.distribution_axis:
                fields["member"] = predictions["model"].realizations[0][cells]
            for name, values in fields.items():
                anomalies = (values - climatology).masked_fill_(truth.isnan(), 0.0).double()
                self.power[name, lead] += (self.weights @ row_power(anomalies, self.grid.periodic).sum(0)).numpy()

    def compute(self) -> Iterator[Part]:
        ensemble = (
            " An ensemble's mean should blur, and its members should not." if self.evaluation.distribution_axis else ""
        )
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
