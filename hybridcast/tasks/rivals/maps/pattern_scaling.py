"""The rival `linear` for maps that are driven by time alone."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from hybridcast.core.settings import Settings
from hybridcast.data.batches import Batch, Batches
from hybridcast.data.info import DatasetInfo
from hybridcast.tasks.patterns import Patterns
from hybridcast.tasks.rivals.base import Arrays
from hybridcast.tasks.rivals.maps.base import MapRival
from hybridcast.tasks.rivals.maps.ridge import VALIDATION_WINDOWS


class PatternScaling(MapRival):
    """Each cell's least-squares regression on the drivers, such as the smoothed global mean temperature."""

    name = "linear"

    def __init__(self, info: DatasetInfo, settings: Settings) -> None:
        super().__init__(info, settings)
        self.patterns = Patterns(info)

    @classmethod
    def suits(cls, info: DatasetInfo) -> bool:
        return info.emulates

    def fit(self, train: Batches, val: Batches) -> Arrays:
        self.patterns.fit(train)
        spread = self.fit_spread(val, VALIDATION_WINDOWS, np.random.default_rng(self.settings.seed))
        return {"patterns": self.patterns.coefficients.numpy()} | spread

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().load(arrays)
        self.patterns.coefficients = torch.from_numpy(self.require("patterns", self.patterns.coefficients.shape))

    def realizations(self, batch: Batch) -> Tensor:
        unobserved = torch.from_numpy(self.info.climatology.mean[0]).isnan()
        return self.targets.inverse(self.patterns(batch)).masked_fill(unobserved, torch.nan)[None]
