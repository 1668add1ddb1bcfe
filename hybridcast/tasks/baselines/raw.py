"""The baseline `raw`, which shows whether post-processing gains anything."""

import torch
from torch import Tensor

from hybridcast.data.batches import Batch, batch_first
from hybridcast.data.forecasts.streams import ISSUED
from hybridcast.data.store import ArrayStore
from hybridcast.scores.distributions import Gaussian, Members
from hybridcast.tasks.baselines.base import WindowBaseline
from hybridcast.tasks.baselines.climatology import Climatology
from hybridcast.tasks.model import Model, Prediction
from hybridcast.tasks.postprocessing.cases import spread_variable


def filled_members(members: Tensor, count: int) -> Tensor:
    """Return `count` members along the first dimension. Missing members are replaced by the others in turn."""
    present = members.isfinite().sum(0).clamp_min(1)
    positions = torch.arange(count).reshape(-1, *[1] * present.ndim) % present
    return members.sort(dim=0).values.gather(0, positions)


class Raw(WindowBaseline):
    """The archive's own forecast: its members, a normal distribution of its mean and spread, or its single value.

    The climatology stands in for a target that the archive lacks.
    """

    name = "raw"
    description = "is the archive's forecast, uncorrected"
    order = 22
    colour = "#8c510a"

    @classmethod
    def suits(cls, model: Model, store: ArrayStore) -> bool:
        return bool(model.info.forecasts)

    def predict(self, batch: Batch) -> Prediction:
        return self.with_stand_in(batch, Climatology(self.model, self.store).predict(batch).values)

    def predict_beside(self, batch: Batch, model: Prediction, climatology: Prediction) -> Prediction:
        return self.with_stand_in(batch, climatology.values)

    def with_stand_in(self, batch: Batch, normals: Tensor) -> Prediction:
        def issued(name: str | None, otherwise: Tensor) -> Tensor:
            """Return a variable's (member, batch, time, *space) forecast."""
            stream = batch.streams.get(f"{ISSUED}{name}")
            return otherwise[None] if stream is None else batch_first(stream.cpu()).movedim(2, 0)

        targets = self.info.roles.targets
        forecasts = [issued(name, each) for name, each in zip(targets, normals.unbind(2), strict=True)]
        means = torch.stack([each.nanmean(0) for each in forecasts], dim=2)
        if (count := max(map(len, forecasts))) > 1:
            return Prediction(means, Members(torch.stack([filled_members(each, count) for each in forecasts], dim=3)))
        if any(spreads := [spread_variable(self.info, name) for name in targets]):
            deviations = torch.stack([issued(name, 0 * means[:, :, 0])[0] for name in spreads], dim=2)
            return Prediction(means, Gaussian(means, deviations.nan_to_num(0.0)))
        return Prediction(means)
