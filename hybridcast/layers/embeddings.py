"""Maps and series to tokens and back.

Maps are (batch, channel, y, x), series (batch, time, features), and tokens (batch, n, width).
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

SERIES_KERNEL = 5


class MapStem(nn.Module):
    """A 3 × 3 convolution for each of the `widths`. Each halves the map and the `patch` along sides that are even."""

    def __init__(self, channels: int, widths: Sequence[int], patch: tuple[int, int], periodic: bool) -> None:
        super().__init__()
        self.channels = widths[-1] if widths else channels
        self.periodic = periodic
        self.layers = nn.ModuleList()
        for inputs, outputs in pairwise([channels, *widths]):
            stride = 2 - patch[0] % 2, 2 - patch[1] % 2
            patch = patch[0] // stride[0], patch[1] // stride[1]
            self.layers.append(layer := nn.Conv2d(inputs, outputs, 3, stride))
            nn.init.kaiming_normal_(layer.weight)
        self.patch = patch

    def forward(self, maps: Tensor) -> Tensor:
        for layer in self.layers:
            if self.periodic:
                maps = F.pad(maps, (1, 1, 0, 0), mode="circular")
            side = 0 if self.periodic else 1
            maps = F.gelu(layer(F.pad(maps, (side, side, 1, 1), mode="replicate")))
        return maps


def patch_grid(shape: tuple[int, int], patch: tuple[int, int]) -> tuple[int, int]:
    """Count the rows and columns of patches that cover a map."""
    return math.ceil(shape[0] / patch[0]), math.ceil(shape[1] / patch[1])


class PatchEmbedding(nn.Module):
    """A convolution with kernel = stride = patch, as one matmul.

    The map is padded to whole patches by repeating its edge or, where x is periodic, by going on round the globe.
    """

    def __init__(
        self, channels: int, width: int, patch: tuple[int, int], periodic: bool = False, stem: Sequence[int] = ()
    ) -> None:
        super().__init__()
        self.patch, self.periodic = patch, periodic
        self.stem = MapStem(channels, stem, patch, periodic)
        self.linear = nn.Linear(self.stem.channels * math.prod(self.stem.patch), width)

    def forward(self, maps: Tensor) -> Tensor:
        below, right = -maps.shape[-2] % self.patch[0], -maps.shape[-1] % self.patch[1]
        if self.periodic and right:
            maps = torch.cat([maps, maps[..., torch.arange(right) % maps.shape[-1]]], dim=-1)
            right = 0
        if below or right:
            maps = F.pad(maps, (0, right, 0, below), mode="replicate")
        p, q = self.stem.patch
        return self.linear(rearrange(self.stem(maps), "b c (r p) (k q) -> b (r k) (c p q)", p=p, q=q))


class PatchUnembedding(nn.Module):
    """The transposed convolution, cropped back to the map's shape. It starts at zero, which forecasts no change."""

    def __init__(self, width: int, channels: int, patch: tuple[int, int]) -> None:
        super().__init__()
        self.patch = patch
        self.linear = nn.Linear(width, channels * patch[0] * patch[1])
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, tokens: Tensor, shape: tuple[int, int]) -> Tensor:
        rows, _ = patch_grid(shape, self.patch)
        p, q = self.patch
        maps = rearrange(self.linear(tokens), "b (r k) (c p q) -> b c (r p) (k q)", r=rows, p=p, q=q)
        return maps[..., : shape[0], : shape[1]]


def trailing_means(series: Tensor, lengths: Sequence[int]) -> Tensor:
    """Append the features' means over the last n steps, for each n in `lengths`. Early steps take what there is."""
    if not lengths:
        return series
    steps = series.shape[1]
    totals = F.pad(series.float().cumsum(dim=1), (0, 0, max(lengths), 0))
    so_far = torch.arange(1, steps + 1, device=series.device)[:, None]
    means = [(totals[:, -steps:] - totals[:, -steps - n : -n]) / so_far.clamp_max(n) for n in lengths]
    return torch.cat([series, *means], dim=-1)


class SeriesStem(nn.Module):
    """A causal convolution for each of the `widths`, so that a step's output depends on no later step."""

    def __init__(self, features: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.features = widths[-1] if widths else features
        self.layers = nn.ModuleList(nn.Conv1d(*pair, SERIES_KERNEL) for pair in pairwise([features, *widths]))

    def forward(self, series: Tensor) -> Tensor:
        for layer in self.layers:
            series = F.gelu(layer(F.pad(series.mT, (SERIES_KERNEL - 1, 0)))).mT
        return series


class SeriesEmbedding(nn.Module):
    """A token every `stride` steps, from the last `patch` steps and the statics. One token ends where the past does."""

    def __init__(
        self, features: int, statics: int, width: int, patch: int, stride: int, history: int, stem: Sequence[int] = ()
    ) -> None:
        super().__init__()
        self.patch, self.stride, self.history = patch, stride, history
        self.stem = SeriesStem(features, stem)
        self.linear = nn.Linear(self.stem.features * patch, width)
        self.statics = nn.Linear(statics, width, bias=False) if statics else None

    def forward(self, series: Tensor, statics: Tensor) -> Tensor:
        before = self.patch - self.stride + -self.history % self.stride
        after = -(series.shape[1] - self.history) % self.stride
        patches = F.pad(self.stem(series), (0, 0, before, after)).unfold(1, self.patch, self.stride)
        tokens = self.linear(patches.flatten(2))
        return tokens if self.statics is None else self.combined(tokens, self.statics(statics))

    def combined(self, tokens: Tensor, statics: Tensor) -> Tensor:
        return tokens + statics


class GatedSeriesEmbedding(SeriesEmbedding):
    """An embedding in which the statics also scale each token, so that the same rain can mean more at one site."""

    def __init__(
        self, features: int, statics: int, width: int, patch: int, stride: int, history: int, stem: Sequence[int] = ()
    ) -> None:
        super().__init__(features, statics, width, patch, stride, history, stem)
        if statics:
            self.gate = nn.Linear(width, width)
            nn.init.zeros_(self.gate.weight)
            nn.init.ones_(self.gate.bias)

    def combined(self, tokens: Tensor, statics: Tensor) -> Tensor:
        return F.silu(torch.addcmul(statics, tokens, self.gate(statics)))


class SeriesHead(nn.Module):
    """A linear map from each token to `steps` steps of the outputs. It starts at zero."""

    def __init__(self, width: int, outputs: int, steps: int) -> None:
        super().__init__()
        self.steps = steps
        self.linear = nn.Linear(width, steps * outputs)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, tokens: Tensor) -> Tensor:
        return rearrange(self.linear(tokens), "b n (s c) -> b (n s) c", s=self.steps)
