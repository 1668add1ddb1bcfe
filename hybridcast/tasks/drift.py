"""Corrections that keep a long rollout physical: limits beyond the trained horizon, and conserved means and totals.

States are scaled, and (batch, variable, y, x).
"""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.data.info import DatasetInfo
from hybridcast.data.roles import by_level
from hybridcast.data.splits import rows_of
from hybridcast.data.store import ArrayStore


class Restraint(nn.Module):
    """A restraint that lets no cell move further from its initial value than the range of the training data."""

    spans: Tensor

    def __init__(self, info: DatasetInfo) -> None:
        super().__init__()
        spans = [info.statistics[name].span or torch.inf for name in info.roles.state]
        self.register_buffer("spans", torch.tensor(spans).reshape(-1, 1, 1), persistent=False)

    def calibrate(self, store: ArrayStore) -> None:
        """Measure what the restraint must know of the training split."""

    def forward(self, state: Tensor, normals: Tensor, initial: Tensor, drift: Tensor) -> tuple[Tensor, Tensor]:
        """Return the state that a rollout goes on with, and its running mean departure from the normals."""
        return state.clamp(initial - self.spans, initial + self.spans), drift


class Relaxation(Restraint):
    """A restraint that pulls each cell towards its normals, by its running mean departure over `steps` steps.

    Passing weather averages out and is left alone, and a lasting drift is taken back. As a last resort, a variable is
    held within the range of the training data and the initial state.
    """

    extremes: Tensor  # (2, variable, 1, 1): the least and the greatest values of training.
    pulls: Tensor  # (variable, 1, 1): the share of its drift that a step takes back.

    def __init__(self, info: DatasetInfo, steps: float) -> None:
        super().__init__(info)
        self.info, self.steps = info, steps
        # The normal of a transformed variable is its transformed mean, which lies above its usual values.
        pulls = [0.0 if info.statistics[name].transform else 1 / steps for name in info.roles.state]
        self.register_buffer("pulls", torch.tensor(pulls).reshape(-1, 1, 1), persistent=False)
        self.register_buffer("extremes", torch.inf * torch.stack([-self.spans, self.spans]))

    def calibrate(self, store: ArrayStore) -> None:
        if self.extremes.isfinite().all():  # A trained task keeps the extremes of its own training data.
            return
        rows = np.flatnonzero(rows_of(store.index, self.info.segments, "train"))
        for channel, name in enumerate(self.info.roles.state):
            low, high = np.inf, -np.inf
            for block in store.blocks(rows):
                values = store.values[block, channel]
                low, high = np.fmin.reduce(values, None, initial=low), np.fmax.reduce(values, None, initial=high)
            extremes = torch.tensor([low, high], dtype=torch.float64).reshape(1, 2, 1, 1, 1)
            self.extremes[:, channel] = self.info.scaler((name,))(extremes)[0, :, 0]

    def forward(self, state: Tensor, normals: Tensor, initial: Tensor, drift: Tensor) -> tuple[Tensor, Tensor]:
        lowest, highest = initial.minimum(self.extremes[0]), initial.maximum(self.extremes[1])
        drift = drift.lerp(state - normals, 1 / self.steps)
        return (state - drift * self.pulls).clamp(lowest, highest), drift


class Conservation(nn.Module):
    """A correction that keeps some variables' area-weighted means as they were at the start, in the files' units.

    The rule `mean` adds the same amount to every cell. The rule `total` multiplies them, so that zeros stay zeros.
    """

    weights: Tensor  # (variable, y, x): each cell's share of the area that has values.
    is_shifted: Tensor  # (variable, 1, 1), and likewise `is_scaled`.
    is_scaled: Tensor

    def __init__(self, info: DatasetInfo, rules: Mapping[str, str | None]) -> None:
        super().__init__()
        names = info.roles.state
        self.rules = {name: rule for name, rule in by_level(rules, names).items() if rule}
        for name, rule in self.rules.items():
            if name not in names:
                raise UserError(f"rollout.conserve names {name}, which is not fed back. {did_you_mean(name, names)}")
            if rule == "total" and not info.statistics[name].nonnegative:
                raise UserError(f"rollout.conserve.{name}=total is for amounts that are never negative. Give mean.")
        if self.rules and info.window.boundary:
            raise UserError("rollout.conserve is for a closed domain, and data.rim lets things in. Leave one out.")
        self.scaler = info.scaler(names)
        weights = torch.from_numpy(info.domain.weights * ~np.isnan(info.climatology.mean[0, : len(names)])).float()
        self.register_buffer("weights", weights / weights.sum((1, 2), keepdim=True), persistent=False)
        for buffer, rule in (("is_shifted", "mean"), ("is_scaled", "total")):
            marks = torch.tensor([self.rules.get(name) == rule for name in names])
            self.register_buffer(buffer, marks[:, None, None], persistent=False)

    def values_and_means(self, state: Tensor) -> tuple[Tensor, Tensor]:
        values = self.scaler.inverse(state[:, None])[:, 0]
        return values, (values * self.weights).sum((2, 3), keepdim=True)

    def keeper(self, initial: Tensor) -> Callable[[Tensor], Tensor] | None:
        """Return the correction for the steps of one rollout, or None if nothing is conserved."""
        if not self.rules:
            return None
        _, wanted = self.values_and_means(initial)

        def conserved(state: Tensor) -> Tensor:
            values, means = self.values_and_means(state)
            scales = self.is_scaled & (means > 0)  # A map that has emptied can only be filled evenly.
            values = torch.where(scales, values * wanted / means.where(scales, 1.0), values + (wanted - means))
            return torch.where(self.is_shifted | self.is_scaled, self.scaler(values[:, None])[:, 0], state)

        return conserved
