"""What inference and evaluation ask of a trained task, a baseline or several checkpoints together."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from torch import Tensor

from hybridcast.data.batches import Batch
from hybridcast.scores.distributions import Distribution, DistributionAxis, Members, Quantiles


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model's answer for one batch, on the CPU and in the files' units."""

    values: Tensor  # (batch, time, target, *space). Of a distribution, the mean of its members or its median.
    distribution: Distribution | None = None
    diagnostics: Mapping[str, Tensor] = field(default_factory=dict)  # Each is (realization, batch, time, *space).

    @classmethod
    def along(
        cls, axis: DistributionAxis | None, realizations: Tensor, diagnostics: Mapping[str, Tensor] | None = None
    ) -> "Prediction":
        """Build a prediction from (realization, batch, time, target, *space) members or quantiles, or one forecast."""
        if axis is None:
            return cls(realizations[0], None, diagnostics or {})
        distribution = axis.distribution(realizations)
        return cls(distribution.centre, distribution, diagnostics or {})

    @property
    def realizations(self) -> Tensor:
        """The members or quantiles along a first dimension. Any other prediction has its values as the only one."""
        if isinstance(self.distribution, Members | Quantiles):
            return self.distribution.values
        return self.values[None]


class Model(Protocol):
    """Anything that predicts the targets over a batch's future steps. It never reads the batch's `truth`."""

    def predict(self, batch: Batch) -> Prediction: ...
