"""Running a model of anomalies on a batch of the files' values, and refusing settings that anomalies don't suit."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import TypeVar

import torch

from hybridcast.core.errors import UserError
from hybridcast.core.settings import HYBRID, Settings
from hybridcast.data.anomalies import as_anomalies, restored
from hybridcast.data.batches import Batch
from hybridcast.data.info import DatasetInfo
from hybridcast.scores.distributions import Gaussian, Members, Quantiles
from hybridcast.tasks.model import Model, Prediction

M = TypeVar("M", bound=Model)


def on_anomalies(predict: Callable[[M, Batch], Prediction]) -> Callable[[M, Batch], Prediction]:
    """Decorate a model's `predict`, so that it runs on anomalies but returns full values if the batch holds them."""

    @wraps(predict)
    def in_terms_of_batch(model: M, batch: Batch) -> Prediction:
        anomalies = as_anomalies(model.info, batch)
        prediction = predict(model, anomalies)
        return prediction if anomalies is batch else _restored(model.info, prediction, batch)

    return in_terms_of_batch


def _restored(info: DatasetInfo, prediction: Prediction, batch: Batch) -> Prediction:
    values, given = restored(info, prediction.values, batch), prediction.distribution
    if isinstance(given, Members):
        members = type(given)(restored(info, given.values, batch))
        return replace(prediction, values=members.centre, distribution=members)
    if isinstance(given, Quantiles):
        return replace(
            prediction, values=values, distribution=type(given)(restored(info, given.values, batch), given.levels)
        )
    if isinstance(given, Gaussian):  # A transform stretches the spread too.
        low, high = restored(info, torch.stack([given.centre - given.deviation, given.centre + given.deviation]), batch)
        return replace(prediction, values=values, distribution=Gaussian(values, (high - low) / 2))
    return replace(prediction, values=values)


def check_takes_anomalies(settings: Settings) -> None:
    """Refuse `data.anomalies` together with a setting that needs the full values."""
    if not any(settings.data.anomalies.values()):
        return
    needs_values = {
        "model=hybrid": settings.model.kind == HYBRID,
        "rollout.conserve": any(settings.rollout.conserve.values()),
        "the loss kge": "kge" in (settings.loss.kind, *settings.loss.kinds.values()),
    }
    for key, is_given in needs_values.items():
        if is_given:
            raise UserError(
                f"{key} needs the values themselves, and data.anomalies takes their normals away. Choose one."
            )
