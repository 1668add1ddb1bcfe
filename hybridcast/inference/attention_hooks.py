"""Collecting the attention weights of any network that is built from this package's layers, while it runs."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from hybridcast.layers.attention import Attention, CrossAttention

# The weights of n tokens take n² values, so a longer sequence has only every so-many-th token as a query.
MOST_QUERIES = 1024


class Part(NamedTuple):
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


Layers = dict[Part, list[Attention]]


def thinned(count: int) -> slice:
    """Choose at most MOST_QUERIES of so many tokens, evenly spaced and with the last among them."""
    every = math.ceil(count / MOST_QUERIES)
    return slice((count - 1) % every, None, every)


def attention_layers(network: nn.Module) -> Layers:
    parts = defaultdict(list)
    for name, module in network.named_modules():
        if isinstance(module, Attention):
            stack = name.partition(".blocks.")[0].replace(".", "_")
            parts[Part(stack, isinstance(module, CrossAttention))].append(module)
    return dict(parts)


def mean_weights(
    parts: Layers, run: Callable[[], object], queries: Mapping[Part, slice], copies: int = 1
) -> dict[Part, np.ndarray]:
    """Return the (copy, layer, head, query, key) weights, averaged over the samples that `run` puts through.

    `queries` are by default `thinned`. `copies` is the number of rows that the network makes of each sample.
    """
    totals: dict[Attention, Tensor] = {}
    counts: dict[Attention, int] = defaultdict(int)

    def add_weights(part: Part, layer: Attention, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        weights = layer.weights(*arguments, **keywords, queries=queries.get(part, thinned(arguments[0].shape[1])))
        totals[layer] = totals.get(layer, 0) + weights.unflatten(0, (-1, copies)).sum(0)
        counts[layer] += len(weights) // copies

    with ExitStack() as hooks:
        for part, layers in parts.items():
            for layer in layers:
                hooks.enter_context(layer.register_forward_pre_hook(partial(add_weights, part), with_kwargs=True))
        run()
    return {
        part: torch.stack([totals[layer] / counts[layer] for layer in layers], dim=1).cpu().numpy()
        for part, layers in parts.items()
        if all(layer in totals for layer in layers)
    }
