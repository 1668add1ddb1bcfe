"""The embedding and the head that let a network for maps work on scattered points.

Values at points are (batch, channel, 1, point), and on the latent grid (batch, channel, y, x).
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hybridcast.layers.convolutions import gated

# The channels that a point reads from the latent grid beside its outputs, and from each place around it.
LATENT_CHANNELS, SURROUNDING_CHANNELS = 8, 8
HEAD_WIDTH = 32


class SparseProduct(torch.autograd.Function):
    """The product with an `Interpolation`'s matrix. torch's own gradient would sort the indices in every pass."""

    @staticmethod
    def forward(context: Any, table: Tensor, matrix: "Interpolation") -> Tensor:
        context.matrix, context.sources = matrix, len(table)
        return F.embedding_bag(matrix.indices, table.detach(), mode="sum", per_sample_weights=matrix.weights)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        targets, offsets, weights = context.matrix.transposed(context.sources)
        table = gradients[0].detach().contiguous()
        return F.embedding_bag(targets, table, offsets, mode="sum", per_sample_weights=weights), None


class Interpolation(nn.Module):
    """A fixed linear map that makes each target's value from a few sources, given as (*target, neighbour) tensors."""

    indices: Tensor
    weights: Tensor

    def __init__(self, indices: Tensor, weights: Tensor) -> None:
        super().__init__()
        self.shape = indices.shape[:-1]
        self.register_buffer("indices", indices.flatten(0, -2), persistent=False)
        self.register_buffer("weights", weights.flatten(0, -2), persistent=False)
        self.by_source: dict[torch.device, tuple[Tensor, Tensor, Tensor]] = {}

    def transposed(self, sources: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return the targets in the order of their sources, where each source's start, and their weights."""
        device = self.indices.device
        if device not in self.by_source:
            ordered, order = self.indices.flatten().sort(stable=True)
            offsets = torch.searchsorted(ordered, torch.arange(sources, device=device))
            self.by_source[device] = order // self.indices.shape[1], offsets, self.weights.flatten()[order]
        return self.by_source[device]

    def forward(self, values: Tensor) -> Tensor:
        """Turn (source, ...) values into (*target, ...) ones."""
        table = values.flatten(1).to(self.weights.dtype).contiguous()
        return SparseProduct.apply(table, self).view(*self.shape, *values.shape[1:])

    def filled(self, values: Tensor) -> Tensor:
        """Replace NaN in (..., point) values by the mean of the neighbours that have a value, if any has."""
        missing = values.isnan()
        if not torch.compiler.is_exporting() and not missing.any():
            return values
        totals, shares = (self(each.movedim(-1, 0)).movedim(0, -1) for each in (values.nan_to_num(0.0), ~missing))
        return torch.where(missing, totals / shares, values)


class PointEmbedding(nn.Module):
    """The points' features on the latent grid, and a last channel that tells how near each cell is to a point."""

    nearness: Tensor

    def __init__(self, to_grid: Interpolation, nearness: Tensor) -> None:
        super().__init__()
        self.to_grid = to_grid
        self.register_buffer("nearness", nearness, persistent=False)

    def forward(self, points: Tensor) -> Tensor:
        maps = self.to_grid(points[:, :, 0].permute(2, 0, 1)).permute(2, 3, 0, 1)
        return torch.cat([maps, self.nearness.expand(len(maps), 1, -1, -1)], dim=1)


class PointHead(nn.Module):
    """A small network that all points share. It starts by giving the first channels of the latent grid.

    It sees a point's own features, the latent grid there, and the features around it by direction and distance.
    """

    def __init__(
        self, inputs: int, outputs: int, from_grid: Interpolation, to_surroundings: Interpolation, dropout: float
    ) -> None:
        super().__init__()
        self.inputs, self.outputs = inputs, outputs
        self.from_grid, self.to_surroundings = from_grid, to_surroundings
        self.message = nn.Linear(inputs, SURROUNDING_CHANNELS)
        features = inputs + outputs + LATENT_CHANNELS + to_surroundings.shape[1] * SURROUNDING_CHANNELS
        self.hidden = nn.Linear(features, 2 * HEAD_WIDTH)
        self.dropout = nn.Dropout(dropout)
        self.linear = nn.Linear(HEAD_WIDTH, outputs)
        self.shortcut = nn.Linear(features, outputs, bias=False)
        for parameter in (*self.linear.parameters(), self.shortcut.weight):
            nn.init.zeros_(parameter)

    @property
    def own_shortcut(self) -> Tensor:
        """The (output, input) weights of the linear path from a point's own features."""
        return self.shortcut.weight[:, : self.inputs]

    def forward(self, points: Tensor, maps: Tensor) -> Tensor:
        own = points[:, :, 0].permute(2, 0, 1)
        latent = self.from_grid(maps.flatten(2).permute(2, 0, 1))
        surroundings = self.to_surroundings(self.message(own)).transpose(1, 2).flatten(2)
        features = torch.cat([own, latent, surroundings], dim=2)
        hidden = self.dropout(gated(self.hidden(features)))
        outputs = latent[..., : self.outputs] + self.shortcut(features) + self.linear(hidden)
        return outputs.permute(1, 2, 0)[:, :, None]
