"""The task of `model=auto`."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce
from operator import attrgetter
from typing import Any, Self

import torch
from torch import Tensor, nn

from hybridcast.core.errors import UserError
from hybridcast.core.settings import AUTO, Settings
from hybridcast.data.batches import Batch, batch_first
from hybridcast.data.info import DatasetInfo
from hybridcast.data.store import ArrayStore
from hybridcast.tasks.blend.networks import NO_TRAINER
from hybridcast.tasks.blend.parts import Part
from hybridcast.tasks.blend.weights import CrossFit, ValidationErrors
from hybridcast.tasks.model import Prediction
from hybridcast.tasks.window import WindowTask

# A part with a weight of 0 is still used where no other part gives a value.
MIN_WEIGHT = 1e-12


class BlendTask(WindowTask):
    """A weighted mean of the forecasts of its parts: trained `networks`, and the rivals that its settings name.

    Quantiles are averaged level by level. The parts are trained elsewhere, and it takes no steps of its own.
    """

    weights: Tensor  # (lead, target, part): none is negative, and they sum to 1 over the parts.
    cross_fit: CrossFit | None = None  # If this is set, its weights are used instead of `weights`.

    def __init__(self, info: DatasetInfo, settings: Settings, networks: Mapping[str, WindowTask]) -> None:
        super().__init__(info, settings)
        self.networks, self.parts = dict(networks), [*networks, *settings.rivals]
        self.set_network(nn.ModuleDict(networks))
        shape = info.window.lead_count, len(info.roles.targets), len(self.parts)
        self.register_buffer("weights", torch.ones(shape) / len(self.parts))

    @classmethod
    def suits(cls, info: Any, settings: Settings) -> bool:
        return isinstance(info, DatasetInfo) and settings.model.kind == AUTO

    @property
    def summarised_steps(self) -> int:
        return min((network.summarised_steps for network in self.networks.values()), default=0)

    @property
    def has_states(self) -> bool:
        """Whether the blend needs whole records, for a part's states or to cut a part's own windows from."""
        window = self.info.window
        return any(each.has_states or (window.causal and each.info.window != window) for each in self.networks.values())

    @property
    def own_infos(self) -> dict[str, DatasetInfo]:
        """The info of each network whose info differs from the blend's, by the network's name."""
        traits = attrgetter("roles", "window", "sites", "statistics", "cycles")
        return {name: each.info for name, each in self.networks.items() if traits(each.info) != traits(self.info)}

    def missing_forcing(self, batch: Batch) -> Tensor:
        """Mark the steps for which no part has its forcings."""
        return reduce(torch.logical_and, (each.missing_forcing(batch) for each in self.served().values()))

    def configure_optimizers(self) -> Any:
        raise UserError(NO_TRAINER)

    def prepare(self, store: ArrayStore, training: bool) -> None:
        for network in self.networks.values():
            network.prepare(store, training)

    def fit_weights(self, store: ArrayStore, batches: Iterable[Batch]) -> Self:
        """Fit the weights on all of the validation `batches`, and return a copy of the task to score that split with.

        The copy blends each block of time with weights that were fitted without it.
        """
        errors = ValidationErrors(store.index, self.info.window)
        for batch in batches:
            forecasts = torch.stack([each.values for each in self.predict_parts(batch).values()])
            errors.add(batch.coordinates, forecasts - self.scored_truth(batch))
        held_out = copy.copy(self)
        weights, held_out.cross_fit = errors.fit()
        self.weights.copy_(weights)
        return held_out

    def served(self) -> dict[str, Part]:
        models = {**self.networks, **self.rivals}
        return {name: Part(models[name], self.info) for name in self.parts}

    def predict_parts(self, batch: Batch) -> dict[str, Prediction]:
        return {name: part.predict(batch) for name, part in self.served().items()}

    def predict(self, batch: Batch) -> Prediction:
        """Blend the parts' predictions. Where a part gives no value, the others share its weight."""
        parts = self.predict_parts(batch)
        values = torch.stack([each.realizations for each in parts.values()], dim=-1)
        weights = self.cross_fit.at(batch.coordinates.valid_times) if self.cross_fit else self.weights.cpu()
        for _ in self.info.domain.dims:
            weights = weights.unsqueeze(-2)
        weights = weights.clamp_min(MIN_WEIGHT) * values.isfinite()
        blended = (weights * values.nan_to_num(0.0, 0.0, 0.0)).sum(-1) / weights.sum(-1)
        # Rounding must not carry the mean beyond its parts, and so perhaps beyond a target's bounds.
        blended = blended.clamp(reduce(torch.fmin, values.unbind(-1)), reduce(torch.fmax, values.unbind(-1)))
        return replace(Prediction.from_realizations(self.distribution_axis, blended), parts=parts)

    def forward(self, batch: Batch) -> Tensor:
        return batch_first(self.predict(batch).values)
