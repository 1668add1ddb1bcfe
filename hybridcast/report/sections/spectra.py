"""Power spectra along the grid's rows, which show how much a forecast blurs."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from hybridcast.core.domain import Grid
from hybridcast.evaluation.table import Predictions, ScoredBatch
from hybridcast.report.cartography import spacing_km
from hybridcast.report.charts import chart, legend
from hybridcast.report.parts import Part, Plate, Section, Text
from hybridcast.report.style import BLUE, COLOURS, ORANGE, logarithmic
from hybridcast.report.subject import Subject

LEAST_COLUMNS = 7


def row_power(fields: Tensor, periodic: bool) -> Tensor:
    """The variance of (..., x) rows in each wavenumber from 1 to below x / 2.

    Rows with ends are detrended and tapered.
    """
    columns = fields.shape[-1]
    if not periodic:
        ramp = torch.nn.functional.normalize(torch.linspace(-1, 1, columns, dtype=fields.dtype), dim=0)
        taper = torch.hann_window(columns + 2, periodic=False, dtype=fields.dtype)[1:-1]
        fields = fields - fields.mean(-1, keepdim=True) - (fields @ ramp)[..., None] * ramp
        fields = fields * taper / taper.square().mean().sqrt()
    return 2 * torch.fft.rfft(fields, norm="forward")[..., 1 : (columns + 1) // 2].abs().square()


class Spectra(Section[Subject]):
    title = "Spectra"

    @classmethod
    def suits(cls, subject: Subject) -> bool:
        return isinstance(subject.index.domain, Grid) and subject.index.domain.shape[1] >= LEAST_COLUMNS

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        assert isinstance(subject.index.domain, Grid)
        self.grid = subject.index.domain
        self.weights = torch.from_numpy(self.grid.area.sum(1) / self.grid.area.sum() / len(subject.windows)).double()
        shape = len(subject.drawn), (self.grid.shape[1] - 1) // 2
        self.power: dict[tuple[str, int], np.ndarray] = defaultdict(lambda: np.zeros(shape))

    def update(self, batch: ScoredBatch, predictions: Predictions) -> None:
        for lead in self.subject.leads:
            cells = slice(None), lead - 1, slice(len(self.subject.drawn))
            truth, usual = batch.truth[cells], predictions["climatology"].values[cells]
            fields = {"truth": truth} if lead == self.subject.leads[0] else {}
            fields["mean" if self.subject.task.distribution_axis else "forecast"] = predictions["model"].values[cells]
            if self.subject.task.distribution_axis:
                fields["member"] = predictions["model"].realizations[0][cells]
            for name, values in fields.items():
                anomalies = (values - usual).masked_fill_(truth.isnan(), 0.0).double()
                self.power[name, lead] += (self.weights @ row_power(anomalies, self.grid.periodic).sum(0)).numpy()

    def compute(self) -> Iterator[Part]:
        yield Text(
            "The variance of the departures from climatology at each wavelength, along the grid's rows and averaged "
            "over them by area. Where a forecast falls below the truth, it blurs features of that size; "
            "where it lies above, it adds noise."
            + " An ensemble's mean should blur, and its members should not."
            * bool(self.subject.task.distribution_axis)
        )
        for channel, name in enumerate(self.subject.drawn):
            if any(power[channel].max() > 0 for power in self.power.values()):
                yield Plate(f"spectrum_{name}", f"The power spectrum of {name}.", partial(self.draw, channel))

    def draw(self, channel: int, width: float) -> Figure:
        subject, name, columns = self.subject, self.subject.drawn[channel], self.grid.shape[1]
        spacing, unit = (spacing_km(self.grid, 1), "km") if self.grid.geographic else (1.0, "cells")
        wavelengths = spacing * columns / np.arange(1, (columns + 1) // 2)
        figure, axes = chart(width, subject.title(name), 3.5)
        for (field, lead), power in self.power.items():
            if field == "truth":
                axes.plot(wavelengths, power[channel], color=COLOURS["observed"], linewidth=2.2, label=subject.truth)
            else:
                shade = BLUE if lead == subject.leads[0] else ORANGE
                dashes = "--" if field == "mean" else "-"
                axes.plot(wavelengths, power[channel], dashes, color=shade, label=f"{field}, {subject.ahead(lead)}")
        units = subject.units(name)
        squared = "" if units in ("", "1") else f" [{units}²]" if units.isalpha() else f" [({units})²]"
        axes.set(xscale="log", yscale="log", xlabel=f"wavelength [{unit}]", ylabel=f"variance{squared}")
        axes.invert_xaxis()
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, high / 1e9), high)
        logarithmic(axes.xaxis)
        logarithmic(axes.yaxis)
        legend(figure, axes)
        return figure
