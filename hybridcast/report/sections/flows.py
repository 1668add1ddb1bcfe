"""The section on discharge: hydrology's metrics, and flow-duration curves."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from scipy.special import ndtr, ndtri

from hybridcast.evaluation.summary import flow_tables
from hybridcast.evaluation.verdict import MANY_SITES
from hybridcast.report import style
from hybridcast.report.sections.base import Part, Plate, Table, Text, of_variable
from hybridcast.report.sections.sites import SiteSection, typical_sites

# The shares of the time at which curves are drawn. They are even on a normal scale, which spreads both ends out.
EXCEEDED = ndtr(np.linspace(-3.1, 3.1, 125))
TICKS = (0.1, 2, 20, 50, 70, 95, 99.9)
DECADES = 5  # The most that a curve's axis spans.
RATIO_TICKS = (0.25, 0.5, 1, 2, 4)
Curves = dict[str, np.ndarray]  # The flows at `EXCEEDED`, by forecast.


def exceedance_axis(axis: Axis) -> None:
    axis.set_ticks(ndtri(np.array(TICKS) / 100), [f"{tick:g}" for tick in TICKS])
    axis.set_label_text("time that the flow is exceeded [%]")


def flows_exceeded(duration_curve: np.ndarray) -> np.ndarray:
    """Return the flows at `EXCEEDED` by Weibull's plotting positions, and NaN beyond those."""
    shares = np.arange(1, len(duration_curve) + 1) / (len(duration_curve) + 1)
    return np.interp(EXCEEDED, shares, duration_curve, left=np.nan, right=np.nan)


class Flows(SiteSection):
    title = "High and low flows"

    def compute(self) -> Iterator[Part]:
        kept, verdict = self.evaluation.table.hydrographs, self.evaluation.verdict
        for position, (name, headings, rows) in enumerate(flow_tables(self.evaluation.pooled_scores, verdict)):
            cells = [[forecast, *(cell.replace("-", "−") or "–" for cell in row)] for forecast, *row in rows]
            yield Table(f"{name}, {self.summarised('scores')}", headings, cells)
            if not position:
                yield Text(
                    "FHV is the bias of the highest 2% of the flows, FMS that of the flow-duration curve's slope, and "
                    "FLV that of its lowest 30%. Peak timing is the mean error of the peaks in time steps, and missed "
                    "peaks are a share. All five are best at 0, and the three efficiencies at 1.",
                    "aside",
                )
            forecasts = ["model", *verdict.baselines("rmse")[:1]]
            observed, curves = {}, defaultdict[str, Curves](dict)
            for number, truth, predicted in kept.series(self.targets.index(name), lead=0):
                site = self.index.sites[number]
                observed[site] = flows_exceeded(truth.duration_curve)
                curves[site] = {each: flows_exceeded(predicted[each].duration_curve) for each in forecasts}
            yield from self.plates(name, observed, curves)

    def plates(self, name: str, observed: Curves, curves: dict[str, Curves]) -> Iterator[Plate]:
        scores = of_variable(self.by_site("nse"), name)["model"].dropna().sort_values(kind="stable")
        ahead = f", {self.ahead(1)}" if self.horizon else ""
        sites = typical_sites([site for site in scores.index if site in observed])
        titles = {site: f"{rank.capitalize()} NSE: {site}" if len(sites) > 1 else site for rank, site in sites.items()}
        caption = f"Flow-duration curves of {name}{ahead}. A curve ends where the flow is 0."
        yield Plate(f"duration_{name}", caption, partial(self.draw_sites, name, titles, observed, curves), wide=True)
        if len(observed) >= MANY_SITES:
            caption = (
                f"The predicted flow-duration curve of {name}{ahead}, as a multiple of the observed one. Lines are the "
                "medians over the sites that have a flow, and the band holds the model's middle 80% of them."
            )
            yield Plate(f"duration_ratio_{name}", caption, partial(self.draw_ratios, name, observed, curves))

    def draw_sites(
        self, name: str, titles: dict[str, str], observed: Curves, curves: dict[str, Curves], width: float
    ) -> Figure:
        shape = (1, len(titles)) if width >= style.FULL else (len(titles), 1)
        figure = style.new_figure(width, 1.1 + 2.2 * shape[0])
        figure.suptitle(self.figure_title(name, "flow-duration curves"), x=0.01, ha="left")
        for axes, (site, title) in zip(figure.subplots(*shape, squeeze=False).flat, titles.items(), strict=True):
            truth = {"color": style.INK, "linewidth": 5, "alpha": 0.25, "label": self.truth_name}
            lines = [(curves[site][forecast], line) for forecast, line in style.lines(curves[site]).items()]
            for flows, line in [(observed[site], truth), *lines]:
                axes.plot(ndtri(EXCEEDED), np.where(flows > 0, flows, np.nan), **line)
            if (observed[site] > 0).any():
                axes.set_yscale("log")
                bottom, top = axes.get_ylim()
                axes.set_ylim(max(bottom, top / 10**DECADES), top)
                style.logarithmic(axes.yaxis)
            axes.set(title=style.short(title, 36), ylabel=self.label("flow", name))
            exceedance_axis(axes.xaxis)
        return style.with_legend(figure)

    def draw_ratios(self, name: str, observed: Curves, curves: dict[str, Curves], width: float) -> Figure:
        figure, axes = style.chart(width, self.figure_title(name, "all sites"))
        truth = np.array(list(observed.values()))
        flowing = (truth > 0).sum(0) >= MANY_SITES / 2
        truth, places = np.where(truth > 0, truth, np.nan)[:, flowing], ndtri(EXCEEDED[flowing])
        for forecast, line in style.lines(next(iter(curves.values()))).items():
            ratios = np.array([each[forecast][flowing] for each in curves.values()]) / truth
            lower, median, upper = np.nanquantile(ratios, [0.1, 0.5, 0.9], axis=0).reshape(3, -1).clip(min=1e-3)
            axes.plot(places, median, **line)
            if forecast == "model":
                axes.fill_between(places, lower, upper, color=style.BLUE, alpha=0.15, linewidth=0)
        axes.axhline(1, color=style.INK, linewidth=0.8)
        axes.set(ylim=(0.8 * RATIO_TICKS[0], 1.25 * RATIO_TICKS[-1]), yscale="log", ylabel="predicted / observed flow")
        axes.set_yticks(RATIO_TICKS, [f"{tick:g}" for tick in RATIO_TICKS])
        axes.minorticks_off()
        exceedance_axis(axes.xaxis)
        return style.with_legend(figure)
