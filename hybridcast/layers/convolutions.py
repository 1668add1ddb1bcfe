"""The convolutions that take a map down through ever coarser levels, and back up, as in a U-Net.

Maps are (batch, y, x, channel) here, which is the order in which convolutions are fastest.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hybridcast.layers.embeddings import patch_grid
from hybridcast.layers.noise import Modulation, NoiseField

Pair = tuple[int, int]


def around_the_globe(maps: Tensor) -> Tensor:
    """Add to each side of a periodic map the column from its other side."""
    return torch.cat([maps[:, :, -1:], maps, maps[:, :, :1]], dim=2)


class Convolution(nn.Conv2d):
    """A convolution whose kernel reaches one cell beyond its stride on every side, so that patches overlap."""

    def __init__(self, inputs: int, outputs: int, stride: Pair, periodic: bool) -> None:
        super().__init__(inputs, outputs, (stride[0] + 2, stride[1] + 2), stride, padding=(1, 0 if periodic else 1))
        self.periodic = periodic

    def forward(self, maps: Tensor) -> Tensor:
        maps = around_the_globe(maps) if self.periodic else maps
        return super().forward(maps.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class TransposedConvolution(nn.ConvTranspose2d):
    """The transpose of `Convolution`. Its patches overlap too, so their edges don't show."""

    def __init__(self, inputs: int, outputs: int, stride: Pair, periodic: bool) -> None:
        padding = 1, 1 + stride[1] if periodic else 1
        super().__init__(inputs, outputs, (stride[0] + 2, stride[1] + 2), stride, padding)
        self.periodic = periodic

    def forward(self, maps: Tensor) -> Tensor:  # type: ignore[override]
        maps = around_the_globe(maps) if self.periodic else maps
        return super().forward(maps.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def gated(x: Tensor) -> Tensor:
    """Multiply one half of the channels by the SiLU of the other. Advection is such a product."""
    values, gates = x.chunk(2, dim=-1)
    return values * F.silu(gates)


class ConvolutionBlock(nn.Module):
    """A residual block: norm, a gated 3 × 3 convolution, and a linear map."""

    def __init__(self, width: int, periodic: bool, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.modulation = Modulation(width)
        self.convolution = Convolution(width, 2 * width, (1, 1), periodic)
        self.linear = nn.Linear(width, width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, maps: Tensor) -> Tensor:
        normed = self.modulation(self.norm(maps).flatten(1, 2)).view_as(maps)
        return maps + self.dropout(self.linear(gated(self.convolution(normed))))


def convolution_blocks(count: int, width: int, periodic: bool, dropout: float = 0.0) -> nn.Sequential:
    return nn.Sequential(*(ConvolutionBlock(width, periodic, dropout) for _ in range(count)))


@dataclass(frozen=True)
class Pyramid:
    """The shape of a way down and up: each level's width, the bottom's last, and the cells that a bottom cell covers.

    Each level but the first and the bottom has `depth` blocks in either direction.
    """

    widths: Sequence[int]
    patch: Pair
    periodic: bool
    depth: int

    @property
    def strides(self) -> list[Pair]:
        """Each step down halves the map along the sides where the patch is even, and the last takes the rest."""
        strides, rest = [], self.patch
        for _ in self.widths[2:]:
            strides.append((2 - rest[0] % 2, 2 - rest[1] % 2))
            rest = rest[0] // strides[-1][0], rest[1] // strides[-1][1]
        return [*strides, rest]

    def blocks(self) -> nn.ModuleList:
        depths = [0, *[self.depth] * (len(self.widths) - 2)]
        return nn.ModuleList(
            convolution_blocks(depth, width, self.periodic) for depth, width in zip(depths, self.widths, strict=False)
        )


class Canvas:
    """A rectangle of whole patches, on which a map is laid. With `shifts` it has room to lay it a patch further on."""

    def __init__(self, shape: Pair, patch: Pair, periodic: bool, shifts: bool) -> None:
        self.shape, self.patch, self.periodic = shape, patch, periodic
        room = [side - 1 if shifts else 0 for side in patch]
        self.patches = patch_grid((shape[0] + room[0], shape[1] + (0 if periodic else room[1])), patch)

    def random_corner(self) -> Pair:
        return divmod(int(torch.randint(math.prod(self.patch), ())), self.patch[1])

    def lay(self, maps: Tensor, corner: Pair) -> Tensor:
        """Put the map's first cell at the corner. Beyond the map are zeros, or the map again round the globe."""
        top, left = corner
        below, right = (
            count * side - size for count, side, size in zip(self.patches, self.patch, self.shape, strict=True)
        )
        if not self.periodic:
            return F.pad(maps, (0, 0, left, right - left, top, below - top))
        columns = (torch.arange(self.shape[1] + right, device=maps.device) - left) % self.shape[1]
        return F.pad(maps.index_select(2, columns), (0, 0, 0, 0, top, below - top))

    def take(self, maps: Tensor, corner: Pair) -> Tensor:
        """Undo `lay`."""
        (top, left), (rows, columns) = corner, self.shape
        if self.periodic:
            return maps[:, top : top + rows, :columns].roll(-left, dims=2)
        return maps[:, top : top + rows, left : left + columns]


class Descent(nn.Module):
    """The way down. It returns the map at every level, the bottom's last."""

    def __init__(self, inputs: int, pyramid: Pyramid) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, pyramid.widths[0])
        self.blocks = pyramid.blocks()
        self.steps = nn.ModuleList(
            Convolution(finer, coarser, stride, pyramid.periodic)
            for (finer, coarser), stride in zip(pairwise(pyramid.widths), pyramid.strides, strict=True)
        )

    def forward(self, maps: Tensor) -> list[Tensor]:
        levels, maps = [], self.linear(maps)
        for blocks, step in zip(self.blocks, self.steps, strict=True):
            levels.append(blocks(maps))
            maps = step(levels[-1])
        return [*levels, maps]


class Ascent(nn.Module):
    """The way up, on which each level is joined by its map from the way down. It starts by giving zeros."""

    def __init__(self, inputs: int, outputs: int, pyramid: Pyramid) -> None:
        super().__init__()
        self.steps = nn.ModuleList(
            TransposedConvolution(coarser, finer, stride, pyramid.periodic)
            for (finer, coarser), stride in zip(pairwise(pyramid.widths), pyramid.strides, strict=True)
        )
        self.noise = nn.ModuleList(NoiseField(width) for width in pyramid.widths[:-1])
        self.blocks = pyramid.blocks()
        self.linear = nn.Linear(pyramid.widths[0] // 2, outputs)
        # On a short record, a linear map of each cell's own inputs is much of what can be learnt.
        self.shortcut = nn.Linear(inputs, outputs, bias=False)
        for parameter in (*self.linear.parameters(), self.shortcut.weight):
            nn.init.zeros_(parameter)

    def forward(self, maps: Tensor, levels: Sequence[Tensor], inputs: Tensor) -> Tensor:
        for level in reversed(range(len(levels))):
            maps = self.steps[level](maps) + levels[level]
            maps = self.blocks[level](self.noise[level](maps))
        return self.linear(gated(maps)) + self.shortcut(inputs)
