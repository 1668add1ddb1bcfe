"""Small convolutional networks that go ahead of an embedding. With no `widths` they do nothing."""

from collections.abc import Sequence
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

SERIES_KERNEL = 5


class MapStem(nn.Module):
    """3 × 3 convolutions on (batch, channel, y, x). Each halves the map and the `patch`, where that is even."""

    def __init__(self, channels: int, widths: Sequence[int], patch: tuple[int, int], periodic: bool) -> None:
        super().__init__()
        self.channels, self.periodic, self.layers = [channels, *widths][-1], periodic, nn.ModuleList()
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


class SeriesStem(nn.Module):
    """Causal convolutions on (batch, time, features): a step's output depends on no later step."""

    def __init__(self, features: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.features = [features, *widths][-1]
        self.layers = nn.ModuleList(nn.Conv1d(*pair, SERIES_KERNEL) for pair in pairwise([features, *widths]))

    def forward(self, series: Tensor) -> Tensor:
        for layer in self.layers:
            series = F.gelu(layer(F.pad(series.mT, (SERIES_KERNEL - 1, 0)))).mT
        return series
