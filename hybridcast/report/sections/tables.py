"""The sections on a table without time."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from hybridcast.core.settings import HYBRID
from hybridcast.data.sources import data_name
from hybridcast.data.tables.source import USED
from hybridcast.data.tables.splits import describe_division
from hybridcast.evaluation.tables import OutOfFoldTableEvaluation, TableEvaluation
from hybridcast.evaluation.verdict import RESAMPLES, in_words
from hybridcast.report.sections.base import Heading, Part, Plate, Section, Table, Text, fixed, number
from hybridcast.report.sections.curves import loss_plates
from hybridcast.report.sections.intervals import interval_parts
from hybridcast.report.sections.opening import verdict_parts
from hybridcast.report.sections.settings import SettingsSection
from hybridcast.report.style import BLUE, INK, chart, labelled, short
from hybridcast.tasks.tables.hybrid import TableHybridTask

MAX_DRAWN, MAX_POINTS, MAX_CURVES = 8, 4000, 6
BASELINES = {
    "mean": "is the mean of training",
    "linear": "is a ridge regression on the same predictors",
    "trees": "are gradient-boosted trees (LightGBM) on the same predictors",
    "process": "is the process model alone, with one fitted value for each parameter",
}


class TableSection(Section):
    evaluation: TableEvaluation


class TableOpening(TableSection):
    title = "Verdict"

    def heading(self) -> Heading:
        evaluation, settings = self.evaluation, self.evaluation.task.settings
        targets, rows = evaluation.task.info.roles.targets, sum(len(samples) for _, samples in evaluation.parts)
        scored = f"{'tested' if evaluation.split == 'test' else 'scored'} on {rows:,} rows"
        if len(evaluation.parts) > 1:
            scored += f", out of fold, in {len(evaluation.parts)} folds"
        subject = in_words(list(targets)) if len(targets) <= 3 else f"{len(targets)} variables"
        model = f"Model {settings.model.kind}, trained on {data_name(settings.data)}"
        return Heading(f"Predictions of {subject}", f"{model} · {scored}")

    def compute(self) -> Iterator[Part]:
        evaluation, verdict = self.evaluation, self.evaluation.verdict
        yield from verdict_parts(evaluation)
        for title, cells in evaluation.score_tables():
            yield Table(title, *cells)
        if blend := evaluation.blend_table():
            yield Table("The blend's weights, which validation chose", *blend)
        summary = (
            "R² is 1 less the share of the observations' variance that the errors leave, and CCC is Lin's concordance."
        )
        if verdict.has_intervals:
            summary += (
                f" Intervals come from {RESAMPLES:,} bootstrap resamples of the {verdict.size:,} {verdict.unit}, and "
                "don't show what another seed would change."
            )
        yield Text(summary, "aside")
        meanings = [f"“{name}” {BASELINES[name]}" for name in verdict.baselines("rmse")]
        yield Text(f"Of the baselines, {'; '.join(meanings)}.", "aside")


class PredictedAgainstObserved(TableSection):
    title = "Predicted against observed"

    def compute(self) -> Iterator[Part]:
        metrics, scores = self.evaluation.table, self.evaluation.scores
        own = scores[scores["forecast"] == "model"].set_index(["variable", "metric"])["value"].to_dict()
        for target, name in enumerate(metrics.targets[:MAX_DRAWN]):
            if not len(seen := np.flatnonzero(~np.isnan(metrics.truth[:, target]))):
                continue
            rows = np.random.default_rng(0).permutation(seen)[:MAX_POINTS]
            drawn = "Each dot is a row" if len(rows) == len(seen) else f"These are {len(rows):,} rows drawn at random"
            scored = f"R² {fixed(own.get((name, 'r2'), np.nan))}, RMSE {number(own[name, 'rmse'], 3)}"
            pair = metrics.truth[rows, target], metrics.predicted["model"][rows, target]
            caption = f"{drawn}. On the line, the prediction of {name} is right."
            yield Plate(f"scatter_{name}", caption, partial(self.scatter, name, scored, *pair))

    def scatter(self, name: str, scored: str, observed: np.ndarray, predicted: np.ndarray, width: float) -> Figure:
        info = self.evaluation.task.info
        figure, axes = chart(width, f"{short(name, 22)}{' (simulated)' if info.synthetic else ''}\n{scored}", width)
        size, alpha = (14, 0.6) if len(observed) < 500 else (5, 0.3)
        axes.scatter(observed, predicted, size, color=BLUE, alpha=alpha, linewidths=0)
        limits = min(axes.get_xlim()[0], axes.get_ylim()[0]), max(axes.get_xlim()[1], axes.get_ylim()[1])
        axes.plot(limits, limits, color=INK, linewidth=0.8)
        axes.set(xlim=limits, ylim=limits, aspect="equal")
        axes.set(xlabel=labelled("observed", info.units(name)), ylabel=labelled("predicted", info.units(name)))
        return figure


class TableTraining(TableSection):
    title = "Training"

    def compute(self) -> Iterator[Part]:
        evaluation, log = self.evaluation, self.training_log
        loss = "mixed" if evaluation.task.settings.loss.kinds else evaluation.task.settings.loss.kind
        plates = partial(loss_plates, loss=loss, caption=f"The loss ({loss}) of the scaled targets.")
        if not isinstance(evaluation, OutOfFoldTableEvaluation):
            yield from plates(log)
            return
        yield Text("Each fold has a model, statistics and baselines of its own, which predict its test rows alone.")
        yield Table("Each fold by itself", *evaluation.fold_table())
        for position, folder in enumerate(islice(evaluation.folds, MAX_CURVES) if log else ()):
            for plate in plates(log and folder / log.name, subject=f"Loss of fold {position}"):
                yield plate._replace(name=f"{plate.name}_fold_{position}")


class TableProcess(TableSection):
    title = "Process model"

    def suits(self) -> bool:
        return isinstance(self.evaluation.task, TableHybridTask)

    def compute(self) -> Iterator[Part]:
        task, parts = self.evaluation.task, self.evaluation.parts
        assert isinstance(task, TableHybridTask)
        outputs = np.concatenate([model.outputs(samples.values) for model, samples in parts])
        by_name = dict(zip([*task.info.roles.targets, *task.diagnostics], outputs.T, strict=True))
        rows = []
        for name, chosen in task.settings.physics.parameters.items():
            extremes = dict.fromkeys(map(number, np.nanquantile(by_name[name], [0, 1])))
            kind = f"from {', '.join(chosen.predictors)}" if chosen.predictors else chosen.kind
            unit, bounds = task.process.parameters[name].unit, f"{chosen.lower:g} to {chosen.upper:g}"
            rows.append([name, kind, " to ".join(extremes), unit, bounds])
        title = "Parameters in the scored rows" + (", over all folds" if len(parts) > 1 else "")
        yield Table(title, ["parameter", "kind", "value", "unit", "bounds"], rows, words=(0, 1, 3))
        if len(parts) == 1:
            yield from interval_parts(task.network)


class TableSettings(SettingsSection):
    def described(self) -> tuple[str, dict[str, Any]]:
        task = self.evaluation.task.tasks[0]
        unused = {"ensemble", "rollout"} | (set() if task.settings.model.kind == HYBRID else {"physics"})
        values = task.settings.model_dump(mode="json", exclude=unused)
        used = {*USED, *task.settings.data.options} - {"calendar", "legacy_reading"}
        values["data"] = {key: value for key, value in values["data"].items() if key in used}
        del values["loss"]["quantiles"]
        weights = sum(weight.numel() for weight in task.parameters())
        return f"The model has {weights:,} weights." if weights else "", values


class TableData(TableSection):
    title = "Data"

    def compute(self) -> Iterator[Part]:
        task, info = self.evaluation.task, self.evaluation.task.info
        whose = "The first fold has" if len(self.evaluation.parts) > 1 else "There are"
        sizes = "{train:,} rows for training, {val:,} for validation and {test:,} for the test".format(**info.sizes)
        yield Text(f"{describe_division(task.settings.data.split)} {whose} {sizes}.")
        rows = []
        for name, edges in zip(info.roles.statics, info.quantiles, strict=True):
            statistics = info.statistics[name]
            values = ", ".join(statistics.classes) or f"{number(edges[0])} to {number(edges[-1])} {info.units(name)}"
            rows.append([name, short(values.strip(), 120), "some" if statistics.gappy else "none"])
        yield Table("The predictors in training", ["predictor", "values", "gaps"], rows, words=(0, 1, 2))


TABLE_SECTIONS = (TableOpening, PredictedAgainstObserved, TableProcess, TableTraining, TableSettings, TableData)
