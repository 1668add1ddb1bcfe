"""Whether an ensemble or a set of quantiles knows how wrong it is."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor

from hybridcast.core.domain import Grid
from hybridcast.evaluation.table import Predictions, ScoredBatch
from hybridcast.report.cartography import place, thinned, thinning
from hybridcast.report.charts import by_lead, chart, guide, lead_axis, legend
from hybridcast.report.parts import Part, Plate, Section, Table, Text, fixed, number
from hybridcast.report.style import COLOURS, short
from hybridcast.report.subject import Subject, of_variable
from hybridcast.scores.distributions import MEMBER

MOST_MEMBERS_DRAWN = 20


def rank_weights(draws: Tensor, truth: Tensor, area: Tensor) -> Tensor:
    """The weight of the truths at each rank among (draw, ..., cell) values. A tie is shared among its ranks."""
    known = ~truth.isnan()
    lowest, highest = (draws < truth).sum(0)[known], (draws <= truth).sum(0)[known]
    shares, size = area.expand_as(truth)[known] / (highest - lowest + 1), len(draws) + 2
    return (lowest.bincount(shares, size) - (highest + 1).bincount(shares, size)).cumsum(0)[:-1]


class Uncertainty(Section[Subject]):
    title = "Uncertainty"

    @classmethod
    def suits(cls, subject: Subject) -> bool:
        return subject.task.distribution_axis is not None

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        assert subject.task.distribution_axis is not None
        self.draws, domain = subject.task.distribution_axis, subject.index.domain
        self.members = self.draws.dimension == MEMBER
        self.cells = (..., *thinning(domain)) if isinstance(domain, Grid) else (..., None)
        self.area = torch.from_numpy(domain.weights[self.cells]).double()
        self.ranks = torch.zeros(len(subject.drawn), len(self.draws.labels) + 1, dtype=torch.float64)
        self.example = subject.windows[[len(subject.windows) // 2]]
        # For each drawn target: where the example is, and its (draw, time) values after the truth's.
        self.plumes: dict[int, tuple[str, Tensor]] = {}

    def update(self, batch: ScoredBatch, predictions: Predictions) -> None:
        draws, truth = predictions["model"].realizations[self.cells], batch.truth[self.cells]
        for channel in range(len(self.ranks)):
            self.ranks[channel] += rank_weights(draws[:, :, :, channel], truth[:, :, channel], self.area)
        if self.subject.horizon > 1:
            for sample in np.flatnonzero(batch.windows.first == self.example.first[0]):
                values = torch.cat([truth[None, sample], draws[:, sample]])
                self.plumes = {channel: self.point(values[:, :, channel]) for channel in range(len(self.ranks))}

    def point(self, values: Tensor) -> tuple[str, Tensor]:
        """Of a map, the cell with a truth that is nearest to its middle."""
        index = self.subject.index
        if not isinstance(index.domain, Grid):
            return index.sites[index.site_of[self.example.first[0]]], values[..., 0].clone()
        rows, columns = np.indices(values.shape[2:])
        distances = np.hypot(rows - rows.mean(), columns - columns.mean())
        cell = np.where(values[0, 0].isnan(), np.inf, distances).argmin()
        row, column = rows.flat[cell], columns.flat[cell]
        return place(thinned(index.domain), row, column), values[:, :, row, column].clone()

    def compute(self) -> Iterator[Part]:
        subject = self.subject
        names = ("crps", "spread_error_ratio", "coverage", "nominal_coverage")
        crps, ratio, *_ = tables = [self.subject.by_lead(metric) for metric in names]
        yield Text(
            "A calibrated forecast has a spread-to-error ratio of 1, an interval that holds as many values as it "
            "claims, and a flat rank histogram. A U shape means too little spread, a hump too much, and a slope a bias."
        )
        own = pd.DataFrame({metric: table.get("model") for metric, table in zip(names, tables, strict=True)})
        rows = [
            [
                name,
                f"{number(each[0])} {subject.units(name)}",
                fixed(each[1], ".2f"),
                *(fixed(x, ".1%") for x in each[2:]),
            ]
            for name in subject.targets
            for each in of_variable(own, name).reindex(index=[0], columns=names).to_numpy()
        ]
        yield Table("Calibration", ["variable", "CRPS", "spread / error", "in the interval", "should be"], rows)
        for channel, name in enumerate(subject.drawn):
            if not self.ranks[channel].sum():
                continue
            caption = f"Where the {subject.truth} {name} falls among the {self.draws.dimension}s."
            yield Plate(f"ranks_{name}", caption.replace("truth ", "truth of "), partial(self.histogram, channel))
            if subject.horizon < 2:
                continue
            start = subject.index.time_axis.format(subject.index.times[self.example.last_seen[0]]).replace("T", " ")
            caption = f"One forecast of {name}, from {start}, at {self.plumes[channel][0]}."
            yield Plate(f"bands_{name}", caption, partial(self.plume, channel))
            draw = partial(self.curves, of_variable(crps, name), name, subject.label("CRPS", name), None)
            yield Plate(
                f"crps_{name}",
                f"The CRPS of {name}. For a baseline without a spread it is the mean absolute error.",
                draw,
            )
            if len(ratios := of_variable(ratio, name)):
                caption = f"The spread of {name} over its RMSE{', corrected for the number of members' * self.members}."
                yield Plate(f"spread_{name}", caption, partial(self.curves, ratios, name, "spread / error", 1.0))

    def histogram(self, channel: int, width: float) -> Figure:
        ranks, count = self.ranks[channel].numpy(), len(self.draws.labels)
        figure, axes = chart(width, self.subject.title(self.subject.drawn[channel]))
        if self.members:
            edges, label = np.arange(count + 2) - 0.5, "members below the truth"
            axes.locator_params(axis="x", integer=True)
        else:
            edges, label = np.array([0, *self.draws.labels, 1]), "quantile"
        heights = ranks / ranks.sum() / (np.diff(edges) / np.ptp(edges))
        axes.bar(edges[:-1], heights, np.diff(edges), align="edge", color=COLOURS["model"], edgecolor="white", lw=0.5)
        guide(axes, 1.0, "calibrated")
        axes.set(xlabel=label, ylabel="frequency / expected")
        axes.grid(False, axis="x")
        legend(figure, axes)
        return figure

    def plume(self, channel: int, width: float) -> Figure:
        subject, name, (where, values) = self.subject, self.subject.drawn[channel], self.plumes[channel]
        figure, axes = chart(width, subject.title(name, short(where, 16)))
        leads, blue = lead_axis(axes.xaxis, subject.index.time_axis, subject.horizon)[1:], COLOURS["model"]
        distribution = self.draws.distribution(values[1:])
        label = f"{distribution.nominal:.0%} interval"
        axes.fill_between(leads, *distribution.interval, color=blue, alpha=0.2, linewidth=0, label=label)
        lines = axes.plot(leads, values[1:][:MOST_MEMBERS_DRAWN].T, color=blue, linewidth=0.5, alpha=0.5)
        lines[0].set_label(f"{self.draws.dimension}s")
        axes.plot(leads, distribution.centre, color=blue, linewidth=2, label="mean" if self.members else "median")
        axes.plot(leads, values[0], marker=".", color=COLOURS["observed"], label=subject.truth)
        axes.set_ylabel(subject.label(short(name), name))
        legend(figure, axes)
        return figure

    def curves(self, table: pd.DataFrame, name: str, label: str, ideal: float | None, width: float) -> Figure:
        figure, axes = chart(width, self.subject.title(name))
        by_lead(axes, table, self.subject.index.time_axis, self.subject.horizon)
        if ideal:
            guide(axes, ideal, "calibrated")
        axes.set(ylabel=label, ylim=(0, 1.1 * max(table.max(axis=None), ideal or 0) or 1))
        legend(figure, axes)
        return figure
