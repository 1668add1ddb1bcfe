"""The page's heading, and the verdict."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from hybridcast.core.errors import listing
from hybridcast.data.splits import rows_of
from hybridcast.evaluation.verdict import Contest, Gain, in_words, percent
from hybridcast.inference.multi_model import MultiModelEnsemble
from hybridcast.report.parts import Card, Part, Section, Table, Text, Toned, number
from hybridcast.report.subject import Results, Subject
from hybridcast.scores.bootstrap import CONFIDENCE, RESAMPLES
from hybridcast.tasks.baselines.base import WindowBaseline, describe_baselines


def heading(subject: Subject) -> dict[str, Any]:
    task, index, targets = subject.task, subject.index, subject.targets
    what = in_words(list(targets)) if len(targets) <= 3 else f"{len(targets)} variables"
    models = task.parts if isinstance(task, MultiModelEnsemble) else [task]
    kinds = in_words(list(dict.fromkeys(model.settings.model.kind for model in models)))
    facts = [f"Model {kinds}" + f", {len(models)} checkpoints" * (len(models) > 1)]
    if task.distribution_axis:
        facts.append(f"{len(task.distribution_axis.labels)} {task.distribution_axis.dimension}s")
    facts.append(index.domain.extent(len(np.unique(index.site_of[subject.scored]))))
    times = index.times[subject.scored]
    period = f"{index.time_axis.format(times.min())} to {index.time_axis.format(times.max())}".replace("T", " ")
    facts += [f"up to {subject.ahead(subject.horizon)}"] * bool(subject.horizon)
    facts.append(f"{'tested' if subject.split == 'test' else 'scored'} on {period}")
    caveats = list(subject.caveats)
    if index.synthetic:
        caveats.append("This data is simulated. The scores say nothing about skill on real observations.")
    elif task.info.synthetic:
        caveats.append("This model was trained on simulated data.")
    if (rows_of(index, task.info.segments, "train") & subject.scored).any():
        caveats.append("This data overlaps the model's training period, so these scores flatter it.")
    title = f"{'Forecasts' if subject.horizon else 'Predictions' if index.domain.dims else 'Simulations'} of {what}"
    return {"title": title, "subtitle": " · ".join(facts), "caveats": caveats}


def claims(metric: str, gains: dict[str, Gain]) -> str:
    """The headline, from the gain over each baseline."""
    rivals = defaultdict(list)
    for baseline, gain in gains.items():
        sure = {"better": "beats", "worse": "loses to", "unclear": "is not clearly different from"}[gain.outcome]
        rivals[sure if gain.bounds else "seems to beat" if gain.value > 0 else "seems to lose to"].append(baseline)
    clauses = [f"{claim} {in_words(names)}" for claim, names in rivals.items()]
    if not clauses:
        return f"By {metric} there is no verdict, since a forecast has no error at all."
    clauses[-1] = "and " * (len(clauses) > 1) + clauses[-1]
    return f"By {metric} the model {', '.join(clauses)}."


def headline(contests: list[Contest]) -> str:
    return claims(contests[0].metric.upper(), {each.baseline: each.overall for each in contests if each.overall})


def difference(gain: Gain) -> Toned:
    side = "lower" if gain.value > 0 else "higher"
    return Toned(f"{percent(abs(gain.value))} {side}" if gain.value else "the same", gain.outcome)


def wins(table: pd.DataFrame, baseline: str) -> dict[str, str]:
    """For each variable, in how many of the table's rows the model's error is the lower."""
    pairs = table[["model", baseline]].dropna()
    counts = (pairs["model"] < pairs[baseline]).groupby(level=0).agg(["sum", "size"])
    return {name: f"{won} of {total}" for name, won, total in counts.itertuples()}


class Opening(Section):
    title = "Verdict"

    def parts(self, results: Results) -> Iterator[Part]:
        subject, verdict = self.subject, results.verdict
        for metric in verdict.metrics:
            yield Text(headline(verdict.by(metric)), "headline")
            for contest in verdict.by(metric):
                if gain := contest.overall:
                    bounds = gain.bounds.replace(" ", "\N{NO-BREAK SPACE}")
                    remark = f"{CONFIDENCE:.0%} interval: {bounds}" if bounds else "too few steps for an interval"
                    yield Card(f"{metric.upper()} against {contest.baseline}", difference(gain), remark)
        for defeat in verdict.defeats():
            yield Text(defeat, "warning")
        for metric in verdict.metrics:
            yield self.table(results, metric)
        over = ["all times"] + ["leads"] * (subject.horizon > 1) + ["sites"] * (len(subject.index.sites) > 1)
        if subject.index.domain.dims:
            over.append("cells, by area")
        mean = " The large numbers are geometric means over the variables." * (len(subject.targets) > 1)
        yield Text(
            f"Errors are pooled over {in_words(over)}.{mean} Intervals come from {RESAMPLES:,} block-bootstrap "
            f"resamples of the {verdict.steps:,} time steps, in blocks of {verdict.block:,}. "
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

    def table(self, results: Results, metric: str) -> Table:
        subject, contests = self.subject, results.verdict.by(metric)
        parts = {}
        if subject.horizon > 1:
            parts["leads won"] = results.by_lead(metric).drop(index=0, level="lead")
        if len(subject.index.sites) > 1:
            parts["sites won"] = results.by_site(metric)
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
