"""The scores and the verdict, in brief, for the terminal."""

import re
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from rich import box
from rich.table import Table
from rich.text import Text

from hybridcast.core.domain import Grid, Site
from hybridcast.core.points import Points, Stations
from hybridcast.core.terminal import console, print_table
from hybridcast.core.thresholds import BELOW, Threshold
from hybridcast.data.info import DatasetInfo
from hybridcast.evaluation.table import MEDIAN, overall
from hybridcast.evaluation.verdict import Verdict, in_words
from hybridcast.scores.metrics.thresholds import EVENT_METRICS

MAX_VARIABLES = 20
MAX_BY_LEAD = 4
MAX_LEADS = 6
MAX_LABEL = 24
FLOW_HEADINGS = {
    "nse": "NSE",
    "kge": "KGE",
    "log_nse": "log-NSE",
    "fhv": "FHV",
    "fms": "FMS",
    "flv": "FLV",
    "peak_timing": "peak timing",
    "missed_peaks": "missed peaks",
}
TITLES = {"val": "Validation", "test": "Test", "all": "All"}


class Skill(NamedTuple):
    """The score that is shown beside the RMSE: its metric, the `site` of its rows, and how those pool the places."""

    metric: str
    site: str
    pooling: str


SKILLS = {
    Grid: Skill("acc", "", "area-weighted"),
    Points: Skill("acc", "", "area-weighted"),
    Stations: Skill("acc", "", "all stations pooled"),
    Site: Skill("nse", MEDIAN, "median over sites"),
}


def shown_leads(info: DatasetInfo) -> list[int]:
    """Choose the leads that tables show: the first, the last, and some that forecasters commonly quote."""
    horizon = info.window.horizon
    if horizon <= MAX_LEADS + 1:
        return list(range(1, horizon + 1))
    common = [hours * 3600 / info.time_axis.duration for hours in (6, 12, 24, 72, 120)]
    leads = {1, horizon} | {int(lead) for lead in common if lead.is_integer() and lead < horizon}
    return sorted(leads if len(leads) > 3 else leads | {horizon // 4, horizon // 2})


def number(value: float, metric: str) -> str:
    if np.isnan(value):
        return ""
    if metric in ("fhv", "fms", "flv"):
        return f"{value:+,.{0 if abs(value) >= 100 else 1}f}%"
    return f"{value:#.4g}".rstrip(".") if metric in ("rmse", "crps") else f"{value:.3f}"


class Column(NamedTuple):
    metric: str
    forecast: str


class ScoreTables:
    """The terminal's tables of one split: for each metric of the verdict, the model beside its best baselines."""

    def __init__(self, scores: pd.DataFrame, verdict: Verdict, info: DatasetInfo) -> None:
        self.verdict, self.info = verdict, info
        self.skill, site, _ = SKILLS[type(info.domain)]
        rows = scores[scores["site"] == site]
        self.values = rows.set_index(["variable", rows["lead"].fillna(0), "metric", "forecast"])["value"].to_dict()
        self.present = set(zip(rows["metric"], rows["forecast"], strict=True))
        nominal = rows.loc[(rows["forecast"] == "model") & (rows["metric"] == "nominal_coverage"), "value"].max()
        self.headings = {"spread_error_ratio": "spread\n / error", "coverage": f"within\n the {nominal:.0%}"}

    def __iter__(self) -> Iterator[Table]:
        """Yield tables by lead for each target or, if they are many or there are no leads, tables of all targets."""
        info, leads = self.info, shown_leads(self.info)
        labels = {name: f"{name} [{info.units(name)}]".removesuffix(" []") for name in info.roles.targets}
        if len(labels) > (MAX_BY_LEAD if leads else 1):
            rows = [(label, name, 0) for name, label in labels.items()]
            for metric in self.verdict.by_metric:
                yield self.fitted(metric, "over all leads" if leads else "", rows[:MAX_VARIABLES])
            return
        for name, metric in product(labels, self.verdict.by_metric):
            rows = [(info.time_axis.span(lead), name, lead) for lead in leads]
            if len(leads) != 1:
                rows.append(("all" if leads else "", name, 0))
            yield self.fitted(metric, labels[name], rows)

    def columns(self, metric: str) -> list[Column]:
        """List the columns of a metric's table, from the most needed to the least. None of them is empty."""
        names = ["model", *self.verdict.baselines(metric)]
        errors, best = [(metric, name) for name in names], names[1]
        if metric == "crps":
            columns = [*errors[:2], ("spread_error_ratio", "model"), ("coverage", "model"), *errors[2:]]
        else:
            columns = [*errors[:2], (self.skill, "model"), *errors[2:5], (self.skill, best), *errors[5:]]
            # Simulations and the means of ensembles are commonly judged by their KGE.
            needs_kge = not self.info.window.horizon or ("spread", "model") in self.present
            columns.insert(3 if needs_kge else len(columns), ("kge", "model"))
            columns.append(("kge", best))
            if self.skill != "acc":  # Series of anomalies have one too.
                columns.insert(2, ("acc", "model"))
        return [Column(*each) for each in columns if each in self.present]

    def fitted(self, metric: str, title: str, rows: list[tuple[str, str, int]]) -> Table:
        """Make a table of (label, variable, lead) rows, with as many columns as the terminal has room for."""
        screen, columns = console(), self.columns(metric)
        unbounded, left_out = screen.options.update_width(10_000), list[str]()
        while screen.measure(table := self.table(title, rows, columns), options=unbounded).maximum > screen.width:
            if len(columns) <= 2:
                break
            if (column := columns.pop()).metric == metric:
                left_out.insert(0, column.forecast)
        if left_out:
            table.caption = Text(f"There is no room for {in_words(left_out)}: see scores.csv.")
        return table

    def table(self, title: str, rows: list[tuple[str, str, int]], columns: list[Column]) -> Table:
        metrics = [each.metric for each in columns]
        columns = sorted(columns, key=lambda each: metrics.index(each.metric))
        table = Table(title=Text(title), box=box.SIMPLE_HEAD, padding=0, show_edge=False)
        table.title_justify = table.caption_justify = "left"
        table.add_column(max_width=MAX_LABEL, overflow="fold")
        for metric, name in columns:
            heading = self.headings.get(metric, f"{metric.upper() if name == 'model' else ''}\n {name}")
            table.add_column(Text(heading), justify="right", no_wrap=True)
        for label, name, lead in rows:
            cells = [number(self.values.get((name, lead, *each), np.nan), each.metric) for each in columns]
            table.add_row(Text(label), *(f" {cell}" for cell in cells))
        return table


def event_scores(scores: pd.DataFrame, info: DatasetInfo) -> pd.DataFrame:
    """Return one split's scores at thresholds, over all leads and sites, with a column for each forecast."""
    rows = scores[scores["metric"].str.startswith(EVENT_METRICS) & scores["lead"].isna() & (scores["site"] == "")]
    table: dict[str, dict[str, float]] = {}
    for row in rows.itertuples():
        metric, label, *side = re.split(rf"(?<!{BELOW[:-1]})_", row.metric)
        event = f"{metric.upper()} of {row.variable} {Threshold.of(label).describe(info.units(row.variable))}"
        table.setdefault(event + "".join(f", {each} × {each} cells" for each in side), {})[row.forecast] = row.value
    return pd.DataFrame.from_dict(table, orient="index")


def flow_tables(scores: pd.DataFrame, verdict: Verdict) -> Iterator[tuple[str, list[str], list[list[str]]]]:
    """Yield the first variables that are discharge, each with the headings and rows of its medians over all leads."""
    rows = scores[(scores["site"] == MEDIAN) & scores["lead"].isna()]
    for name in rows.loc[rows["metric"] == "log_nse", "variable"].unique()[:MAX_BY_LEAD]:
        table = rows[rows["variable"] == name].pivot(index="forecast", columns="metric", values="value")
        metrics = [metric for metric in FLOW_HEADINGS if metric in table]
        table = table.reindex(index=["model", *verdict.baselines("rmse")], columns=metrics)
        cells = [[forecast, *map(number, values, metrics)] for forecast, *values in table.itertuples()]
        yield name, ["", *(FLOW_HEADINGS[metric] for metric in metrics)], cells


def print_scores(scores: pd.DataFrame, verdict: Verdict, info: DatasetInfo, split: str, weather: str = "") -> None:
    """Print the scores of one split. `weather` says which they had."""
    screen = console()
    origin = ", on simulated data" if info.synthetic else ""
    origin += f", {weather}" if weather else ""
    screen.print(f"\n{TITLES[split]} scores ({SKILLS[type(info.domain)].pooling}){origin}", style="bold")
    for table in ScoreTables(scores, verdict, info):
        screen.print("", table, soft_wrap=False)
    for name, headings, rows in flow_tables(scores, verdict):
        title = f"High and low flows of {name}" + (", over all leads" if info.window.horizon > 1 else "")
        print_table([re.sub("(?<=-)| ", "\n", heading) for heading in headings], rows, title, whole=True, numbers=True)
    if len(events := event_scores(scores, info)):
        rows = [[label, *(number(value, "csi") for value in values)] for label, *values in events.itertuples()]
        print_table(["events, pooled", *events.columns], rows, numbers=True)
    if len(info.roles.targets) > MAX_VARIABLES:
        screen.print(f"The other {len(info.roles.targets) - MAX_VARIABLES} variables are in scores.csv.")
    if len(info.roles.targets) > 1 and len(nmse := overall(scores, split, "nmse")):
        screen.print(f"MSE of the training z-scores, over all targets and leads: {nmse['model'].mean():.4f}")


def print_indices(scores: pd.DataFrame, verdict: Verdict, info: DatasetInfo) -> None:
    """Print the `scores` of the indices that are means of the forecast maps, beside the best baseline's."""
    columns = list(product(("rmse", "acc"), ("model", verdict.baselines("rmse")[0])))
    for name, rows in scores.groupby("variable", sort=False):
        values = rows.set_index([rows["lead"].fillna(0), "metric", "forecast"])["value"].to_dict()
        leads = {info.time_axis.span(lead): lead for lead in shown_leads(info)} or {"": 0}
        cells = [
            [label, *(number(values.get((lead, *each), np.nan), each[0]) for each in columns)]
            for label, lead in leads.items()
        ]
        headings = [f"{metric.upper()}\n{forecast}" for metric, forecast in columns]
        print_table(["", *headings], cells, f"The index {name}", whole=True, numbers=True)


def print_verdict(verdict: Verdict) -> None:
    screen = console()
    screen.print()
    for metric, (best, *_) in verdict.by_metric.items():
        screen.print(verdict.headline(metric), style="bold")
        if gain := best.overall:
            screen.print(f"  Overall {best.error_label}: {gain.size} {best.baseline} ({verdict.uncertainty(gain)}).")
        for detail in verdict.details(metric):
            screen.print(f"  {detail}")
    for defeat in verdict.defeats():
        screen.print(defeat, style="yellow")
    if verdict.advice:
        screen.print(verdict.advice, style="bold")
