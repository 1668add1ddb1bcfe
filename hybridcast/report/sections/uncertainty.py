"""Whether an ensemble or a set of quantiles knows how wrong it is."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from hybridcast.core.domain import Places
from hybridcast.evaluation.table import Predictions, ScoredBatch
from hybridcast.report.cartography import place, thinned, thinning
from hybridcast.report.sections.base import Part, Plate, Table, Text, WindowSection, fixed, number, of_variable
from hybridcast.report.style import BLUE, MUTED, chart, with_legend
from hybridcast.report.time_series import Chart, Curve, draw_charts
from hybridcast.scores.distributions import MEMBER


def rank_weights(members: Tensor, truth: Tensor, area: Tensor, levels: tuple[float, ...] = ()) -> Tensor:
    """Return the weight of the truths at each rank among (member, ..., cell) values, or quantiles at these `levels`.

    Tied ranks share theirs, as on a dry day. Between quantiles, each takes as much as its step in level.
    """
    edges = area.new_tensor([0, *levels, 1] if levels else range(len(members) + 2))
    known = ~truth.isnan()
    lowest, highest = (members < truth).sum(0)[known], (members <= truth).sum(0)[known]
    shares, size = area.expand_as(truth)[known] / (edges[highest + 1] - edges[lowest]), len(edges)
    return (lowest.bincount(shares, size) - (highest + 1).bincount(shares, size)).cumsum(0)[:-1] * edges.diff()


def mark_calibrated(axes: Axes) -> None:
    axes.axhline(1.0, color=MUTED, linewidth=1, linestyle="--", label="calibrated")


class Uncertainty(WindowSection):
    title = "Uncertainty"

    def suits(self) -> bool:
        return self.evaluation.distribution_axis is not None

    def setup(self) -> None:
        assert self.evaluation.distribution_axis is not None
        self.axis, domain = self.evaluation.distribution_axis, self.index.domain
        self.is_ensemble = self.axis.dimension == MEMBER
        self.cells = (..., *thinning(domain)) if isinstance(domain, Places) else (..., None)
        self.area = torch.from_numpy(domain.weights[self.cells]).double()
        self.ranks = torch.zeros(len(self.drawn), len(self.axis.labels) + 1, dtype=torch.float64)
        # For each drawn target: where the example is, its observations, and its (member, time) values.
        self.plumes: dict[int, tuple[str, np.ndarray, np.ndarray]] = {}

    def update(self, batch: ScoredBatch, predictions: Predictions) -> None:
        members, truth = predictions["model"].realizations[self.cells], batch.truth[self.cells]
        levels = () if self.is_ensemble else self.axis.labels
        for channel in range(len(self.ranks)):
            self.ranks[channel] += rank_weights(members[:, :, :, channel], truth[:, :, channel], self.area, levels)
        if self.horizon > 1:
            for sample in np.flatnonzero(batch.windows.first == self.example.first[0]):
                past = self.example.rows[0, : -self.horizon][-self.horizon :]
                for channel in range(len(self.ranks)):
                    where, cell = self.point(truth[sample, 0, channel])
                    history = self.evaluation.store.values[past, channel][self.cells]
                    observed = np.concatenate([history, truth[sample, :, channel].numpy()])
                    self.plumes[channel] = where, observed[cell], members[:, sample, :, channel][cell].numpy().copy()

    def point(self, truth: Tensor) -> tuple[str, tuple[Any, ...]]:
        """Name and index the example's site, or the observed cell nearest to its map's middle."""
        index = self.index
        if not isinstance(index.domain, Places):
            return index.site_label(index.sites[index.site_of[self.example.first[0]]]), (..., 0)
        rows, columns = np.indices(truth.shape)
        distances = np.hypot(rows - rows.mean(), columns - columns.mean())
        row, column = divmod(int(np.where(truth.isnan(), np.inf, distances).argmin()), truth.shape[1])
        return place(thinned(index.domain), row, column), (..., row, column)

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
                rows.append([name, forecast, *cells])
        columns = ["variable", "forecast", self.summarised("CRPS"), "spread / error", "in the interval", "should be"]
        yield Table("Calibration", columns, rows, words=(0, 1), names=2)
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
        quantity, (where, observed, members) = self.quantity(self.drawn[channel]), self.plumes[channel]
        times, start = self.index.times[self.example.rows[0]], self.index.times[self.example.last_seen[0]]
        forecast = Curve.plume(times[-self.horizon :], members, self.axis)
        chart = Chart(where, quantity, Curve(self.truth_name, times[-len(observed) :], observed), [forecast], start)
        caption = self.caption(quantity.title, f"forecast from {self.date(start)}")
        return draw_charts(caption, [chart], self.time_axis, width)

    def curves(self, table: pd.DataFrame, name: str, label: str, is_ratio: bool, width: float) -> Figure:
        figure, axes = self.lead_chart(table, name, label, width)
        if is_ratio:
            mark_calibrated(axes)
        highest = max(table.max(axis=None), 1.0 if is_ratio else 0.0)
        axes.set_ylim(0, 1.1 * highest or 1)
        return with_legend(figure)
