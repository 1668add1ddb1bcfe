"""The sections of the report on gap-filling."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from hybridcast.core.errors import counted
from hybridcast.data.gaps.artificial import name_of_length
from hybridcast.evaluation.gaps import GapEvaluation
from hybridcast.report import style
from hybridcast.report.sections.across_sites import AcrossSites
from hybridcast.report.sections.base import Heading, Part, Plate, Table, Text, WindowSection
from hybridcast.report.sections.curves import Losses
from hybridcast.report.sections.data import Data
from hybridcast.report.sections.opening import AllScores, Events, Opening
from hybridcast.report.sections.settings import WindowSettings
from hybridcast.report.sections.sites import Scatter, Sites
from hybridcast.report.sections.uncertainty import Uncertainty
from hybridcast.report.time_series import Chart, Curve, draw_charts

# Examples are of the longest few lengths, and show this share of the gap's length on either side of it.
EXAMPLES, MARGIN, LEAST_MARGIN = 3, 0.25, 12


class GapOpening(Opening):
    evaluation: GapEvaluation

    def heading(self) -> Heading:
        title, subtitle = super().heading()
        return Heading(f"Gap-filling of {title.partition(' of ')[2]}", subtitle)

    def scored_on(self) -> str:
        gaps = counted(len(self.evaluation.table.gaps), "artificial gap")
        return f"tested on the measured values in {gaps}, within {self.period(self.scored_rows)}"


class Gaps(WindowSection):
    title = "By the length of the gap"
    evaluation: GapEvaluation

    def compute(self) -> Iterator[Part]:
        for channel, name in enumerate(self.drawn):
            headings, rows = self.evaluation.length_table(name)
            yield Table(f"{self.label('RMSE', name, 99)} of {name}, over the values of all sites", headings, rows)
            if sentence := self.evaluation.pooled_gains(name):
                yield Text(sentence)
            caption = f"The RMSE of {name} by the length of the gap. Lower is better."
            yield Plate(f"rmse_by_gap_{name}", caption, partial(self.by_length, name))
            caption = (
                f"Artificial gaps in {name}: of each length, that with the middle error among the better measured "
                "half. The model saw the measured values on both sides, and none under its own line."
            )
            yield Plate(f"gaps_{name}", caption, partial(self.examples, channel), wide=True)
        yield Text(
            "The last two columns say how often a measured value, and the sum of a gap's measured values, lay within "
            "the model's interval. Yearly sums get their intervals as those sums do.",
            "aside",
        )

    def by_length(self, name: str, width: float) -> Figure:
        scores = self.evaluation.scores.dropna(subset="lead")
        rows = scores[(scores["variable"] == name) & (scores["site"] == "") & (scores["metric"] == "rmse")]
        table = rows.pivot(index="lead", columns="forecast", values="value")
        figure, axes = style.chart(width, self.figure_title(name))
        for forecast, line in style.lines(["model", *self.evaluation.verdict.baselines("rmse")]).items():
            axes.plot(table[forecast].to_numpy(), marker="o", markersize=2 * line["linewidth"], **line)
        axes.set_xticks(range(len(table)), [name_of_length(length, self.time_axis) for length in table.index])
        axes.set(xlabel="length of the gap", ylabel=self.label("RMSE", name))
        axes.set_ylim(0, min(axes.get_ylim()[1], 2 * table["model"].max()) or 1)
        return style.with_legend(figure)

    def examples(self, channel: int, width: float) -> Figure:
        table, quantity, charts = self.evaluation.table, self.quantity(self.drawn[channel]), []
        kept = {name: values[:, channel] for name, values in table.kept.items()}
        for length in list(table.by_length)[-EXAMPLES:]:
            rows = table.gaps[np.diff(table.gaps)[:, 0] == length, :1] + np.arange(length)
            counts = np.isfinite(kept["truth"][rows]).sum(axis=1)
            if not len(rows := rows[counts >= max(1, np.median(counts))]):
                continue
            gap = rows[np.nanmean((kept["model"] - kept["truth"])[rows] ** 2, axis=1).argsort()[len(rows) // 2]]
            site, margin = self.index.site_of[gap[0]], max(LEAST_MARGIN, round(MARGIN * length))
            around = np.arange(max(0, gap[0] - margin), min(len(self.index.times), gap[-1] + margin + 1))
            around = around[self.index.site_of[around] == site]
            measured = np.fmax(self.evaluation.store.visible[around, channel], kept["truth"][around])  # type: ignore[attr-defined]
            band = kept["lower"][gap], kept["upper"][gap], self.nominal
            fill = Curve("model", self.index.times[gap], kept["model"][gap], band)
            title = (
                f"A gap of {name_of_length(length, self.time_axis)}: {self.index.site_label(self.index.sites[site])}"
            )
            charts.append(Chart(title, quantity, Curve(self.truth_name, self.index.times[around], measured), [fill]))
        return draw_charts(self.caption(quantity.title), charts, self.time_axis, width)

    @property
    def nominal(self) -> float:
        scores = self.evaluation.scores
        return scores.loc[(scores["metric"] == "nominal_coverage") & (scores["forecast"] == "model"), "value"].max()


class GapData(Data):
    def splits(self) -> Iterator[Part]:
        yield Text(
            "Validation and the test have artificial gaps of their own throughout each site's record, and training has "
            "the rest. Neither the model nor a baseline sees a target's value in any of those gaps."
        )


GAP_SECTIONS = (
    GapOpening,
    Gaps,
    AcrossSites,
    Losses,
    Events,
    Scatter,
    Sites,
    Uncertainty,
    AllScores,
    WindowSettings,
    GapData,
)
