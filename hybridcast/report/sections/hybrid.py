"""A hybrid model's parameters and states."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from matplotlib.figure import Figure

from hybridcast.evaluation.table import Predictions, ScoredBatch
from hybridcast.report.charts import chart, label_time_axis, series
from hybridcast.report.excerpts import Excerpts
from hybridcast.report.parts import Part, Plate, Section, Table, Text, Toned, number
from hybridcast.report.style import COLOURS, FAINT, FULL, labelled, new_figure, short
from hybridcast.report.subject import Subject, of_variable
from hybridcast.tasks.hybrid.findings import AT_BOUND
from hybridcast.tasks.hybrid.task import HybridTask

KINDS = {"neural": "each step", "site": "each site", "global": "one value", "fixed": "fixed"}
MOST_PANELS = 12


class Process(Section[Subject]):
    title = "Parameters and states"

    @classmethod
    def suits(cls, subject: Subject) -> bool:
        return isinstance(_first(subject), HybridTask) and bool(subject.task.diagnostics)

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self.hybrid = _first(subject)
        assert isinstance(self.hybrid, HybridTask)
        self.process, self.chosen = self.hybrid.process, subject.task.settings.physics.parameters
        self.diagnostics = subject.task.diagnostics
        self.channels = {name: channel for channel, name in enumerate(self.diagnostics)}
        self.excerpts = Excerpts(subject, len(self.channels))
        self.sums = np.zeros((len(subject.index.sites), len(self.channels)))
        self.counts = np.zeros(len(subject.index.sites))
        self.least, self.most = np.full(len(self.channels), np.inf), np.full(len(self.channels), -np.inf)

    def update(self, batch: ScoredBatch, predictions: Predictions) -> None:
        diagnostics = torch.stack(list(predictions["model"].diagnostics.values()), dim=3).mean(0)
        self.excerpts.add(batch, diagnostics, 0, slice(None))
        windows, rows = batch.windows, batch.rows
        scored = (windows.begin[:, None] <= rows) & (rows < windows.end[:, None])
        values, sites = diagnostics.numpy()[scored], self.subject.index.site_of[rows[scored]]
        np.add.at(self.sums, sites, values)
        np.add.at(self.counts, sites, 1)
        self.least, self.most = np.minimum(self.least, values.min(0)), np.maximum(self.most, values.max(0))

    def compute(self) -> Iterator[Part]:
        subject = self.subject
        if subject.task.distribution_axis:
            yield Text("Parameters and states are means over the members.")
        yield self.table()
        if learned := [name for name, each in self.chosen.items() if each.kind == "site"]:
            caption = "The parameters that differ by site. Each dot is a site, placed between the parameter's bounds."
            yield Plate("parameters_by_site", caption, partial(self.by_site, learned), wide=True)
        errors = of_variable(self.subject.by_site("rmse"), subject.targets[0])
        if not len(errors) or not (ranked := self.excerpts.ranked(errors["model"])):
            return
        site = ranked[len(ranked) // 2]
        groups = {
            "parameters": [name for name, each in self.chosen.items() if each.kind == "neural"],
            "states": list(self.process.states),
            "outputs": list(self.process.outputs),
        }
        for group, names in groups.items():
            if names := [name for name in names if name in self.channels][:MOST_PANELS]:
                what = {"parameters": "parameters that vary in time", "outputs": "outputs that are not scored"}
                caption = f"The {what.get(group, group)}, at {site}{', the middle site by RMSE' * (len(ranked) > 2)}."
                yield Plate(group, caption, partial(self.over_time, group, names, site), wide=True)

    def table(self) -> Table:
        rows = []
        for name, each in self.chosen.items():
            assert each.lower is not None and each.upper is not None
            channel, attributes = self.channels[name], self.diagnostics[name].attributes
            mean, near = self.sums[:, channel].sum() / self.counts.sum(), AT_BOUND * (each.upper - each.lower)
            stuck = each.kind != "fixed" and not each.lower + near < mean < each.upper - near
            varies = each.kind in ("neural", "site")
            rows.append(
                [
                    name,
                    Toned(f"{number(mean)}, at its bound", "worse") if stuck else number(mean),
                    attributes["units"],
                    KINDS[each.kind],
                    f"{number(self.least[channel], 3)} to {number(self.most[channel], 3)}" * varies,
                    f"{each.lower:g} to {each.upper:g}".replace("-", "−"),
                    attributes["long_name"] * (attributes["long_name"] != name),
                ]
            )
        columns = ["parameter", "value, or mean", "units", "learned for", "range", "bounds", "meaning"]
        return Table(f"The process model {self.subject.task.settings.physics.kind}", columns, rows, words=(0, 2, 3, 6))

    def by_site(self, names: list[str], width: float) -> Figure:
        figure, axes = chart(width, self.subject.title("Parameters by site"), 1.0 + 0.33 * max(3, len(names)))
        means = self.sums[self.counts > 0] / self.counts[self.counts > 0, None]
        scatter = np.random.default_rng(0).uniform(-0.25, 0.25, len(means)) * (len(means) > 10)
        bounds = np.array([(self.chosen[name].lower, self.chosen[name].upper) for name in names], float)
        for row, (name, (lower, upper)) in enumerate(zip(names, bounds, strict=True)):
            shares = (means[:, self.channels[name]] - lower) / (upper - lower)
            axes.barh(row, 1, 0.7, color=FAINT, alpha=0.6)
            size = 5 if len(means) < 100 else 2.5
            axes.plot(shares, row + scatter, "o", markersize=size, markeredgewidth=0, color=COLOURS["model"], alpha=0.6)
        axes.set_yticks(range(len(names)), [self.label(name, 60 if width == FULL else 28) for name in names])
        ranges = axes.secondary_yaxis("right")
        ranges.set_yticks(range(len(names)), [f"{lower:g} to {upper:g}".replace("-", "−") for lower, upper in bounds])
        axes.set_xticks([0, 1], ["lower\nbound", "upper\nbound"])
        axes.set(xlim=(-0.02, 1.02), ylim=(len(names) - 0.5, -0.5))
        axes.grid(False)
        return figure

    def label(self, name: str, letters: int) -> str:
        return labelled(short(name, letters // 2), self.diagnostics[name].attributes["units"], letters)

    def over_time(self, group: str, names: list[str], site: str, width: float) -> Figure:
        times, values = self.excerpts.of(site)
        columns = 2 if width == FULL and len(names) > 1 else 1
        rows = -(-len(names) // columns)
        figure = new_figure(width, 0.6 + 1.35 * rows)
        figure.suptitle(self.subject.title(group.capitalize(), short(site, 16)), x=0.01, horizontalalignment="left")
        for position, name in enumerate(names, start=1):
            axes = figure.add_subplot(rows, columns, position)
            series(axes, times, values[:, self.channels[name]], color=COLOURS["model"], linewidth=1)
            label_time_axis(axes, self.subject.index.time_axis, times[0], times[-1], width / columns)
            axes.set_title(self.label(name, 60))
        return figure


def _first(subject: Subject) -> object:
    return subject.task.tasks[0]
