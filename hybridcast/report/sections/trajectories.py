"""The section on the trajectories of maps: each one's scores, and the course of its area mean."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from matplotlib.figure import Figure

from hybridcast.evaluation.table import Predictions, ScoredBatch
from hybridcast.report.sections.base import MAX_ROWS, Part, Plate, Table, Text, WindowSection, number, of_variable
from hybridcast.report.time_series import Chart, Curve, draw_charts
from hybridcast.tasks.inflation import area_means

MAX_CHARTS = 4


class Trajectories(WindowSection):
    title = "Trajectories"

    def suits(self) -> bool:
        return self.index.has_trajectories and bool(self.index.domain.dims)

    def setup(self) -> None:
        # The truth's and the model's (row, target) area means, at the last lead.
        self.means = np.full((2, len(self.index.times), len(self.drawn)), np.nan)

    def update(self, batch: ScoredBatch, predictions: Predictions) -> None:
        steps = slice(-1 if self.horizon else 0, None)
        rows, scored = batch.windows.future_rows[:, steps], batch.windows.is_scored[:, steps]
        area = torch.from_numpy(self.index.domain.weights)
        forecast = predictions["model"].values.masked_fill(batch.truth.isnan(), torch.nan)
        for means, maps in zip(self.means, (batch.truth, forecast), strict=True):
            means[rows[scored]] = area_means(maps[:, steps, : len(self.drawn)].double(), area).numpy()[scored]

    def compute(self) -> Iterator[Part]:
        scored = np.unique(self.index.site_of[self.scored_rows])
        if len(scored) > 1:
            yield Text("The other sections take all these trajectories together.")
            yield from self.tables()
        for channel, name in enumerate(self.drawn):
            words = f"{name}: the area's mean in each trajectory, and the model's {self.ahead(self.horizon)}".strip()
            yield Plate(
                f"trajectories_{name}", f"{words}.", partial(self.draw, channel, scored[:MAX_CHARTS]), wide=True
            )

    def tables(self) -> Iterator[Table]:
        by_trajectory = self.by_site("rmse")
        for name in self.drawn:
            table = of_variable(by_trajectory, name)[:MAX_ROWS]
            rows = [[label, *map(number, values)] for label, *values in table.itertuples()]
            yield Table(self.label(f"RMSE of {name}", name), ["trajectory", *table.columns], rows, folded=len(rows) > 8)

    def draw(self, channel: int, trajectories: np.ndarray, width: float) -> Figure:
        quantity, charts = self.quantity(self.drawn[channel]), []
        for position in trajectories:
            rows = self.scored_rows & (self.index.site_of == position)
            times, (truth, forecast) = self.index.times[rows], self.means[:, rows, channel]
            curves = Curve(self.truth_name, times, truth), [Curve("model", times, forecast)]
            charts.append(Chart(self.index.sites[position], quantity, *curves))
        caption = self.caption(quantity.title, "the area's mean", self.ahead(self.horizon))
        return draw_charts(caption, charts, self.time_axis, width)
