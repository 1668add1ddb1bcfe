"""Scoring a rollout over another horizon than it was trained for."""

from dataclasses import replace

from torch import Tensor

from hybridcast.core.errors import UserError
from hybridcast.data.batches import Batch
from hybridcast.data.store import ArrayStore
from hybridcast.data.windows import WindowSpec
from hybridcast.tasks.model import Model, Prediction
from hybridcast.tasks.window import WindowTask


class AtHorizon(Model):
    """A model whose `info` has another horizon, so that its windows, baselines and scores all follow that one."""

    def __init__(self, model: Model, horizon: int) -> None:
        if not model.info.window.horizon:
            raise UserError(f"horizon={horizon}: this model simulates each step from its forcings. Leave horizon out.")
        window = model.window_for(horizon)
        if window.horizon != horizon:
            raise UserError(
                f"horizon={horizon}: this model forecasts its {window.horizon} steps at once, and scores.csv has each "
                "lead. Leave horizon out."
            )
        self.model, self.info, self.settings = model, replace(model.info, window=window), model.settings
        self.distribution_axis, self.diagnostics = model.distribution_axis, model.diagnostics

    @property
    def tasks(self) -> list[WindowTask]:
        return self.model.tasks

    def predict(self, batch: Batch) -> Prediction:
        return self.model.predict(batch)

    def window_for(self, horizon: int) -> WindowSpec:
        return self.model.window_for(horizon)

    def missing_forcing(self, batch: Batch) -> Tensor:
        return self.model.missing_forcing(batch)

    def prepare(self, store: ArrayStore, training: bool) -> None:
        self.model.prepare(store, training)


def at_horizon(model: Model, horizon: int | None) -> Model:
    """Return the model as it is scored over this horizon, or over its own if none is given."""
    return model if horizon is None or horizon == model.info.window.horizon else AtHorizon(model, horizon)


def beyond_training(model: Model) -> list[str]:
    """Say in a sentence that a model is scored beyond its trained horizon, if it is."""
    trained, span = model.tasks[0].info.window.horizon, model.info.time_axis.span
    if model.info.window.horizon <= trained:
        return []
    return [f"The model was trained for {span(trained)} ahead, and is rolled out to {span(model.info.window.horizon)}."]
