"""The sections on classes and translations."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hybridcast.evaluation.samples import ClassificationMetrics, SampleEvaluation
from hybridcast.evaluation.verdict import RESAMPLES
from hybridcast.report.sections.base import Heading, Part, Plate, Section, Table, Text, fixed
from hybridcast.report.sections.opening import verdict_parts
from hybridcast.report.style import new_figure, short
from hybridcast.tasks.baselines.base import SampleBaseline, describe_baselines

MAX_DRAWN = 40
MAX_NUMBERED = 14
EXAMPLES = 12


class SampleSection(Section):
    evaluation: SampleEvaluation


class SampleOpening(SampleSection):
    title = "Verdict"

    def heading(self) -> Heading:
        task, samples = self.evaluation.task, self.evaluation.samples
        noun, title = "sentences", "Translations"
        if task.info.classes:
            noun = "images" if task.info.bands else "documents"
            title = f"Classes of {noun}"
        verb = "tested" if self.evaluation.split == "test" else "scored"
        return Heading(title, f"Model {task.settings.model.kind} · {verb} on {len(samples):,} {noun}")

    def compute(self) -> Iterator[Part]:
        evaluation = self.evaluation
        yield from verdict_parts(evaluation)
        yield Table("Scores", *evaluation.overall_scores())
        yield Text(describe_baselines(SampleBaseline, evaluation.table.answers), "aside")
        if evaluation.verdict.has_intervals:
            yield Text(
                f"Intervals come from {RESAMPLES:,} bootstrap resamples of whole groups of samples, and don't show "
                "what another seed would change.",
                "aside",
            )


class Classes(SampleSection):
    title = "Classes"

    def suits(self) -> bool:
        return bool(self.evaluation.task.info.classes)

    def compute(self) -> Iterator[Part]:
        metrics, scores, info = self.evaluation.table, self.evaluation.scores, self.evaluation.task.info
        assert isinstance(metrics, ClassificationMetrics)
        counts = metrics.confusion(metrics.answers["model"])
        totals = counts.sum(axis=1)
        drawn = counts.index.isin(totals.nlargest(MAX_DRAWN).index)
        caption = "Each row shows what the samples of one class were taken for."
        if len(counts) > MAX_DRAWN:
            caption += f" These are the {MAX_DRAWN} commonest classes."
        yield Plate("confusion", caption, partial(confusion_figure, counts.loc[drawn, drawn]), wide=True)
        values = scores[scores["forecast"] == "model"].set_index(["variable", "metric"])["value"].to_dict()
        rows = [
            [name, f"{trained:,}", f"{totals[name]:,}"]
            + [fixed(values.get((name, metric), np.nan)) for metric in ("recall", "precision")]
            for name, trained in zip(info.classes, info.counts, strict=True)
        ]
        yield Table("By class", ["class", "in training", "scored", "recall", "precision"], rows)


def confusion_figure(counts: pd.DataFrame, width: float) -> Figure:
    side = min(width, 3.0 + 0.32 * len(counts))
    figure = new_figure(width, 0.82 * side)
    axes, shares = figure.subplots(), counts.div(counts.sum(axis=1).clip(lower=1), axis=0).to_numpy()
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    names, size = [short(name, 20) for name in counts.index], min(8.5, 26 * side / len(counts))
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor", size=size)
    axes.set_yticks(range(len(names)), names, size=size)
    axes.set(xlabel="predicted class", ylabel="true class", title="Confusion matrix")
    axes.grid(False)
    for (row, column), count in np.ndenumerate(counts.to_numpy()):
        if count and len(names) <= MAX_NUMBERED:
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, str(count), ha="center", va="center", color=colour, size=min(8.5, 1.35 * side))
    figure.colorbar(image, label="share of the true class", shrink=0.8)
    return figure


class Examples(SampleSection):
    title = "Examples"

    def suits(self) -> bool:
        return not self.evaluation.task.info.classes

    def compute(self) -> Iterator[Part]:
        metrics, sources = self.evaluation.table, self.evaluation.samples.names
        drawn = np.random.default_rng(0).permutation(len(sources))[:EXAMPLES]
        rows = [[sources[row], metrics.answers["model"][row], " / ".join(metrics.references[row][:3])] for row in drawn]
        yield Table("Drawn at random", ["source", "the model's translation", "references"], rows, words=(0, 1, 2))


class SampleData(SampleSection):
    title = "Data"

    def compute(self) -> Iterator[Part]:
        task = self.evaluation.task
        if task.info.bands:
            yield Text("Images have {} band(s) of {} × {} pixels.".format(*task.info.bands.shape))
        else:
            yield Text(f"The tokenizer has {len(task.tokenizer):,} tokens, learnt from the training split.")
        yield Table("Splits", ["split", "samples"], [[name, f"{size:,}"] for name, size in task.info.sizes.items()])
