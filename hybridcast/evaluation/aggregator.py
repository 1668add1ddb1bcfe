"""The aggregator, which turns batches and their predictions into a result."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from torch import Tensor

from hybridcast.data.windows import Windows
from hybridcast.tasks.model import Prediction

Result = TypeVar("Result", covariant=True)
Predictions = Mapping[str, Prediction]


class Aggregator(Protocol[Result]):
    """Something that sees every batch once and then gives a result, such as the scores or a section of the report."""

    def update(self, batch: Any, predictions: Mapping[str, Any]) -> None:
        """Take in a batch, and the predictions of `model` and then of its baselines.

        Maps and sites come as a `ScoredBatch` with `Predictions`, and samples as a `Collection` with lists of answers.
        """

    def compute(self) -> Result: ...


class ScoredBatch(NamedTuple):
    windows: Windows
    truth: Tensor  # (batch, time, target, *space), in the files' units, and NaN where nothing is scored.

    @property
    def rows(self) -> np.ndarray:
        """The (batch, time) rows of the valid times. They mean nothing where the truth is NaN."""
        return self.windows.first[:, None] + np.arange(self.windows.spec.past, self.windows.spec.length)
