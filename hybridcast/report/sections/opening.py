"""The page's heading, the verdict, and the tables of scores."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from hybridcast.data.splits import rows_of
from hybridcast.data.store import MEDIAN
from hybridcast.evaluation.summary import event_scores
from hybridcast.evaluation.verdict import CONFIDENCE, RESAMPLES, Comparison, Gain, Verdict, in_words
from hybridcast.report.sections.base import Card, Heading, Part, Table, Text, Toned, WindowSection, fixed, number
from hybridcast.tasks.baselines.base import WindowBaseline, describe_baselines


def verdict_parts(verdict: Verdict) -> Iterator[Part]:
    for metric, (best, *_) in verdict.by_metric.items():
        yield Text(verdict.headline(metric), "headline")
        if gain := best.overall:
            label = f"{best.error_label} against {best.baseline}"
            yield Card(label[0].upper() + label[1:], difference(gain), verdict.uncertainty(gain))
        if details := " ".join(verdict.details(metric)):
            yield Text(details)
    for defeat in verdict.defeats():
        yield Text(defeat, "warning")
    if verdict.advice:
        yield Text(verdict.advice, "warning")


def difference(gain: Gain) -> Toned:
    side = "lower" if gain.value > 0 else "higher"
    return Toned(f"{gain.percent} {side}" if gain.value else "the same", gain.outcome)


def wins(table: pd.DataFrame, baseline: str) -> dict[str, str]:
    """Say for each variable in how many of the table's rows the model's error is below the baseline's."""
    pairs = table[["model", baseline]].dropna()
    counts = (pairs["model"] < pairs[baseline]).groupby(level=0).agg(["sum", "size"])
    return {name: f"{won} of {total}" for name, won, total in counts.itertuples()}


class Opening(WindowSection):
    title = "Verdict"

    def heading(self) -> Heading:
        task, index = self.task, self.index
        model = f"Model {in_words(list(dict.fromkeys(each.settings.model.kind for each in task.tasks)))}"
        facts = [f"{model}, {len(task.tasks)} checkpoints" if len(task.tasks) > 1 else model]
        if task.distribution_axis:
            facts.append(f"{len(task.distribution_axis.labels)} {task.distribution_axis.dimension}s")
        facts.append(index.domain.extent(len(np.unique(index.site_of[self.scored_rows]))))
        results = "Predictions" if index.domain.dims else "Simulations"
        if self.horizon:
            results = "Forecasts"
            facts.append(f"up to {self.ahead(self.horizon)}")
        times = index.times[self.scored_rows]
        verb = "tested" if self.evaluation.split == "test" else "scored"
        facts.append(f"{verb} on {self.date(times.min())} to {self.date(times.max())}")
        caveats = list(self.evaluation.caveats)
        if index.synthetic:
            caveats.append("This data is simulated. The scores say nothing about skill on real observations.")
        elif task.info.synthetic:
            caveats.append("This model was trained on simulated data.")
        if (rows_of(index, task.info.segments, "train") & self.scored_rows).any():
            caveats.append("This data overlaps the model's training period, so these scores flatter it.")
        targets = in_words(list(self.targets)) if len(self.targets) <= 3 else f"{len(self.targets)} variables"
        return Heading(f"{results} of {targets}", " · ".join(facts), caveats)

    def compute(self) -> Iterator[Part]:
        verdict = self.evaluation.verdict
        yield from verdict_parts(verdict)
        for metric, comparisons in verdict.by_metric.items():
            yield self.table(metric, comparisons)
        summary = "Errors are over all times and leads" if self.horizon > 1 else "Errors are over all times"
        if self.index.domain.dims:
            summary += ", and weighted by area"
        elif len(self.index.sites) > 1:
            summary += ", and are the median over the sites"
        yield Text(
            f"{summary}. Intervals come from {RESAMPLES:,} block-bootstrap "
            f"resamples of the {verdict.size:,} time steps, in blocks of {verdict.block:,}. "
            "They show how much rests on the period that was scored, and not what another seed or place would change.",
            "aside",
        )
        compared = dict.fromkeys(comparison.baseline for comparison in verdict.comparisons)
        baselines = [name for name in compared if name in self.evaluation.built_in]
        yield Text(describe_baselines(WindowBaseline, baselines), "aside")
        if self.drawn != self.targets:
            yield Text(f"Figures of single variables show the first {len(self.drawn)} of data.targets.", "aside")

    def table(self, metric: str, comparisons: list[Comparison]) -> Table:
        parts = {}
        if self.horizon > 1:
            parts["leads won"] = self.by_lead(metric).drop(index=0, level="lead")
        if len(self.index.sites) > 1:
            parts["sites won"] = self.by_site(metric)
        won = {each.baseline: [wins(table, each.baseline) for table in parts.values()] for each in comparisons}
        rows = []
        for name in self.targets:
            for position, comparison in enumerate(each for each in comparisons if name in each.errors):
                gain = comparison.gains.get(name)
                row: list[str | Toned] = ["" if position else name, comparison.baseline]
                row += [difference(gain), gain.bounds or "–"] if gain else ["–", "–"]
                units = "" if self.task.info.units(name) == "1" else self.task.info.units(name)
                row += [f"{number(error)} {units}".strip() for error in comparison.errors[name]]
                rows.append(row + [counts.get(name, "–") for counts in won[comparison.baseline]])
        columns = ["variable", "against", "the error is", f"{CONFIDENCE:.0%} interval", "model", "baseline", *parts]
        title = f"{self.summarised(metric.upper())} by variable"
        return Table(title[0].upper() + title[1:], columns, rows, words=(0, 1))


class Events(WindowSection):
    title = "Events"

    def compute(self) -> Iterator[Part]:
        if len(table := event_scores(self.evaluation.scores, self.task.info)):
            yield Text(
                "An event is a value at or above a threshold. The CSI is the share of forecast or observed events that "
                "were both. On maps, the FSS compares how often they occur within a square of cells, so it forgives "
                "a near miss. Both go from 0 to 1, which is best."
            )
            rows = [[name, *map(fixed, values)] for name, *values in table.itertuples()]
            yield Table("Over all leads", ["", *table.columns], rows)


class AllScores(WindowSection):
    title = "All scores"

    def compute(self) -> Iterator[Part]:
        site, how = ("", "Weighted by area") if self.index.domain.dims else (MEDIAN, "The median over sites")
        scores = self.evaluation.pooled_scores
        scores = scores[(scores["site"] == site) & scores["lead"].isna()]
        table = scores.pivot_table("value", ["variable", "metric"], "forecast", sort=False)
        rows = [[*labels, *map(number, values)] for labels, *values in table.sort_index().itertuples()]
        yield Table(f"{how}, over all times", ["variable", "metric", *table.columns], rows, folded=True, words=(0, 1))
