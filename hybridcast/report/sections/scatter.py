"""Observed against predicted values."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator

from hybridcast.report.charts import chart
from hybridcast.report.parts import Part, Plate, Section
from hybridcast.report.style import COLOURS, INK
from hybridcast.report.subject import Results, Subject
from hybridcast.scores.scoring import Comparison

MOST_POINTS = 20_000
# Values whose largest is so many times their mean, as floods make it, are drawn on square-root axes.
SKEWED = 8


class Scatter(Section):
    title = "Observed and predicted"

    @classmethod
    def suits(cls, subject: Subject) -> bool:
        return subject.index.grid is None

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        cases = len(subject.windows) if subject.horizon else subject.scored.sum()
        self.share, self.random = min(1.0, MOST_POINTS / cases), np.random.default_rng(0)
        self.pairs: dict[int, list[np.ndarray]] = defaultdict(list)

    def watch(self, comparison: Comparison) -> None:
        channels = len(self.subject.drawn)
        pairs = np.stack([each[..., :channels] for each in (comparison.truth, comparison.forecasts["model"])], axis=-1)
        for lead in self.subject.leads:
            cases = pairs[:, lead - 1] if lead else pairs.reshape(-1, channels, 2)
            kept = np.isfinite(cases[..., 0]).any(1) & (self.random.random(len(cases)) < self.share)
            self.pairs[lead].append(cases[kept])

    def parts(self, results: Results) -> Iterator[Part]:
        for channel, name in enumerate(self.subject.drawn):
            for lead, batches in self.pairs.items():
                pairs = np.concatenate(batches)[:, channel]
                if len(pairs := pairs[np.isfinite(pairs).all(1)]):
                    rooted = bool(pairs[:, 0].min() >= 0 and pairs[:, 0].max() > SKEWED * pairs[:, 0].mean())
                    caption = (
                        f"{'A random sample of ' * bool(self.share < 1)}{len(pairs):,} values of {name}"
                        f"{', on square-root axes' * rooted}. A perfect model lies on the line."
                    )
                    stem = f"scatter_{name}" + f"_lead{lead}" * bool(lead)
                    yield Plate(stem, caption, partial(self.draw, pairs, name, lead, rooted))

    def draw(self, pairs: np.ndarray, name: str, lead: int, rooted: bool, width: float) -> Figure:
        subject = self.subject
        figure, axes = chart(width, subject.title(name, subject.ahead(lead)), 3.9)
        opacity = float(np.clip(25 / np.sqrt(len(pairs)), 0.15, 0.8))
        axes.plot(*pairs.T, "o", markersize=2.6, markeredgewidth=0, color=COLOURS["model"], alpha=opacity)
        ends = [float(pairs.min()), float(pairs.max())]
        axes.plot(ends, ends, color=INK, linewidth=0.8)
        if rooted:
            roots = (lambda x: np.sign(x) * np.sqrt(np.abs(x))), (lambda x: x * np.abs(x))
            axes.set_xscale("function", functions=roots)
            axes.set_yscale("function", functions=roots)
            ticks = sorted({float(f"{ends[1] * share**2:.1g}") for share in (0, 0.2, 0.4, 0.65, 0.9)})
            axes.xaxis.set_major_locator(FixedLocator(ticks))
            axes.yaxis.set_major_locator(FixedLocator(ticks))
        else:
            axes.locator_params(nbins=5)
        axes.set(xlabel=subject.label(subject.truth, name), ylabel=subject.label("predicted", name), box_aspect=1)
        return figure
