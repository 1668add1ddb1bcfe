"""Observed against predicted values."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, NullLocator

from hybridcast.core.domain import Site
from hybridcast.evaluation.table import Predictions, ScoredBatch
from hybridcast.report.charts import chart
from hybridcast.report.parts import Part, Plate, Section
from hybridcast.report.style import COLOURS, INK
from hybridcast.report.subject import Subject

MOST_POINTS = 20_000
# Values whose largest is so many times their mean, as floods make it, get axes that compress the large ones.
SKEWED = 8


class Scatter(Section[Subject]):
    title = "Observed and predicted"

    @classmethod
    def suits(cls, subject: Subject) -> bool:
        return isinstance(subject.index.domain, Site)

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        cases = len(subject.windows) if subject.horizon else subject.scored.sum()
        self.share, self.random = min(1.0, MOST_POINTS / cases), np.random.default_rng(0)
        self.pairs: dict[int, list[np.ndarray]] = defaultdict(list)

    def update(self, batch: ScoredBatch, predictions: Predictions) -> None:
        channels = len(self.subject.drawn)
        pairs = np.stack([each[..., :channels] for each in (batch.truth, predictions["model"].values)], axis=-1)
        for lead in self.subject.leads:
            cases = pairs[:, lead - 1] if lead else pairs.reshape(-1, channels, 2)
            kept = np.isfinite(cases[..., 0]).any(1) & (self.random.random(len(cases)) < self.share)
            self.pairs[lead].append(cases[kept])

    def compute(self) -> Iterator[Part]:
        for channel, name in enumerate(self.subject.drawn):
            samples = {lead: np.concatenate(batches)[:, channel] for lead, batches in self.pairs.items()}
            samples = {lead: pairs[np.isfinite(pairs).all(1)] for lead, pairs in samples.items()}
            if not len(every := np.concatenate(list(samples.values()))):
                continue
            truth, ends = every[:, 0], (float(every.min()), float(every.max()))
            bend = float(truth.mean()) if truth.min() >= 0 and truth.max() > SKEWED * truth.mean() else None
            for lead, pairs in samples.items():
                caption = (
                    f"{'A random sample of ' * bool(self.share < 1)}{len(pairs):,} values of {name}"
                    f"{', on axes that compress large values' * bool(bend)}. A perfect model lies on the line."
                )
                stem = f"scatter_{name}" + f"_lead{lead}" * bool(lead)
                yield Plate(stem, caption, partial(self.draw, pairs, name, lead, ends, bend))

    def draw(
        self, pairs: np.ndarray, name: str, lead: int, ends: tuple[float, float], bend: float | None, width: float
    ) -> Figure:
        subject = self.subject
        figure, axes = chart(width, subject.title(name, subject.ahead(lead)), 3.9)
        if bend:
            axes.set_xscale("asinh", linear_width=bend)
            axes.set_yscale("asinh", linear_width=bend)
            ticks = [float(f"{tick:.1g}") for tick in bend * np.sinh(np.linspace(0, np.arcsinh(ends[1] / bend), 5))]
            for axis in (axes.xaxis, axes.yaxis):
                axis.set(major_locator=FixedLocator(ticks), major_formatter="{x:g}", minor_locator=NullLocator())
        else:
            axes.locator_params(nbins=5)
        opacity = float(np.clip(25 / np.sqrt(1 + len(pairs)), 0.15, 0.8))
        axes.plot(*pairs.T, "o", markersize=2.6, markeredgewidth=0, color=COLOURS["model"], alpha=opacity)
        axes.plot(ends, ends, color=INK, linewidth=0.8)
        axes.set(xlabel=subject.label(subject.truth, name), ylabel=subject.label("predicted", name), box_aspect=1)
        return figure
