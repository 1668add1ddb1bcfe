"""What inference and evaluation ask of a trained task, a baseline or several checkpoints together."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from hybridcast.core.errors import UserError
from hybridcast.core.settings import Settings
from hybridcast.data.batches import Batch, batch_first
from hybridcast.data.info import DatasetInfo
from hybridcast.data.store import ArrayStore, Index
from hybridcast.data.windows import Windows, WindowSpec, unbroken_windows
from hybridcast.scores.distributions import (
    QUANTILE,
    Distribution,
    DistributionAxis,
    MeanCentredQuantiles,
    Members,
    Quantiles,
)

if TYPE_CHECKING:
    from hybridcast.tasks.window import WindowTask


class Diagnostic(NamedTuple):
    """A quantity that `predict` writes beside the targets. It is constant along the dimensions that it lacks."""

    dimensions: tuple[str, ...]
    attributes: dict[str, str]


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model's prediction for one batch, on the CPU and in the files' units."""

    values: Tensor  # (batch, time, target, *space). For a distribution, it is the mean or the median.
    distribution: Distribution | None = None
    diagnostics: Mapping[str, Tensor] = field(default_factory=dict)  # Each is (realization, batch, time, *space).
    parts: Mapping[str, "Prediction"] = field(default_factory=dict)  # The predictions that a blend is made of.

    @classmethod
    def from_realizations(
        cls, axis: DistributionAxis | None, realizations: Tensor, diagnostics: Mapping[str, Tensor] | None = None
    ) -> "Prediction":
        """Build a prediction from (realization, batch, time, target, *space) members or quantiles, or one forecast."""
        if axis is None:
            return cls(realizations[0], None, diagnostics or {})
        distribution = axis.distribution(realizations)
        return cls(distribution.centre, distribution, diagnostics or {})

    @property
    def realizations(self) -> Tensor:
        """The members or quantiles along a first dimension. For other predictions, that dimension has length 1."""
        if isinstance(self.distribution, Members | Quantiles):
            return self.distribution.values
        return self.values[None]


def quantile_axis(info: DatasetInfo, levels: tuple[float, ...]) -> DistributionAxis:
    """Return the axis of a model's quantiles. Post-processing scores their mean, as it does the raw forecast's."""
    return DistributionAxis(QUANTILE, levels, quantiles=MeanCentredQuantiles if info.forecasts else Quantiles)


class Model:
    """Anything that predicts the targets over a batch's future steps. A subclass implements `predict`."""

    info: DatasetInfo
    settings: Settings
    distribution_axis: DistributionAxis | None = None
    diagnostics: Mapping[str, Diagnostic] = MappingProxyType({})

    @property
    def tasks(self) -> list["WindowTask"]:
        """The trained tasks behind this model, one for each checkpoint."""
        raise NotImplementedError

    @property
    def has_states(self) -> bool:
        """Whether the model carries states, such as a process model's stores, through the whole record."""
        return False

    def predict(self, batch: Batch) -> Prediction:
        """Predict from a batch on any device, without reading its `truth`."""
        raise NotImplementedError

    def window_for(self, horizon: int) -> WindowSpec:
        """Return the window in which `horizon` steps are predicted, or refuse a horizon that is out of reach."""
        window = self.info.window
        if not 1 <= horizon <= window.future:
            raise UserError(
                f"horizon={horizon}: this model takes a horizon of 1 to {window.future}, the data.horizon of its "
                "training."
            )
        return window

    def missing_forcing(self, batch: Batch) -> Tensor:
        """Mark the (batch, time) steps that are predicted from a filled-in forcing. The mask may be broadcast."""
        return torch.tensor(False)

    def scored_truth(self, batch: Batch) -> Tensor:
        """Return the (batch, time, target, *space) observations, which are missing at steps that lack a forcing."""
        truth = batch_first(batch.truth)
        return truth.masked_fill(self.missing_forcing(batch).to(truth.device)[..., None], torch.nan)

    def prepare(self, store: ArrayStore, training: bool) -> None:
        """Prepare to run on a store's data, or refuse the data, for example because a forcing has the wrong unit."""

    def prediction_windows(self, index: Index, windows: Windows) -> Windows:
        """Return the windows in which to predict the steps of `windows`. A simulation with states gets them joined."""
        return unbroken_windows(index, windows) if self.has_states and not windows.spec.horizon else windows
