"""The section on drift: one long forecast of maps beside the truth."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from hybridcast.data.batches import Batches
from hybridcast.data.windows import Windows
from hybridcast.report.sections.base import Part, Plate, Table, Text, WindowSection, fixed, number
from hybridcast.report.time_series import Chart, Curve, draw_charts
from hybridcast.tasks.inflation import area_means
from hybridcast.tasks.rollout import RolloutTask

# The forecast holds at most so many values, of all its members. Its curves are averaged down to so many points.
MAX_VALUES, MAX_STEPS, MAX_POINTS = 2**23, 1500, 120
MIN_STEPS = 8


class Drift(WindowSection):
    title = "Drift"

    def suits(self) -> bool:
        rolls_out = isinstance(self.task.tasks[0], RolloutTask) and not self.index.roles.inputs
        if not rolls_out or self.out_of_fold or not self.index.domain.dims:
            return False
        return self.longest_window.spec.future >= max(MIN_STEPS, self.horizon + 1)

    @property
    def longest_window(self) -> Windows:
        """The forecast that starts where the longest stretch of the period does, and goes on for up to a year."""
        starts, stops = self.index.stretches(self.scored_rows)
        begin, length = starts[(stops - starts).argmax(keepdims=True)], (stops - starts).max()
        axis = self.task.distribution_axis
        values = self.evaluation.store.step_size * (len(axis.labels) if axis else 1)
        year = math.ceil(self.time_axis.year / self.time_axis.duration) if not self.time_axis.months else MAX_STEPS
        window = self.task.window_for(int(max(1, min(length, year, MAX_STEPS, MAX_VALUES // values))))
        return Windows(window, begin - window.past, begin, begin + window.future)

    def setup(self) -> None:
        self.window = self.longest_window
        for task in self.task.tasks:
            task.eval()
        batch = Batches(self.evaluation.store.without_forecasts(), self.window, self.task.info.sites)[np.arange(1)]
        truth, forecast = batch.truth[0], self.task.predict(batch).realizations[0, 0]
        unknown = truth.isnan() | forecast.isnan()
        self.truth, self.forecast = (self.summary(maps.masked_fill(unknown, torch.nan)) for maps in (truth, forecast))

    def summary(self, maps: Tensor) -> np.ndarray:
        """Reduce (time, target, y, x) maps to their (time, target) least values, area means and greatest values."""
        means = area_means(maps.double(), torch.from_numpy(self.index.domain.weights))
        lowest, highest = (function.reduce(maps.numpy(), axis=(2, 3)) for function in (np.fmin, np.fmax))
        return np.stack([lowest, means.numpy(), highest])

    def compute(self) -> Iterator[Part]:
        steps, start = self.window.spec.future, self.date(self.index.times[self.window.last_seen[0]])
        what = "One member of a forecast" if self.task.distribution_axis else "One forecast"
        yield Text(
            f"{what} from {start}, which runs on for {self.time_axis.span(steps)}. It can't know the weather so far "
            "ahead, but it should keep the climate: stay within the truth's range, and follow its seasons."
        )
        known = [channel for channel in range(len(self.targets)) if np.isfinite(self.truth[1, :, channel]).any()]
        columns = ["variable", "mean error", "in the last quarter", "range", f"range of the {self.truth_name}"]
        yield Table("The long forecast", columns, [self.row(channel) for channel in known])
        for channel, name in enumerate(self.drawn):
            if channel in known:
                words = f"{name}: the area's mean, and the greatest and least value of each map, in one long forecast."
                yield Plate(f"drift_{name}", words, partial(self.draw, channel, start), wide=True)

    def row(self, channel: int) -> list[str]:
        name, errors = self.targets[channel], (self.forecast - self.truth)[1, :, channel]
        errors, units = errors[np.isfinite(errors)], self.task.info.units(name)
        means = [fixed(each.mean(), "+.3g") for each in (errors, errors[-math.ceil(len(errors) / 4) :])]
        ranges = [
            f"{number(np.nanmin(each[0, :, channel]))} to {number(np.nanmax(each[2, :, channel]))}"
            for each in (self.forecast, self.truth)
        ]
        return [name, *(f"{cell} {units}".strip() for cell in (*means, *ranges))]

    def draw(self, channel: int, start: str, width: float) -> Figure:
        quantity, times = self.quantity(self.drawn[channel]), self.index.times[self.window.future_rows[0]]
        # Whole days are averaged together, or the daily cycle would show as noise.
        day = self.time_axis.steps_a_day
        size = day * math.ceil(len(times) / MAX_POINTS / day) if len(times) > MAX_POINTS else 1
        count = len(times) // size

        def curve(label: str, values: np.ndarray) -> Curve:
            means = torch.from_numpy(values[: count * size, channel]).reshape(count, size).nanmean(dim=1)
            return Curve(label, times[size // 2 :: size][:count], means.numpy())

        charts = [
            Chart(title, quantity, curve(self.truth_name, self.truth[row]), [curve("forecast", self.forecast[row])])
            for title, row in (("The area's mean", 1), ("The greatest value", 2), ("The least value", 0))
        ]
        averaged = f"means over {self.time_axis.span(size)}" if size > 1 else ""
        caption = self.caption(quantity.title, f"one forecast from {start}", averaged)
        return draw_charts(caption, charts, self.time_axis, width)
