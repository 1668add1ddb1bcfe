"""Whether an ensemble or a set of quantiles knows how wrong it is."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from hybridcast.core.domain import Grid
from hybridcast.evaluation.table import Predictions, ScoredBatch
from hybridcast.report.cartography import place, thinned, thinning
from hybridcast.report.sections.base import Part, Plate, Table, Text, WindowSection, fixed, number, of_variable
from hybridcast.report.style import BLUE, INK, MUTED, chart, lead_axis, short, with_legend
from hybridcast.scores.distributions import MEMBER

MAX_MEMBERS_DRAWN = 20


def rank_weights(members: Tensor, truth: Tensor, area: Tensor) -> Tensor:
    """Return the weight of the truths at each rank among (member, ..., cell) values. Tied ranks share theirs."""
    known = ~truth.isnan()
    lowest, highest = (members < truth).sum(0)[known], (members <= truth).sum(0)[known]
    shares, size = area.expand_as(truth)[known] / (highest - lowest + 1), len(members) + 2
    return (lowest.bincount(shares, size) - (highest + 1).bincount(shares, size)).cumsum(0)[:-1]


def mark_calibrated(axes: Axes) -> None:
    axes.axhline(1.0, color=MUTED, linewidth=1, linestyle="--", label="calibrated")


class Uncertainty(WindowSection):
    title = "Uncertainty"

    def suits(self) -> bool:
        return self.task.distribution_axis is not None

    def setup(self) -> None:
        assert self.task.distribution_axis is not None
        self.axis, domain = self.task.distribution_axis, self.index.domain
        self.is_ensemble = self.axis.dimension == MEMBER
        self.cells = (..., *thinning(domain)) if isinstance(domain, Grid) else (..., None)
        self.area = torch.from_numpy(domain.weights[self.cells]).double()
        self.ranks = torch.zeros(len(self.drawn), len(self.axis.labels) + 1, dtype=torch.float64)
        # For each drawn target: where the example is, and its (member, time) values after the truth's.
        self.plumes: dict[int, tuple[str, Tensor]] = {}

    def update(self, batch: ScoredBatch, predictions: Predictions) -> None:
        members, truth = predictions["model"].realizations[self.cells], batch.truth[self.cells]
        for channel in range(len(self.ranks)):
            self.ranks[channel] += rank_weights(members[:, :, :, channel], truth[:, :, channel], self.area)
        if self.horizon > 1:
            for sample in np.flatnonzero(batch.windows.first == self.example.first[0]):
                values = torch.cat([truth[None, sample], members[:, sample]])
                self.plumes = {channel: self.point(values[:, :, channel]) for channel in range(len(self.ranks))}

    def point(self, values: Tensor) -> tuple[str, Tensor]:
        """Name the example's site, or the observed cell nearest to its map's middle, and return the values there."""
        index = self.index
        if not isinstance(index.domain, Grid):
            return index.sites[index.site_of[self.example.first[0]]], values[..., 0].clone()
        rows, columns = np.indices(values.shape[2:])
        distances = np.hypot(rows - rows.mean(), columns - columns.mean())
        cell = np.where(values[0, 0].isnan(), np.inf, distances).argmin()
        row, column = rows.flat[cell], columns.flat[cell]
        return place(thinned(index.domain), row, column), values[:, :, row, column].clone()

    def compute(self) -> Iterator[Part]:
        names = ("crps", "spread_error_ratio", "coverage", "nominal_coverage")
        crps, ratio, *_ = tables = [self.by_lead(metric) for metric in names]
        yield Text(
            "A calibrated forecast has a spread-to-error ratio of 1, an interval that holds as many values as it "
            "claims, and a flat rank histogram. A U shape means too little spread, a hump too much, and a slope a bias."
        )
        rows = []
        for name in self.targets:
            overall = pd.concat([of_variable(table, name).reindex([0]) for table in tables])
            for forecast in overall.columns.intersection(tables[-1].columns, sort=False):
                error, spread, *shares = overall[forecast]
                cells = [f"{number(error)} {self.task.info.units(name)}", fixed(spread, ".2f")]
                cells += [fixed(share, ".1%") for share in shares]
                rows.append([name if forecast == "model" else "", forecast, *cells])
        columns = ["variable", "forecast", self.summarised("CRPS"), "spread / error", "in the interval", "should be"]
        yield Table("Calibration", columns, rows, words=(0, 1))
        for channel, name in enumerate(self.drawn):
            if not self.ranks[channel].sum():
                continue
            caption = f"Where the {self.truth_name} {name} falls among the {self.axis.dimension}s."
            yield Plate(f"ranks_{name}", caption.replace("truth ", "truth of "), partial(self.histogram, channel))
            if self.horizon < 2:
                continue
            start = self.date(self.index.times[self.example.last_seen[0]])
            caption = f"One forecast of {name}, from {start}, at {self.plumes[channel][0]}."
            yield Plate(f"bands_{name}", caption, partial(self.plume, channel))
            draw = partial(self.curves, of_variable(crps, name), name, self.label(self.summarised("CRPS"), name), False)
            caption = f"The CRPS of {name}. For a baseline without a spread it is the mean absolute error."
            yield Plate(f"crps_{name}", caption, draw)
            if len(ratios := of_variable(ratio, name)):
                correction = ", corrected for the number of members" if self.is_ensemble else ""
                caption = f"The spread of {name} over its RMSE{correction}."
                yield Plate(f"spread_{name}", caption, partial(self.curves, ratios, name, "spread / error", True))

    def histogram(self, channel: int, width: float) -> Figure:
        ranks, count = self.ranks[channel].numpy(), len(self.axis.labels)
        figure, axes = chart(width, self.figure_title(self.drawn[channel]))
        if self.is_ensemble:
            edges, label = np.arange(count + 2) - 0.5, "members below the truth"
            axes.locator_params(axis="x", integer=True)
        else:
            edges, label = np.array([0, *self.axis.labels, 1]), "quantile"
        heights = ranks / ranks.sum() / (np.diff(edges) / np.ptp(edges))
        axes.bar(edges[:-1], heights, np.diff(edges), align="edge", color=BLUE, edgecolor="white", lw=0.5)
        mark_calibrated(axes)
        axes.set(xlabel=label, ylabel="frequency / expected")
        axes.grid(False, axis="x")
        return with_legend(figure)

    def plume(self, channel: int, width: float) -> Figure:
        name, (where, values) = self.drawn[channel], self.plumes[channel]
        figure, axes = chart(width, self.figure_title(name, short(where, 16)))
        leads = lead_axis(axes.xaxis, self.time_axis, self.horizon)[1:]
        distribution = self.axis.distribution(values[1:])
        label = f"{distribution.nominal:.0%} interval"
        axes.fill_between(leads, *distribution.interval, color=BLUE, alpha=0.2, linewidth=0, label=label)
        lines = axes.plot(leads, values[1:][:MAX_MEMBERS_DRAWN].T, color=BLUE, linewidth=0.5, alpha=0.5)
        lines[0].set_label(f"{self.axis.dimension}s")
        axes.plot(leads, distribution.centre, color=BLUE, linewidth=2, label="mean" if self.is_ensemble else "median")
        axes.plot(leads, values[0], marker=".", color=INK, label=self.truth_name)
        axes.set_ylabel(self.label(short(name), name))
        return with_legend(figure)

    def curves(self, table: pd.DataFrame, name: str, label: str, is_ratio: bool, width: float) -> Figure:
        figure, axes = self.lead_chart(table, name, label, width)
        if is_ratio:
            mark_calibrated(axes)
        highest = max(table.max(axis=None), 1.0 if is_ratio else 0.0)
        axes.set_ylim(0, 1.1 * highest or 1)
        return with_legend(figure)
