"""The evaluation of classifiers and translators."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import zip_longest
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from hybridcast.core.errors import UserError
from hybridcast.core.terminal import console, print_table
from hybridcast.data.samples import SampleDataModule, SampleInfo
from hybridcast.evaluation.base import Evaluation, ScoringOptions
from hybridcast.evaluation.summary import TITLES
from hybridcast.evaluation.table import COLUMNS, PERFECT
from hybridcast.evaluation.verdict import Comparison, Gain, Verdict, interval, metric_label, resampled_counts
from hybridcast.inference.sample_inputs import SampleInputs
from hybridcast.io.collection import Collection
from hybridcast.tasks.samples import SampleTask

# The bootstrap resamples this many parts, each of whole groups.
PARTS = 100
Answers = Mapping[str, list[str]]


class SampleMetrics(ABC):
    """An aggregator of answers. A batch's table lists each sample's right answers in the column `references`."""

    overall: ClassVar[tuple[str, ...]]  # The metrics of all samples together. The verdict rests on the first.
    digits: ClassVar[int]

    def __init__(self, info: SampleInfo, split: str) -> None:
        self.info, self.split = info, split
        self.groups: list[int] = []
        self.references: list[list[str]] = []
        self.answers: dict[str, list[str]] = defaultdict(list)

    @staticmethod
    @abstractmethod
    def with_references(samples: Collection) -> Collection:
        """Return the samples to score, with the column `references`."""

    @abstractmethod
    def leading(self, answers: Sequence[str], references: Sequence[list[str]]) -> float:
        """Return the first of the overall metrics."""

    @abstractmethod
    def others(self, answers: Sequence[str]) -> Iterator[tuple[str, str, float]]:
        """Yield the variable, name and value of each further metric."""

    def update(self, batch: Collection, predictions: Answers) -> None:
        self.groups += batch.table["group"].tolist()
        self.references += batch.table["references"].tolist()
        for name, answers in predictions.items():
            self.answers[name] += answers

    def compute(self) -> pd.DataFrame:
        rows = []
        for name, answers in self.answers.items():
            first = self.info.target, self.overall[0], self.leading(answers, self.references)
            for variable, metric, value in (first, *self.others(answers)):
                rows.append((self.split, name, variable, "", pd.NA, metric, value))
        return pd.DataFrame(rows, columns=COLUMNS).astype({"lead": "Int64"})

    def shortfall(self, forecast: str, rows: Sequence[int]) -> float:
        """Return by how much the leading metric of some samples falls short of a perfect one."""
        answers = [self.answers[forecast][row] for row in rows]
        return PERFECT[self.overall[0]] - self.leading(answers, [self.references[row] for row in rows])

    def verdict(self) -> Verdict:
        """Compare the model's shortfall from a perfect score with each baseline's."""
        names, target = list(self.answers), self.info.target
        part_of = np.unique(self.groups, return_inverse=True)[1] % PARTS
        parts = [np.flatnonzero(part_of == part).tolist() for part in range(part_of.max() + 1)]
        by_part = [[len(rows) * self.shortfall(name, rows) for name in names] for rows in parts]
        resampled = resampled_counts(len(parts), 1) @ np.array(by_part)
        model, *baselines = (self.shortfall(name, range(len(part_of))) for name in names)
        comparisons = []
        for column, baseline in enumerate(baselines, 1):
            gains, errors = {}, {target: (model, baseline)}
            if baseline > 0:
                with np.errstate(all="ignore"):
                    bounds = interval(1 - resampled[:, 0] / resampled[:, column], len(parts))
                gains[target] = Gain(1 - model / baseline, *bounds)
            comparisons.append(Comparison(self.overall[0], names[column], errors, gains, gains.get(target)))
        return Verdict(tuple(comparisons), len(part_of), 1, "samples")


class ClassificationMetrics(SampleMetrics):
    overall = ("accuracy", "balanced_accuracy")
    digits = 3

    @staticmethod
    def with_references(samples: Collection) -> Collection:
        return replace(samples, table=samples.table.assign(references=[[label] for label in samples.labels]))

    def leading(self, answers: Sequence[str], references: Sequence[list[str]]) -> float:
        return float(np.mean([answer in right for answer, right in zip(answers, references, strict=True)]))

    def others(self, answers: Sequence[str]) -> Iterator[tuple[str, str, float]]:
        counts = self.confusion(answers)
        recall, precision = (np.diag(counts) / counts.sum(axis=axis) for axis in (1, 0))
        yield self.info.target, "balanced_accuracy", recall.mean()
        for metric, by_class in {"recall": recall, "precision": precision}.items():
            yield from ((name, metric, value) for name, value in by_class.dropna().items())

    def confusion(self, answers: Sequence[str]) -> pd.DataFrame:
        """Count the samples, with a row for each true class and a column for each predicted one."""
        classes = list(self.info.classes)
        counts = pd.crosstab(np.ravel(self.references), np.array(answers))
        return counts.reindex(index=classes, columns=classes, fill_value=0)


class TranslationMetrics(SampleMetrics):
    """The chrF and BLEU of sacreBLEU. A sentence with several translations is scored once, against them all."""

    overall = ("chrf", "bleu")
    digits = 1

    @staticmethod
    def with_references(samples: Collection) -> Collection:
        references = samples.table.groupby("key", sort=False)["label"].agg(list).tolist()
        return replace(samples, table=samples.table.drop_duplicates("key").assign(references=references))

    def leading(self, answers: Sequence[str], references: Sequence[list[str]]) -> float:
        import sacrebleu

        return sacrebleu.CHRF().corpus_score(answers, list(zip_longest(*references))).score

    def others(self, answers: Sequence[str]) -> Iterator[tuple[str, str, float]]:
        import sacrebleu

        bleu = sacrebleu.BLEU(force=True).corpus_score(answers, list(zip_longest(*self.references)))
        yield self.info.target, "bleu", bleu.score


class SampleEvaluation(Evaluation):
    task: SampleTask
    table: SampleMetrics

    def __init__(self, task: SampleTask, samples: Collection, split: str) -> None:
        self.task, self.split = task, split
        self.table = (ClassificationMetrics if task.info.classes else TranslationMetrics)(task.info, split)
        self.samples = self.table.with_references(samples)

    @classmethod
    def of_split(cls, task: SampleTask, datamodule: SampleDataModule, split: str) -> Self:
        return cls(task, datamodule.splits[split], split)

    @classmethod
    @contextmanager
    def of_inputs(cls, inputs: SampleInputs, scoring: ScoringOptions) -> Iterator[Self]:
        if scoring != ScoringOptions():
            raise UserError("climatology, baselines, margin and horizon are for maps and sites. Leave them out.")
        yield cls(inputs.task, *inputs.scored_samples())

    def batches(self) -> Iterator[tuple[Collection, Answers]]:
        """Yield all samples at once, since the task batches texts by their length itself."""
        yield self.samples, {"model": self.task.answers(self.samples), **self.task.baselines(self.samples)}

    def overall_scores(self) -> tuple[list[str], list[list[str]]]:
        """Return the headings and the rows of a table of the overall scores."""
        values, metrics = self.scores.set_index(["forecast", "metric"])["value"].to_dict(), self.table.overall
        rows = [
            [name, *(f"{values[name, metric]:.{self.table.digits}f}" for metric in metrics)]
            for name in self.table.answers
        ]
        return ["", *map(metric_label, metrics)], rows

    def print_scores(self) -> None:
        console().print(f"\n{TITLES[self.split]} scores, of {len(self.samples):,} samples", style="bold")
        print_table(*self.overall_scores())
