"""The base of the rivals for maps, which adds a spread from validation when they are scored beside an ensemble."""

from collections.abc import Mapping

import numpy as np
import torch

from hybridcast.core.errors import UserError
from hybridcast.core.settings import Settings
from hybridcast.data.batches import Batch, Batches
from hybridcast.data.info import DatasetInfo
from hybridcast.scores.distributions import Gaussian
from hybridcast.tasks.anomalies import on_anomalies
from hybridcast.tasks.maps import NO_QUANTILES
from hybridcast.tasks.model import Prediction
from hybridcast.tasks.rivals.base import Arrays, Rival
from hybridcast.tasks.rivals.maps.anomalies import drawn_batches


class MapRival(Rival):
    """A rival that gives a single map for each step, to which it adds a spread if the model is an ensemble."""

    def __init__(self, info: DatasetInfo, settings: Settings) -> None:
        super().__init__(info, settings)
        if self.quantiles:
            raise UserError(NO_QUANTILES)

    def fit_spread(self, val: Batches, windows: int, random: np.random.Generator) -> Arrays:
        """Beside an ensemble, return the area-weighted (lead, target) RMSE over some windows, in the files' units."""
        if self.settings.model.members == 1:
            return {}
        area, squares, weights = torch.from_numpy(self.info.domain.weights), torch.zeros(()), torch.zeros(())
        for batch in drawn_batches(val, windows, random):
            errors = (self.realizations(batch)[0] - batch.truth).double()
            squares = squares + (area * errors.square()).nansum((0, 3, 4))
            weights = weights + (area * errors.isfinite()).sum((0, 3, 4))
        return {"spread": (squares / weights).sqrt().nan_to_num(0.0).float().clamp_min(torch.finfo().tiny).numpy()}

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().load(arrays)
        if self.settings.model.members > 1:
            shape = self.info.window.future, len(self.info.roles.targets)
            self.spread = torch.from_numpy(self.require("spread", shape))

    @on_anomalies
    def predict(self, batch: Batch) -> Prediction:
        """Beside an ensemble, add the spread of the validation errors, so that the CRPS compares fairly too."""
        prediction = super().predict(batch)
        if self.settings.model.members == 1:
            return prediction
        leads = torch.arange(prediction.values.shape[1]).clamp_max(len(self.spread) - 1)
        return Prediction(prediction.values, Gaussian(prediction.values, self.spread[None, leads, :, None, None]))
