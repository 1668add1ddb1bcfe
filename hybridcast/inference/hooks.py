"""Hooks that collect attention weights, and the outputs of encoder blocks, while a network runs."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from hybridcast.core.errors import UserError
from hybridcast.layers.attention import Attention, CrossAttention
from hybridcast.layers.stack import Stack

FEATURES = "features"
# The weights of n tokens take n² values, so only some tokens of a longer sequence serve as queries.
MAX_QUERIES = 1024


class AttentionGroup(NamedTuple):
    """The self- or the cross-attention of all the layers of one stack."""

    stack: str
    cross: bool

    @property
    def name(self) -> str:
        return f"{self.stack}_{'cross' if self.cross else 'self'}"

    @property
    def title(self) -> str:
        return f"{self.stack} {'cross' if self.cross else 'self'}-attention"

    @property
    def source(self) -> str:
        """The stack whose tokens are the keys."""
        return "encoder" if self.cross else self.stack


def thinned_queries(count: int) -> slice:
    """Choose at most MAX_QUERIES of `count` tokens, evenly spaced and including the last."""
    every = math.ceil(count / MAX_QUERIES)
    return slice((count - 1) % every, None, every)


def attention_layers(network: nn.Module) -> dict[AttentionGroup, list[Attention]]:
    """Return the network's attention layers, grouped by their stack and kind."""
    groups = defaultdict(list)
    for name, module in network.named_modules():
        if isinstance(module, Attention):
            stack = name.partition(".blocks.")[0].replace(".", "_")
            groups[AttentionGroup(stack, isinstance(module, CrossAttention))].append(module)
    return dict(groups)


def mean_weights(
    groups: Mapping[AttentionGroup, list[Attention]],
    run: Callable[[], object],
    queries: Mapping[AttentionGroup, slice],
    copies: int = 1,
) -> dict[AttentionGroup, np.ndarray]:
    """Return each group's (copy, layer, head, query, key) weights, averaged over the samples of the call `run`.

    `queries` default to `thinned_queries`. `copies` is the number of rows that the network makes of each sample.
    """
    totals: dict[Attention, Tensor] = {}
    counts: dict[Attention, int] = defaultdict(int)

    def add_weights(
        group: AttentionGroup, layer: Attention, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> None:
        chosen = queries.get(group, thinned_queries(arguments[0].shape[1]))
        weights = layer.weights(*arguments, **keywords, queries=chosen)
        totals[layer] = totals.get(layer, 0) + weights.unflatten(0, (-1, copies)).sum(0)
        counts[layer] += len(weights) // copies

    with ExitStack() as hooks:
        for group, layers in groups.items():
            for layer in layers:
                hooks.enter_context(layer.register_forward_pre_hook(partial(add_weights, group), with_kwargs=True))
        run()
    return {
        group: torch.stack([totals[layer] / counts[layer] for layer in layers], dim=1).cpu().numpy()
        for group, layers in groups.items()
        if all(layer in totals for layer in layers)
    }


class FeatureHooks(ExitStack):
    """Hooks that keep encoder blocks' outputs from the first pass of each batch, which is a rollout's first step."""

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
        """Return the (sample, block, token, channel) outputs, and forget them. A sample's tiles follow one another."""
        outputs = []
        for groups in self.outputs.values():
            outputs.append(torch.cat([each.reshape(samples, -1, each.shape[-1]) for each in groups], dim=1))
            groups.clear()
        return torch.stack(outputs, dim=1)
