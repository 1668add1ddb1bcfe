"""The evaluation loop, which feeds every batch and its predictions to some aggregators."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Self

import pandas as pd

from hybridcast.core.terminal import console
from hybridcast.evaluation.aggregator import Aggregator
from hybridcast.evaluation.config import Outside
from hybridcast.evaluation.summary import print_verdict
from hybridcast.evaluation.verdict import Verdict


class Evaluation(ABC):
    """A model and its baselines on one split. `score` or `run` may be called once."""

    task: Any
    split: str
    table: Aggregator[pd.DataFrame]  # It gives the rows of scores.csv.
    caveats: Sequence[str] = ()  # What a reader of the scores must know.
    scores: pd.DataFrame
    verdict: Verdict

    @classmethod
    def fit_baselines(cls, task: Any, datamodule: Any) -> bool:
        """Fit the baselines that need the trained task. Return whether the task has more to store as a result."""
        return False

    @classmethod
    @abstractmethod
    def of_split(cls, task: Any, datamodule: Any, split: str) -> Self:
        """Prepare the evaluation of a split of training's data."""

    @classmethod
    @abstractmethod
    def of_inputs(cls, inputs: Any, outside: Outside) -> AbstractContextManager[Self]:
        """Prepare the evaluation of a trained model's `Inputs`, which can be read until the block ends."""

    @abstractmethod
    def batches(self) -> Iterator[tuple[Any, Mapping[str, Any]]]:
        """Yield each batch with the predictions of the model and its baselines."""

    @abstractmethod
    def tally(self) -> Aggregator[Verdict]:
        """Return an aggregator that reaches the verdict."""

    @abstractmethod
    def print_scores(self) -> None: ...

    def score(self, *others: Aggregator[Any]) -> pd.DataFrame:
        """Return the rows of scores.csv. The `others` see each batch too, so that nothing is predicted twice."""
        for batch, predictions in self.batches():
            for aggregator in (self.table, *others):
                aggregator.update(batch, predictions)
        self.scores = self.table.compute()
        return self.scores

    def run(self, *others: Aggregator[Any]) -> None:
        """Set the `scores` and the `verdict`."""
        tally = self.tally()
        self.score(tally, *others)
        self.verdict = tally.compute()

    def show(self) -> None:
        self.print_scores()
        print_verdict(self.verdict)
        for caveat in self.caveats:
            console().print(caveat, style="yellow")
