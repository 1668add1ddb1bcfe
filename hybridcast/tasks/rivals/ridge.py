"""Ridge regression for the series of sites."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from hybridcast.data.batches import Batch, Batches, batch_first
from hybridcast.data.info import DatasetInfo
from hybridcast.tasks.rivals.base import Arrays, Rival

MAX_WINDOWS = 5000
PENALTIES = (1.0, 10.0, 100.0, 1000.0)


class SiteRidge(Rival):
    """A ridge regression on the last values and the forcings of each step."""

    name = "linear"

    @classmethod
    def suits(cls, info: DatasetInfo) -> bool:
        return not info.source.domain.dims

    def features(self, batch: Batch) -> Tensor:
        """Return the (batch, time, feature) predictors."""
        roles, window = self.info.roles, self.info.window
        future = self.info.scaler(window.known_ahead(roles))(batch_first(batch.future))
        last = self.info.scaler(window.known_past(roles))(batch_first(batch.past)[:, -1:])
        ones = torch.ones(*future.shape[:2], 1)
        history = [last.expand(-1, future.shape[1], -1)] if window.horizon else []
        return torch.cat([ones, future, *history], dim=2).nan_to_num(0.0)

    def fit(self, train: Batches, val: Batches) -> Arrays:
        def rows(batches: Batches) -> tuple[Tensor, Tensor]:
            batch = batches[np.unique(np.linspace(0, len(batches) - 1, MAX_WINDOWS).astype(int))]
            return self.features(batch).flatten(0, 1).double(), self.targets(batch_first(batch.truth)).flatten(0, 1)

        (x, y), (val_x, val_y) = rows(train), rows(val)
        gram, moments = x.T @ x, x.T @ y.nan_to_num(0.0).double()
        fits = [torch.linalg.solve(gram + penalty * torch.eye(len(gram)), moments) for penalty in PENALTIES]
        best = min(fits, key=lambda weights: float((val_x @ weights - val_y).square().nanmean()))
        return {"weights": best.float().numpy()}

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().load(arrays)
        self.weights = torch.from_numpy(self.require("weights", (None, len(self.info.roles.targets))))

    def realizations(self, batch: Batch) -> Tensor:
        values = self.targets.inverse(self.features(batch) @ self.weights)
        return values.expand(max(1, len(self.quantiles)), -1, -1, -1)
