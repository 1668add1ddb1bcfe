"""`features=[0,3]`: the outputs of chosen encoder blocks, for use in other models."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hybridcast.core.cache import current_cache
from hybridcast.core.errors import UserError
from hybridcast.data.store import MAPS, ArrayStore
from hybridcast.data.windows import Windows
from hybridcast.layers.stack import Stack

FEATURES = "features"
DIMENSIONS = ("block", "token", "channel")


class Features(ExitStack):
    """Hooks that keep the blocks' outputs from the first pass of each batch, which is a rollout's first step."""

    def __init__(self, network: nn.Module, blocks: Sequence[int]) -> None:
        super().__init__()
        encoder = getattr(network, "encoder", None)
        if not isinstance(encoder, Stack):
            raise UserError("features are the outputs of a transformer's encoder, and this model is not one.")
        if not blocks or not set(blocks) <= set(range(len(encoder.blocks))):
            raise UserError(f"features={list(blocks)}: the encoder's blocks are 0 to {len(encoder.blocks) - 1}.")
        self.blocks = sorted(set(blocks))
        self.outputs: dict[int, list[Tensor]] = {block: [] for block in self.blocks}
        # Tiles go through the network in groups. Set this before a batch, to the number of all its samples' tiles.
        self.tiles_to_come = 0
        self.enter_context(network.register_forward_hook(self._count_tiles))
        for block in self.blocks:
            self.enter_context(encoder.blocks[block].register_forward_hook(partial(self._keep, block)))

    def _keep(self, block: int, module: nn.Module, arguments: Any, output: Tensor) -> None:
        if self.tiles_to_come > 0 or not self.outputs[block]:
            self.outputs[block].append(output.float().cpu())

    def _count_tiles(self, module: nn.Module, arguments: Any, output: Tensor) -> None:
        self.tiles_to_come -= len(output)

    def take(self, samples: int) -> Tensor:
        """Hand over the (sample, block, token, channel) outputs. A sample's rows or tiles follow one another."""
        outputs = []
        for groups in self.outputs.values():
            outputs.append(torch.cat([each.reshape(samples, -1, each.shape[-1]) for each in groups], dim=1))
            groups.clear()
        return torch.stack(outputs, dim=1)


class FeatureStore:
    """A file of (time, site, block, token, channel) features, by a forecast's start or a simulation's step."""

    values: np.ndarray

    def __init__(self, store: ArrayStore, times: np.ndarray) -> None:
        self.store, self.times = store, times

    def add(self, windows: Windows, features: Tensor) -> None:
        index, window = self.store.index, windows.spec
        rows, values = window.output_rows(windows), features.numpy()
        if window.output_dims == ("time",) and MAPS not in self.store.paired:  # Each step has a token of its own.
            if values.shape[2] != window.length:
                raise UserError("In a simulation this model's encoder has no token for each step, so no features.")
            values = window.outputs(windows, np.moveaxis(values[:, :, window.past :, None], 2, 1))
        if not hasattr(self, "values"):
            shape = len(self.times), len(index.sites), *values.shape[1:]
            current_cache().require(4 * math.prod(shape), "The features")
            self.values = np.memmap(self.store.folder / "features.f32", np.float32, "w+", shape=shape)
            self.values[:] = np.nan
        self.values[np.searchsorted(self.times, index.times[rows]), index.site_of[rows]] = values
