"""The report's sections for classes and translations."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hybridcast.data.sample_sources import USED
from hybridcast.report.page import Chapter, write_page
from hybridcast.report.parts import Card, Part, Plate, Table, Text, fixed
from hybridcast.report.sample_evaluation import HEADINGS, SampleEvaluation
from hybridcast.report.sections.losses import loss_plates
from hybridcast.report.sections.opening import claims, difference
from hybridcast.report.sections.provenance import setting_keys
from hybridcast.report.style import new_figure, short
from hybridcast.scores.bootstrap import CONFIDENCE, RESAMPLES

MOST_DRAWN, MOST_NUMBERED, EXAMPLES = 40, 14, 12
BASELINES = {
    "commonest": "always gives the commonest class of training",
    "band_statistics": "is a linear discriminant on each band's mean and deviation",
    "tfidf": "is a logistic regression on the words' TF-IDF",
    "copy": "repeats the source",
}


def verdict(evaluation: SampleEvaluation) -> Iterator[Part]:
    yield Text(claims(HEADINGS[evaluation.marks.metric], evaluation.gains), "headline")
    for name, gain in evaluation.gains.items():
        remark = f"{CONFIDENCE:.0%} interval: {gain.bounds}" if gain.bounds else "too few samples for an interval"
        yield Card(f"The {evaluation.error}, against {name}", difference(gain), remark)
    yield from (Text(defeat, "warning") for defeat in evaluation.defeats())
    yield Table("Scores", *evaluation.table())
    meanings = [f"“{name}” {BASELINES[name]}" for name in evaluation.marks.baselines]
    yield Text(
        f"Of the baselines, {'; '.join(meanings)}. Intervals come from {RESAMPLES:,} bootstrap resamples of whole "
        "groups of samples, and don't show what another seed would change.",
        "aside",
    )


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
        if count and len(names) <= MOST_NUMBERED:
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, str(count), ha="center", va="center", color=colour, size=min(8.5, 1.35 * side))
    figure.colorbar(image, label="share of the true class", shrink=0.8)
    return figure


def classes(evaluation: SampleEvaluation) -> Iterator[Part]:
    counts, info = evaluation.marks.confusion(), evaluation.task.info
    totals = counts.sum(axis=1)
    drawn = counts.index.isin(totals.nlargest(MOST_DRAWN).index)
    caption = "Each row shows what the samples of one class were taken for."
    caption += f" These are the {MOST_DRAWN} commonest classes." * (len(counts) > MOST_DRAWN)
    yield Plate("confusion", caption, partial(confusion_figure, counts.loc[drawn, drawn]), wide=True)
    values = (
        evaluation.scores[evaluation.scores["forecast"] == "model"].set_index(["variable", "metric"])["value"].to_dict()
    )
    rows = [
        [name, f"{trained:,}", f"{totals[name]:,}"]
        + [fixed(values.get((name, metric), np.nan)) for metric in ("recall", "precision")]
        for name, trained in zip(info.classes, info.counts, strict=True)
    ]
    yield Table("By class", ["class", "in training", "scored", "recall", "precision"], rows)


def examples(evaluation: SampleEvaluation) -> Iterator[Part]:
    marks = evaluation.marks
    drawn = np.random.default_rng(0).permutation(len(marks.samples))[:EXAMPLES]
    rows = [[marks.samples.names[row], marks.answers["model"][row], " / ".join(marks.truths[row][:3])] for row in drawn]
    yield Table("Drawn at random", ["source", "the model's translation", "references"], rows, words=(0, 1, 2))


def settings(evaluation: SampleEvaluation) -> Iterator[Part]:
    task = evaluation.task
    values = task.settings.model_dump(mode="json", exclude={"physics", "ensemble", "rollout", "loss"})
    used = {*USED, "inputs", "targets", *task.settings.data.options}
    values["data"] = {key: value for key, value in values["data"].items() if key in used}
    weights = sum(weight.numel() for weight in task.parameters())
    yield Text(f"The model has {weights:,} weights, and was trained with these settings.")
    yield from setting_keys(values)


def data(evaluation: SampleEvaluation) -> Iterator[Part]:
    info = evaluation.task.info
    if info.bands:
        yield Text("Images have {} band(s) of {} × {} pixels.".format(*info.bands.shape))
    else:
        yield Text(f"The tokenizer has {len(evaluation.task.tokenizer):,} tokens, learnt from the training split.")
    yield Table("Splits", ["split", "samples"], [[name, f"{size:,}"] for name, size in info.sizes.items()])


def write_report(evaluation: SampleEvaluation, folder: Path, curves: Path | None) -> None:
    info, marks = evaluation.task.info, evaluation.marks
    overlaps = marks.samples.table["key"].isin(info.trained).any()
    what = "images" if info.bands else "documents" if info.classes else "sentences"
    how = "tested" if marks.split == "test" else "scored"
    heading = {
        "title": f"Classes of {what}" if info.classes else "Translations",
        "subtitle": f"Model {evaluation.task.settings.model.kind} · {how} on {len(marks.samples):,} {what}",
        "caveats": ["The model was trained on some of these samples, so the scores flatter it."] * bool(overlaps),
    }
    chapters = [
        Chapter("Verdict", partial(verdict, evaluation)),
        Chapter("Training", partial(loss_plates, curves, "cross-entropy", "The cross-entropy, with smoothed labels.")),
        Chapter("Classes", partial(classes, evaluation))
        if info.classes
        else Chapter("Examples", partial(examples, evaluation)),
        Chapter("Settings", partial(settings, evaluation)),
        Chapter("Data", partial(data, evaluation)),
    ]
    write_page(folder, heading, chapters)
