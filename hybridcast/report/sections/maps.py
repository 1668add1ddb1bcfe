"""One forecast as maps, and where on the map the model has skill."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import Colormap
from matplotlib.figure import Figure

from hybridcast.core.domain import Grid
from hybridcast.evaluation.table import Predictions, ScoredBatch
from hybridcast.report.cartography import draw_map, height_to_width, thinned, thinning
from hybridcast.report.parts import Part, Plate, Section, Text
from hybridcast.report.style import ERROR, FULL, SEQUENTIAL, SKILL, new_figure, short
from hybridcast.report.subject import Subject
from hybridcast.scores.distributions import MEMBER
from hybridcast.tasks.baselines.base import spread_only_baselines


class Scale(NamedTuple):
    label: str
    colours: Colormap
    low: float
    high: float

    @classmethod
    def spanning(cls, label: str, values: Any, low: float | None = None) -> "Scale":
        """A few extreme cells would take all the colours, so they are left beyond the ends."""
        known = np.asarray(values)[np.isfinite(values)]
        ends = np.percentile(known, [0.2, 99.8]) if known.size else np.zeros(2)
        low = float(ends[0]) if low is None else low
        return cls(label, SEQUENTIAL, low, float(ends[1]) if ends[1] > low else low + max(1.0, abs(low) / 100))

    @classmethod
    def diverging(cls, label: str, values: np.ndarray, colours: Colormap, most: float = np.inf) -> "Scale":
        limit = min(cls.spanning(label, np.abs(values), 0.0).high, most)
        return cls(label, colours, -limit, limit)


class Panel(NamedTuple):
    title: str
    values: np.ndarray
    scale: Scale


def atlas(grid: Grid, title: str, panels: list[Panel], width: float) -> Figure:
    """Maps in a row or, on a narrow screen, in a column. Neighbours with the same scale share its bar."""
    ratio, across = height_to_width(grid), width == FULL
    if across:
        figure = new_figure(width, 1.55 + min(ratio * (width - 1.3) / len(panels), 3.6))
        row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    else:
        figure = new_figure(width, 0.4 + len(panels) * (0.6 + max(1.2, min(ratio * (width - 1.7), 3.2))))
        row = figure.subplots(len(panels), squeeze=False)[:, 0]
    figure.set_layout_engine("compressed", w_pad=0.08, h_pad=0.07)
    figure.suptitle(title if across else title.replace(", ", ",\n", 1) if len(title) > 44 else title, weight="bold")
    shared = defaultdict(list)
    for axes, (heading, values, scale) in zip(row, panels, strict=True):
        mesh = draw_map(axes, grid, values, cmap=scale.colours, vmin=scale.low, vmax=scale.high)
        axes.set_title(heading)
        if across and axes is not row[0]:
            axes.set_ylabel("")
        shared[id(scale) if across else id(axes)].append((axes, mesh, values, scale))
    for group in shared.values():
        places, meshes, fields, (scale, *_) = zip(*group, strict=True)
        below, above = (np.array(fields) < scale.low).any(), (np.array(fields) > scale.high).any()
        bar = figure.colorbar(
            meshes[0],
            ax=places,
            label=scale.label,
            extend=("neither", "min", "max", "both")[below + 2 * above],
            **({"location": "bottom", "aspect": 66 * len(group) / len(panels)} if across else {"aspect": 16}),
        )
        bar.ax.locator_params(nbins=4 if len(group) == 1 else 7)
    return figure


class Maps(Section[Subject]):
    title = "Maps"

    @classmethod
    def suits(cls, subject: Subject) -> bool:
        return isinstance(subject.index.domain, Grid)

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        assert isinstance(subject.index.domain, Grid)
        self.grid, self.lead = thinned(subject.index.domain), subject.leads[0]
        self.cells = (..., self.lead - 1, slice(len(subject.drawn)), *thinning(subject.index.domain))
        self.example = subject.windows[[len(subject.windows) // 2]]
        self.fields: dict[str, np.ndarray] = {}
        shape = len(subject.drawn), *self.grid.shape
        self.squares: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(shape))
        self.spread_only = spread_only_baselines()
        self.counts = np.zeros(shape)

    def update(self, batch: ScoredBatch, predictions: Predictions) -> None:
        truth = batch.truth[self.cells].double()
        self.counts += (~truth.isnan()).sum(0).numpy()
        for name, prediction in predictions.items():
            if name not in self.spread_only:
                self.squares[name] += (prediction.values[self.cells] - truth).square().nansum(0).numpy()
        for sample in np.flatnonzero(batch.windows.first == self.example.first[0]):
            fields = {"truth": batch.truth, "forecast": predictions["model"].values}
            if distribution := predictions["model"].distribution:
                lower, upper = distribution.interval
                fields |= {
                    "member": predictions["model"].realizations[0],
                    "width": upper[sample, None] - lower[sample, None],
                }
                self.nominal = distribution.nominal
            unscored = truth[sample].isnan().numpy()
            for name, values in fields.items():
                self.fields[name] = np.where(unscored, np.nan, values[self.cells][sample % len(values)].numpy())

    def compute(self) -> Iterator[Part]:
        subject, time_axis = self.subject, self.subject.index.time_axis
        row = self.example.last_seen[0] if self.lead else self.example.begin[0]
        start = time_axis.format(subject.index.times[row]).replace("T", " ")
        ahead = subject.ahead(self.lead)
        grey = " Grey cells are not scored." * bool(np.isnan(self.fields["truth"]).any())
        yield Text(f"The example is from the middle of the period, {start}, whatever its skill.{grey}")
        for channel, name in enumerate(subject.drawn):
            title = subject.title(name, f"{time_axis.span(self.lead)} forecast from {start}" if self.lead else start)
            for stem, caption, heading, panels in (
                ("map", f"{name}: the {subject.truth}, the forecast and its error.", title, self.case(channel)),
                ("member", f"{name}: one member, and the ensemble's spread.", title, self.spread(channel)),
                (
                    "skill_map",
                    f"{name}: the RMSE of all forecasts{ahead and ' '}{ahead}. Purple is where it is below that of "
                    f"{self.rival(channel)}, the best baseline here, and orange is where it is above.",
                    subject.title(name, ahead),
                    self.skill(channel),
                ),
            ):
                if panels:
                    yield Plate(f"{stem}_{name}", caption, partial(atlas, self.grid, heading, panels), wide=True)

    def label(self, quantity: str, channel: int) -> str:
        return self.subject.label(quantity, self.subject.drawn[channel], 24)

    def case(self, channel: int) -> list[Panel]:
        truth, forecast = self.fields["truth"][channel], self.fields["forecast"][channel]
        scale = Scale.spanning(self.label(short(self.subject.drawn[channel], 22), channel), [truth, forecast])
        errors = Scale.diverging(self.label("error", channel), forecast - truth, ERROR)
        return [
            Panel(self.subject.truth.capitalize(), truth, scale),
            Panel("Ensemble mean" if "member" in self.fields else "Forecast", forecast, scale),
            Panel("Forecast − truth", forecast - truth, errors),
        ]

    def spread(self, channel: int) -> list[Panel]:
        draws = self.subject.task.distribution_axis
        if not draws or draws.dimension != MEMBER:
            return []
        width = self.fields["width"][channel]
        return [
            Panel("First member", self.fields["member"][channel], self.case(channel)[0].scale),
            Panel(
                f"Width of the {self.nominal:.0%} interval",
                width,
                Scale.spanning(self.label("width", channel), width, 0),
            ),
        ]

    def rival(self, channel: int) -> str:
        totals = {
            name: np.sum(sums[channel] * self.grid.area) for name, sums in self.squares.items() if name != "model"
        }
        return min(totals, key=totals.__getitem__)

    def skill(self, channel: int) -> list[Panel]:
        own, rival = self.squares["model"][channel], self.rival(channel)
        with np.errstate(all="ignore"):
            rmse, gain = np.sqrt(own / self.counts[channel]), 100 * (1 - np.sqrt(own / self.squares[rival][channel]))
        return [
            Panel("RMSE", rmse, Scale.spanning(self.label("RMSE", channel), rmse, 0.0)),
            Panel(f"Skill against {rival}", gain, Scale.diverging("RMSE lower by [%]", gain, SKILL, 100)),
        ]
