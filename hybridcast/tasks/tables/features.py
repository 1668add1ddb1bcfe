"""The features that a network gets of a table's predictors. They belong to the checkpoint's format."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hybridcast.data.tables.samples import BINS, TableInfo
from hybridcast.models.layouts import TableLayout

RAMPS = 6
# A standardised value is squashed so that it stays within this many deviations.
LIMIT = 4.0
RANK_SCALE = 12**0.5  # This gives an even spread from 0 to 1 a deviation of 1.


class Features(nn.Module):
    """A module that gives each number as its standardised value, its rank, and ramps that each rise over one bin.

    The ramps (Gorishniy et al. 2022) let a small network follow thresholds and skewed predictors as trees do. Classes
    and gaps are indicators. Every feature is 0 for a missing value, which is about its mean in training.
    """

    edges: Tensor
    ramp_means: Tensor

    def __init__(self, info: TableInfo, names: Sequence[str]) -> None:
        super().__init__()
        self.columns = [info.roles.statics.index(name) for name in names]
        self.scaler = info.scaler(names)
        edges = torch.from_numpy(info.quantiles[self.columns][self.scaler.numeric])
        self.register_buffer("edges", edges, persistent=False)
        self.register_buffer("ramp_means", 1 - (torch.arange(RAMPS) + 0.5) / RAMPS, persistent=False)

    def layout(self, outputs: int) -> TableLayout:
        of_numbers = [number for number in range(len(self.edges)) for _ in range(1 + RAMPS)]
        return TableLayout((*range(self.scaler.feature_count), *of_numbers), outputs)

    def forward(self, values: Tensor) -> Tensor:
        """Map (row, predictor) values of all the table's predictors to (row, feature)."""
        values = values[:, self.columns]
        scaled = self.scaler.features(values[:, None])[:, 0]
        above = values[:, self.scaler.numeric, None] - self.edges[:, :-1]
        widths = self.edges.diff(dim=1)
        # A bin has no width where many values are the same, and those lie half-way through it.
        passed = torch.where(widths > 0, (above / widths).clamp(0, 1), (above.sign() + 1) / 2 + 0 * above)
        ramps = (passed.unflatten(2, (RAMPS, BINS // RAMPS)).mean(3) - self.ramp_means).nan_to_num(0.0)
        by_number = torch.cat([RANK_SCALE * ramps.mean(2, keepdim=True), ramps], dim=2)
        return torch.cat([LIMIT * (scaled / LIMIT).tanh(), by_number.flatten(1)], dim=1)


class Extrapolation(nn.Module):
    """A module that extrapolates the targets linearly, by how far a row's predictors lie beyond training's range.

    A network's features level off beyond that range, so by itself it predicts no more for a wetter region than for the
    wettest that it has seen. The distance is clipped at the width of training's range, so that a faulty value has a
    bounded effect.
    """

    limits: Tensor
    slopes: Tensor

    def __init__(self, info: TableInfo) -> None:
        super().__init__()
        self.scaler = info.scaler(info.roles.statics)
        limits = torch.from_numpy(info.quantiles[:, [0, -1]].T)
        slopes = torch.zeros(len(self.scaler.numeric), len(info.roles.targets))
        if info.slopes is not None:
            slopes = torch.from_numpy(info.slopes).reshape(slopes.shape).float()
        self.register_buffer("limits", self._scaled_numbers(limits), persistent=False)
        self.register_buffer("slopes", slopes, persistent=False)

    def _scaled_numbers(self, values: Tensor) -> Tensor:
        return self.scaler(values[:, None])[:, 0, self.scaler.numeric]

    def forward(self, values: Tensor) -> Tensor:
        """Map (row, predictor) values to scaled (row, target) changes, which are 0 within training's range."""
        scaled, (least, greatest) = self._scaled_numbers(values), self.limits
        beyond = (scaled - scaled.clamp(least, greatest)).clamp(least - greatest, greatest - least)
        return beyond.nan_to_num(0.0) @ self.slopes
