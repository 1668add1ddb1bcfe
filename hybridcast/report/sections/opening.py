"""The page's heading, the verdict, and the scores at thresholds."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from hybridcast.core.errors import listing
from hybridcast.data.splits import rows_of
from hybridcast.evaluation.summary import event_scores
from hybridcast.evaluation.verdict import Contest, Gain, Verdict, error_label, in_words, metric_label, percent
from hybridcast.report.parts import Card, Heading, Part, Section, Table, Text, Toned, fixed, number
from hybridcast.report.subject import Subject
from hybridcast.scores.bootstrap import CONFIDENCE, RESAMPLES
from hybridcast.tasks.baselines.base import WindowBaseline, describe_baselines

CLAIMS = {"better": "beats", "worse": "loses to", "unclear": "is not clearly different from"}


def heading(subject: Subject) -> Heading:
    task, index, targets = subject.task, subject.index, subject.targets
    what = in_words(list(targets)) if len(targets) <= 3 else f"{len(targets)} variables"
    models = task.tasks
    kinds = in_words(list(dict.fromkeys(model.settings.model.kind for model in models)))
    facts = [f"Model {kinds}" + f", {len(models)} checkpoints" * (len(models) > 1)]
    if task.distribution_axis:
        facts.append(f"{len(task.distribution_axis.labels)} {task.distribution_axis.dimension}s")
    facts.append(index.domain.extent(len(np.unique(index.site_of[subject.scored]))))
    times = index.times[subject.scored]
    period = f"{index.time_axis.format(times.min())} to {index.time_axis.format(times.max())}".replace("T", " ")
    facts += [f"up to {subject.ahead(subject.horizon)}"] * bool(subject.horizon)
    facts.append(f"{'tested' if subject.split == 'test' else 'scored'} on {period}")
    caveats = list(subject.evaluation.caveats)
    if index.synthetic:
        caveats.append("This data is simulated. The scores say nothing about skill on real observations.")
    elif task.info.synthetic:
        caveats.append("This model was trained on simulated data.")
    if (rows_of(index, task.info.segments, "train") & subject.scored).any():
        caveats.append("This data overlaps the model's training period, so these scores flatter it.")
    title = f"{'Forecasts' if subject.horizon else 'Predictions' if index.domain.dims else 'Simulations'} of {what}"
    return Heading(title, " · ".join(facts), caveats)


def headline(contests: list[Contest]) -> str:
    """Say in one sentence how the model fared in the contests of one metric."""
    metric, by_claim = metric_label(contests[0].metric), defaultdict(list)
    for contest in contests:
        if gain := contest.overall:
            without_interval = "seems to beat" if gain.value > 0 else "seems to lose to"
            by_claim[CLAIMS[gain.outcome] if gain.bounds else without_interval].append(contest.baseline)
    clauses = [f"{claim} {in_words(names)}" for claim, names in by_claim.items()]
    if not clauses:
        return f"By {metric} there is no verdict, since a forecast has no error at all."
    if len(clauses) > 1:
        clauses[-1] = f"and {clauses[-1]}"
    return f"By {metric} the model {', '.join(clauses)}."


def verdict_parts(verdict: Verdict) -> Iterator[Part]:
    for metric in verdict.metrics:
        yield Text(headline(verdict.by(metric)), "headline")
        error = error_label(metric)
        for contest in verdict.by(metric):
            if gain := contest.overall:
                bounds = gain.bounds.replace(" ", "\N{NO-BREAK SPACE}")
                remark = f"{CONFIDENCE:.0%} interval: {bounds}" if bounds else f"too few {verdict.unit} for an interval"
                yield Card(f"{error[0].upper()}{error[1:]} against {contest.baseline}", difference(gain), remark)
    for defeat in verdict.defeats():
        yield Text(defeat, "warning")


def difference(gain: Gain) -> Toned:
    side = "lower" if gain.value > 0 else "higher"
    return Toned(f"{percent(abs(gain.value))} {side}" if gain.value else "the same", gain.outcome)


def wins(table: pd.DataFrame, baseline: str) -> dict[str, str]:
    """For each variable, in how many of the table's rows the model's error is the lower."""
    pairs = table[["model", baseline]].dropna()
    counts = (pairs["model"] < pairs[baseline]).groupby(level=0).agg(["sum", "size"])
    return {name: f"{won} of {total}" for name, won, total in counts.itertuples()}


class Opening(Section[Subject]):
    title = "Verdict"

    def compute(self) -> Iterator[Part]:
        subject, verdict = self.subject, self.subject.evaluation.verdict
        yield from verdict_parts(verdict)
        for metric in verdict.metrics:
            yield self.table(metric)
        over = ["all times"] + ["leads"] * (subject.horizon > 1) + ["sites"] * (len(subject.index.sites) > 1)
        if subject.index.domain.dims:
            over.append("cells, by area")
        mean = " The large numbers are geometric means over the variables." * (len(subject.targets) > 1)
        yield Text(
            f"Errors are pooled over {in_words(over)}.{mean} Intervals come from {RESAMPLES:,} block-bootstrap "
            f"resamples of the {verdict.size:,} time steps, in blocks of {verdict.block:,}. "
            "They show how much rests on the period that was scored, and not what another seed or place would change.",
            "aside",
        )
        baselines = dict.fromkeys(contest.baseline for contest in verdict.contests)
        yield Text(describe_baselines(WindowBaseline, baselines), "aside")
        if subject.horizon and (forcings := subject.index.roles.forcings):
            yield Text(
                f"The model is given its forcings ({listing(forcings)}) for the forecast period too. "
                "If those in the files are observed, expect less skill from forecast ones.",
                "aside",
            )
        if subject.drawn != subject.targets:
            yield Text(
                f"Figures of single variables show the first {len(subject.drawn)} of data.targets.",
                "aside",
            )

    def table(self, metric: str) -> Table:
        subject, contests = self.subject, self.subject.evaluation.verdict.by(metric)
        parts = {}
        if subject.horizon > 1:
            parts["leads won"] = self.subject.by_lead(metric).drop(index=0, level="lead")
        if len(subject.index.sites) > 1:
            parts["sites won"] = self.subject.by_site(metric)
        won = {each.baseline: [wins(table, each.baseline) for table in parts.values()] for each in contests}
        rows = []
        for name in subject.targets:
            for position, contest in enumerate(each for each in contests if name in each.errors):
                gain = contest.gains.get(name)
                row: list[str | Toned] = ["" if position else name, contest.baseline]
                row += [difference(gain), gain.bounds or "–"] if gain else ["–", "–"]
                units = subject.units(name)
                row += [f"{number(error)} {units * (units != '1')}".strip() for error in contest.errors[name]]
                rows.append(row + [counts.get(name, "–") for counts in won[contest.baseline]])
        columns = ["variable", "against", "the error is", f"{CONFIDENCE:.0%} interval", "model", "baseline", *parts]
        return Table(f"{metric.upper()} by variable", columns, rows, words=(0, 1))


class Events(Section[Subject]):
    title = "Events"

    def compute(self) -> Iterator[Part]:
        if len(table := event_scores(self.subject.evaluation.scores, self.subject.task.info)):
            yield Text(
                "An event is a value at or above a threshold. The CSI is the share of forecast or observed events that "
                "were both. On maps, the FSS compares how often they occur within a square of cells, so it forgives "
                "a near miss. Both go from 0 to 1, which is best."
            )
            rows = [[name, *map(fixed, values)] for name, *values in table.itertuples()]
            yield Table("Over all leads", ["", *table.columns], rows)
