"""The scores and the verdict, in brief, for the terminal."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from rich import box
from rich.table import Table
from rich.text import Text

from hybridcast.core.domain import Grid, Site
from hybridcast.core.terminal import console, print_table
from hybridcast.data.info import DatasetInfo
from hybridcast.evaluation.table import MEDIAN, overall
from hybridcast.evaluation.verdict import CONFIDENCE, Verdict, in_words
from hybridcast.scores.metrics.thresholds import EVENT_METRICS
from hybridcast.tasks.baselines.base import spread_only_baselines

MAX_VARIABLES = 20
MAX_BY_LEAD = 4
MAX_LEADS = 6
TITLES = {"val": "Validation", "test": "Test", "all": "All"}


class Skill(NamedTuple):
    """The score that is shown beside the RMSE: its metric, the `site` of its rows, and how those pool the places."""

    metric: str
    site: str
    pooling: str


SKILLS = {Grid: Skill("acc", "", "area-weighted"), Site: Skill("nse", MEDIAN, "median over sites")}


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
    return f"{value:#.4g}".rstrip(".") if metric in ("rmse", "crps") else f"{value:.3f}"


def _columns(scores: pd.DataFrame, skill: str) -> list[tuple[str, str]]:
    """Choose the metric and the forecast of each column. One that would be empty is left out."""
    forecasts = list(scores["forecast"].unique())
    uncertain = list(scores.loc[scores["metric"] == "spread", "forecast"].unique())
    if "model" in uncertain:
        spread_only = spread_only_baselines()
        plain = next(name for name in forecasts[1:] if name not in spread_only)
        baselines = [name for name in uncertain[1:] if name not in spread_only] or uncertain[1:] or [plain]
        columns = [("rmse", "model"), ("rmse", plain), ("crps", "model"), *(("crps", name) for name in baselines)]
        columns += [("spread_error_ratio", "model"), ("coverage", "model")]
    elif uncertain:
        columns = [("rmse", name) for name in forecasts] + [("crps", name) for name in ("model", *uncertain)]
    else:
        columns = [("rmse", name) for name in forecasts] + [(skill, "model")]
        if len(columns) < 6:  # A seventh column would not fit in 80 characters.
            columns += [(skill, name) for name in forecasts[1:2]]
        if len(columns) < 5:
            columns.append(("kge", "model"))
    present = set(zip(scores["metric"], scores["forecast"], strict=True))
    return [column for column in columns if column in present]


def score_tables(scores: pd.DataFrame, info: DatasetInfo, split: str) -> Iterator[Table]:
    """Yield a table by lead for each target or, if they are many or there are no leads, one table of all targets."""
    skill, site, _ = SKILLS[type(info.domain)]
    chosen = scores[(scores["split"] == split) & (scores["site"] == site)]
    values = chosen.set_index(["variable", chosen["lead"].fillna(0), "metric", "forecast"])["value"].to_dict()
    columns = _columns(chosen, skill)
    nominal = chosen.loc[(chosen["forecast"] == "model") & (chosen["metric"] == "nominal_coverage"), "value"].max()
    headings = {"spread_error_ratio": "spread\n / error", "coverage": f"within\n the {nominal:.0%}"}
    labels = {name: f"{name} [{info.units(name)}]".removesuffix(" []") for name in info.roles.targets}

    def table(title: str, rows: list[tuple[str, str, int]]) -> Table:
        result = Table("", title=Text(title), title_justify="left", box=box.SIMPLE_HEAD, padding=0, show_edge=False)
        for metric, name in columns:
            heading = headings.get(metric, f"{metric.upper() if name == 'model' else ''}\n {name}")
            result.add_column(Text(heading), justify="right", no_wrap=True)
        for label, name, lead in rows:
            cells = [number(values.get((name, lead, *column), np.nan), column[0]) for column in columns]
            result.add_row(Text(label), *(f" {cell}" for cell in cells))
        return result

    leads = shown_leads(info)
    if leads and len(labels) <= MAX_BY_LEAD:
        for name, label in labels.items():
            yield table(label, [(info.time_axis.span(lead), name, lead) for lead in leads])
    else:
        rows = [(label, name, 0) for name, label in labels.items()]
        yield table("over all leads" if leads else "", rows[:MAX_VARIABLES])


def event_scores(scores: pd.DataFrame, info: DatasetInfo) -> pd.DataFrame:
    """Return one split's scores at thresholds, over all leads and sites, with a column for each forecast."""
    rows = scores[scores["metric"].str.startswith(EVENT_METRICS) & scores["lead"].isna() & (scores["site"] == "")]
    table: dict[str, dict[str, float]] = {}
    for row in rows.itertuples():
        metric, threshold, *side = row.metric.split("_")
        label = f"{metric.upper()} of {row.variable} ≥ {threshold} {info.units(row.variable)}".strip()
        table.setdefault(label + "".join(f", {each} × {each} cells" for each in side), {})[row.forecast] = row.value
    return pd.DataFrame.from_dict(table, orient="index")


def print_scores(scores: pd.DataFrame, info: DatasetInfo, split: str) -> None:
    screen = console()
    origin = ", on simulated data" if info.synthetic else ""
    screen.print(f"\n{TITLES[split]} scores ({SKILLS[type(info.domain)].pooling}){origin}", style="bold")
    for table in score_tables(scores, info, split):
        screen.print("", table, soft_wrap=False)
    if len(events := event_scores(scores[scores["split"] == split], info)):
        rows = [[label, *(number(value, "csi") for value in values)] for label, *values in events.itertuples()]
        print_table(["events, pooled", *events.columns], rows)
    if len(info.roles.targets) > MAX_VARIABLES:
        screen.print(f"The other {len(info.roles.targets) - MAX_VARIABLES} variables are in scores.csv.")
    if len(info.roles.targets) > 1 and len(nmse := overall(scores, split, "nmse")):
        screen.print(f"MSE of the training z-scores, over all targets and leads: {nmse['model'].mean():.4f}")


def print_verdict(verdict: Verdict) -> None:
    screen = console()
    screen.print()
    for comparisons in verdict.by_metric.values():
        gains = {each.baseline: each.overall for each in comparisons if each.overall}
        claims = [f"{gain.size} {name} ({gain.bounds})".removesuffix(" ()") for name, gain in gains.items()]
        has_intervals = any(gain.bounds for gain in gains.values())
        intervals = f"{CONFIDENCE:.0%} intervals" if has_intervals else f"too few {verdict.unit} for intervals"
        if claims:
            screen.print(f"Overall {comparisons[0].error_label} ({intervals}): {in_words(claims)}.", style="bold")
    for defeat in verdict.defeats():
        screen.print(defeat, style="yellow")
