"""Series of the best, the middle and the worst site."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from matplotlib.figure import Figure

from hybridcast.core.domain import Site
from hybridcast.evaluation.table import Predictions, ScoredBatch
from hybridcast.report.charts import label_time_axis, legend, series
from hybridcast.report.excerpts import Excerpts
from hybridcast.report.parts import Part, Plate, Section, fixed
from hybridcast.report.style import COLOURS, ORANGE, new_figure, short
from hybridcast.report.subject import Subject, of_variable

# What is kept of each target: at the first example lead, and then the forecast at the last.
FIELDS = ("truth", "forecast", "lower", "upper", "later")


class Hydrographs(Section[Subject]):
    title = "Time series"

    @classmethod
    def suits(cls, subject: Subject) -> bool:
        return isinstance(subject.index.domain, Site)

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self.excerpts = Excerpts(subject, len(FIELDS) * len(subject.drawn))
        self.nominal = 0.0

    def update(self, batch: ScoredBatch, predictions: Predictions) -> None:
        count, leads, forecast = len(self.subject.drawn), self.subject.leads, predictions["model"].values
        fields = [batch.truth, forecast]
        if distribution := predictions["model"].distribution:
            fields, self.nominal = [*fields, *distribution.interval], distribution.nominal
        values = torch.cat([each[..., :count] for each in fields], dim=2)
        self.excerpts.add(batch, values, leads[0], slice(values.shape[2]))
        if len(leads) > 1:
            self.excerpts.add(batch, forecast[..., :count], leads[1], slice(-count, None))

    def compute(self) -> Iterator[Part]:
        nse, rmse = self.subject.by_site("nse"), self.subject.by_site("rmse")
        for channel, name in enumerate(self.subject.drawn):
            # Where no site's values vary, there is no NSE.
            metric, scores = ("NSE", own) if len(own := of_variable(nse, name)) else ("RMSE", of_variable(rmse, name))
            if not len(scores) or not (
                ranked := self.excerpts.ranked(scores["model"] * (1 if metric == "NSE" else -1))
            ):
                continue
            chosen = {ranked[len(ranked) // 2]: "middle", ranked[0]: "worst", ranked[-1]: "best"}
            remarks = {site: f"{rank}, " * (len(ranked) > 1) + metric for site, rank in chosen.items()}
            titles = {
                site: f"{short(site, 16)}: {remarks[site]} {fixed(scores['model'][site], '.2f')}"
                for site in reversed(ranked)
                if site in chosen
            }
            among = f" among {len(ranked):,} evenly spread sites" * self.excerpts.sampled
            where = f"the best{', the middle' * (len(ranked) > 2)} and the worst site{among}"
            caption = (
                f"{name} at {where if len(ranked) > 1 else ranked[0]}. The stretch that is drawn has the most "
                f"observations; the {metric} is of the whole period{' and all leads' * (self.subject.horizon > 1)}."
            )
            yield Plate(f"series_{name}", caption, partial(self.draw, channel, titles), wide=True)

    def draw(self, channel: int, titles: dict[str, str], width: float) -> Figure:
        subject, name = self.subject, self.subject.drawn[channel]
        figure = new_figure(width, 0.8 + 1.75 * len(titles))
        figure.suptitle(subject.title(name), x=0.01, horizontalalignment="left")
        column = figure.subplots(len(titles), squeeze=False)[:, 0]
        labels = [", ".join(filter(None, ["model", subject.ahead(lead)])) for lead in subject.leads]
        for axes, (site, title) in zip(column, titles.items(), strict=True):
            times, values = self.excerpts.of(site)
            truth, forecast, lower, upper, later = values[:, channel :: len(subject.drawn)].T
            series(axes, times, truth, color=COLOURS["observed"], linewidth=1.1, label=subject.truth)
            series(axes, times, forecast, color=COLOURS["model"], linewidth=1, label=labels[0], zorder=3)
            if self.nominal:
                known = np.isfinite(lower) | (subject.task.settings.data.start_hours is None)
                band = {
                    "color": COLOURS["model"],
                    "alpha": 0.25,
                    "linewidth": 0,
                    "label": f"{self.nominal:.0%} interval",
                }
                axes.fill_between(times[known], lower[known], upper[known], **band)
            if len(labels) > 1:
                series(axes, times, later, color=ORANGE, linewidth=0.9, label=labels[1], zorder=1.9)
            label_time_axis(axes, subject.index.time_axis, times[0], times[-1], width)
            axes.set(title=title, ylabel=subject.label(short(name, 16), name, 17))
        legend(figure, column[0])
        return figure
