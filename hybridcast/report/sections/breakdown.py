"""The skill by start month, season and region, and that of the scored indices."""

from collections.abc import Iterator
from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from hybridcast.evaluation.breakdown import REGION, SEASON, START_MONTH
from hybridcast.report.sections.base import Part, Plate, Table, WindowSection, fixed, number
from hybridcast.report.style import FULL, SEQUENTIAL, lead_axis, new_figure, with_legend

MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
# With fewer years than this, a month's skill is that of a single spell of weather.
MIN_YEARS = 2
MAX_LABELLED_LEADS = 12


class SeasonsAndRegions(WindowSection):
    title = "Skill by season and region"

    def suits(self) -> bool:
        return self.spans_years or bool(self.evaluation.table.data.regions or self.evaluation.breakdown.indices)

    @property
    def spans_years(self) -> bool:
        times = set(self.index.times[self.scored_rows].tolist())
        return len(times) * self.time_axis.duration >= 0.95 * MIN_YEARS * self.time_axis.year

    def compute(self) -> Iterator[Part]:
        breakdown = self.evaluation.breakdown
        tables = breakdown.compute()
        # The climatology has no anomaly, and so no correlation.
        baselines = [name for name in self.evaluation.verdict.baselines("rmse") if name != "climatology"]
        forecasts, names = ["model", *baselines[:1]], [*breakdown.indices, *self.drawn]
        if (scores := breakdown.index_scores()) is not None:
            yield from self.index_parts(scores, ["model", *baselines])
        for name in names if START_MONTH in tables and self.spans_years else ():
            rows = tables[START_MONTH].dropna(subset="lead")
            rows = rows[(rows["variable"] == name) & (rows["metric"] == "acc") & rows["forecast"].isin(forecasts)]
            if len(rows):
                caption = (
                    f"The anomaly correlation of {name}, by the month of the last step seen and by lead. A season that "
                    "is hard to forecast across, such as ENSO's spring, shows as a dark band that climbs to the left."
                )
                yield Plate(f"start_month_{name}", caption, partial(self.by_start_month, rows, name), wide=True)
        for grouping in (SEASON, REGION):
            if grouping in tables:
                yield self.table(f"By {grouping}, over all leads", tables[grouping], grouping, forecasts)

    def index_parts(self, scores: pd.DataFrame, forecasts: list[str]) -> Iterator[Part]:
        for name, rows in scores[(scores["metric"] == "acc") & scores["lead"].notna()].groupby("variable"):
            if self.horizon > 1:
                table = rows.astype({"lead": int}).pivot(index="lead", columns="forecast", values="value")
                draw = partial(self.curves, table[[each for each in forecasts if each in table]], name)
                yield Plate(f"acc_{name}", f"The anomaly correlation of the forecasts' {name}.", draw)
        yield self.table("Indices, over all leads", scores, None, forecasts[:2])

    def curves(self, table: pd.DataFrame, name: str, width: float) -> Figure:
        return with_legend(self.lead_chart(table, name, "anomaly correlation", width)[0])

    def table(self, title: str, scores: pd.DataFrame, grouping: str | None, forecasts: list[str]) -> Table:
        keys, rows = ["variable", *([grouping] if grouping else [])], []
        for labels, group in scores[scores["lead"].isna()].groupby(keys, sort=False):
            values = group.set_index(["metric", "forecast"])["value"]
            errors, skills = (
                [values.get((metric, name), float("nan")) for name in forecasts] for metric in ("rmse", "acc")
            )
            rows.append([*labels, *map(number, errors), *map(fixed, skills)])
        rows.sort(key=lambda row: scores["variable"].unique().tolist().index(row[0]))
        columns = [f"{metric}, {name}" for metric in ("RMSE", "ACC") for name in forecasts]
        return Table(title, [*keys, *columns], rows, tuple(range(len(keys))), len(rows) > 12, len(keys))

    def by_start_month(self, rows: pd.DataFrame, name: str, width: float) -> Figure:
        panels = dict(iter(rows.astype({"lead": int}).groupby("forecast", sort=False)))
        is_wide = width >= FULL
        figure = new_figure(width, 3.8 if is_wide else 0.6 + 3.1 * len(panels))
        shape = (1, len(panels)) if is_wide else (len(panels), 1)
        for axes, (forecast, each) in zip(figure.subplots(*shape, squeeze=False).flat, panels.items(), strict=True):
            table = each.pivot(index=START_MONTH, columns="lead", values="value")
            table = table.reindex(index=range(1, 13), columns=range(1, self.horizon + 1))
            places = lead_axis(axes.xaxis, self.time_axis, self.horizon)
            edges = [*(places[1:] - places[1] / 2), places[-1] + places[1] / 2]
            rungs = [month - 0.5 for month in range(1, 14)]
            mesh = axes.pcolormesh(edges, rungs, table.to_numpy(float), cmap=SEQUENTIAL, vmin=0, vmax=1)
            for (month, lead), value in table.stack().dropna().items() if self.horizon <= MAX_LABELLED_LEADS else ():
                colour = "black" if value > 0.6 else "white"
                axes.text(places[lead], month, fixed(value, ".1f"), ha="center", va="center", size=7, color=colour)
            axes.set_yticks(range(1, 13), MONTHS)
            axes.set(title=self.figure_title(name, forecast), ylabel="start month")
            axes.grid(False)
        location = "right" if is_wide else "bottom"
        figure.colorbar(mesh, ax=figure.axes, label="anomaly correlation", extend="min", location=location)
        return figure
