"""The evaluation loop, which feeds every batch and its predictions to some aggregators."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol, Self

import pandas as pd

from hybridcast.core.errors import UserError
from hybridcast.core.settings import RIVAL_NAMES
from hybridcast.core.terminal import console
from hybridcast.evaluation.sharing import SharedAmongRanks, Unshared
from hybridcast.evaluation.summary import print_verdict
from hybridcast.evaluation.verdict import Verdict
from hybridcast.tasks.baselines.base import WindowBaseline, baseline_classes
from hybridcast.tasks.baselines.damped import Damped


@dataclass(frozen=True)
class ScoringOptions:
    """The options of `evaluate` that change what is scored, and against what.

    `climatology` and `baselines` name the user's own files. `margin` is the number of cells at the edge of a map that
    are left out. `horizon` is the number of steps over which a rollout is scored.
    """

    climatology: str | None = None
    baselines: Mapping[str, str] = field(default_factory=dict)
    margin: int = 0
    horizon: int | None = None

    def __post_init__(self) -> None:
        for name in self.baselines:
            # A file may take the place of a baseline that is fitted, since the user's own fit may be another.
            if name in {"model", *baseline_classes(WindowBaseline)} - {*RIVAL_NAMES, Damped.name}:
                raise UserError(f"baselines.{name}: scores.csv has a forecast of that name already. Choose another.")
        if self.margin < 0:
            raise UserError(f"margin={self.margin} must be 0 or more.")

    @property
    def files(self) -> list[str]:
        return [path for path in (self.climatology, *self.baselines.values()) if path]


class Aggregator(Protocol):
    """Something that sees every batch once and then gives a result, such as the scores or a section of the report."""

    def update(self, batch: Any, predictions: Mapping[str, Any]) -> None:
        """Take in a batch, and the predictions of `model` and then of its baselines.

        Maps and sites come as a `ScoredBatch` with `Predictions`, and samples as a `Collection` with lists of answers.
        """

    def compute(self) -> Any: ...


class Evaluation(ABC):
    """A model and its baselines on one split. `score` may be called once."""

    task: Any
    split: str
    table: Any  # The aggregator that gives the rows of scores.csv, and has a method `verdict`.
    caveats: Sequence[str] = ()  # What a reader of the scores must know.
    arguments: Sequence[str] = ()  # The words after `hybridcast evaluate`, if that command asked for it.
    sharing = Unshared()  # Who predicts which batches.
    scores: pd.DataFrame
    index_scores: pd.DataFrame | None = None  # The rows of any indices of maps, after `score_in_full`.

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
    def of_inputs(cls, inputs: Any, scoring: ScoringOptions) -> AbstractContextManager[Self]:
        """Prepare the evaluation of a trained model's `Inputs`, which can be read until the block ends."""

    @abstractmethod
    def batches(self) -> Iterator[tuple[Any, Mapping[str, Any]]]:
        """Yield each batch with the predictions of the model and its baselines."""

    def contribute(self, sharing: SharedAmongRanks) -> None:  # noqa: B027
        """Predict this rank's share of the batches, and send it to the leading rank. By default nothing is shared."""

    @abstractmethod
    def print_scores(self) -> None: ...

    def score(self, *others: Aggregator) -> pd.DataFrame:
        """Return the rows of scores.csv. The `others` see each batch too, so that nothing is predicted twice."""
        for batch, predictions in self.batches():
            for aggregator in (self.table, *others):
                aggregator.update(batch, predictions)
        self.scores = self.table.compute()
        return self.scores

    def score_in_full(self, *others: Aggregator) -> dict[str, pd.DataFrame]:
        """Score as `score` does, and also return any tables of scores by start month, season or region."""
        self.score(*others)
        return {}

    @property
    def all_scores(self) -> pd.DataFrame:
        """The `scores`, with any further rows that scores.csv gives beside them."""
        return self.scores

    @cached_property
    def verdict(self) -> Verdict:
        return self.table.verdict()

    def show(self) -> None:
        self.print_scores()
        print_verdict(self.verdict)
        for caveat in self.caveats:
            console().print(caveat, style="yellow")
