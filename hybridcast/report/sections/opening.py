"""The page's heading, the verdict, and the tables of scores."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from hybridcast.core.errors import counted
from hybridcast.core.score_rows import MEDIAN
from hybridcast.core.time_axis import TimeAxis
from hybridcast.data.splits import periods_of, rows_of
from hybridcast.evaluation.base import Evaluation
from hybridcast.evaluation.notices import gathered_notices
from hybridcast.evaluation.summary import event_scores
from hybridcast.evaluation.verdict import CONFIDENCE, RESAMPLES, Comparison, Gain, in_words
from hybridcast.report.sections.base import (
    Card,
    Heading,
    Part,
    Table,
    Text,
    Toned,
    WindowSection,
    fixed,
    number,
    of_variable,
)
from hybridcast.report.sections.settings import without_secrets
from hybridcast.report.style import model_and_data
from hybridcast.tasks.baselines.base import WindowBaseline, describe_baselines

MAX_NOTICES = 8


def verdict_parts(evaluation: Evaluation, *caveats: str) -> Iterator[Part]:
    """Yield the verdict, and beside it the `caveats` and every notice that bears on it."""
    verdict = evaluation.verdict
    for metric, (best, *_) in verdict.by_metric.items():
        yield Text(verdict.headline(metric), "headline")
        if gain := best.overall:
            label = f"{best.error_label} against {best.baseline}"
            remark = f"{CONFIDENCE:.0%} interval: {gain.interval}" if gain.interval else verdict.uncertainty(gain)
            yield Card(label[0].upper() + label[1:], difference(gain), remark)
        if details := " ".join(verdict.details(metric)):
            yield Text(details)
    for defeat in verdict.defeats():
        yield Text(defeat, "warning")
    if verdict.advice:
        yield Text(verdict.advice, "warning")
    # Those of scoring come last in the log, and bear on the verdict most.
    logged = [each.replace("`test`", "the test split").replace("`all`", "the data") for each in gathered_notices()]
    notices = list(map(without_secrets, [*caveats, *evaluation.caveats, *reversed(logged)]))
    for notice in notices[:MAX_NOTICES]:
        yield Text(notice, "caveat")
    if more := notices[MAX_NOTICES:]:
        rows = [[notice] for notice in more]
        yield Table(counted(len(more), "more notice"), ["notice"], rows, folded=True, names=0)


def difference(gain: Gain) -> Toned:
    side = "lower" if gain.value > 0 else "higher"
    return Toned(f"{gain.percent} {side}" if gain.value else "the same", gain.outcome)


def wins(table: pd.DataFrame, baseline: str) -> dict[str, str]:
    """Say for each variable in how many of the table's rows the model's error is below the baseline's."""
    pairs = table[["model", baseline]].dropna()
    counts = (pairs["model"] < pairs[baseline]).groupby(level=0).agg(["sum", "size"])
    return {name: f"{won} of {total}" for name, won, total in counts.itertuples()}


def winning_leads(errors: pd.DataFrame, baseline: str, time_axis: TimeAxis) -> str:
    """Say at which leads the model's error is below a baseline's, in one variable's table by lead."""
    pairs = errors.drop(index=0, errors="ignore").reindex(columns=["model", baseline]).dropna()
    leads, won = pairs.index, (pairs["model"] < pairs[baseline]).to_numpy()
    if not won.any() or won.all():
        return "at every lead" if won.any() else "at no lead"
    first = int(won.argmax())
    stop = first + int(np.r_[won[first:], False].argmin())
    begin, end = time_axis.span(leads[first]), time_axis.span(leads[stop - 1])
    if first == 0:
        words = f"up to {end}"
    elif begin == end:
        words = f"at {begin}"
    else:
        words = f"from {begin} on" if stop == len(won) else f"from {begin} to {end}"
    later = int(won[stop:].sum())
    return f"{words} (and at {counted(later, 'later lead')})" if later else words


class Opening(WindowSection):
    title = "Verdict"

    def heading(self) -> Heading:
        task, index = self.task, self.index
        facts = [model_and_data(task)]
        if axis := self.evaluation.distribution_axis:
            facts.append(f"{len(axis.labels)} {axis.dimension}s")
        facts.append(index.domain.extent(len(np.unique(index.site_of[self.scored_rows]))))
        results = "Predictions" if index.domain.dims else "Simulations"
        if self.horizon:
            results = "Forecasts"
            facts.append(f"up to {self.ahead(self.horizon)}")
        facts += filter(None, [self.evaluation.label.words, self.scored_on()])
        targets = in_words(list(self.targets)) if len(self.targets) <= 3 else f"{len(self.targets)} variables"
        return Heading(f"{results} of {targets}", " · ".join(facts))

    def scored_on(self) -> str:
        """Name the period that is scored, and say if the split holds only some of it."""
        index, split, period = self.index, self.evaluation.split, self.period(self.scored_rows)
        if self.out_of_fold:
            return f"tested out of fold, in {self.task.settings.data.split.folds} folds, within {period}"
        verb = "tested" if split == "test" else "scored"
        if index.has_trajectories:
            return f"{verb} on {period} {index.which(self.scored_rows) or f'of {len(index.sites):,} trajectories'}"
        if (count := len(periods_of(index, rows_of(index, self.task.info.segments, split)))) > 1:
            return f"{verb} on {count:,} periods within {period}"
        firsts = {each.first for each in self.task.info.segments_of(split)}
        part = "each site's own part of " if len(firsts) > 1 and len(index.sites) > 1 else ""
        return f"{verb} on {part}{period}"

    def compute(self) -> Iterator[Part]:
        verdict, caveats = self.evaluation.verdict, []
        if self.index.synthetic:
            caveats.append("This data is simulated. The scores say nothing about skill on real observations.")
        elif self.task.info.synthetic:
            caveats.append("This model was trained on simulated data.")
        yield from verdict_parts(self.evaluation, *caveats)
        if self.horizon > 1:
            yield from self.ends_of_skill()
        for metric, comparisons in verdict.by_metric.items():
            yield self.table(metric, comparisons)
        summary = "Errors are over all times and leads" if self.horizon > 1 else "Errors are over all times"
        if self.index.domain.dims:
            summary += f", and {self.index.domain.weighting}"
        elif len(self.index.sites) > 1:
            summary += ", and are the median over the sites"
        if verdict.paired_sites:
            summary += ". A percentage is the median of each site's own, so it need not be that between the two medians"
        if verdict.has_intervals:
            summary += (
                f". Intervals come from {RESAMPLES:,} block-bootstrap resamples of the {verdict.size:,} time steps, in "
                f"blocks of {verdict.block:,}"
            )
            if verdict.paired_sites:
                summary += (
                    ", and of the sites. They show how much rests on those, and not what another seed would change"
                )
            else:
                summary += (
                    ". They show how much rests on the period that was scored, and not what another seed or place "
                    "would change"
                )
        yield Text(f"{summary}.", "aside")
        compared = dict.fromkeys(comparison.baseline for comparison in verdict.comparisons)
        baselines = [name for name in compared if name in self.evaluation.built_in]
        yield Text(describe_baselines(WindowBaseline, baselines), "aside")
        if self.drawn != self.targets:
            yield Text(f"Figures of single variables show the first {len(self.drawn)} of data.targets.", "aside")

    def ends_of_skill(self) -> Iterator[Text]:
        """Yield a sentence for each variable, on the leads at which it beats each baseline."""
        rmse = self.by_lead("rmse")
        for name in self.drawn:
            errors, by_leads = of_variable(rmse, name), defaultdict(list)
            for baseline in errors.columns[1:]:
                by_leads[winning_leads(errors, baseline, self.time_axis)].append(baseline)
            if claims := [f"below {in_words(baselines)} {leads}" for leads, baselines in by_leads.items()]:
                yield Text(f"For {name}, the model's RMSE is {', '.join(claims)}.")

    def table(self, metric: str, comparisons: list[Comparison]) -> Table:
        has_intervals = self.evaluation.verdict.has_intervals
        by_site, by_lead = self.by_site(metric), self.by_lead(metric)
        sites_won = {each.baseline: wins(by_site, each.baseline) for each in comparisons if each.wins}
        rows = []
        for name in self.targets:
            errors = of_variable(by_lead, name)
            units = "" if self.task.info.units(name) == "1" else self.task.info.units(name)
            for comparison in (each for each in comparisons if name in each.errors):
                gain, baseline = comparison.gains.get(name), comparison.baseline
                row: dict[str, str | Toned] = {"variable": name, "against": baseline}
                row["the error is"] = difference(gain) if gain else "–"
                if has_intervals:
                    row[f"{CONFIDENCE:.0%} interval"] = (gain and gain.interval) or "–"
                row["model"], row["baseline"] = (f"{number(each)} {units}".strip() for each in comparison.errors[name])
                if self.horizon > 1:
                    row["better"] = winning_leads(errors, baseline, self.time_axis)
                if sites_won:
                    row["sites won"] = sites_won.get(baseline, {}).get(name, "–")
                rows.append(row)
        title = f"{self.summarised(metric.upper())} by variable"
        columns, cells = list(rows[0]) if rows else [], [list(row.values()) for row in rows]
        return Table(title[0].upper() + title[1:], columns, cells, words=(0, 1), names=2)


class Events(WindowSection):
    title = "Events"

    def compute(self) -> Iterator[Part]:
        if len(table := event_scores(self.evaluation.scores, self.task.info)):
            yield Text(
                "An event is a value at or beyond a threshold, at one time step. The POD is the share of observed "
                "events that were forecast, and the FAR that of forecast events that did not happen. The CSI is the "
                "share of forecast or observed events that were both. It goes from 0 to 1, which is best."
            )
            if table.index.str.startswith("FSS").any():
                yield Text(
                    "So does the FSS, which compares how often they occur in a square, and forgives a near miss."
                )
            rows = [[name, *map(fixed, values)] for name, *values in table.itertuples()]
            yield Table("Over all leads" if self.horizon > 1 else "Over all times", ["event", *table.columns], rows)


class AllScores(WindowSection):
    title = "All scores"

    def compute(self) -> Iterator[Part]:
        site, how = (
            ("", self.index.domain.weighting.capitalize())
            if self.index.domain.dims
            else (MEDIAN, "The median over sites")
        )
        scores = self.evaluation.pooled_scores
        scores = scores[(scores["site"] == site) & scores["lead"].isna()]
        table = scores.pivot_table("value", ["variable", "metric"], "forecast", sort=False)
        rows = [[*labels, *map(number, values)] for labels, *values in table.sort_index().itertuples()]
        columns = ["variable", "metric", *table.columns]
        yield Table(f"{how}, over all times", columns, rows, words=(0, 1), folded=True, names=2)
