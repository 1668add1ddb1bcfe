"""The scores of classes and of translations, and how sure the model's lead over each baseline is."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from hybridcast.evaluation.table import COLUMNS
from hybridcast.evaluation.verdict import Gain
from hybridcast.io.collection import Collection
from hybridcast.scores.bootstrap import interval, resampled_sums
from hybridcast.tasks.samples import SampleTask

# The bootstrap resamples so many parts, each of whole groups.
PARTS = 100
# The leading metrics, and what each gives to answers that are all right.
PERFECT = {"accuracy": 1.0, "chrf": 100.0}


class SampleMetrics:
    """A sentence with several translations is scored once, against them all."""

    def __init__(self, task: SampleTask, samples: Collection, split: str) -> None:
        self.info, self.split = task.info, split
        self.metric = "accuracy" if self.info.classes else "chrf"
        self.truths = [[label] for label in samples.labels]
        if not self.info.classes:
            self.truths = samples.table.groupby("key", sort=False)["label"].agg(list).tolist()
            samples = samples[~samples.table.duplicated("key")]
        self.samples, self.answers = samples, {"model": task.answers(samples), **task.baselines(samples)}
        self.baselines = list(self.answers)[1:]

    def score(self, forecast: str, rows: np.ndarray | None = None, metric: str | None = None) -> float:
        chosen = range(len(self.truths)) if rows is None else rows
        answers, truths = [self.answers[forecast][row] for row in chosen], [self.truths[row] for row in chosen]
        if self.info.classes:
            return float(np.mean([answer in truth for answer, truth in zip(answers, truths, strict=True)]))
        import sacrebleu

        streams = [[truth[n] if n < len(truth) else None for truth in truths] for n in range(max(map(len, truths)))]
        measure = sacrebleu.BLEU(force=True) if metric == "bleu" else sacrebleu.CHRF()
        return measure.corpus_score(answers, streams).score  # type: ignore[arg-type]

    def confusion(self, forecast: str = "model") -> pd.DataFrame:
        """Counts, with a row for each true class and a column for each predicted one."""
        classes = list(self.info.classes)
        counts = pd.crosstab(np.array(self.samples.labels), np.array(self.answers[forecast]))
        return counts.reindex(index=classes, columns=classes, fill_value=0)

    def _values(self, forecast: str) -> Iterator[tuple[str, str, float]]:
        target = self.info.target
        yield target, self.metric, self.score(forecast)
        if not self.info.classes:
            yield target, "bleu", self.score(forecast, metric="bleu")
            return
        counts = self.confusion(forecast)
        recall, precision = (np.diag(counts) / counts.sum(axis=axis) for axis in (1, 0))
        yield target, "balanced_accuracy", recall.mean()
        for metric, by_class in {"recall": recall, "precision": precision}.items():
            yield from ((name, metric, value) for name, value in by_class.dropna().items())

    def rows(self) -> pd.DataFrame:
        rows = [
            (self.split, forecast, variable, "", pd.NA, metric, value)
            for forecast in self.answers
            for variable, metric, value in self._values(forecast)
        ]
        return pd.DataFrame(rows, columns=COLUMNS).astype({"lead": "Int64"})

    def gains(self, scores: pd.DataFrame) -> dict[str, Gain]:
        """By how much the model's shortfall from a perfect score is below that of each baseline which has one."""
        part = np.unique(self.samples.table["group"], return_inverse=True)[1] % PARTS
        parts = [np.flatnonzero(part == each) for each in range(part.max() + 1)]
        errors = [
            [len(rows) * (PERFECT[self.metric] - self.score(name, rows)) for name in self.answers] for rows in parts
        ]
        sums, whole = resampled_sums(np.array(errors), 1), shortfalls(scores, self.split)
        with np.errstate(all="ignore"):
            return {
                name: Gain(1 - whole["model"] / whole[name], *interval(1 - sums[:, 0] / sums[:, place], len(parts)))
                for place, name in enumerate(self.baselines, 1)
                if whole[name] > 0
            }


def shortfalls(scores: pd.DataFrame, split: str) -> dict[str, float]:
    leading = scores[(scores["split"] == split) & scores["metric"].isin(PERFECT)]
    return {row.forecast: PERFECT[row.metric] - row.value for row in leading.itertuples()}


def validation_score(scores: pd.DataFrame) -> float:
    """The model's shortfall as a share of the plainest baseline's, or alone where that has none. Lower is better."""
    own, plainest, *_ = shortfalls(scores, "val").values()
    return own / (plainest or 1)
