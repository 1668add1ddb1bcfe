"""`features=[0,3]`: the outputs of chosen encoder blocks, for use in other models."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hybridcast.data.archive import Archive
from hybridcast.data.windows import Windows
from hybridcast.errors import UserError
from hybridcast.folders import current_cache
from hybridcast.layers.stack import Stack

FEATURES = "features"
DIMENSIONS = ("block", "token", "channel")


class Features(ExitStack):
    """While it is entered, it keeps the blocks' outputs from the first pass of each batch: a rollout's first step."""

    def __init__(self, network: nn.Module, blocks: Sequence[int]) -> None:
        super().__init__()
        encoder = getattr(network, "encoder", None)
        if not isinstance(encoder, Stack):
            raise UserError("features are the outputs of a transformer's encoder, and this model is not one.")
        if not blocks or not set(blocks) <= set(range(len(encoder.blocks))):
            raise UserError(f"features={list(blocks)}: the encoder's blocks are 0 to {len(encoder.blocks) - 1}.")
        self.blocks, self.heard = sorted(set(blocks)), dict[int, Tensor]()
        for block in self.blocks:
            self.enter_context(encoder.blocks[block].register_forward_hook(partial(self._hear, block)))

    def _hear(self, block: int, module: nn.Module, arguments: Any, output: Tensor) -> None:
        self.heard.setdefault(block, output)

    def take(self, samples: int) -> Tensor:
        """(sample, block, token, channel). Where a sample is several rows, their tokens follow one another."""
        outputs = [self.heard.pop(block) for block in self.blocks]
        return torch.stack([each.reshape(samples, -1, each.shape[-1]) for each in outputs], dim=1).float().cpu()


class FeatureStore:
    """(time, site, block, token, channel) in a file: by a forecast's start, or by each step of a simulation."""

    values: np.ndarray

    def __init__(self, archive: Archive, times: np.ndarray) -> None:
        self.archive, self.times = archive, times

    def add(self, windows: Windows, features: Tensor) -> None:
        index, frame, rows = self.archive.index, windows.frame, windows.last_seen
        if frame.simulates:
            steps = windows.first[:, None] + np.arange(frame.past, frame.length)
            wanted = (steps >= windows.begin[:, None]) & (steps < windows.end[:, None])
            rows = steps[wanted]
            if self.archive.maps is None:  # Each step has a token of its own.
                if features.shape[2] != frame.length:
                    raise UserError("In a simulation this model's encoder has no token for each step, so no features.")
                features = features[:, :, frame.past :, None].movedim(2, 1)[torch.from_numpy(wanted)]
        if not hasattr(self, "values"):
            shape = len(self.times), len(index.sites), *features.shape[1:]
            current_cache().require(4 * math.prod(shape), "The features")
            self.values = np.memmap(self.archive.folder / "features.f32", np.float32, "w+", shape=shape)
            self.values[:] = np.nan
        self.values[np.searchsorted(self.times, index.times[rows]), index.site_of[rows]] = features.numpy()
