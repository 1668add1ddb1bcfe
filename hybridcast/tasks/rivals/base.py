"""What a rival is: a method that is fitted in one go, and is stored as plain arrays."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import torch
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor

from hybridcast.core.settings import Settings
from hybridcast.data.batches import Batch, Batches
from hybridcast.data.info import DatasetInfo
from hybridcast.tasks.anomalies import on_anomalies
from hybridcast.tasks.model import Model, Prediction, quantile_axis

Arrays = dict[str, np.ndarray]


class StoredFit:
    """A method that keeps all it learns in `arrays`, whose names and meanings belong to the checkpoint's format."""

    name: ClassVar[str]  # Its name as a baseline, and as a `model.kind`.
    arrays: Arrays

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Take fitted or stored arrays. A subclass checks them with `require`, since a file may hold anything."""
        self.arrays = dict(arrays)

    def require(self, name: str, shape: tuple[int | None, ...], dtype: type = np.float32) -> np.ndarray:
        """Return a stored array, or refuse one of another shape or type, or with NaN. None stands for any size."""
        array = self.arrays.get(name)
        if not isinstance(array, np.ndarray) or array.dtype != dtype or array.ndim != len(shape):
            raise ValueError(f"Its fit of {self.name} lacks a valid array {name}.")
        if any(size not in (None, found) for size, found in zip(shape, array.shape, strict=True)):
            raise ValueError(f"In its fit of {self.name}, the shape of {name} doesn't suit the data.")
        if np.isnan(array).any():
            raise ValueError(f"In its fit of {self.name}, {name} has missing values.")
        return array


class Rival(StoredFit, Model):
    """A method for maps or sites that is fitted on the training split, with settings that validation chooses."""

    identifies_sites = False  # Whether its forecast depends on a site's id.

    def __init__(self, info: DatasetInfo, settings: Settings) -> None:
        self.info, self.settings = info, settings
        self.targets = info.scaler(info.roles.targets)
        self.quantiles = tuple(settings.loss.quantiles) if settings.loss.kind == "quantile" else ()
        if self.quantiles:
            self.distribution_axis = quantile_axis(info, self.quantiles)

    @classmethod
    def suits(cls, info: DatasetInfo) -> bool:
        """Tell whether this class can be fitted on the data that `info` describes."""
        raise NotImplementedError

    def fit(self, train: Batches, val: Batches) -> Arrays:
        """Return the arrays that are learned from `train`, with settings chosen on `val`. The seed fixes them."""
        raise NotImplementedError

    def realizations(self, batch: Batch) -> Tensor:
        """Return the (quantile, batch, time, target, *space) targets in the files' units, with 1 or more quantiles."""
        raise NotImplementedError

    @torch.no_grad()
    @on_anomalies
    def predict(self, batch: Batch) -> Prediction:
        """Predict on the CPU, within the targets' bounds and with quantiles that never cross."""
        values = self.realizations(move_data_to_device(batch, "cpu")).sort(dim=0).values
        return Prediction.from_realizations(self.distribution_axis, self.targets.within_bounds(values))
