"""A hybrid model's parameters and states."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from matplotlib.figure import Figure

from hybridcast.core.errors import counted
from hybridcast.evaluation.table import Predictions, ScoredBatch
from hybridcast.report.sections.base import Part, Plate, Table, Text, Toned, WindowSection, fixed, number, of_variable
from hybridcast.report.sections.intervals import interval_parts
from hybridcast.report.sections.sites import Excerpts
from hybridcast.report.style import BLUE, FAINT, FULL, chart, label_time_axis, labelled, new_figure, series, short
from hybridcast.tasks.hybrid.forecast import HybridForecastTask
from hybridcast.tasks.hybrid.parameters import AT_BOUND
from hybridcast.tasks.hybrid.task import HybridTask

KINDS = {"neural": "each step", "site": "each site", "global": "one value", "fixed": "fixed"}
MAX_PANELS = 12


class Process(WindowSection):
    title = "Parameters and states"

    def suits(self) -> bool:
        return isinstance(self.task.tasks[0], HybridTask) and bool(self.task.diagnostics)

    def setup(self) -> None:
        hybrid = self.task.tasks[0]
        assert isinstance(hybrid, HybridTask)
        self.process, self.parameters = hybrid.process, self.task.settings.physics.parameters
        self.network = hybrid.network
        self.diagnostics = self.task.diagnostics
        self.corrections = hybrid.corrections if isinstance(hybrid, HybridForecastTask) else []
        self.channels = {name: channel for channel, name in enumerate(self.diagnostics)}
        self.excerpts = Excerpts(self, 0, len(self.channels))
        self.sums = np.zeros((len(self.index.sites), len(self.channels)))
        self.counts = np.zeros(len(self.index.sites))
        bounds = np.array([[each.lower, each.upper] for each in self.parameters.values()], float)
        self.limits = bounds + AT_BOUND * np.diff(bounds) * [1, -1]
        # How often each parameter was at its lower and its upper bound, by site.
        self.at_bounds = np.zeros((len(self.index.sites), len(self.parameters), 2))
        self.least, self.most = np.full(len(self.channels), np.inf), np.full(len(self.channels), -np.inf)

    def update(self, batch: ScoredBatch, predictions: Predictions) -> None:
        members = torch.stack(list(predictions["model"].diagnostics.values()), dim=3)
        diagnostics = members.mean(0)
        self.excerpts.add(batch, diagnostics, min(1, self.horizon), slice(None))
        windows = batch.windows
        by_member = windows.spec.outputs(windows, members.movedim(0, 2).numpy(), 1).reshape(-1, *members.shape[::3])
        values, sites = by_member.mean(1), self.index.site_of[windows.spec.output_rows(windows)]
        np.add.at(self.sums, sites, values)
        np.add.at(self.counts, sites, 1)
        chosen = by_member[..., [self.channels[name] for name in self.parameters]]
        beyond = np.stack([chosen <= self.limits[:, 0], chosen >= self.limits[:, 1]], axis=-1)
        np.add.at(self.at_bounds, sites, beyond.mean(1))
        self.least, self.most = np.minimum(self.least, values.min(0)), np.maximum(self.most, values.max(0))

    def compute(self) -> Iterator[Part]:
        if self.evaluation.distribution_axis:
            yield Text("Parameters and states are means over the members.")
        if self.horizon:
            yield Text(f"Parameters and states are those of the forecasts {self.ahead(1)}, after assimilation.")
        if self.out_of_fold:
            yield Text("Each fold has learned its own parameters. Means and ranges are over all the folds.")
        yield self.table()
        if any(map(self.bounds_reached, self.parameters)):
            yield Text(
                f"A value within {AT_BOUND:.0%} of its range from a bound is at that bound, which then set it, and not "
                "the data. Widen physics.parameters.NAME.lower or upper, or look for what the process model lacks.",
                "aside",
            )
        if not self.out_of_fold and len(self.task.tasks) == 1:
            yield from interval_parts(self.network)
        if learned := [name for name, each in self.parameters.items() if each.kind == "site"]:
            caption = "The parameters that differ by site. Each dot is a site, placed between the parameter's bounds."
            yield Plate("parameters_by_site", caption, partial(self.over_sites, learned), wide=True)
        errors = of_variable(self.by_site("rmse"), self.targets[0])
        if not len(errors) or not (ranked := self.excerpts.ranked(errors["model"])):
            return
        site = ranked[len(ranked) // 2]
        where = self.index.site_label(site) + (", the middle site by RMSE" if len(ranked) > 2 else "")
        varying = [name for name, each in self.parameters.items() if each.kind == "neural"]
        for group, meaning, names in (
            ("parameters", "parameters that vary in time", varying),
            ("states", "states", list(self.process.states)),
            ("outputs", "outputs that are not scored", list(self.process.outputs)),
            ("corrections", "amounts that assimilation adds to the stores and the targets", self.corrections),
        ):
            if names := [name for name in names if name in self.channels][:MAX_PANELS]:
                draw = partial(self.over_time, group, names, site)
                yield Plate(group, f"The {meaning}, at {where}.", draw, wide=True)

    def bounds_reached(self, name: str) -> str:
        """Say which bounds a learned parameter sits at, and at how many of the sites or steps."""
        kind, scored = self.parameters[name].kind, self.counts > 0
        counts = self.at_bounds[scored, list(self.parameters).index(name)]
        claims = []
        for side, by_site in zip(("lower", "upper"), counts.T, strict=True):
            share, sites = by_site.sum() / self.counts.sum(), (by_site > self.counts[scored] / 2).sum()
            if kind == "neural" and share:
                claims.append(f"{side} at {f'{share:.0%}' if share >= 0.01 else 'under 1%'} of steps")
            elif kind == "site" and sites:
                claims.append(f"{side} at {sites:,} of {counted(scored.sum(), 'site')}")
            elif kind == "global" and sites:
                claims.append(side)
        return "; ".join(claims)

    def table(self) -> Table:
        rows: list[list[str | Toned]] = []
        for name, each in self.parameters.items():
            assert each.lower is not None and each.upper is not None
            channel, attributes = self.channels[name], self.diagnostics[name].attributes
            mean = number(self.sums[:, channel].sum() / self.counts.sum())
            stuck = Toned(self.bounds_reached(name), "worse")
            varies = each.kind in ("neural", "site") or (self.out_of_fold and each.kind == "global")
            span = f"{number(self.least[channel], 3)} to {number(self.most[channel], 3)}" if varies else ""
            bounds = f"{fixed(each.lower, 'g')} to {fixed(each.upper, 'g')}"
            meaning = attributes["long_name"] if attributes["long_name"] != name else ""
            rows.append([name, mean, attributes["units"], KINDS[each.kind], stuck, span, bounds, meaning])
        columns = ["parameter", "value, or mean", "units", "learned for", "at a bound", "range", "bounds", "meaning"]
        return Table(f"The process model {self.task.settings.physics.kind}", columns, rows, words=(0, 2, 3, 4, 7))

    def over_sites(self, names: list[str], width: float) -> Figure:
        figure, axes = chart(width, self.figure_title("Parameters by site"), 1.0 + 0.33 * max(3, len(names)))
        means = self.sums[self.counts > 0] / self.counts[self.counts > 0, None]
        jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(means)) if len(means) > 10 else np.zeros(len(means))
        bounds = np.array([(self.parameters[name].lower, self.parameters[name].upper) for name in names], float)
        for row, (name, (lower, upper)) in enumerate(zip(names, bounds, strict=True)):
            shares = (means[:, self.channels[name]] - lower) / (upper - lower)
            axes.barh(row, 1, 0.7, color=FAINT, alpha=0.6)
            size = 5 if len(means) < 100 else 2.5
            axes.plot(shares, row + jitter, "o", markersize=size, markeredgewidth=0, color=BLUE, alpha=0.6)
        axes.set_yticks(range(len(names)), [self.diagnostic_label(name, 60 if width == FULL else 28) for name in names])
        ranges = axes.secondary_yaxis("right")
        ranges.set_yticks(range(len(names)), [f"{lower:g} to {upper:g}".replace("-", "−") for lower, upper in bounds])
        axes.set_xticks([0, 1], ["lower\nbound", "upper\nbound"])
        axes.set(xlim=(-0.02, 1.02), ylim=(len(names) - 0.5, -0.5))
        axes.grid(False)
        return figure

    def diagnostic_label(self, name: str, letters: int) -> str:
        return labelled(short(name, letters // 2), self.diagnostics[name].attributes["units"], letters)

    def over_time(self, group: str, names: list[str], site: str, width: float) -> Figure:
        times, values = self.excerpts.of(site)
        columns = 2 if width == FULL and len(names) > 1 else 1
        rows = math.ceil(len(names) / columns)
        figure = new_figure(width, 0.6 + 1.35 * rows)
        figure.suptitle(self.figure_title(group.capitalize(), short(site, 16)), x=0.01, horizontalalignment="left")
        for position, name in enumerate(names, start=1):
            axes = figure.add_subplot(rows, columns, position)
            series(axes, times, values[:, self.channels[name]], color=BLUE, linewidth=1)
            label_time_axis(axes, self.time_axis, times[0], times[-1], width / columns)
            axes.set_title(self.diagnostic_label(name, 60))
        return figure
