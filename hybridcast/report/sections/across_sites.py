"""The section that compares the forecasts across sites: their scores' distributions, paired tests and maps."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hybridcast.core.errors import counted
from hybridcast.data.site_groups import site_positions
from hybridcast.evaluation.paired import DEPENDENCE, HEADINGS, PairedTest, published_label
from hybridcast.evaluation.verdict import MANY_SITES
from hybridcast.report import style
from hybridcast.report.cartography import draw_sites, grid_around, height_to_width
from hybridcast.report.sections.base import Part, Plate, Table, Text, Toned, fixed, of_variable
from hybridcast.report.sections.sites import SiteSection

LOWEST_EFFICIENCY = -1.0
# The styles of the published models' lines. If there are more models than styles, only the best are drawn.
PUBLISHED_LINES = [(colour, dashes) for dashes in ("dashed", "dotted") for colour in ("#a6100d", "#762a83", "#8c6d1f")]
MAX_MAPPED = 2  # Of the targets.


def left_edge(scores: pd.DataFrame) -> float:
    """Return where the axis of a distribution begins. The few worst of many sites would squeeze all the others."""
    lowest = scores["model"].quantile(0.05) if len(scores) >= MANY_SITES else scores.min(axis=None)
    return max(LOWEST_EFFICIENCY, min(0.0, lowest)) - 0.03


class AcrossSites(SiteSection):
    title = "Across sites"

    def suits(self) -> bool:
        return super().suits() and (len(self.index.sites) > 1 or bool(self.evaluation.published))

    def setup(self) -> None:
        self.published, self.positions = self.evaluation.published, pd.DataFrame()
        if len(self.index.sites) >= MANY_SITES:
            self.positions = site_positions(self.index, self.evaluation.table.data)

    def compute(self) -> Iterator[Part]:
        comparison, kge = self.evaluation.site_comparison, self.by_site("kge")
        for position, name in enumerate(self.drawn):
            nse = comparison.nse(name)
            yield from self.distribution(nse, name, "NSE")
            yield from self.distribution(of_variable(kge, name), name, "KGE")
            if tests := comparison.tests(name):
                rows = [[other, *self.cells(test)] for other, test in tests.items()]
                yield Table(f"NSE of {name}, paired by site", HEADINGS, rows)
                yield Text(
                    "Each row is over the sites that both have. The gain is the model's NSE less the other's at the "
                    f"same site, and p is that of Wilcoxon's two-sided signed-rank test. {DEPENDENCE}",
                    "aside",
                )
            yield from self.set_ups(name)
            yield from (Text(sentence, "aside") for sentence in comparison.left_out(name))
            if position < MAX_MAPPED and len(nse) >= MANY_SITES:
                yield from self.maps(nse, name)

    def cells(self, test: PairedTest) -> list[str | Toned]:
        cells: list[Any] = [cell.replace("-", "−") for cell in test.cells()]
        gain = HEADINGS.index("median gain") - 1
        cells[gain] = Toned(cells[gain], "better" if test.lower > 0 else "worse" if test.upper < 0 else "unclear")
        return cells

    def set_ups(self, name: str) -> Iterator[Table]:
        """Yield a table of what the file says about each published model, whose inputs may differ from this run's."""
        rows = [
            [each.name, each.period or "not stated", "; ".join(f"{key}: {fact}" for key, fact in each.facts.items())]
            for each in self.published
            if each.variable == name and each.comparable
        ]
        if rows:
            columns = ["model", "test period", "what else the file says"]
            yield Table("The published models' set-ups", columns, rows, (0, 1, 2), len(rows) > len(PUBLISHED_LINES))

    def distribution(self, scores: pd.DataFrame, name: str, label: str) -> Iterator[Plate]:
        if len(scores) > 1 and "model" in scores:
            model = scores["model"].dropna()
            caption = f"The {label} of {name} at {len(model):,} sites, with medians in the legend."
            if beyond := (model < left_edge(scores)).sum():
                caption += f" The model has {beyond} beyond the left edge."
            if partly := [other for other in self.published_among(scores) if scores[other].isna().any()]:
                caption += f" Of the published models, {len(partly)} lack some of these sites."
            draw = partial(self.draw_distribution, scores, name, label)
            yield Plate(f"sites_{label.lower()}_{name}", f"{caption} Further right is better.", draw)

    def published_among(self, scores: pd.DataFrame) -> list[str]:
        labels = {published_label(each.name) for each in self.published}
        return [forecast for forecast in scores if forecast in labels]

    def draw_distribution(self, scores: pd.DataFrame, name: str, label: str, width: float) -> Figure:
        figure, axes = style.chart(width, self.figure_title(name), 3.8)
        published = self.published_among(scores)
        lines = style.lines(scores.columns.drop(published))
        for forecast, (colour, dashes) in zip(published, PUBLISHED_LINES, strict=False):
            lines[forecast] = {"color": colour, "linestyle": dashes, "linewidth": 1.2, "zorder": 3.5}
        left = left_edge(scores)
        for forecast, line in lines.items():
            values = np.sort(scores[forecast].dropna().clip(lower=left - 1))
            brief = style.short(forecast.replace("(published)", "(publ.)"), 22)
            line["label"] = f"{brief} {fixed(scores[forecast].median())}"
            axes.step([left - 2, *values, 2], [*np.linspace(0, 100, len(values) + 1), 100], where="post", **line)
        axes.set(xlim=(left, 1.01), ylim=(-1, 101), xlabel=label, ylabel="sites that score lower [%]")
        return style.with_legend(figure)

    def maps(self, nse: pd.DataFrame, name: str) -> Iterator[Plate | Text]:
        places = self.positions.reindex(nse.index).dropna()
        if places.empty:
            yield Text("There is no map, since the files give no latitude and longitude of the sites.", "aside")
            return
        lacking = len(nse) - len(places)
        unplaced = f" The map leaves out {counted(lacking, 'site')} without a position." if lacking else ""
        nse = nse.loc[places.index]
        colours = {"cmap": style.SEQUENTIAL, "vmin": 0, "vmax": 1}
        draw = partial(self.draw_map, places, nse["model"], name, "NSE", colours)
        yield Plate(f"sites_map_{name}", f"The model's NSE of {name} at each site.{unplaced}", draw, wide=True)
        best = next((other for other in self.evaluation.verdict.baselines("rmse") if other in nse), None)
        if best:
            gains = nse["model"] - nse[best]
            limit = float(f"{gains.abs().quantile(0.9):.1g}") or 0.1
            colours = {"cmap": style.SKILL, "vmin": -limit, "vmax": limit}
            draw = partial(self.draw_map, places, gains, name, f"gain in NSE over {style.short(best)}", colours)
            caption = f"The model's NSE less that of the best baseline, {best}. Purple is where the model wins."
            yield Plate(f"sites_gain_map_{name}", caption, draw, wide=True)

    def draw_map(
        self, places: pd.DataFrame, values: pd.Series, name: str, label: str, colours: dict[str, Any], width: float
    ) -> Figure:
        north, east = places["latitude"].to_numpy(), places["longitude"].to_numpy()
        grid, beside = grid_around(north, east), width >= style.FULL
        height = min((width - (1.7 if beside else 0.6)) * height_to_width(grid), 4.6) + (0.8 if beside else 1.3)
        figure, axes = style.chart(width, self.figure_title(name), height)
        dots = draw_sites(axes, grid, north, east, values.to_numpy(), width, **colours)
        beyond = values.min() < colours["vmin"], values.max() > colours["vmax"]
        extend = ("neither", "min", "max", "both")[beyond[0] + 2 * beyond[1]]
        location = "right" if beside else "bottom"
        figure.colorbar(dots, label=label, extend=extend, location=location, aspect=30, pad=0.02, shrink=0.8)
        return figure
