"""Series to tokens and back. Series are (batch, time, features) and tokens (batch, n, width)."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

SERIES_KERNEL = 5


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
        return tokens if self.statics is None else tokens + self.statics(statics)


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
